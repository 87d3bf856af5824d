/* Taking work. Each type has its own stretch of task_ready, so a backlog that is held back costs nothing. */

-- The types that this node can run and that have a task to claim, with how many each may start, up to `wanted`.
CREATE OR REPLACE FUNCTION taskd.open_lanes(claimer int, pool text, wanted int, OUT types text[], OUT shares int[],
                                            OUT limited text[])
LANGUAGE plpgsql AS $$
DECLARE
    lane text;
BEGIN
    SELECT array_agg(y.name), array_agg(wanted),
           array_agg(y.name) FILTER (WHERE y.concurrency IS NOT NULL OR y.rate_count IS NOT NULL)
    INTO types, shares, limited
    FROM (SELECT * FROM taskd.type WHERE claimer = ANY (nodes) ORDER BY name) y,
         LATERAL (SELECT FROM taskd.ready t WHERE t.executor = pool AND t.type = y.name AND t.node = 0
                  ORDER BY t.rank, t.turn LIMIT 1) head;
    FOREACH lane IN ARRAY coalesce(limited, '{}') LOOP
        PERFORM taskd.lock_type(lane);
        shares[array_position(types, lane)] :=
            (SELECT greatest(least(wanted, a.places, a.starts), 0) FROM taskd.allowance a WHERE a.name = lane);
    END LOOP;
END $$;

/*
 * Claims up to `room` tasks, which start at once, and `ahead` more, which must be small and under no limit.
 * With `parents`, only the children that those tasks await.
 */
CREATE OR REPLACE FUNCTION taskd.claim(claimer int, pool text, room int, ahead int, parents bigint[])
RETURNS SETOF taskd.task LANGUAGE plpgsql AS $$
DECLARE
    types text[];
    shares int[];
    limited text[];
    wanted int := room + ahead;
    last_rank bigint := CASE WHEN parents IS NULL THEN 4294967296 ELSE -4294967296 END;
    taken int := 0;
    lane record;
    most_bytes CONSTANT bigint := 8000000;
    addresses tid[];
    bytes bigint;
    got int;
    short boolean;
BEGIN
    IF taskd.is_paused(pool) OR NOT EXISTS (SELECT FROM taskd.node
                                            WHERE id = claimer AND alive AND seen_at + lease_ms > taskd.now()) THEN
        RETURN;
    END IF;
    SELECT * INTO types, shares, limited FROM taskd.open_lanes(claimer, pool, wanted);
    IF types IS NULL THEN
        RETURN;
    END IF;
    IF limited IS NOT NULL THEN
        IF EXISTS (SELECT FROM unnest(types, shares) l (type, share) WHERE type = ANY (limited) AND share > 0) THEN
            wanted := room;
        END IF;
    END IF;

    -- A look without locks divides the places among the types, so that no row is locked and then left.
    LOOP
        short := false;
        FOR lane IN
            SELECT types[1] AS type, least(shares[1], wanted - taken) AS count WHERE cardinality(types) = 1
            UNION ALL
            SELECT type, count(*)
            FROM (SELECT l.type FROM unnest(types, shares) l (type, share),
                         LATERAL (SELECT t.rank, t.turn FROM taskd.ready t
                                  WHERE t.executor = pool AND t.type = l.type AND t.node = 0
                                    AND t.rank <= last_rank AND (parents IS NULL OR t.parent = ANY (parents))
                                  ORDER BY t.rank, t.turn LIMIT l.share) t
                  WHERE cardinality(types) > 1 ORDER BY t.rank, t.turn LIMIT wanted - taken) first
            GROUP BY type
        LOOP
            SELECT array_agg(address), sum(size) INTO addresses, bytes
            FROM (SELECT r.address, octet_length(r.payload) AS size FROM taskd.ready r
                  WHERE r.executor = pool AND r.type = lane.type AND r.node = 0
                    AND r.rank <= last_rank AND (parents IS NULL OR r.parent = ANY (parents))
                  ORDER BY r.rank, r.turn LIMIT lane.count FOR UPDATE SKIP LOCKED) locked;
            IF bytes > most_bytes THEN
                addresses := addresses[:greatest(room - taken, cardinality(addresses) * most_bytes / bytes, 1)];
            END IF;
            RETURN QUERY
            UPDATE taskd.task t
            SET node = claimer, fence = (SELECT pg_current_xact_id()::text::bigint), claimed_at = (SELECT taskd.now()),
                place = CASE WHEN lane.type = ANY (limited) THEN 'held' END, evictable = NULL
            WHERE t.ctid = ANY (addresses)
            RETURNING t.*;
            GET DIAGNOSTICS got = ROW_COUNT;
            taken := taken + got;

            IF got > 0 AND lane.type = ANY (limited) THEN
                -- A task starts a little after its claim, and not all equally so: the margin allows for that.
                INSERT INTO taskd.start
                SELECT name, taskd.clock() + rate_window_ms + least(rate_window_ms / 20, 100), got
                FROM taskd.type WHERE name = lane.type AND rate_count IS NOT NULL;
                IF FOUND THEN
                    PERFORM taskd.announce('due');
                END IF;
            END IF;
            -- Another node was quicker, so the places go to the other types.
            short := short OR got < lane.count;
            shares[array_position(types, lane.type)] :=
                CASE WHEN got < lane.count THEN 0 ELSE shares[array_position(types, lane.type)] - got END;
        END LOOP;
        EXIT WHEN NOT short OR cardinality(types) = 1;
    END LOOP;
END $$;

/*
 * The tasks `aside` await `children`, and give up their places under `concurrency`. Those `rejoining` want
 * theirs back, ahead of new claims; the answer is those that may go on.
 */
CREATE OR REPLACE FUNCTION taskd.trade_places(holder int, aside bigint[], children bigint[], rejoining bigint[])
RETURNS SETOF bigint LANGUAGE plpgsql AS $$
DECLARE
    t record;
BEGIN
    PERFORM taskd.lock_alone();
    UPDATE taskd.task SET place = 'aside' WHERE id = ANY (aside) AND node = holder AND place IS NOT NULL;
    UPDATE taskd.task SET rank = -4294967296 - depth WHERE id = ANY (children);
    IF aside <> '{}' THEN
        PERFORM taskd.announce('work');
    END IF;

    FOR t IN SELECT id, type FROM taskd.task WHERE id = ANY (rejoining) AND node = holder AND place <> 'held'
             ORDER BY type, turn
    LOOP
        PERFORM taskd.lock_type(t.type);
        UPDATE taskd.task
        SET place = CASE WHEN (SELECT count(*) FROM taskd.task WHERE type = t.type AND place = 'held')
                              >= (SELECT concurrency FROM taskd.type WHERE name = t.type)
                         THEN 'wanted' ELSE 'held' END
        WHERE id = t.id;
    END LOOP;
    RETURN QUERY SELECT unnest(rejoining)
                 EXCEPT SELECT id FROM taskd.task WHERE id = ANY (rejoining) AND node = holder AND place = 'wanted';
END $$;
