/*
 * What follows when tasks come and end: turns in a key, batch counts and dependents. All of it runs under the
 * exclusive lock, so what grows with a user's input goes in steps, and taskd.advance takes the later ones.
 * A task that passes a gate joins the end of its queue, unless it must keep its turn in its key.
 */

-- Lets the first task of each of these keys through, unless one is through already.
CREATE OR REPLACE FUNCTION taskd.take_turns(types text[], keys bytea[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    UPDATE taskd.task t SET behind = false, turn = first.turn, released_at = taskd.now()
    FROM (SELECT CASE WHEN taskd.key_holder(k.type, k.key, head.owner) IS NULL THEN head.id
                      ELSE taskd.first_unheld(k.type, k.key) END AS id, nextval('taskd.turn') AS turn
          FROM (SELECT DISTINCT * FROM unnest(types, keys)) k (type, key),
               LATERAL (SELECT h.id, h.owner, h.behind, h.turn FROM taskd.task h
                        WHERE h.type = k.type AND h.key_digest = k.key
                        ORDER BY h.behind, h.turn, h.id LIMIT 1) head
          WHERE head.behind ORDER BY head.turn) first
    WHERE taskd.lookup(t.id, first.id);
    PERFORM taskd.notify('work', FOUND);
END $$;

-- Ends these tasks, and returns them for taskd.propagate. One that a node holds is only marked, and its node is told.
CREATE OR REPLACE FUNCTION taskd.end_tasks(ids bigint[], states int[], errors text[]) RETURNS bigint[]
LANGUAGE plpgsql STRICT AS $$
DECLARE
    ended bigint[];
BEGIN
    -- A claim in flight either comes first, or skips the task. None is given back while the caller holds the lock.
    WITH gone AS (
        DELETE FROM taskd.task t USING unnest(ids, states, errors) e (task_id, state, error)
        WHERE taskd.lookup(t.id, e.task_id) AND t.node = 0
        RETURNING {SUBMITTED}, {STATUS}, lost, e.state, e.error
    ), unlinked AS (
        DELETE FROM taskd.edge
        WHERE ctid = ANY (ARRAY(SELECT address FROM gone, taskd.edges_of(id, after) WHERE after IS NOT NULL))
    ), moved AS (
        INSERT INTO taskd.finished ({SUBMITTED}, {STATUS}, lost, state, finished_at, error, cause)
        SELECT {SUBMITTED}, {STATUS}, lost, state, taskd.now(), error, {CAUSE} FROM gone
    )
    SELECT array_agg(id) INTO ended FROM gone;
    PERFORM taskd.notify('ended', ended IS NOT NULL);
    IF coalesce(cardinality(ended), 0) < cardinality(ids) THEN
        UPDATE taskd.task SET cancelling = true WHERE id = ANY (ids) AND node <> 0;
        PERFORM taskd.notify('cancel', FOUND);
    END IF;
    -- One of them may have been let through for a start, which another task of its group can now have.
    PERFORM taskd.recheck_throttled(type, group_id)
    FROM (SELECT DISTINCT type, group_id FROM taskd.finished
          WHERE id = ANY (ended) AND EXISTS (SELECT FROM taskd.type WHERE group_rates IS NOT NULL)) g;
    RETURN ended;
END $$;

CREATE OR REPLACE FUNCTION taskd.cancel_tasks(ids bigint[], cause text DEFAULT '{CANCELLED_BY_REQUEST}')
RETURNS bigint[] LANGUAGE sql STRICT
RETURN taskd.end_tasks(ids, array_fill(7, ARRAY[cardinality(ids)]), array_fill(cause, ARRAY[cardinality(ids)]));

-- One step. A task that a claim in flight has locked is left to its node, which looks before it starts one.
CREATE OR REPLACE FUNCTION taskd.discard_expired() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ids bigint[] := ARRAY(SELECT id FROM taskd.task WHERE expires_at <= taskd.now() AND node = 0
                          ORDER BY expires_at LIMIT {STEP} FOR UPDATE SKIP LOCKED);
BEGIN
    PERFORM taskd.propagate(taskd.end_tasks(ids, array_fill(8, ARRAY[cardinality(ids)]),
                                            array_fill('{DISCARDED_EXPIRED}'::text, ARRAY[cardinality(ids)])))
    WHERE ids <> '{}';
END $$;

-- Adds these finished tasks to their batches' counts, or with -1 takes them off. Returns the batches now done.
CREATE OR REPLACE FUNCTION taskd.count_in_batches(ids bigint[], sign int) RETURNS bigint[]
LANGUAGE plpgsql STRICT AS $$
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
        WHERE taskd.lookup(b.id, n.batch)
        RETURNING b.id, b.done
    )
    SELECT array_agg(id) INTO batches FROM counted WHERE done;
    RETURN batches;
END $$;

-- Queues those of these tasks and batches that are over and have dependents from `first_child` on. False if none.
CREATE OR REPLACE FUNCTION taskd.queue_parents(parents bigint[], first_child bigint) RETURNS boolean
LANGUAGE plpgsql STRICT AS $$
BEGIN
    INSERT INTO taskd.ended_parent AS old (id, last_child, error)
    SELECT p.id, first_child - 1,
           CASE WHEN f.state <> 4 THEN format('{AFTER_TASK}', taskd.id_text(p.id), (ARRAY[{STATE_NAMES}])[f.state + 1])
                WHEN b.succeeded < b.total THEN format('{AFTER_BATCH}', taskd.id_text(p.id), b.total - b.succeeded)
                WHEN f.id IS NULL AND b.id IS NULL THEN format('{AFTER_UNKNOWN}', taskd.id_text(p.id)) END
    FROM (SELECT DISTINCT id FROM unnest(parents) id,
                 LATERAL (SELECT FROM taskd.edge WHERE parent = id AND child >= first_child AND open LIMIT 1) e) p
         LEFT JOIN LATERAL (SELECT id, state FROM taskd.finished WHERE id = p.id OFFSET 0) f ON true
         LEFT JOIN LATERAL (SELECT * FROM taskd.batch WHERE id = p.id OFFSET 0) b ON true
    WHERE b.done IS NOT FALSE AND NOT EXISTS (SELECT FROM taskd.task WHERE id = p.id OFFSET 0)
    ON CONFLICT (id) DO UPDATE SET last_child = least(old.last_child, excluded.last_child);
    RETURN FOUND;
END $$;

-- What a task's edges take of a step.
CREATE OR REPLACE FUNCTION taskd.edge_cost(after bigint[]) RETURNS int LANGUAGE sql IMMUTABLE
RETURN 1 + cardinality(after) / 4;

CREATE OR REPLACE FUNCTION taskd.unlink(ids bigint[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    DELETE FROM taskd.edge
    WHERE ctid = ANY (ARRAY(SELECT address FROM taskd.task, taskd.edges_of(id, after) WHERE id = ANY (ids)));
END $$;

-- One step of telling dependents, in which the queued parents take turns. Returns the tasks that it cancelled.
CREATE OR REPLACE FUNCTION taskd.tell_dependents() RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    parents bigint[] := ARRAY(SELECT id FROM taskd.ended_parent ORDER BY turn LIMIT {STEP});
    doomed bigint[];
    causes text[];
    freed bigint[];
    undecided bigint[];
BEGIN
    WITH closed AS (
        UPDATE taskd.edge e SET open = false
        FROM (SELECT p.id, p.error, c.*, sum(c.cost) OVER (ROWS UNBOUNDED PRECEDING) - c.cost AS spent
              FROM unnest(parents) next (id), LATERAL (SELECT * FROM taskd.ended_parent WHERE id = next.id OFFSET 0) p,
                   LATERAL (SELECT e.ctid AS address, taskd.edge_cost(after) AS cost, array_position(after, p.id) AS nth,
                                   run_if
                            FROM taskd.edge e, LATERAL (SELECT after, run_if FROM taskd.task WHERE id = child OFFSET 0) t
                            WHERE e.parent = p.id AND child > p.last_child AND open ORDER BY child LIMIT {STEP}) c
              LIMIT {STEP}) chosen
        WHERE spent < {STEP} AND e.ctid = chosen.address
        RETURNING e.parent, e.child, CASE WHEN coalesce(run_if, 0) = 0 THEN chosen.error END AS error, chosen.nth
    ), advanced AS (
        UPDATE taskd.ended_parent p SET last_child = c.last, turn = nextval('taskd.turn')
        FROM (SELECT parent, max(child) AS last FROM closed GROUP BY parent) c WHERE taskd.lookup(p.id, c.parent)
    ), told AS (
        SELECT child, count(*) AS count, nextval('taskd.turn') AS turn,
               (array_agg(error ORDER BY error IS NULL, nth))[1] AS cause
        FROM closed GROUP BY child ORDER BY child
    ), counted AS (
        UPDATE taskd.task t
        SET open_parents = CASE WHEN t.open_parents = told.count AND (t.run_if > 0 OR t.gather) THEN -1
                                ELSE t.open_parents - told.count END,
            blocked = (t.open_parents > told.count OR t.run_if > 0 OR t.gather) IS TRUE,
            turn = CASE WHEN t.behind THEN t.turn ELSE told.turn END, released_at = taskd.now(),
            (payload, payload_from, shared_bytes) = (
                SELECT CASE WHEN size > {MAX_COPIED} THEN NULL ELSE coalesce(f.result, t.payload) END,
                       CASE WHEN size > {MAX_COPIED} THEN f.id END,
                       CASE WHEN size > {MAX_COPIED} THEN size ELSE t.shared_bytes END
                FROM (SELECT) one LEFT JOIN taskd.finished f
                                  ON t.inherits AND t.run_if IS DISTINCT FROM 2 AND f.id = t.after[1],
                     LATERAL (SELECT octet_length(f.result)) s (size))
        FROM told WHERE taskd.lookup(t.id, told.child) AND told.cause IS NULL
        RETURNING t.id, t.blocked, t.open_parents
    )
    SELECT array_agg(child), array_agg(cause), (SELECT array_agg(id) FROM counted WHERE NOT blocked),
           (SELECT array_agg(id) FROM counted WHERE open_parents < 0)
    INTO doomed, causes, freed, undecided FROM told WHERE cause IS NOT NULL;

    DELETE FROM taskd.ended_parent p WHERE id = ANY (parents)
    AND NOT EXISTS (SELECT FROM taskd.edge WHERE parent = p.id AND child > p.last_child AND open OFFSET 0);
    PERFORM taskd.unlink(freed), taskd.notify('work', freed IS NOT NULL);
    RETURN taskd.end_tasks(doomed, array_fill(7, ARRAY[coalesce(cardinality(doomed), 0)]), causes)
           || taskd.decide(undecided);
END $$;

-- Draws what follows from the end of these tasks. If that queues parents, or with `tell`, it takes steps for 20 ms.
CREATE OR REPLACE FUNCTION taskd.propagate(ended bigint[], tell boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    deadline bigint := taskd.clock() + 20;
    f record;
BEGIN
    LOOP
        IF ended IS NOT NULL THEN
            -- Starting a statement costs more than these probes, so each call gets NULL unless it has work.
            SELECT taskd.take_turns(array_agg(type) FILTER (WHERE key_digest IS NOT NULL),
                                    array_agg(key_digest) FILTER (WHERE key_digest IS NOT NULL)),
                   taskd.release_twins(array_agg(id) FILTER (
                       WHERE unique_digest IS NOT NULL AND EXISTS (SELECT FROM taskd.task WHERE twin = 'awaited'))),
                   taskd.count_in_batches(array_agg(id) FILTER (WHERE batch IS NOT NULL), 1) AS batches,
                   array_agg(id) FILTER (WHERE (SELECT true FROM taskd.edge WHERE parent = t.id LIMIT 1)) AS parents,
                   array_agg(id) FILTER (WHERE (SELECT true FROM taskd.step_child WHERE workflow = t.id LIMIT 1))
                       AS workflows
            INTO f FROM taskd.finished t WHERE id = ANY (ended);
            PERFORM taskd.tell_workflows(f.workflows || f.batches);
            tell := taskd.queue_parents(f.parents || f.batches, 1) OR tell;
        END IF;
        EXIT WHEN tell IS NOT TRUE;
        EXIT WHEN NOT EXISTS (SELECT FROM taskd.ended_parent);
        IF taskd.clock() > deadline THEN
            PERFORM taskd.notify('due');
            EXIT;
        END IF;
        ended := taskd.tell_dependents();
    END LOOP;
END $$;

-- One step of making the edges of those of these blocked tasks that have none.
CREATE OR REPLACE FUNCTION taskd.link_dependents(ids bigint[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
DECLARE
    parents bigint[];
    children bigint[];
BEGIN
    children := ARRAY(SELECT id FROM (SELECT id, sum(taskd.edge_cost(after)) OVER (ORDER BY id)
                                                 - taskd.edge_cost(after) AS spent
                                      FROM taskd.task WHERE id = ANY (ids) AND blocked AND open_parents = 0) t
                      WHERE spent < {STEP});
    WITH fresh AS (
        UPDATE taskd.task t SET open_parents = (SELECT count(DISTINCT p) FROM unnest(t.after) p)
        WHERE id = ANY (children)
        RETURNING id, after, gather
    ), linked AS (
        INSERT INTO taskd.edge (parent, child, gathers) SELECT DISTINCT unnest(after), id, gather FROM fresh
        RETURNING parent
    )
    SELECT array_agg(DISTINCT parent) INTO parents FROM linked;
    PERFORM taskd.notify('due', cardinality(children) < cardinality(ids)),
            taskd.propagate(NULL, taskd.queue_parents(parents, children[1]));
END $$;

-- Gives the unfinished tasks of a copied store their old order, ahead of all others, and opens their keys.
CREATE OR REPLACE FUNCTION taskd.order_copied(ids bigint[], sequences bigint[]) RETURNS void LANGUAGE sql AS $$
    UPDATE taskd.task t
    SET turn = c.sequence - 9223372036854775807, behind = t.behind AND (c.nth > 1 OR c.is_held),
        twin = (SELECT 'awaited' FROM taskd.task other
                WHERE t.replaces AND t.attempts IS NULL AND other.id < t.id AND other.unique_digest = t.unique_digest
                  AND other.twin IS DISTINCT FROM 'unchecked' AND other.type = t.type
                  AND other.owner IS NOT DISTINCT FROM t.owner LIMIT 1)
    FROM (SELECT *, row_number() OVER (PARTITION BY type, key_digest ORDER BY sequence) AS nth,
                 CASE WHEN behind THEN taskd.key_holder(type, key_digest, owner) IS NOT NULL END AS is_held
          FROM unnest(ids, sequences) c (id, sequence),
               LATERAL (SELECT type, key_digest, owner, behind FROM taskd.task WHERE id = c.id OFFSET 0) own) c
    WHERE taskd.lookup(t.id, c.id);
    SELECT taskd.take_turns(array_agg(type), array_agg(key_digest)) FROM taskd.finished WHERE holds_key;
    SELECT taskd.notify('due'), taskd.notify('metadata');
$$;
