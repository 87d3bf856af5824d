/*
 * Groups. task_ready has a priority's tasks by group, so a node goes round the groups by skipping through that
 * index, and remembers in taskd.rotation where it was. Nothing is stored for a group that is within its limits.
 *
 * A claim steps over the groups that are at their `concurrency`, which are no more than the running tasks. Any
 * number may be at their `rate-limit`, so it marks their tasks `throttled`, which takes them out of the index, and
 * leaves a row in taskd.throttled_group. From that taskd.unthrottle brings back as many as may start.
 */

-- A group's tasks may start if both of these are above 0. NULL is no limit.
CREATE OR REPLACE FUNCTION taskd.group_permits(task_type text, its_group bigint, concurrency int) RETURNS bigint
LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN concurrency - (SELECT count(*) FROM taskd.task
                          WHERE type = task_type AND group_id = its_group AND permit <> 'aside');
END $$;

CREATE OR REPLACE FUNCTION taskd.group_starts(task_type text, its_group bigint, rates jsonb) RETURNS bigint
LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN (SELECT min(r.count - (SELECT coalesce(sum(s.count), 0) FROM taskd.group_start s
                                  WHERE s.type = task_type AND s.group_id = its_group AND s.at > taskd.now() - r.span))
            FROM jsonb_to_recordset(rates) r (count int, span bigint));
END $$;

-- Has taskd.unthrottle look at the group again when it may next have more starts.
CREATE OR REPLACE FUNCTION taskd.await_group_start(task_type text, its_group bigint, rates jsonb, is_full boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO taskd.throttled_group
    SELECT task_type, its_group, rates, is_full,
           min(span + coalesce((SELECT min(at) FROM taskd.group_start
                                WHERE type = task_type AND group_id = its_group AND at > taskd.now() - span),
                               taskd.now()))
    FROM jsonb_to_recordset(rates) r (span bigint);
    PERFORM taskd.notify('due');
END $$;

-- Throttles some tasks of each of these groups that is at its rate limit. Later claims come across the rest.
CREATE OR REPLACE FUNCTION taskd.throttle(pool text, task_type text, class boolean, its_rank bigint, groups bigint[],
                                          rates jsonb) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    groups := ARRAY(SELECT g FROM (SELECT DISTINCT unnest(groups)) d (g)
                    WHERE taskd.group_starts(task_type, g, rates) <= 0);
    IF groups = '{}' THEN
        RETURN;
    END IF;
    UPDATE taskd.task SET throttled = true
    WHERE ctid = ANY (ARRAY(SELECT t.address FROM unnest(groups) g,
                                   LATERAL (SELECT address FROM taskd.ready
                                            WHERE executor = pool AND type = task_type AND counted = class
                                              AND rank = its_rank AND group_id = g AND node = 0 AND NOT resumes
                                            ORDER BY turn LIMIT greatest({STEP} / cardinality(groups), 16)
                                            FOR UPDATE SKIP LOCKED) t));
    PERFORM taskd.await_group_start(task_type, g, rates, true) FROM unnest(groups) g;
END $$;

-- Each type's throttled groups, first by first. Those that were throttled under other limits are due at once.
CREATE OR REPLACE VIEW taskd.next_throttled AS
WITH RECURSIVE first AS (
    (SELECT * FROM taskd.throttled_group ORDER BY type, rates, until LIMIT 1)
    UNION ALL
    SELECT next.* FROM first f, LATERAL (SELECT * FROM taskd.throttled_group WHERE (type, rates) > (f.type, f.rates)
                                         ORDER BY type, rates, until LIMIT 1) next
)
SELECT f.type, f.group_id, y.group_rates AS rates, CASE WHEN f.rates = y.group_rates THEN f.until ELSE 0 END AS until
FROM first f LEFT JOIN taskd.type y ON y.name = f.type;

-- One step, of up to 10 ms.
CREATE OR REPLACE FUNCTION taskd.unthrottle() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    deadline bigint := taskd.clock() + 10;
    g taskd.next_throttled;
    starts bigint;
BEGIN
    WHILE taskd.clock() < deadline LOOP
        SELECT * INTO g FROM taskd.next_throttled WHERE until <= taskd.now() ORDER BY until LIMIT 1;
        EXIT WHEN NOT FOUND;
        -- This comes first, so that a claim that throttles more tasks meanwhile leaves its own row.
        DELETE FROM taskd.throttled_group WHERE type = g.type AND group_id = g.group_id;
        starts := taskd.group_starts(g.type, g.group_id, g.rates);
        UPDATE taskd.task SET throttled = false
        WHERE ctid = ANY (ARRAY(SELECT ctid FROM taskd.task WHERE type = g.type AND group_id = g.group_id AND throttled
                                ORDER BY rank, turn LIMIT greatest(least(starts, {STEP}), 0)));
        IF starts <= 0 THEN
            PERFORM taskd.await_group_start(g.type, g.group_id, g.rates, true);
        ELSIF starts <= {STEP} AND taskd.has_throttled(g.type, g.group_id) THEN
            PERFORM taskd.await_group_start(g.type, g.group_id, g.rates, false);
        ELSE
            PERFORM taskd.recheck_throttled(g.type, g.group_id);
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION taskd.has_throttled(task_type text, its_group bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM taskd.task WHERE type = task_type AND group_id = its_group AND throttled);
END $$;

CREATE OR REPLACE FUNCTION taskd.recheck_throttled(task_type text, its_group bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO taskd.throttled_group SELECT task_type, its_group, 'null', false, 0
    WHERE taskd.has_throttled(task_type, its_group);
    PERFORM taskd.notify('due', FOUND);
END $$;

CREATE OR REPLACE FUNCTION taskd.forget_group_starts(task_type text, rates jsonb, at_most int) RETURNS void
LANGUAGE plpgsql STRICT AS $$
DECLARE
    oldest bigint := taskd.now() - (SELECT max(span) FROM jsonb_to_recordset(rates) r (span bigint));
BEGIN
    DELETE FROM taskd.group_start
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM taskd.group_start WHERE type = task_type AND at + 0 <= oldest
                            ORDER BY at + 0 LIMIT at_most FOR UPDATE SKIP LOCKED));
