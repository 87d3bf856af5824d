/* Retention. Every node measures, and the oldest living one prunes, in steps that keep no writer waiting long. */

CREATE OR REPLACE FUNCTION taskd.is_inherited(source bigint) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM taskd.task WHERE payload_from = source)
       OR EXISTS (SELECT FROM taskd.finished WHERE payload_from = source);

-- Deletes finished tasks, and returns how many. A result stays until the last task that has it as its payload goes.
CREATE OR REPLACE FUNCTION taskd.erase(ids bigint[]) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    erased bigint;
    sources bigint[];
    gone_ids bigint[];
BEGIN
    WITH gone AS (
        DELETE FROM taskd.finished WHERE id = ANY (ids) RETURNING id, result, payload_from
    ), kept AS (
        INSERT INTO taskd.kept_result SELECT id, result FROM gone
        WHERE CASE WHEN octet_length(result) > {MAX_COPIED} THEN taskd.is_inherited(id) END
    )
    SELECT count(*), array_agg(payload_from), array_agg(id) INTO erased, sources, gone_ids FROM gone;
    DELETE FROM taskd.kept_result WHERE id = ANY (sources) AND NOT taskd.is_inherited(id);
    PERFORM taskd.erase_workflows(gone_ids);
    RETURN erased;
END $$;

/*
 * `surplus` has how many tasks must go: failures, successes, and the oldest of either. Failures have half of
 * `at_most` to themselves, so that a flood of successes cannot wash them away.
 */
CREATE OR REPLACE FUNCTION taskd.measure(caller int, at_most int, max_bytes bigint, OUT kept bigint,
                                         OUT bytes bigint, OUT prunes boolean, OUT surplus bigint[],
                                         OUT needs_vacuum boolean)
LANGUAGE plpgsql AS $$
DECLARE
    failures bigint;
    finished_bytes bigint;
BEGIN
    prunes := caller = (SELECT min(id) FROM taskd.node WHERE alive);
    SELECT coalesce(sum(count), 0), coalesce(sum(count) FILTER (WHERE state <> 4), 0) INTO kept, failures
    FROM taskd.finished_count;
    surplus := ARRAY[failures - at_most / 2, kept - failures - (at_most - least(failures, at_most / 2)), 0];
    needs_vacuum := pg_stat_get_dead_tuples('taskd.task'::regclass)
                    > 20000 + pg_stat_get_live_tuples('taskd.task'::regclass) / 8;

    SELECT sum(pg_total_relation_size(oid)) INTO bytes FROM pg_class
    WHERE relnamespace = 'taskd'::regnamespace AND relkind = 'r';
    -- Files do not shrink, so past the limit it is what they hold that counts.
    IF bytes > max_bytes THEN
        SELECT sum(size) FILTER (WHERE final), coalesce(sum(size), 0) INTO finished_bytes, bytes
        FROM (SELECT final, {TASK_BYTES}::bigint + coalesce(octet_length(payload), 0)
                            + coalesce(octet_length(result), 0) + coalesce(octet_length(logs), 0) AS size
              FROM taskd.every_task
              UNION ALL SELECT true, octet_length(result) FROM taskd.kept_result
              UNION ALL
              SELECT NOT EXISTS (SELECT FROM taskd.task WHERE id = c.task), 100 + coalesce(octet_length(value), 0)
              FROM (SELECT task, value FROM taskd.checkpoint UNION ALL SELECT task, value FROM taskd.inbox) c) sized;
        IF bytes > max_bytes AND surplus[1] <= 0 AND surplus[2] <= 0 THEN
            surplus[3] := least(kept, ceil(kept * (bytes - 0.9 * max_bytes) / finished_bytes));
        END IF;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION taskd.oldest(succeeded boolean, max bigint, before bigint DEFAULT 9223372036854775807)
RETURNS TABLE (id bigint, finished_at bigint) LANGUAGE sql STABLE AS $$
    SELECT * FROM (SELECT id, finished_at FROM taskd.finished f
                   WHERE (state = 4) = succeeded AND finished_at <= before
                     AND holds_key IS NOT TRUE AND {HAS_NO_DEPENDENT}
                   ORDER BY finished_at FETCH FIRST (greatest(least(max, {STEP}), 0)) ROWS WITH TIES) first
    ORDER BY finished_at, id LIMIT greatest(least(max, {STEP}), 0)
$$;

/*
 * `keeps` has how long the types that differ keep their tasks of this class; `keep` holds for the others. If any
 * differs, these two may read the whole table.
 */
