/*
 * Taking work. Each type has two ranges of task_ready, for the tasks that count against `queue-capacity` and for
 * those that wait for room, so a backlog that is held back costs nothing.
 */

-- The ranges in which this node has a task to claim, with how many tasks each one's type may start, up to `wanted`.
CREATE OR REPLACE FUNCTION taskd.open_ranges(claimer int, pool text, wanted int, OUT types text[],
                                             OUT classes boolean[], OUT shares int[], OUT limited text[],
                                             OUT at_once boolean)
LANGUAGE plpgsql AS $$
BEGIN
    SELECT array_agg(y.name), array_agg(class), array_agg(wanted),
           array_agg(y.name) FILTER (WHERE y.concurrency IS NOT NULL OR y.rate_counts IS NOT NULL),
           bool_or(y.fails_on_interrupt AND y.concurrency IS NULL AND y.rate_counts IS NULL)
    INTO types, classes, shares, limited, at_once
    FROM (SELECT * FROM taskd.type, unnest('{f,t}'::boolean[]) class WHERE claimer = ANY (nodes) ORDER BY name) y,
         LATERAL (SELECT FROM taskd.ready t
                  WHERE t.executor = pool AND t.type = y.name AND t.counted = class AND t.node = 0
                  ORDER BY t.rank, t.group_id, t.turn LIMIT 1) head;
    FOR i IN 1..CASE WHEN limited IS NULL THEN 0 ELSE cardinality(types) END LOOP
        CONTINUE WHEN types[i] <> ALL (limited);
        PERFORM taskd.lock_type(types[i]);
        shares[i] := (SELECT least(wanted, free) FROM taskd.allowance WHERE name = types[i]);
        at_once := at_once OR shares[i] > 0;
    END LOOP;
END $$;

-- Awaited children rank before every priority.
CREATE OR REPLACE FUNCTION taskd.last_rank(parents bigint[]) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN CASE WHEN parents IS NULL THEN 4294967296 ELSE -4294967296 END;

-- How many tasks to claim from each range. It looks without locking, so that no row is locked and then left.
CREATE OR REPLACE FUNCTION taskd.divide(pool text, types text[], classes boolean[], shares int[], wanted int,
                                        counted_first boolean, parents bigint[], withheld text[], running bigint[])
RETURNS int[] LANGUAGE plpgsql AS $$
DECLARE
    chosen bigint[];
BEGIN
    chosen := ARRAY(
        WITH candidate AS (
            SELECT l.*, t.*, 2 * row_number() OVER (PARTITION BY t.rank, l.class ORDER BY t.turn)
                             + (l.class <> counted_first)::int AS round
            FROM unnest(types, classes, shares) WITH ORDINALITY l (type, class, share, i),
                 LATERAL (SELECT t.rank, t.turn FROM taskd.ready t
                          WHERE t.executor = pool AND t.type = l.type AND t.counted = l.class AND t.node = 0
                            AND t.rank <= taskd.last_rank(parents) AND (parents IS NULL OR t.parent = ANY (parents))
                            AND (l.type <> ALL (withheld) OR t.parent = ANY (running))
                          ORDER BY t.rank, t.group_id, t.turn LIMIT l.share) t)
        SELECT i FROM (SELECT *, row_number() OVER (PARTITION BY type ORDER BY rank, round, turn) AS nth
                       FROM candidate) numbered
        WHERE nth <= share ORDER BY rank, round, turn LIMIT wanted);
    RETURN ARRAY(SELECT cardinality(array_positions(chosen, i)) FROM generate_series(1::bigint, cardinality(types)) i);
END $$;

/*
 * Claims up to `room` tasks, which start at once, and `ahead` more, which must be small and under no limit.
 * With `parents`, only the children that those tasks await. Unless `counted_first` is NULL, the two classes take
 * turns at equal priority, and it says which begins. A large inherited payload is left for the node to fetch, once.
 * Of the `withheld` types, only children of the `running` tasks are claimed.
 */
CREATE OR REPLACE FUNCTION taskd.claim(claimer int, pool text, room int, ahead int, counted_first boolean,
                                       parents bigint[], withheld text[], running bigint[])
RETURNS SETOF taskd.claimed LANGUAGE plpgsql AS $$
DECLARE
    types text[];
    classes boolean[];
    shares int[];
    limited text[];
    at_once boolean;
    wanted int := room + ahead;
    taken int := 0;
    counts int[];
    max_bytes CONSTANT bigint := 8000000;
    addresses tid[];
    bytes bigint;
    got int;
    short boolean;
BEGIN
    IF taskd.is_paused(pool) OR NOT EXISTS (SELECT FROM taskd.node
                                            WHERE id = claimer AND alive AND seen_at + lease_ms > taskd.now()) THEN
        RETURN;
    END IF;
    SELECT * INTO types, classes, shares, limited, at_once FROM taskd.open_ranges(claimer, pool, wanted);
    IF types IS NULL THEN
        RETURN;
    END IF;
    IF at_once THEN
        wanted := room;
    END IF;

    LOOP
        short := false;
        counts := CASE WHEN cardinality(types) = 1 THEN ARRAY[least(shares[1], wanted)]
                       ELSE taskd.divide(pool, types, classes, shares, wanted - taken, counted_first, parents,
                                         withheld, running) END;
        FOR i IN 1..cardinality(types) LOOP
            CONTINUE WHEN counts[i] = 0;
            SELECT array_agg(address), sum(size) INTO addresses, bytes
            FROM (SELECT r.address, coalesce(octet_length(r.payload), 0) + coalesce(r.shared_bytes, 0) AS size
                  FROM taskd.ready r
                  WHERE r.executor = pool AND r.type = types[i] AND r.counted = classes[i] AND r.node = 0
                    AND r.rank <= taskd.last_rank(parents) AND (parents IS NULL OR r.parent = ANY (parents))
                    AND (r.type <> ALL (withheld) OR r.parent = ANY (running))
                  ORDER BY r.rank, r.group_id, r.turn LIMIT counts[i] FOR UPDATE SKIP LOCKED) locked;
            IF bytes > max_bytes THEN
                addresses := addresses[:greatest(room - taken, cardinality(addresses) * max_bytes / bytes, 1)];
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
                      lost, fence, counted, rank, turn, permit IS NOT NULL,
                      claimed_at - greatest(submitted_at, due_at, released_at);
            GET DIAGNOSTICS got = ROW_COUNT;
            taken := taken + got;

            IF got > 0 AND types[i] = ANY (limited) THEN
                INSERT INTO taskd.start SELECT name, taskd.clock(), got
                FROM taskd.type WHERE name = types[i] AND rate_counts IS NOT NULL;
                PERFORM taskd.notify('due', FOUND);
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

    FOR t IN SELECT id, type FROM taskd.task WHERE id = ANY (rejoining) AND node = holder AND permit <> 'held'
             ORDER BY type, turn
    LOOP
        PERFORM taskd.lock_type(t.type);
        UPDATE taskd.task
        SET permit = CASE WHEN (SELECT count(*) FROM taskd.task WHERE type = t.type AND permit = 'held')
                              >= (SELECT concurrency FROM taskd.type WHERE name = t.type)
                         THEN 'wanted' ELSE 'held' END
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
$$;
