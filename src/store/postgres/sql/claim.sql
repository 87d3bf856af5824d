/*
 * Taking work. Each type has two ranges of task_ready, for the tasks that count against `queue-capacity` and for
 * those that wait for room, so a backlog that is held back costs nothing.
 */

/*
 * The ranges in which this node has a task to claim, with how many tasks each one's type may start, up to `wanted`.
 * A type under a rate limit has a third range, of class NULL, for the tasks that resume.
 */
CREATE OR REPLACE FUNCTION taskd.open_ranges(claimer int, pool text, wanted int, OUT types text[],
                                             OUT classes boolean[], OUT shares int[], OUT limited text[],
                                             OUT grouped text[], OUT at_once boolean)
LANGUAGE plpgsql AS $$
DECLARE
    y taskd.type;
BEGIN
    WITH RECURSIVE head (type, class) AS (
        (SELECT type, counted FROM taskd.ready WHERE executor = pool AND node = 0 ORDER BY type, counted LIMIT 1)
        UNION ALL
        SELECT next.* FROM head h,
               LATERAL (SELECT type, counted FROM taskd.ready
                        WHERE executor = pool AND node = 0 AND (type, counted) > (h.type, h.class)
                        ORDER BY type, counted LIMIT 1) next
    )
    SELECT array_agg(o.name), array_agg(class), array_agg(wanted), array_agg(o.name) FILTER (WHERE o.is_limited),
           array_agg(o.name) FILTER (WHERE num_nonnulls(o.group_concurrency, o.group_rates) > 0
                                           OR (SELECT true FROM taskd.task WHERE type = o.name AND group_id <> 0 LIMIT 1)),
           bool_or(o.fails_on_interrupt AND NOT o.is_limited)
    INTO types, classes, shares, limited, grouped, at_once
    FROM head, LATERAL (SELECT * FROM taskd.type WHERE name = head.type AND claimer = ANY (nodes) OFFSET 0) o;
    FOR i IN 1..CASE WHEN limited IS NULL AND grouped IS NULL THEN 0 ELSE cardinality(types) END LOOP
        IF types[i] = ANY (limited) IS NOT TRUE THEN
            PERFORM taskd.lock_type(pool || ' ' || types[i]) WHERE types[i] = ANY (grouped);
            CONTINUE;
        END IF;
        PERFORM taskd.lock_type(types[i]);
        SELECT * INTO y FROM taskd.type WHERE name = types[i];
        shares[i] := (SELECT least(wanted, free) FROM taskd.allowance WHERE name = y.name);
        -- A type whose groups are all at their limits must not keep the others from being claimed ahead.
        IF num_nonnulls(y.group_concurrency, y.group_rates) > 0 AND y.name <> ANY (types) THEN
            shares[i] := shares[i] * (SELECT (addresses IS NOT NULL)::int
                                      FROM taskd.next_in_turn(claimer, pool, y.name, classes[i], 1, NULL, '{}', NULL));
        END IF;
        at_once := at_once OR shares[i] > 0;
        IF num_nonnulls(y.rate_counts, y.group_rates) > 0 AND y.name IS DISTINCT FROM types[i - 1]
           AND (taskd.next_resuming(pool, y.name, 1, NULL, '{}', NULL)).addresses IS NOT NULL THEN
            types := types || y.name;
            classes := array_append(classes, NULL);
            shares := shares || (SELECT greatest(least(wanted, permits), 0)::int FROM taskd.allowance WHERE name = y.name);
            at_once := true;
        END IF;
    END LOOP;
END $$;

-- For the ranges that are not simply read in the order of task_ready.
CREATE OR REPLACE FUNCTION taskd.pick(claimer int, pool text, task_type text, class boolean, wanted int,
                                      parents bigint[], withheld text[], running bigint[], OUT addresses tid[],
                                      OUT ranks bigint[], OUT groups bigint[], OUT turns bigint[])
LANGUAGE plpgsql AS $$
BEGIN
    IF class IS NULL THEN
        SELECT * INTO addresses, ranks, groups, turns
        FROM taskd.next_resuming(pool, task_type, wanted, parents, withheld, running);
    ELSE
        SELECT * INTO addresses, ranks, groups, turns
        FROM taskd.next_in_turn(claimer, pool, task_type, class, wanted, parents, withheld, running);
    END IF;
