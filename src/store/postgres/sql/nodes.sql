/* Joining, leases and what nodes offer. A node's connections are named "taskd node <id> <purpose>". */

CREATE OR REPLACE FUNCTION taskd.connections(node int, purpose text) RETURNS TABLE (pid int, busy boolean)
LANGUAGE sql AS $$
    SELECT pid, state <> 'idle' FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user AND pid <> pg_backend_pid()
      AND application_name LIKE format('taskd node %s %s', node, purpose)
$$;

-- Afterwards, nothing that the node sent on those connections can still commit.
CREATE OR REPLACE FUNCTION taskd.hang_up(node int, purpose text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_terminate_backend(pid) FROM taskd.connections(node, purpose);
    FOR tries IN 1..500 LOOP
        PERFORM pg_stat_clear_snapshot();
        IF NOT EXISTS (SELECT FROM taskd.connections(node, purpose) WHERE busy) THEN
            RETURN;
        END IF;
        PERFORM pg_sleep(0.01);
    END LOOP;
    RAISE 'an old connection of node % will not end', node;
END $$;

-- Where living nodes disagree, the newest one names the executor and the strictest limits hold.
CREATE OR REPLACE FUNCTION taskd.sum_up_offers() RETURNS void LANGUAGE sql AS $$
    DELETE FROM taskd.type;
    INSERT INTO taskd.type
    SELECT o.type, (array_agg(o.executor ORDER BY n.alive DESC, o.runnable DESC, n.id DESC))[1],
           coalesce(array_agg(n.id) FILTER (WHERE n.alive AND o.runnable), '{}'),
           min(o.concurrency) FILTER (WHERE n.alive),
           (array_agg(o.rate_count ORDER BY o.rate, n.id) FILTER (WHERE n.alive))[1],
           (array_agg(o.rate_window_ms ORDER BY o.rate, n.id) FILTER (WHERE n.alive))[1],
           max(o.payload_limit), bool_or(o.fails_on_interrupt AND n.alive)
    FROM (SELECT *, rate_count::float / rate_window_ms AS rate FROM taskd.offer) o
         JOIN taskd.node n ON n.id = o.node
    GROUP BY o.type;
    SELECT taskd.announce('nodes'), taskd.announce('work');
$$;

/*
 * Frees the tasks of a node that is gone. Their fences stay, so a late outcome holds until the next claim; but not
 * that of a parent whose children are cancelled here, which would fail through no fault of its own.
 */
CREATE OR REPLACE FUNCTION taskd.release_node(gone int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    released bigint[];
    cancelled bigint[];
    children bigint[];
    parents bigint[];
BEGIN
    UPDATE taskd.node SET alive = false WHERE id = gone;
    WITH freed AS (
        UPDATE taskd.task t
        SET node = 0, place = NULL, blame = NULL, counted = false,
            lost = concat(t.lost, t.claimed_at, ' ', taskd.now(), ' ', n.name, E'\t' || t.blame, E'\n')
        FROM taskd.node n WHERE n.id = gone AND t.node = gone
        RETURNING t.id, t.cancelling
    )
    SELECT array_agg(id), array_agg(id) FILTER (WHERE cancelling) INTO released, cancelled FROM freed;
    IF released IS NOT NULL THEN
        PERFORM taskd.conclude(taskd.cancel_tasks(cancelled, 'cancelled by request'));
        SELECT array_agg(id), array_agg(parent) INTO children, parents FROM taskd.task WHERE parent = ANY (released);
        UPDATE taskd.task SET fence = 0 WHERE id = ANY (parents);
        PERFORM taskd.conclude(taskd.cancel_tasks(children, 'the attempt that submitted it did not succeed'));
    END IF;
    PERFORM taskd.sum_up_offers();
END $$;

CREATE OR REPLACE FUNCTION taskd.join(node_name text, node_home text, lease bigint, OUT node_id int,
                                      OUT node_number int, OUT last_id bigint)
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM taskd.lock_alone();
    -- The caller has locked its state folder, so an earlier run there is over: no need to wait for its lease.
    PERFORM taskd.release_node(id) FROM taskd.node n
    WHERE home = node_home AND alive AND NOT EXISTS (SELECT FROM taskd.connections(n.id, 'listener'));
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
    last_id := greatest((SELECT max(id) FROM taskd.task), (SELECT max(id) FROM taskd.finished), 0);
    PERFORM taskd.announce('due');
END $$;

CREATE OR REPLACE FUNCTION taskd.leave(leaver int) RETURNS void LANGUAGE sql AS $$
    SELECT taskd.lock_alone();
    UPDATE taskd.node SET stopped = true WHERE id = leaver;
    SELECT taskd.release_node(leaver);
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

CREATE OR REPLACE FUNCTION taskd.report(reporter int, sightings taskd.sighting[]) RETURNS void LANGUAGE sql AS $$
    DELETE FROM taskd.sighting WHERE node = reporter;
    INSERT INTO taskd.sighting SELECT * FROM unnest(sightings)
    WHERE EXISTS (SELECT FROM taskd.node WHERE id = reporter);
$$;

CREATE OR REPLACE FUNCTION taskd.publish(publisher int, pools taskd.pool[], offers taskd.offer[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    unlimited text[];
BEGIN
    PERFORM taskd.lock_alone();
    unlimited := ARRAY(SELECT name FROM taskd.type WHERE concurrency IS NULL);
    DELETE FROM taskd.pool WHERE node = publisher;
    DELETE FROM taskd.offer WHERE node = publisher;
    INSERT INTO taskd.pool SELECT * FROM unnest(pools);
    INSERT INTO taskd.offer SELECT * FROM unnest(offers);
    PERFORM taskd.sum_up_offers();

    -- Running tasks count against a new limit, and tasks of an executor that no node has any more move.
    unlimited := ARRAY(SELECT name FROM taskd.type WHERE concurrency IS NOT NULL AND name = ANY (unlimited));
    UPDATE taskd.task SET place = 'held'
    WHERE unlimited <> '{}' AND node <> 0 AND place IS NULL AND type = ANY (unlimited);
    UPDATE taskd.task t SET executor = taskd.executor_for(type, executor)
    WHERE node = 0 AND executor <> ALL (ARRAY(SELECT DISTINCT name FROM taskd.pool))
      AND type = ANY (ARRAY(SELECT name FROM taskd.type));
END $$;

/*
 * After a break, compares the claims that a node believes it holds with the table. Returns those that it has
 * lost, and those that were cancelled. Claims whose reply never reached it are undone.
 */
CREATE OR REPLACE FUNCTION taskd.reconcile_claims(holder int, ids bigint[], fences bigint[])
RETURNS TABLE (task_id bigint, task_fence bigint, is_lost boolean) LANGUAGE plpgsql AS $$
DECLARE
    cancelled bigint[];
BEGIN
    PERFORM taskd.hang_up(holder, 'claimer');
    PERFORM taskd.lock_alone();
    WITH undone AS (
        UPDATE taskd.task SET node = 0, fence = 0, place = NULL
        WHERE node = holder AND (id, fence) NOT IN (SELECT * FROM unnest(ids, fences))
        RETURNING id, cancelling
    )
    SELECT array_agg(id) FILTER (WHERE cancelling) INTO cancelled FROM undone;
    PERFORM taskd.conclude(taskd.cancel_tasks(cancelled, 'cancelled by request'));
    UPDATE taskd.task t
    SET node = holder, lost = nullif(regexp_replace(t.lost, '[^\n]*\n$', ''), ''),
        place = (SELECT 'held' FROM taskd.type WHERE name = t.type AND concurrency IS NOT NULL)
    FROM unnest(ids, fences) h (id, fence) WHERE t.id = h.id AND t.fence = h.fence AND t.node = 0;
    PERFORM taskd.announce('work');

    RETURN QUERY SELECT h.id, h.fence, t.id IS NULL
                 FROM unnest(ids, fences) h (id, fence) LEFT JOIN taskd.task t ON t.id = h.id AND t.fence = h.fence
                 WHERE t.id IS NULL OR t.cancelling;
END $$;

-- When `judge` may take each other node for dead. After a break or a restart it waits out one whole lease.
CREATE OR REPLACE FUNCTION taskd.deadlines(judge int) RETURNS TABLE (id int, at bigint) LANGUAGE sql STABLE AS $$
    SELECT n.id, greatest(n.seen_at, me.steady_since,
                          (date_part('epoch', pg_postmaster_start_time()) * 1000)::bigint) + n.lease_ms
    FROM taskd.node n, taskd.node me
    WHERE me.id = judge AND n.id <> judge AND n.alive AND me.seen_at > taskd.now() - me.lease_ms / 2
$$;

-- Does what time has made due. Returns the milliseconds until there is more, or NULL.
CREATE OR REPLACE FUNCTION taskd.advance(caller int) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    moment bigint := taskd.now();
    types text[];
    keys bytea[];
BEGIN
    IF EXISTS (SELECT FROM taskd.deadlines(caller) WHERE at <= moment) THEN
        PERFORM taskd.hang_up(id, '%') FROM taskd.deadlines(caller) WHERE at <= moment;
        PERFORM taskd.lock_alone();
        PERFORM taskd.release_node(id) FROM taskd.deadlines(caller) WHERE at <= moment;
    END IF;

    IF EXISTS (SELECT FROM taskd.task WHERE wake_at <= moment)
       OR EXISTS (SELECT FROM taskd.task WHERE blocked AND open_parents = 0) THEN
        PERFORM taskd.lock_alone();
        WITH woken AS (
            UPDATE taskd.task SET wake_at = NULL
            WHERE id = ANY (ARRAY(SELECT id FROM taskd.task WHERE wake_at <= moment ORDER BY wake_at LIMIT 5000))
            RETURNING type, key, behind
        )
        SELECT array_agg(type), array_agg(key) INTO types, keys FROM woken WHERE behind;
        PERFORM taskd.take_turns(types, keys), taskd.link_dependents(), taskd.announce('work');
    END IF;

    DELETE FROM taskd.start
    WHERE ctid = ANY (ARRAY(SELECT s.ctid FROM taskd.type y JOIN taskd.start s ON s.type = y.name
                            WHERE s.expires_at <= moment FOR UPDATE OF s SKIP LOCKED));
    IF FOUND THEN
        PERFORM taskd.announce('work');
    END IF;

    RETURN least((SELECT min(wake_at) FROM taskd.task),
                 (SELECT min(at) FROM taskd.deadlines(caller)),
                 (SELECT min((SELECT min(expires_at) FROM taskd.start WHERE type = y.name AND expires_at > moment))
                  FROM taskd.type y WHERE rate_count IS NOT NULL)) - taskd.clock();
END $$;