END $$;

-- Whether a new task would wait for a limit of its group's.
CREATE OR REPLACE FUNCTION taskd.group_would_wait(pool text, task_type text, its_group bigint, its_rank bigint)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    free bigint := (SELECT least(taskd.group_permits(name, its_group, group_concurrency),
                                 taskd.group_starts(name, its_group, group_rates))
                    FROM taskd.type WHERE name = task_type);
BEGIN
    IF free IS NULL OR free <= 0 THEN
        RETURN free IS NOT NULL;
    END IF;
    RETURN EXISTS (SELECT FROM unnest('{f,t}'::boolean[]) class,
                               LATERAL (SELECT FROM taskd.ready
                                        WHERE executor = pool AND type = task_type AND counted = class
                                          AND rank = its_rank AND group_id = its_group AND node = 0 LIMIT free) t
                   OFFSET free - 1);
END $$;

-- The limit that leaves no place for this ready task after its group's earlier ones, or NULL. For short queues only.
CREATE OR REPLACE FUNCTION taskd.group_wait(pool text, task_type text, its_group bigint, its_rank bigint,
                                            its_turn bigint)
RETURNS int LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT CASE WHEN ahead >= taskd.group_permits(name, its_group, group_concurrency)
                        THEN {WAIT_GROUP_CONCURRENCY}
                        WHEN ahead >= taskd.group_starts(name, its_group, group_rates) THEN {WAIT_GROUP_RATE} END
            FROM taskd.type,
                 (SELECT count(*) AS ahead
                  FROM unnest('{f,t}'::boolean[]) class,
                       LATERAL (SELECT FROM taskd.claimable(pool, task_type, class, NULL, '{}', NULL)
                                WHERE group_id = its_group AND (rank, turn) < (its_rank, its_turn) OFFSET 0) t) earlier
            WHERE name = task_type);
END $$;

/*
 * The first task of up to `wanted` groups after `served`. Where a group has only a few tasks, reading them all is
 * quicker than skipping to the next. It gives up early unless the first few groups are that small.
 */
CREATE OR REPLACE FUNCTION taskd.small_groups(pool text, task_type text, class boolean, its_rank bigint, served bigint,
                                              wanted int, parents bigint[], withheld text[], running bigint[],
                                              OUT addresses tid[], OUT groups bigint[], OUT turns bigint[])
LANGUAGE plpgsql STABLE AS $$
DECLARE
    max_size CONSTANT int := 4;
    count int;
BEGIN
    FOREACH count IN ARRAY ARRAY[8, wanted] LOOP
        SELECT array_agg(address), array_agg(group_id), array_agg(turn) INTO addresses, groups, turns
        FROM (SELECT DISTINCT ON (group_id) *
              FROM (SELECT * FROM taskd.claimable(pool, task_type, class, parents, withheld, running)
                    WHERE rank = its_rank AND group_id > served ORDER BY group_id, turn LIMIT max_size * count) t
              ORDER BY group_id, turn LIMIT count) head;
        EXIT WHEN cardinality(groups) IS DISTINCT FROM count;
    END LOOP;
END $$;

/*
 * The next `wanted` tasks of a range as its groups take turns, without locking them. The arguments are those of
 * taskd.claim. The caller keeps other claims out of the range.
 */