END $$;

/*
 * How many tasks to claim from each range. It looks without locking, so that no row is locked and then left.
 * A type with groups stands where its oldest tasks do, as far as the next few in turn tell. Its groups go round in
 * each class by itself, so its two classes alternate in its places, or a batch would hold up single submissions.
 */
CREATE OR REPLACE FUNCTION taskd.divide(claimer int, pool text, types text[], classes boolean[], shares int[],
                                        grouped text[], wanted int, counted_first boolean, parents bigint[],
                                        withheld text[], running bigint[])
RETURNS int[] LANGUAGE plpgsql AS $$
DECLARE
    look_ahead CONSTANT int := 16;
    chosen bigint[];
BEGIN
    chosen := ARRAY(
        WITH candidate AS (
            SELECT l.*, t.*, 2 * row_number() OVER (PARTITION BY t.rank, l.class IS TRUE ORDER BY t.turn)
                             + ((l.class IS TRUE) <> counted_first)::int AS round,
                   counted_first IS NULL AND l.class IS NOT NULL AND l.type = ANY (grouped) IS TRUE AS alternates
            FROM unnest(types, classes, shares) WITH ORDINALITY l (type, class, share, i),
                 LATERAL (SELECT l.class IS NULL OR l.type = ANY (grouped) IS TRUE) p (is_picked),
                 LATERAL ((SELECT rank, turn FROM taskd.claimable(pool, l.type, l.class, parents, withheld, running)
                           WHERE NOT is_picked ORDER BY rank, group_id, turn LIMIT l.share)
                          UNION ALL
                          (SELECT rank, turn
                           FROM taskd.pick(claimer, pool, l.type, l.class, l.share + look_ahead, parents, withheld,
                                           running),
                                unnest(ranks, turns) t (rank, turn)
                           WHERE is_picked ORDER BY rank, turn LIMIT l.share)) t
        ), place AS (
            SELECT i, type, alternates
            FROM (SELECT *, row_number() OVER (PARTITION BY type ORDER BY rank, round, turn) AS nth
                  FROM candidate) numbered
            WHERE nth <= share ORDER BY rank, round, turn LIMIT wanted
        )
        SELECT i FROM place WHERE NOT alternates
        UNION ALL
        SELECT own.i
        FROM (SELECT type, count(*) FROM place WHERE alternates GROUP BY type) places,
             LATERAL (SELECT i FROM (SELECT i, class, rank, row_number() OVER (PARTITION BY i, rank) AS nth
                                     FROM candidate c WHERE alternates AND c.type = places.type) numbered
                      ORDER BY rank, nth,
                               class IS NOT DISTINCT FROM (SELECT counted FROM taskd.rotation r
                                                           WHERE (node, executor, r.type) = (claimer, pool, places.type)
                                                           ORDER BY served_at DESC LIMIT 1)
                      LIMIT places.count) own);
    RETURN ARRAY(SELECT cardinality(array_positions(chosen, i)) FROM generate_series(1::bigint, cardinality(types)) i);
END $$;

-- Counts the claims of these rows against the rate limits. A task that resumes or has expired does not start.
CREATE OR REPLACE FUNCTION taskd.count_starts(task_type text, addresses tid[], OUT ranks bigint[], OUT groups bigint[])
LANGUAGE plpgsql STRICT AS $$
BEGIN
    SELECT array_agg(rank), array_agg(group_id) INTO ranks, groups FROM taskd.task
    WHERE ctid = ANY (addresses) AND NOT resumes AND expires_at <= taskd.now() IS NOT TRUE;
    INSERT INTO taskd.start SELECT name, taskd.clock(), cardinality(groups)
    FROM taskd.type WHERE name = task_type AND rate_counts IS NOT NULL AND groups IS NOT NULL;
    PERFORM taskd.notify('due', FOUND), taskd.notify('work', cardinality(groups) IS DISTINCT FROM cardinality(addresses));
END $$;

