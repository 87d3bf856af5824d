/* Joining, leases and what nodes offer. */

-- A node's connection holds this lock while it lasts. Its name and role would not do: poolers and settings change them.
CREATE OR REPLACE FUNCTION taskd.connection_key(purpose text) RETURNS int LANGUAGE sql IMMUTABLE
RETURN hashtext('taskd ' || purpose);

-- Ends whichever connection holds that lock. Only the role that logged in may do so.
CREATE OR REPLACE FUNCTION taskd.terminate(key int, node int) RETURNS void LANGUAGE sql SET role = none AS $$
    SELECT pg_terminate_backend(pid) FROM pg_locks
    WHERE locktype = 'advisory' AND (classid, objid, objsubid) = (key::oid, node::oid, 2) AND granted
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND pid <> pg_backend_pid()
$$;

-- Afterwards, nothing that the node sent on its last connection for this purpose can still commit.
CREATE OR REPLACE FUNCTION taskd.disconnect(node int, purpose text) RETURNS void LANGUAGE plpgsql
SET lock_timeout = '5s' AS $$
BEGIN
    IF NOT pg_try_advisory_xact_lock(taskd.connection_key(purpose), node) THEN
        PERFORM taskd.terminate(taskd.connection_key(purpose), node);
        PERFORM pg_advisory_xact_lock(taskd.connection_key(purpose), node);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION taskd.connect(node int, purpose text) RETURNS void LANGUAGE sql AS $$
    SELECT taskd.disconnect(node, purpose);
    SELECT pg_advisory_lock(taskd.connection_key(purpose), node);
$$;

-- Where living nodes disagree, the newest one names the executor and all their limits hold.
CREATE OR REPLACE FUNCTION taskd.sum_up_offers() RETURNS void LANGUAGE sql AS $$
    DELETE FROM taskd.type;
    INSERT INTO taskd.type (name, executor, handler, nodes, concurrency, rate_counts, rate_windows, payload_limit,
                            fails_on_interrupt, group_concurrency, group_rates)
    SELECT o.type, (array_agg(o.executor ORDER BY n.alive DESC, o.runnable DESC, n.id DESC))[1],
           (array_agg(o.handler ORDER BY n.id DESC))[1],
           coalesce(array_agg(n.id) FILTER (WHERE n.alive AND o.runnable), '{}'),
           min(o.concurrency) FILTER (WHERE n.alive),
           array_agg(o.rate_count) FILTER (WHERE n.alive AND o.rate_count IS NOT NULL),
           array_agg(o.rate_window_ms) FILTER (WHERE n.alive AND o.rate_count IS NOT NULL),
           max(o.payload_limit), bool_or(o.fails_on_interrupt AND n.alive),
           min(o.group_concurrency) FILTER (WHERE n.alive),
           jsonb_agg(DISTINCT jsonb_build_object('count', o.group_rate_count, 'window_ms', o.group_rate_window_ms,
                                                 'span', taskd.rate_span(o.group_rate_window_ms)))
               FILTER (WHERE n.alive AND o.group_rate_count IS NOT NULL)
    FROM taskd.offer o JOIN taskd.node n ON n.id = o.node GROUP BY o.type;
    SELECT taskd.notify('nodes'), taskd.notify('work');
$$;

-- No index has `node`, so that claims write to none. Call this before taking the lock.
CREATE OR REPLACE FUNCTION taskd.held_by(holder int) RETURNS bigint[] LANGUAGE sql SET enable_seqscan = on AS $$
    SELECT taskd.disconnect(holder, 'claimer');
    SELECT ARRAY(SELECT id FROM taskd.task WHERE node = holder);
$$;

CREATE OR REPLACE VIEW taskd.orphan AS
SELECT t.id, t.parent FROM taskd.lost_parent p,
       LATERAL (SELECT id, parent FROM taskd.task
                WHERE parent = p.id AND (parent, id) > (p.id, p.kept_child) AND id + 0 <= p.last_child
                  AND depth > 0 AND NOT cancelling OFFSET 0) t;

CREATE OR REPLACE FUNCTION taskd.cancel_orphans() RETURNS void LANGUAGE sql AS $$
    SELECT taskd.propagate(taskd.cancel_tasks(ARRAY(SELECT id FROM taskd.orphan LIMIT {STEP}), '{PARENT_LOST}'));
    DELETE FROM taskd.lost_parent p WHERE NOT EXISTS (SELECT FROM taskd.orphan WHERE parent = p.id);
$$;

/*
 * Frees the tasks of a node that is gone. Their fences stay, so a late outcome holds until the next claim; but not
 * that of a parent whose children are cancelled here, which would fail through no fault of its own.
 */