CREATE OR REPLACE FUNCTION taskd.expired(succeeded boolean, keep bigint, keeps jsonb, moment bigint)
RETURNS bigint[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    shortest bigint := least(keep, (SELECT min(value::bigint) FROM jsonb_each_text(keeps)));
BEGIN
    RETURN ARRAY(SELECT id FROM taskd.finished f
                 WHERE (state = 4) = succeeded AND finished_at <= moment - shortest
                   AND finished_at <= moment - coalesce((keeps ->> type)::bigint, keep)
                   AND holds_key IS NOT TRUE AND {HAS_NO_DEPENDENT}
                 ORDER BY finished_at LIMIT {STEP});
END $$;

CREATE OR REPLACE FUNCTION taskd.first_expiry(succeeded boolean, keep bigint, keeps jsonb) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF keeps = '{}' THEN
        RETURN (SELECT finished_at + keep FROM taskd.oldest(succeeded, 1));
    END IF;
    RETURN (SELECT min(first + coalesce((keeps ->> type)::bigint, keep))
            FROM (SELECT type, min(finished_at) AS first FROM taskd.finished f
                  WHERE (state = 4) = succeeded AND holds_key IS NOT TRUE AND {HAS_NO_DEPENDENT}
                  GROUP BY type) by_type);
END $$;

-- One step. It counts the surpluses down; `again_ms` is 0 while there is more to do, and NULL if nothing is kept.
CREATE OR REPLACE FUNCTION taskd.prune(keep_succeeded bigint, keep_failed bigint, succeeded_by_type jsonb,
                                       failed_by_type jsonb, INOUT surplus bigint[],
                                       OUT removed bigint, OUT again_ms bigint)
LANGUAGE plpgsql AS $$
DECLARE
    moment bigint := taskd.now();
    batches bigint[];
    -- Both before the lock, since they may take long.
    expired bigint[] := taskd.expired(true, keep_succeeded, succeeded_by_type, moment)
                        || taskd.expired(false, keep_failed, failed_by_type, moment);
    expiry bigint := CASE WHEN expired = '{}' THEN least(taskd.first_expiry(true, keep_succeeded, succeeded_by_type),
                                                         taskd.first_expiry(false, keep_failed, failed_by_type))
                          ELSE moment END;
BEGIN
    -- A batch outlasts its tasks, which need its fields.
    batches := ARRAY(SELECT id FROM taskd.batch b
                     WHERE 0 >= ALL (surplus) AND done
                       AND changed_at <= moment - greatest(keep_succeeded, keep_failed, 86400000)
                       AND NOT EXISTS (SELECT FROM taskd.finished WHERE id BETWEEN b.id AND b.id + 256::bigint * total
                                                                    AND batch = b.id OFFSET 0)
                     LIMIT {STEP});
    PERFORM taskd.lock_shared();
    -- The parts of a batch whose node ended, or lost its connection, while it was sending them.
    DELETE FROM taskd.batch_part WHERE staged_at < moment - 3600000;
    -- Only edges protect a parent, and these tasks have none yet.
    IF EXISTS (SELECT FROM taskd.task WHERE blocked AND open_parents = 0)
       OR EXISTS (SELECT FROM taskd.batch_part WHERE coalesce(staged_at, moment) > moment - 5000) THEN
        again_ms := 100;
        RETURN;
    END IF;
    removed := taskd.erase(ARRAY(
        SELECT id FROM taskd.oldest(false, surplus[1]) UNION SELECT id FROM taskd.oldest(true, surplus[2])
        UNION (SELECT id FROM unnest('{f,t}'::boolean[]) class, taskd.oldest(class, surplus[3])
               ORDER BY finished_at, id LIMIT greatest(least(surplus[3], {STEP}), 0))
        UNION SELECT id FROM taskd.finished f
              WHERE id = ANY (expired) AND finished_at + 0 <= moment
                AND holds_key IS NOT TRUE AND {HAS_NO_DEPENDENT}));
    surplus := ARRAY(SELECT count - {STEP} FROM unnest(surplus) count);
    DELETE FROM taskd.batch b
    WHERE id = ANY (batches) AND NOT EXISTS (SELECT FROM taskd.edge WHERE parent = b.id OFFSET 0);
    again_ms := CASE WHEN FOUND THEN 0 END;
    DELETE FROM taskd.idempotency
    WHERE digest = ANY (ARRAY(SELECT digest FROM taskd.idempotency WHERE expires_at <= moment
                              LIMIT {STEP} FOR UPDATE SKIP LOCKED));
    IF FOUND OR removed > 0 OR again_ms = 0 THEN
        again_ms := 0;
        PERFORM taskd.notify('ended', removed > 0);
        RETURN;
    END IF;
    again_ms := least(expiry, (SELECT expires_at FROM taskd.idempotency ORDER BY 1 LIMIT 1)) - moment;
    again_ms := CASE WHEN again_ms < 1 THEN 1 ELSE again_ms END;
END $$;