/*
 * Claims up to `room` tasks, which start at once, and `ahead` more, which must be small and under no limit.
 * With `parents`, only the children that those tasks await. Unless `counted_first` is NULL, the two classes take
 * turns at equal priority, and it says which begins. A large inherited payload is left for the node to fetch, once.
 * Of the `withheld` types, only children of the `running` tasks are claimed.
 * If it leaves tasks that could be claimed, it has taken just `room`, or all that was asked, or it notifies.
 */
CREATE OR REPLACE FUNCTION taskd.claim(claimer int, pool text, room int, ahead int, counted_first boolean,
                                       parents bigint[], withheld text[], running bigint[])
RETURNS SETOF taskd.claimed LANGUAGE plpgsql AS $$
DECLARE
    types text[];
    classes boolean[];
    shares int[];
    limited text[];
    grouped text[];
    at_once boolean;
    wanted int := room + ahead;
    taken int := 0;
    counts int[];
    max_bytes CONSTANT bigint := 8000000;
    picked record;
    started record;
    addresses tid[];
    turns bigint[];
    places int[];
    bytes bigint;
    got int;
    short boolean;
BEGIN
    IF taskd.is_paused(pool) OR NOT EXISTS (SELECT FROM taskd.node
                                            WHERE id = claimer AND alive AND seen_at + lease_ms > taskd.now()) THEN
        RETURN;
    END IF;
    SELECT * INTO types, classes, shares, limited, grouped, at_once FROM taskd.open_ranges(claimer, pool, wanted);
    IF types IS NULL THEN
        RETURN;
    END IF;
    IF at_once THEN
        wanted := room;
    END IF;

    LOOP
        short := false;
        counts := CASE WHEN cardinality(types) = 1 THEN ARRAY[least(shares[1], wanted)]
                       ELSE taskd.divide(claimer, pool, types, classes, shares, grouped, wanted - taken, counted_first,
                                         parents, withheld, running) END;
        FOR i IN 1..cardinality(types) LOOP
            counts[i] := least(counts[i], shares[i]);
            CONTINUE WHEN counts[i] = 0;
            IF classes[i] IS NULL OR types[i] = ANY (grouped) THEN
                SELECT * INTO picked
                FROM taskd.pick(claimer, pool, types[i], classes[i], counts[i], parents, withheld, running);
                SELECT array_agg(address), sum(size) INTO addresses, bytes
                FROM (SELECT address, {PAYLOAD_BYTES} AS size
                      FROM unnest(picked.addresses) address JOIN taskd.task t ON t.ctid = address
                      WHERE t.node = 0 AND NOT t.throttled FOR UPDATE OF t SKIP LOCKED) locked;
                PERFORM taskd.notify('work', cardinality(addresses) IS DISTINCT FROM cardinality(picked.addresses));
                -- The node runs them by the turns that it is given, so those are dealt out again in the order picked.
                SELECT array_agg(turn), array_agg(place) INTO turns, places
                FROM (SELECT * FROM unnest(picked.turns) WITH ORDINALITY p (turn, place) ORDER BY turn) sorted;
            ELSE
                SELECT array_agg(address), sum(size), NULL INTO addresses, bytes, turns
                FROM (SELECT address, {PAYLOAD_BYTES} AS size FROM taskd.ready t
                      WHERE t.executor = pool AND t.type = types[i] AND t.counted = classes[i] AND t.node = 0
                        AND {MAY_CLAIM}
                      ORDER BY t.rank, t.group_id, t.turn LIMIT counts[i] FOR UPDATE SKIP LOCKED) locked;
            END IF;
            IF bytes > max_bytes THEN
                addresses := addresses[:greatest(room - taken, cardinality(addresses) * max_bytes / bytes, 1)];
                PERFORM taskd.notify('work');
            END IF;
            IF types[i] = ANY (limited) THEN
                SELECT * INTO started FROM taskd.count_starts(types[i], addresses);
            END IF;
            RETURN QUERY
            UPDATE taskd.task t
            SET node = claimer, fence = (SELECT pg_current_xact_id()::text::bigint), claimed_at = (SELECT taskd.now()),
                permit = CASE WHEN t.type = ANY (limited) THEN 'held' END
            WHERE t.ctid = ANY (addresses)
            RETURNING id, submitted_at, batch, parent, nullif(priority, 0), nullif(depth, 0), type, owner,
                      {CONTEXT}, after,
                      coalesce(payload, CASE WHEN shared_bytes < 65536 THEN taskd.result_of(payload_from) END),
                      payload_from, {FIELDS}, due_at, executor, attempts_used, attempts, logs, status_fields,
                      lost, fence, counted, rank, coalesce(turns[places[width_bucket(turn, turns)]], turn),
                      permit IS NOT NULL, expires_at,
                      CASE WHEN step_bytes IS NOT NULL THEN taskd.steps_of(id, true) END,
                      claimed_at - greatest(submitted_at, due_at, released_at);
            GET DIAGNOSTICS got = ROW_COUNT;
            taken := taken + got;

            IF got > 0 AND classes[i] IS NOT NULL AND types[i] = ANY (grouped) THEN
                PERFORM taskd.rotate(claimer, pool, types[i], classes[i], picked.ranks[got], picked.groups[got]);
                IF types[i] = ANY (limited) THEN
                    PERFORM taskd.count_group_starts(pool, types[i], classes[i], started.ranks, started.groups);
                END IF;
            END IF;
            FOR j IN 1..cardinality(types) LOOP
                shares[j] := greatest(shares[j] - got * (types[j] = types[i])::int, 0);
            END LOOP;
            -- Another node was quicker, so the rest goes to the other ranges.
            IF got < counts[i] THEN
                short := true;
                shares[i] := 0;
            END IF;
        END LOOP;
        EXIT WHEN NOT short OR cardinality(types) = 1;
    END LOOP;