CREATE OR REPLACE FUNCTION taskd.release_node(gone int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    released bigint[] := taskd.held_by(gone);
    cancelled bigint[];
BEGIN
    PERFORM taskd.lock_exclusive();
    UPDATE taskd.node SET alive = false WHERE id = gone;
    WITH freed AS (
        UPDATE taskd.task t
        SET node = 0, permit = NULL, blame = NULL, counted = false, due_at = NULL, resumes = false, expires_at = NULL,
            released_at = taskd.now(),
            lost = concat(t.lost, t.claimed_at, ' ', taskd.now(), ' ', n.name, E'\t' || t.blame, E'\n')
        FROM taskd.node n WHERE n.id = gone AND t.id = ANY (released) AND t.node = gone
        RETURNING t.id, t.cancelling
    )
    SELECT array_agg(id), array_agg(id) FILTER (WHERE cancelling) INTO released, cancelled FROM freed;
    INSERT INTO taskd.lost_parent
    SELECT p.id, c.max, coalesce(p.kept_child, 0)
    FROM taskd.task p, LATERAL (SELECT id AS max FROM taskd.task WHERE parent BETWEEN p.id AND p.id AND depth > 0
                                ORDER BY parent DESC, id DESC LIMIT 1) c
    WHERE p.id = ANY (released) AND max > coalesce(p.kept_child, 0)
    ON CONFLICT (id) DO UPDATE SET last_child = excluded.last_child;
    UPDATE taskd.task t SET fence = 0 FROM taskd.lost_parent p WHERE taskd.lookup(t.id, p.id) AND t.node = 0;
    PERFORM taskd.propagate(taskd.cancel_tasks(cancelled)), taskd.cancel_orphans(), taskd.sum_up_offers();
END $$;

CREATE OR REPLACE FUNCTION taskd.join(node_name text, node_home text, lease bigint, OUT node_id int,
                                      OUT node_number int, OUT last_id bigint)
LANGUAGE plpgsql AS $$
BEGIN
    -- The caller has locked its state folder, so an earlier run there is over: no need to wait for its lease.
    PERFORM taskd.release_node(id) FROM taskd.node
    WHERE CASE WHEN home = node_home AND alive THEN pg_try_advisory_xact_lock(taskd.connection_key('listener'), id) END;
    PERFORM taskd.lock_exclusive();
    DELETE FROM taskd.node
    WHERE NOT alive AND (home = node_home OR seen_at < taskd.now() - 7 * 86400000::bigint);

    -- The number that has been out of use the longest, in case its last owner is only frozen.
    SELECT free INTO node_number FROM generate_series(1, 254) free LEFT JOIN taskd.node n ON n.number = free
    GROUP BY free HAVING bool_or(n.alive) IS NOT TRUE ORDER BY max(n.seen_at) NULLS FIRST, free LIMIT 1;
    IF NOT FOUND THEN
        RAISE 'the cluster has 254 nodes already, which is the most it can have';
    END IF;
    INSERT INTO taskd.node (number, name, home, lease_ms, started_at, seen_at, steady_since)
    VALUES (node_number, node_name, node_home, lease, taskd.now(), taskd.now(), taskd.now())
    RETURNING id INTO node_id;
    INSERT INTO taskd.receipt VALUES (node_id);
    last_id := greatest((SELECT max(id) FROM taskd.task), (SELECT max(id) FROM taskd.finished),
                        (SELECT max(id) + 256 * {STEP} FROM taskd.batch_part), 0);
    PERFORM taskd.notify('due');
END $$;

CREATE OR REPLACE FUNCTION taskd.leave(leaver int) RETURNS void LANGUAGE sql AS $$
    SELECT taskd.release_node(leaver);
    UPDATE taskd.node SET stopped = true WHERE id = leaver;
$$;

-- Returns whether the lease had held: if not, the node must publish and reconcile again. NULL: it is forgotten.
CREATE OR REPLACE FUNCTION taskd.renew_lease(renewer int, lease bigint, after_break boolean) RETURNS boolean
LANGUAGE sql AS $$
    UPDATE taskd.node n
    SET alive = true, seen_at = taskd.clock(), lease_ms = lease,
        steady_since = CASE WHEN after_break OR old.seen_at < taskd.clock() - old.lease_ms / 2
                            THEN taskd.clock() ELSE old.steady_since END
    FROM (SELECT * FROM taskd.node WHERE id = renewer FOR NO KEY UPDATE) old WHERE n.id = old.id
    RETURNING old.alive AND old.seen_at + old.lease_ms > taskd.clock()
$$;

-- Rows come as JSON, here and below, so that a node may leave out columns that it does not know.
CREATE OR REPLACE FUNCTION taskd.report(reporter int, reports jsonb) RETURNS void LANGUAGE sql AS $$
    DELETE FROM taskd.progress_report WHERE node = reporter;
    INSERT INTO taskd.progress_report SELECT r.* FROM taskd.node n, jsonb_array_elements(reports) j,
        jsonb_populate_record(NULL::taskd.progress_report, j || jsonb_build_object('node', n.id)) r
    WHERE n.id = reporter;
$$;

CREATE OR REPLACE FUNCTION taskd.publish(publisher int, offers jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    node_column jsonb := jsonb_build_object('node', publisher);
    -- Running tasks count against a new limit.
    running bigint[] := ARRAY(
        SELECT t.id FROM jsonb_to_recordset(offers -> 'types') o (type text, concurrency int, group_concurrency int)
                         JOIN taskd.backlog b USING (type) JOIN taskd.type y ON y.name = type,
                         LATERAL (SELECT id FROM taskd.ready
                                  WHERE executor = b.executor AND type = y.name AND node <> 0 AND NOT y.is_limited
                                    AND coalesce(o.concurrency, o.group_concurrency) IS NOT NULL OFFSET 0) t);
BEGIN
    PERFORM taskd.lock_exclusive();
    DELETE FROM taskd.pool WHERE node = publisher;
    DELETE FROM taskd.offer WHERE node = publisher;
    INSERT INTO taskd.pool SELECT r.* FROM jsonb_array_elements(offers -> 'pools') j,
                                           jsonb_populate_record(NULL::taskd.pool, j || node_column) r;
    INSERT INTO taskd.offer SELECT r.* FROM jsonb_array_elements(offers -> 'types') j,
                                            jsonb_populate_record(NULL::taskd.offer, j || node_column) r;
    PERFORM taskd.sum_up_offers();
    UPDATE taskd.task SET permit = 'held' WHERE id = ANY (running) AND node <> 0 AND permit IS NULL;
END $$;

/*
 * After a break, compares the claims that a node believes it holds with the table. Returns those that it has
 * lost, and those that were cancelled. Claims whose reply never reached it are undone.
 */
CREATE OR REPLACE FUNCTION taskd.reconcile_claims(holder int, ids bigint[], fences bigint[])
RETURNS TABLE (task_id bigint, task_fence bigint, is_lost boolean) LANGUAGE plpgsql AS $$
DECLARE
    held bigint[] := taskd.held_by(holder);
    cancelled bigint[];
BEGIN
    PERFORM taskd.lock_exclusive();
    WITH undone AS (
        UPDATE taskd.task SET node = 0, fence = 0, permit = NULL
        WHERE id = ANY (held) AND node = holder AND (id, fence) NOT IN (SELECT * FROM unnest(ids, fences))
        RETURNING id, cancelling
    )
    SELECT array_agg(id) FILTER (WHERE cancelling) INTO cancelled FROM undone;
    PERFORM taskd.propagate(taskd.cancel_tasks(cancelled));
    UPDATE taskd.task t
    SET node = holder, lost = nullif(regexp_replace(t.lost, '[^\n]*\n$', ''), ''),
        permit = (SELECT 'held' FROM taskd.type WHERE name = t.type AND is_limited)
    FROM unnest(ids, fences) h (id, fence) WHERE taskd.lookup(t.id, h.id) AND t.fence = h.fence AND t.node = 0;
    PERFORM taskd.notify('work');

    RETURN QUERY SELECT h.id, h.fence, t.id IS NULL
                 FROM unnest(ids, fences) h (id, fence)
                      LEFT JOIN LATERAL (SELECT * FROM taskd.task WHERE id = h.id OFFSET 0) t ON t.fence = h.fence
                 WHERE t.id IS NULL OR t.cancelling;
END $$;

-- When `judge` may take each other node for dead. After a break or a restart it waits out one whole lease.
CREATE OR REPLACE FUNCTION taskd.deadlines(judge int) RETURNS TABLE (id int, at bigint) LANGUAGE sql STABLE AS $$
    SELECT n.id, greatest(n.seen_at, me.steady_since,
                          (date_part('epoch', pg_postmaster_start_time()) * 1000)::bigint) + n.lease_ms
    FROM taskd.node n, taskd.node me
    WHERE me.id = judge AND n.id <> judge AND n.alive AND me.seen_at > taskd.now() - me.lease_ms / 2
$$;

-- Ready tasks whose executor no living node has, and where they go. A pause holds them for a node that may return.
CREATE OR REPLACE VIEW taskd.stranded AS
SELECT t.id, y.executor FROM taskd.backlog b JOIN taskd.type y ON y.name = b.type,
       LATERAL (SELECT id FROM taskd.ready WHERE executor = b.executor AND type = b.type AND node = 0
                AND NOT EXISTS (SELECT FROM taskd.living_pool WHERE name = b.executor)
                AND NOT EXISTS (SELECT FROM taskd.pool WHERE name = b.executor AND taskd.is_paused(name))
                AND EXISTS (SELECT FROM taskd.living_pool WHERE name = y.executor)
                ORDER BY counted, rank, group_id, turn LIMIT {STEP}) t;

-- Takes one step of all that is due or left over. Returns the milliseconds until there is more, or NULL.
CREATE OR REPLACE FUNCTION taskd.advance(caller int) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    moment bigint := taskd.now();
    gone int := (SELECT min(id) FROM taskd.deadlines(caller) WHERE at <= moment);
    types text[];
    keys bytea[];
BEGIN
    IF gone IS NOT NULL OR EXISTS (SELECT FROM taskd.task WHERE wake_at <= moment)
       OR EXISTS (SELECT FROM taskd.task WHERE blocked AND open_parents = 0) OR EXISTS (SELECT FROM taskd.ended_parent)
       OR EXISTS (SELECT FROM taskd.batch_part WHERE staged_at IS NULL) OR EXISTS (SELECT FROM taskd.lost_parent)
       OR taskd.workflows_are_due()
       OR EXISTS (SELECT FROM taskd.stranded) OR EXISTS (SELECT FROM taskd.next_throttled WHERE until <= moment)
       OR EXISTS (SELECT FROM taskd.task WHERE expires_at <= moment AND node = 0)
       OR EXISTS (SELECT FROM taskd.task WHERE twin = 'unchecked')
    THEN
        -- One node at a time, so that a writer never waits behind more than one step.
        IF NOT pg_try_advisory_xact_lock(1952543595, 2) THEN
            RETURN 20;
        ELSIF gone IS NOT NULL THEN
            PERFORM taskd.disconnect(gone, purpose) FROM unnest('{renewer,writer,listener}'::text[]) purpose;
            PERFORM taskd.release_node(id) FROM taskd.deadlines(caller) WHERE id = gone AND at <= moment;
            RETURN 0;
        END IF;
        PERFORM taskd.lock_exclusive();
        PERFORM taskd.check_twins(ARRAY(SELECT id FROM taskd.task WHERE twin = 'unchecked'
                                        ORDER BY unique_digest, id LIMIT {STEP})),
                taskd.discard_expired();
        PERFORM taskd.advance_workflows();
        WITH woken AS (
            UPDATE taskd.task t SET wake_at = NULL, turn = CASE WHEN behind THEN t.turn ELSE due.turn END
            FROM (SELECT id, nextval('taskd.turn') AS turn FROM taskd.task WHERE wake_at <= moment
                  ORDER BY wake_at, id LIMIT {STEP}) due
            WHERE taskd.lookup(t.id, due.id)
            RETURNING type, key_digest, behind
        )
        SELECT array_agg(type), array_agg(key_digest) INTO types, keys FROM woken WHERE behind;
        PERFORM taskd.take_turns(types, keys), taskd.expand_batch(0, 9223372036854775807), taskd.notify('work');
        PERFORM taskd.link_dependents(ARRAY(SELECT id FROM taskd.task WHERE blocked AND open_parents = 0
                                            ORDER BY id LIMIT {STEP}));
        PERFORM taskd.propagate(NULL, true), taskd.cancel_orphans(), taskd.unthrottle();
        UPDATE taskd.task t SET executor = s.executor FROM (SELECT * FROM taskd.stranded LIMIT {STEP}) s
        WHERE taskd.lookup(t.id, s.id) AND t.node = 0;
        RETURN 0;
    END IF;

    PERFORM taskd.notify('gather', EXISTS (SELECT FROM taskd.ungathered));
    DELETE FROM taskd.start
    WHERE ctid = ANY (ARRAY(SELECT s.ctid FROM (SELECT type, max(span) AS span FROM taskd.rate_limit GROUP BY type) l
                                               JOIN taskd.start s USING (type)
                            WHERE s.at <= moment - l.span FOR UPDATE OF s SKIP LOCKED));
    PERFORM taskd.forget_group_starts(name, group_rates, 10 * {STEP}) FROM taskd.type WHERE group_rates IS NOT NULL;
    RETURN least((SELECT min(wake_at) FROM taskd.task), (SELECT min(until) FROM taskd.next_throttled),
                 (SELECT min(expires_at) FROM taskd.task WHERE node = 0),
                 (SELECT min(at) FROM taskd.deadlines(caller)),
                 (SELECT min(span + (SELECT min(at) FROM taskd.start WHERE type = l.type AND at > moment - span))
                  FROM taskd.rate_limit l)) - taskd.clock();
END $$;
