/* What follows when tasks come and end: turns in a key, batch counts and dependents. All under lock_alone. */

-- Lets the first task of each of these keys through, unless one is through already.
CREATE OR REPLACE FUNCTION taskd.take_turns(types text[], keys bytea[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF keys IS NULL THEN
        RETURN;
    END IF;
    UPDATE taskd.task t SET behind = false
    FROM (SELECT DISTINCT * FROM unnest(types, keys)) k (type, key),
         LATERAL (SELECT h.id, h.behind FROM taskd.task h
                  WHERE h.type = k.type AND sha256(h.key) = sha256(k.key) AND h.key IS NOT NULL
                  ORDER BY h.behind, h.turn LIMIT 1) head
    WHERE t.id = head.id AND head.behind;
    IF FOUND THEN
        PERFORM taskd.announce('work');
    END IF;
END $$;

-- Ends those of these tasks that no node holds, and returns them for taskd.conclude.
CREATE OR REPLACE FUNCTION taskd.end_tasks(ids bigint[], states int[], errors text[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    ended bigint[];
BEGIN
    WITH gone AS (
        DELETE FROM taskd.task t USING unnest(ids, states, errors) e (id, state, error)
        WHERE t.id = e.id AND t.node = 0
        RETURNING t.*, e.state AS final_state, e.error AS cause
    ), unlinked AS (
        DELETE FROM taskd.edge e USING gone, unnest(gone.after) p (id) WHERE e.parent = p.id AND e.child = gone.id
    ), kept AS (
        INSERT INTO taskd.finished
        SELECT id, submitted_at, NULL, timeout_ms, batch, parent, priority, depth, blocked, inherits, type, owner,
               on_success, on_failure, key, context, after, payload, executor, final_state, taskd.now(),
               attempts_used, interruptions, alone, cause, attempts, logs, NULL, lost
        FROM gone
    )
    SELECT array_agg(id) INTO ended FROM gone;
    IF ended IS NOT NULL THEN
        PERFORM taskd.announce('ended');
    END IF;
    RETURN ended;
END $$;

-- The same, but a task that a node holds is marked, and its node is told.
CREATE OR REPLACE FUNCTION taskd.stop_tasks(ids bigint[], states int[], errors text[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
BEGIN
    -- A claim in flight either comes first, or skips the task.
    PERFORM FROM taskd.task WHERE id = ANY (ids) FOR UPDATE;
    UPDATE taskd.task SET cancelling = true WHERE id = ANY (ids) AND node <> 0;
    IF FOUND THEN
        PERFORM taskd.announce('cancel');
    END IF;
    RETURN taskd.end_tasks(ids, states, errors);
END $$;

CREATE OR REPLACE FUNCTION taskd.cancel_tasks(ids bigint[], cause text) RETURNS bigint[] LANGUAGE sql AS $$
    SELECT taskd.stop_tasks(ids, array_fill(7, ARRAY[cardinality(ids)]), array_fill(cause, ARRAY[cardinality(ids)]))
    WHERE ids IS NOT NULL
$$;

-- Adds these finished tasks to their batches' counts, or with -1 takes them off. Returns the batches now done.
CREATE OR REPLACE FUNCTION taskd.count_in_batches(ids bigint[], sign int) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    batches bigint[];
BEGIN
    WITH counted AS (
        UPDATE taskd.batch b
        SET succeeded = b.succeeded + sign * n.succeeded, failed = b.failed + sign * n.failed,
            timed_out = b.timed_out + sign * n.timed_out, cancelled = b.cancelled + sign * n.cancelled,
            discarded = b.discarded + sign * n.discarded, changed_at = taskd.now()
        FROM (SELECT batch, count(*) FILTER (WHERE state = 4) AS succeeded,
                     count(*) FILTER (WHERE state = 5) AS failed, count(*) FILTER (WHERE state = 6) AS timed_out,
                     count(*) FILTER (WHERE state = 7) AS cancelled, count(*) FILTER (WHERE state = 8) AS discarded
              FROM taskd.finished WHERE id = ANY (ids) AND batch IS NOT NULL GROUP BY batch) n
        WHERE b.id = n.batch
        RETURNING b.id, b.done
    )
    SELECT array_agg(id) INTO batches FROM counted WHERE done;
    RETURN batches;
END $$;

-- Every task and batch. `succeeded` is NULL until it is over.
CREATE OR REPLACE VIEW taskd.verdict AS
SELECT id, NULL::boolean AS succeeded, 'task' AS kind FROM taskd.task
UNION ALL SELECT id, state = 4, 'task' FROM taskd.finished
UNION ALL SELECT id, CASE WHEN done THEN succeeded = total END, 'batch' FROM taskd.batch;

-- Passes on the verdicts of these tasks and batches to their dependents. Returns those that it cancelled.
CREATE OR REPLACE FUNCTION taskd.tell_dependents(parents bigint[]) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    doomed bigint[];
    causes text[];
    freed bigint[];
BEGIN
    WITH closed AS (
        UPDATE taskd.edge e SET open = false
        FROM (SELECT DISTINCT unnest(parents)) p (id)
             LEFT JOIN LATERAL (SELECT * FROM taskd.verdict WHERE id = p.id LIMIT 1) v ON true
        WHERE e.parent = p.id AND e.open AND (v.id IS NULL OR v.succeeded IS NOT NULL)
        RETURNING e.child, CASE WHEN v.id IS NULL
                                THEN format('it was to run after %s, which is no longer known', taskd.id_text(p.id))
                                WHEN NOT v.succeeded
                                THEN format('it was to run after %s %s, which did not succeed', v.kind,
                                            taskd.id_text(p.id))
                           END AS cause
    ), told AS (
        SELECT child, count(*) AS count, min(cause) AS cause FROM closed GROUP BY child
    ), counted AS (
        UPDATE taskd.task t
        SET open_parents = t.open_parents - told.count, blocked = t.open_parents > told.count,
            payload = CASE WHEN t.inherits THEN (SELECT result FROM taskd.finished WHERE id = t.after[1])
                           ELSE t.payload END
        FROM told WHERE t.id = told.child AND told.cause IS NULL
        RETURNING t.id, t.blocked
    )
    SELECT array_agg(child), array_agg(cause), (SELECT array_agg(id) FROM counted WHERE NOT blocked)
    INTO doomed, causes, freed FROM told WHERE cause IS NOT NULL;

    IF freed IS NOT NULL THEN
        DELETE FROM taskd.edge e USING taskd.task t, unnest(t.after) p (id)
        WHERE t.id = ANY (freed) AND e.parent = p.id AND e.child = t.id;
        PERFORM taskd.announce('work');
    END IF;
    RETURN CASE WHEN doomed IS NOT NULL
                THEN taskd.end_tasks(doomed, array_fill(7, ARRAY[cardinality(doomed)]), causes) END;
END $$;

-- Draws all that follows from the end of these tasks, one generation of dependents at a time.
CREATE OR REPLACE FUNCTION taskd.conclude(ended bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    parents bigint[];
BEGIN
    WHILE ended IS NOT NULL LOOP
        PERFORM taskd.take_turns(array_agg(type), array_agg(key))
        FROM taskd.finished WHERE id = ANY (ended) AND key IS NOT NULL;
        parents := ended || taskd.count_in_batches(ended, 1);
        SELECT array_agg(parent) INTO parents FROM taskd.edge WHERE parent = ANY (parents) AND open;
        EXIT WHEN parents IS NULL;
        ended := taskd.tell_dependents(parents);
    END LOOP;
END $$;

-- Makes the edges of the blocked tasks that have none yet.
CREATE OR REPLACE FUNCTION taskd.link_dependents() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    parents bigint[];
BEGIN
    IF NOT EXISTS (SELECT FROM taskd.task WHERE blocked AND open_parents = 0) THEN
        RETURN;
    END IF;
    WITH fresh AS (
        UPDATE taskd.task t SET open_parents = (SELECT count(DISTINCT p) FROM unnest(t.after) p)
        WHERE blocked AND open_parents = 0
        RETURNING id, after
    ), linked AS (
        INSERT INTO taskd.edge SELECT DISTINCT unnest(after), id FROM fresh RETURNING parent
    )
    SELECT array_agg(DISTINCT parent) INTO parents FROM linked;
    PERFORM taskd.conclude(taskd.tell_dependents(parents));
END $$;

-- Gives the unfinished tasks of a copied store their old order, ahead of all others, and opens their gates.
CREATE OR REPLACE FUNCTION taskd.place_copied(ids bigint[], sequences bigint[]) RETURNS void LANGUAGE sql AS $$
    UPDATE taskd.task t SET turn = c.sequence - 9223372036854775807
    FROM unnest(ids, sequences) c (id, sequence) WHERE t.id = c.id;
    SELECT taskd.take_turns(array_agg(type), array_agg(key)) FROM taskd.task WHERE key IS NOT NULL;
    SELECT taskd.link_dependents(), taskd.announce('notes');
$$;