END $$;

/*
 * The tasks `aside` await `children`, and give up their permits under `concurrency`. Those `rejoining` want
 * theirs back, ahead of new claims; the answer is those that may go on.
 */
CREATE OR REPLACE FUNCTION taskd.trade_permits(holder int, aside bigint[], children bigint[], rejoining bigint[])
RETURNS SETOF bigint LANGUAGE plpgsql AS $$
DECLARE
    t record;
BEGIN
    PERFORM taskd.lock_exclusive();
    UPDATE taskd.task SET permit = 'aside' WHERE id = ANY (aside) AND node = holder AND permit IS NOT NULL;
    UPDATE taskd.task SET rank = -4294967296 - depth WHERE id = ANY (children);
    PERFORM taskd.notify('work', aside <> '{}');

    FOR t IN SELECT id, type, group_id FROM taskd.task WHERE id = ANY (rejoining) AND node = holder AND permit <> 'held'
             ORDER BY type, turn
    LOOP
        PERFORM taskd.lock_type(t.type);
        UPDATE taskd.task
        SET permit = (SELECT CASE WHEN count(*) >= min(y.concurrency)
                                       OR count(*) FILTER (WHERE group_id = t.group_id) >= min(y.group_concurrency)
                                  THEN 'wanted' ELSE 'held' END
                      FROM taskd.task h, taskd.type y WHERE h.type = t.type AND h.permit = 'held' AND y.name = t.type)
        WHERE id = t.id;
    END LOOP;
    RETURN QUERY SELECT unnest(rejoining)
                 EXCEPT SELECT id FROM taskd.task WHERE id = ANY (rejoining) AND node = holder AND permit = 'wanted';
END $$;

-- A claim took `late_ms`, so the starts that it counted happen only now. Moving those of others too errs safely.
CREATE OR REPLACE FUNCTION taskd.postpone_starts(late_ms bigint) RETURNS void LANGUAGE sql AS $$
    SELECT set_config('synchronous_commit', 'off', true);
    UPDATE taskd.start SET at = taskd.clock()
    WHERE ctid = ANY (ARRAY(SELECT s.ctid FROM taskd.type y JOIN taskd.start s ON s.type = y.name
                            WHERE s.at >= taskd.now() - 2 * late_ms FOR UPDATE OF s SKIP LOCKED));
    UPDATE taskd.group_start SET at = taskd.clock()
    WHERE ctid = ANY (ARRAY(SELECT s.ctid FROM taskd.type y JOIN taskd.group_start s ON s.type = y.name
                            WHERE y.group_rates IS NOT NULL AND s.at + 0 >= taskd.now() - 2 * late_ms
                            FOR UPDATE OF s SKIP LOCKED));
$$;