CREATE OR REPLACE FUNCTION taskd.next_in_turn(claimer int, pool text, task_type text, class boolean, wanted int,
                                              parents bigint[], withheld text[], running bigint[],
                                              OUT addresses tid[], OUT ranks bigint[], OUT groups bigint[],
                                              OUT turns bigint[])
LANGUAGE plpgsql AS $$
DECLARE
    y taskd.type := (SELECT t FROM taskd.type t WHERE name = task_type);
    max_spent CONSTANT int := 100;
    max_short CONSTANT int := least(wanted, 200);
    its_rank bigint := -9223372036854775807;
    missing int := wanted;
    served bigint;
    small record;
    heads record;
    picks record;
    quota int;
BEGIN
    -- A short range is taken whole, and only needs sorting.
    IF NOT y.is_limited THEN
        SELECT array_agg(address), array_agg(rank), array_agg(group_id), array_agg(turn)
        INTO addresses, ranks, groups, turns
        FROM (SELECT * FROM (SELECT * FROM taskd.claimable(pool, task_type, class, parents, withheld, running)
                             ORDER BY rank, group_id, turn LIMIT max_short + 1) t
              ORDER BY rank, row_number() OVER (PARTITION BY rank, group_id ORDER BY turn),
                       group_id <= (SELECT last_group FROM taskd.rotation r
                                    WHERE (node, executor, type, counted, r.rank)
                                          = (claimer, pool, task_type, class, t.rank)), group_id) sorted;
        IF cardinality(addresses) > max_short IS NOT TRUE THEN
            RETURN;
        END IF;
        SELECT NULL, NULL, NULL, NULL INTO addresses, ranks, groups, turns;
    END IF;

    WHILE missing > 0 LOOP
        SELECT rank INTO its_rank FROM taskd.claimable(pool, task_type, class, parents, withheld, running)
        WHERE rank > its_rank ORDER BY rank LIMIT 1;
        EXIT WHEN its_rank IS NULL;
        served := coalesce((SELECT last_group FROM taskd.rotation
                            WHERE (node, executor, type, counted, rank) = (claimer, pool, task_type, class, its_rank)), -1);

        IF missing >= 32 AND NOT y.is_limited THEN
            SELECT * INTO small FROM taskd.small_groups(pool, task_type, class, its_rank, served, missing, parents,
                                                        withheld, running);
            IF cardinality(small.groups) = missing THEN
                addresses := addresses || small.addresses;
                groups := groups || small.groups;
                turns := turns || small.turns;
                ranks := ranks || array_fill(its_rank, ARRAY[missing]);
                RETURN;
            END IF;
        END IF;

        -- The first task of each group, once round from where this node was, until enough groups may start one.
        WITH RECURSIVE head (address, turn, group_id, first_group, free, is_spent, open, spent) AS (
            SELECT NULL::tid, NULL::bigint, served, NULL::bigint, 0::bigint, false, 0, 0
            UNION ALL
            SELECT n.address, n.turn, n.group_id, coalesce(h.first_group, n.group_id), a.free, a.is_spent,
                   h.open + (a.free > 0)::int, h.spent + a.is_spent::int
            FROM head h,
                 LATERAL ((SELECT * FROM taskd.claimable(pool, task_type, class, parents, withheld, running)
                           WHERE rank = its_rank AND group_id > h.group_id ORDER BY group_id, turn LIMIT 1)
                          UNION ALL
                          (SELECT * FROM taskd.claimable(pool, task_type, class, parents, withheld, running)
                           WHERE rank = its_rank ORDER BY group_id, turn LIMIT 1)
                          LIMIT 1) n,
                 LATERAL (SELECT least(missing, least(permits, starts) - taken) AS free,
                                 starts <= 0 IS TRUE AND permits <= 0 IS NOT TRUE AS is_spent
                          FROM (SELECT taskd.group_permits(task_type, n.group_id, y.group_concurrency) AS permits,
                                       taskd.group_starts(task_type, n.group_id, y.group_rates) AS starts,
                                       CASE WHEN y.is_limited AND groups IS NOT NULL
                                            THEN cardinality(array_positions(groups, n.group_id)) ELSE 0 END AS taken
                                OFFSET 0) allowance) a
            WHERE h.open < missing AND h.spent < max_spent AND n.group_id IS DISTINCT FROM h.first_group
        )
        SELECT array_agg(address) FILTER (WHERE free > 0) AS addresses, array_agg(turn) FILTER (WHERE free > 0) AS turns,
               array_agg(group_id) FILTER (WHERE free > 0) AS groups, array_agg(free) FILTER (WHERE free > 0) AS frees,
               array_agg(group_id) FILTER (WHERE is_spent) AS spent, max(open) AS count, 1 AS rounds
        INTO heads FROM head;

        -- With fewer groups than that, they get further rounds: each up to a quota, which rises while that helps.
        picks := heads;
        quota := 1;
        WHILE picks.count < missing AND picks.rounds = quota AND quota < ANY (heads.frees) LOOP
            quota := greatest(2 * quota, quota + (missing - picks.count - 1) / heads.count + 1);
            SELECT array_agg(address) AS addresses, array_agg(turn) AS turns, array_agg(group_id) AS groups,
                   NULL::bigint[] AS frees, NULL::bigint[] AS spent, count(*)::int AS count, max(round)::int AS rounds
            INTO picks
            FROM (SELECT t.* FROM unnest(heads.groups, heads.frees) WITH ORDINALITY g (id, free, place),
                         LATERAL (SELECT *, row_number() OVER (ROWS CURRENT ROW) AS round
                                  FROM (SELECT * FROM taskd.claimable(pool, task_type, class, parents, withheld, running)
                                        WHERE rank = its_rank AND group_id = g.id
                                        ORDER BY turn LIMIT least(quota, g.free)) own) t
                  ORDER BY round, place LIMIT missing) chosen;
        END LOOP;

        addresses := addresses || picks.addresses;
        groups := groups || picks.groups;
        turns := turns || picks.turns;
        ranks := ranks || array_fill(its_rank, ARRAY[picks.count]);
        missing := missing - picks.count;
        PERFORM taskd.throttle(pool, task_type, class, its_rank, heads.spent, y.group_rates);
        -- The next claim goes on from here, so that this one stays short.
        IF cardinality(heads.spent) = max_spent THEN
            PERFORM taskd.notify('work'),
                    CASE WHEN picks.count = 0
                         THEN taskd.rotate(claimer, pool, task_type, class, its_rank, heads.spent[max_spent]) END;
            EXIT;
        END IF;
    END LOOP;
