/* Retention. Every node measures, and the oldest living one prunes, in steps that keep no writer waiting long. */

CREATE OR REPLACE FUNCTION taskd.measure(caller int, at_most int, max_bytes bigint, OUT kept bigint,
                                         OUT bytes bigint, OUT prunes boolean,
                                         OUT surplus_failures bigint, OUT surplus bigint, OUT needs_vacuum boolean)
LANGUAGE plpgsql AS $$
DECLARE
    failures bigint;
    finished_bytes bigint;
    unfinished_bytes bigint;
BEGIN
    prunes := caller = (SELECT min(id) FROM taskd.node WHERE alive);
    SELECT count(*), count(*) FILTER (WHERE state <> 4) INTO kept, failures FROM taskd.finished;
    surplus_failures := greatest(failures - at_most / 2, 0);
    surplus := greatest(kept - surplus_failures - at_most, 0);
    needs_vacuum := pg_stat_get_dead_tuples('taskd.task'::regclass)
                    > 20000 + pg_stat_get_live_tuples('taskd.task'::regclass) / 8;

    SELECT sum(pg_total_relation_size(oid)) INTO bytes FROM pg_class
    WHERE relnamespace = 'taskd'::regnamespace AND relkind = 'r';
    -- Files do not shrink, so past the limit it is what they hold that counts.
    IF bytes > max_bytes THEN
        SELECT coalesce(sum(size) FILTER (WHERE final), 0), coalesce(sum(size) FILTER (WHERE NOT final), 0)
        INTO finished_bytes, unfinished_bytes
        FROM (SELECT final, 300::bigint + coalesce(octet_length(payload), 0) + coalesce(octet_length(result), 0)
                            + coalesce(octet_length(logs), 0) AS size
              FROM taskd.every_task) sized;
        bytes := finished_bytes + unfinished_bytes;
        IF bytes > max_bytes AND kept > 0 THEN
            surplus := greatest(surplus, least(kept, ceil(kept * (bytes - 0.9 * max_bytes) / finished_bytes)));
        END IF;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION taskd.oldest(succeeded boolean, before bigint, most bigint)
RETURNS TABLE (id bigint, finished_at bigint) LANGUAGE sql STABLE AS $$
    SELECT id, finished_at FROM taskd.finished f
    WHERE (state = 4) = succeeded AND finished_at <= before
      AND NOT EXISTS (SELECT FROM taskd.edge WHERE parent = f.id)
    ORDER BY finished_at LIMIT most
$$;

-- One step. It counts the surpluses down; `again_ms` is 0 while there is more to do, and NULL if nothing is kept.
CREATE OR REPLACE FUNCTION taskd.prune(keep_succeeded bigint, keep_failed bigint, INOUT surplus_failures bigint,
                                       INOUT surplus bigint, OUT removed bigint, OUT again_ms bigint)
LANGUAGE plpgsql AS $$
DECLARE
    step CONSTANT int := 2000;
    moment bigint := taskd.now();
    forever CONSTANT bigint := 9223372036854775807;
    doomed bigint[];
    forgotten bigint;
BEGIN
    PERFORM taskd.lock_shared();
    IF surplus_failures > 0 THEN
        doomed := ARRAY(SELECT id FROM taskd.oldest(false, forever, least(surplus_failures, step)));
        surplus_failures := greatest(surplus_failures - step, 0);
    ELSIF surplus > 0 THEN
        doomed := ARRAY(SELECT id FROM unnest(ARRAY[true, false]) kind,
                                       taskd.oldest(kind, forever, least(surplus, step))
                        ORDER BY finished_at, id LIMIT least(surplus, step));
        surplus := greatest(surplus - step, 0);
    ELSE
        doomed := ARRAY(SELECT id FROM taskd.oldest(true, moment - keep_succeeded, step)
                        UNION ALL SELECT id FROM taskd.oldest(false, moment - keep_failed, step));
    END IF;
    DELETE FROM taskd.finished WHERE id = ANY (doomed);
    removed := cardinality(doomed);

    DELETE FROM taskd.idempotency
    WHERE digest = ANY (ARRAY(SELECT digest FROM taskd.idempotency WHERE expires_at <= moment
                              LIMIT step FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS forgotten = ROW_COUNT;
    IF removed + forgotten + surplus_failures + surplus > 0 THEN
        again_ms := 0;
        RETURN;
    END IF;

    DELETE FROM taskd.batch b
    WHERE done AND changed_at <= moment - greatest(keep_succeeded, keep_failed, 86400000)
      AND NOT EXISTS (SELECT FROM taskd.edge WHERE parent = b.id);
    again_ms := least((SELECT finished_at + keep_succeeded FROM taskd.oldest(true, forever, 1)),
                      (SELECT finished_at + keep_failed FROM taskd.oldest(false, forever, 1)),
                      (SELECT min(expires_at) FROM taskd.idempotency)) - moment;
    again_ms := CASE WHEN again_ms < 1 THEN 1 ELSE again_ms END;
END $$;
