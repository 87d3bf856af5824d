/*
 * Tasks with `run-if` or `gather`. Once all their parents have ended they stay blocked, with `open_parents` at -1,
 * and keep their edges. taskd.decide settles most at once; a gatherer stays so until a node stores its payload.
 */

CREATE OR REPLACE FUNCTION taskd.unblock(ids bigint[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    UPDATE taskd.task t
    SET blocked = false, open_parents = 0, claimed_at = 0, released_at = taskd.now(),
        turn = CASE WHEN t.behind THEN t.turn ELSE freed.turn END
    FROM (SELECT id, nextval('taskd.turn') AS turn FROM unnest(ids) id ORDER BY id) freed
    WHERE taskd.lookup(t.id, freed.id);
    PERFORM taskd.notify('work', FOUND), taskd.unlink(ids);
END $$;

-- Returns the tasks that it cancelled.
CREATE OR REPLACE FUNCTION taskd.decide(ids bigint[]) RETURNS bigint[] LANGUAGE plpgsql STRICT AS $$
DECLARE
    needless bigint[];
    freed bigint[];
    gathers boolean;
BEGIN
    -- A parent that had ended may have been retried since.
    WITH reopened AS (
        UPDATE taskd.edge e SET open = true FROM taskd.task t, taskd.edges_of(t.id, t.after) p
        WHERE t.id = ANY (ids) AND t.open_parents < 0 AND e.ctid = p.address
          AND (EXISTS (SELECT FROM taskd.task WHERE id = p.parent OFFSET 0)
               OR EXISTS (SELECT FROM taskd.batch WHERE id = p.parent AND NOT done OFFSET 0))
        RETURNING child
    )
    UPDATE taskd.task t SET open_parents = r.count, claimed_at = 0
    FROM (SELECT child, count(*) FROM reopened GROUP BY child) r WHERE taskd.lookup(t.id, r.child);

    SELECT array_agg(id) FILTER (WHERE unwanted), array_agg(id) FILTER (WHERE NOT unwanted AND gather IS NOT TRUE),
           bool_or(gather)
    INTO needless, freed, gathers
    FROM (SELECT id, gather, run_if IS NOT DISTINCT FROM 2 AND NOT EXISTS (
                     SELECT FROM unnest(after) p (id)
                     WHERE (SELECT state FROM taskd.finished WHERE id = p.id) IS DISTINCT FROM 4
                       AND NOT EXISTS (SELECT FROM taskd.batch WHERE id = p.id AND succeeded = total OFFSET 0)) AS unwanted
          FROM taskd.task WHERE id = ANY (ids) AND open_parents < 0 OFFSET 0) t;
    PERFORM taskd.unblock(freed), taskd.notify('gather', gathers);
    RETURN taskd.cancel_tasks(needless, '{AFTER_NONE_FAILED}');
END $$;

-- `claimed_at` keeps other nodes off for a while. Two that gather for one task do no harm.
CREATE OR REPLACE VIEW taskd.ungathered AS
SELECT id FROM taskd.task WHERE open_parents < 0 AND claimed_at < taskd.now() - 10000;

CREATE OR REPLACE FUNCTION taskd.claim_gatherers() RETURNS TABLE (id bigint, after bigint[]) LANGUAGE sql AS $$
    SELECT set_config('synchronous_commit', 'off', true);
    WITH claimed AS (
        UPDATE taskd.task SET claimed_at = taskd.now()
        WHERE id = ANY (ARRAY(SELECT id FROM taskd.ungathered ORDER BY id LIMIT {STEP} FOR UPDATE SKIP LOCKED))
        RETURNING id, after
    )
    SELECT * FROM claimed ORDER BY id;
$$;

-- Large `lines` are kept once, under `source`. NULL means that a parent was found unfinished.
CREATE OR REPLACE FUNCTION taskd.store_gathered(ids bigint[], source bigint, lines bytea) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    shared boolean := octet_length(lines) > {MAX_COPIED};
BEGIN
    IF lines IS NULL THEN
        UPDATE taskd.task SET claimed_at = 0 WHERE id = ANY (ids) AND open_parents < 0;
        PERFORM taskd.propagate(taskd.decide(ids));
        RETURN;
    END IF;
    WITH filled AS (
        UPDATE taskd.task
        SET payload = CASE WHEN NOT shared THEN lines END, payload_from = CASE WHEN shared THEN source END,
            shared_bytes = CASE WHEN shared THEN octet_length(lines) ELSE shared_bytes END
        WHERE id = ANY (ids) AND open_parents < 0
        RETURNING id
    )
    SELECT array_agg(id) INTO ids FROM filled;
    INSERT INTO taskd.kept_result SELECT source, lines
    WHERE shared AND ids IS NOT NULL AND NOT EXISTS (SELECT FROM taskd.kept_result WHERE id = source);
    PERFORM taskd.unblock(ids);
END $$;

/*
 * Retries by hand. Returns the writes of those that are not there, final and unsuccessful.
 *
 * A task goes last in its key, but ahead of a newer one that is still blocked, which may be waiting for it. It
 * then shares that task's turn, and their ids order them.
 */
CREATE OR REPLACE FUNCTION taskd.reopen(outcomes taskd.outcome[]) RETURNS int[] LANGUAGE plpgsql STRICT AS $$
DECLARE
    ids bigint[];
    writes int[];
    keyed bigint[];
    batches bigint[];
    blocked_ids bigint[];
    holders bigint[];
BEGIN
    SELECT array_agg(id), array_agg(write), array_agg(id) FILTER (WHERE key_digest IS NOT NULL),
           array_agg(DISTINCT batch), array_agg(id) FILTER (WHERE blocked), array_agg(id) FILTER (WHERE holds_key)
    INTO ids, writes, keyed, batches, blocked_ids, holders
    FROM (SELECT task_id, min(write) AS write FROM unnest(outcomes) GROUP BY task_id) o,
         LATERAL (SELECT * FROM taskd.finished WHERE id = o.task_id OFFSET 0) f
    WHERE f.state <> 4;
    PERFORM taskd.count_in_batches(ids, -1);

    UPDATE taskd.task h
    SET behind = true, turn = coalesce((SELECT min(turn) - 1 FROM taskd.task
                                        WHERE type = h.type AND key_digest = h.key_digest AND behind), h.turn)
    FROM (SELECT type, key_digest, min(id) AS id FROM taskd.finished WHERE id = ANY (keyed) GROUP BY 1, 2) k,
         LATERAL (SELECT id, blocked FROM taskd.task WHERE type = k.type AND key_digest = k.key_digest AND NOT behind
                  OFFSET 0) through
    WHERE taskd.lookup(h.id, through.id) AND through.blocked AND through.id > k.id;

    WITH gone AS (
        DELETE FROM taskd.finished f
        USING (SELECT DISTINCT ON (task_id) task_id, executor, attempts, status_fields FROM unnest(outcomes)
               ORDER BY task_id, write) o
        WHERE taskd.lookup(f.id, o.task_id) AND f.state + 0 <> 4
        RETURNING {SUBMITTED}, o.executor, o.attempts, f.logs, o.status_fields
    )
    INSERT INTO taskd.task ({SUBMITTED}, executor, attempts, logs, status_fields, rank, behind, released_at, turn)
    SELECT *, -priority::bigint, key_digest IS NOT NULL, taskd.now(),
           coalesce(CASE WHEN id = ANY (holders) THEN id - 9223372036854775807 WHEN key_digest IS NOT NULL THEN (
               SELECT turn FROM taskd.task WHERE type = g.type AND key_digest = g.key_digest AND blocked AND id > g.id
               ORDER BY id LIMIT 1) END, nextval('taskd.turn'))
    FROM gone g;

    DELETE FROM taskd.ended_parent WHERE id = ANY (ids || batches);
    PERFORM taskd.reopen_workflows(ids);
    PERFORM taskd.take_turns(array_agg(type), array_agg(key_digest)) FROM taskd.task WHERE id = ANY (keyed);
    PERFORM taskd.notify('work'), taskd.notify('due'), taskd.link_dependents(blocked_ids);
    RETURN ARRAY(SELECT write FROM unnest(outcomes) EXCEPT SELECT unnest(writes));
END $$;