END $$;

-- Resuming is no start, so these may be claimed whatever the rate limits say. The arguments are as above.
CREATE OR REPLACE FUNCTION taskd.next_resuming(pool text, task_type text, wanted int, parents bigint[], withheld text[],
                                               running bigint[], OUT addresses tid[], OUT ranks bigint[],
                                               OUT groups bigint[], OUT turns bigint[])
LANGUAGE plpgsql AS $$
DECLARE
    its_limit int := (SELECT group_concurrency FROM taskd.type WHERE name = task_type);
BEGIN
    SELECT array_agg(ctid), array_agg(rank), array_agg(group_id), array_agg(turn) INTO addresses, ranks, groups, turns
    FROM (SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY group_id ORDER BY rank, turn) AS nth
                         FROM (SELECT ctid, rank, group_id, turn FROM taskd.task t
                               WHERE executor = pool AND type = task_type AND resumes AND wake_at IS NULL AND node = 0
                                 AND (blocked OR behind) IS FALSE AND {MAY_CLAIM}
                               ORDER BY rank, turn LIMIT wanted + {STEP} * (its_limit IS NOT NULL)::int) t
                         ORDER BY rank, turn) numbered
          WHERE nth > taskd.group_permits(task_type, group_id, its_limit) IS NOT TRUE LIMIT wanted) chosen;
END $$;

-- Notes whose turn it was last. The priorities above that one have had all their turns.
CREATE OR REPLACE FUNCTION taskd.rotate(claimer int, pool text, task_type text, class boolean, its_rank bigint,
                                        its_group bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM taskd.rotation WHERE (node, executor, type, counted) = (claimer, pool, task_type, class) AND rank < its_rank;
    INSERT INTO taskd.rotation VALUES (claimer, pool, task_type, class, its_rank, its_group, clock_timestamp())
    ON CONFLICT (node, executor, type, counted, rank) DO UPDATE
    SET last_group = its_group, served_at = excluded.served_at, is_rewound = false;
END $$;

-- Counts the starts of the tasks just claimed, which have these ranks and groups, against their groups.
CREATE OR REPLACE FUNCTION taskd.count_group_starts(pool text, task_type text, class boolean, ranks bigint[],
                                                    groups bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    rates jsonb := (SELECT group_rates FROM taskd.type WHERE name = task_type);
BEGIN
    IF rates IS NOT NULL THEN
        INSERT INTO taskd.group_start SELECT task_type, g, taskd.clock(), count(*) FROM unnest(groups) g GROUP BY g;
        PERFORM taskd.forget_group_starts(task_type, rates, 2 * cardinality(groups));
        PERFORM taskd.throttle(pool, task_type, class, rank, array_agg(g), rates)
        FROM unnest(ranks, groups) t (rank, g) GROUP BY rank;
    END IF;
END $$;
