/* Version 2 of the tables. Release 0.1 cannot work beside it, so its nodes must have stopped. */

/*
 * A node that was killed has no connection, and need not be waited for. After a restart of the server that
 * proves nothing, so then its lease decides.
 */
DO $$
DECLARE
    living text;
BEGIN
    SELECT string_agg(n.name, ', ' ORDER BY n.id) INTO living FROM taskd.node n
    WHERE n.alive AND (EXISTS (SELECT FROM pg_stat_activity
                               WHERE datname = current_database()
                                 AND application_name LIKE format('taskd node %s %%', n.id))
                       OR pg_postmaster_start_time() > to_timestamp(n.seen_at / 1000.0)
                          AND now() < to_timestamp((n.seen_at + n.lease_ms) / 1000.0));
    IF living IS NOT NULL THEN
        RAISE 'nodes of taskd 0.1 still use this database (%); stop them all, then start this release', living;
    END IF;
END $$;

-- All but taskd.submit, which keeps its grants.
DROP VIEW IF EXISTS taskd.every_task, taskd.ready, taskd.allowance, taskd.verdict, taskd.unhindered_type;
DROP FUNCTION IF EXISTS
    taskd.advance, taskd.announce, taskd.cancel_tasks, taskd.census, taskd.claim, taskd.conclude, taskd.connections,
    taskd.count_in_batches, taskd.deadlines, taskd.end_tasks, taskd.evict, taskd.executor_for, taskd.hang_up,
    taskd.insert_records, taskd.is_paused, taskd.join, taskd.leave, taskd.link_dependents, taskd.lock_alone,
    taskd.lock_shared, taskd.lock_type, taskd.measure, taskd.oldest, taskd.open_lanes, taskd.place_copied,
    taskd.pool_obstacles, taskd.prune, taskd.publish, taskd.queue_room, taskd.reconcile, taskd.release_node,
    taskd.renew, taskd.reopen, taskd.report, taskd.stop_tasks, taskd.store_outcomes, taskd.sum_up_offers,
    taskd.take_step, taskd.take_steps, taskd.take_turns, taskd.tell_dependents, taskd.trade_places,
    taskd.type_obstacles, taskd.write;

-- A node of 0.1 that was only cut off has lost its lease, and is told why when it returns.
UPDATE taskd.node SET lease_ms = 0;
CREATE FUNCTION taskd.renew(int, bigint, boolean) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'the cluster has been upgraded, and has no place for taskd 0.1; upgrade this node';
END $$;

ALTER TABLE taskd.version
    ADD oldest int,    -- the oldest version of the tables whose nodes can work beside this one
    ADD routines int;

-- Whether a task counts against `queue-capacity`: a rejection policy admitted it, and it has had no attempt.
ALTER TYPE taskd.record RENAME ATTRIBUTE evictable TO counted;
ALTER TABLE taskd.finished RENAME evictable TO counted;
ALTER TABLE taskd.task RENAME evictable TO counted;
UPDATE taskd.task SET counted = false WHERE counted IS NULL;
ALTER TABLE taskd.task ALTER counted SET NOT NULL, ALTER counted SET DEFAULT false;
DROP INDEX taskd.task_ready;
CREATE INDEX task_ready ON taskd.task (executor, type, counted, rank, turn)
    WHERE wake_at IS NULL AND NOT behind AND NOT blocked;

-- Under `on-interrupt: fail` a claim spends an attempt, so it is made only for a thread that is free.
ALTER TABLE taskd.offer ADD fails_on_interrupt boolean NOT NULL DEFAULT false;
ALTER TABLE taskd.type ADD fails_on_interrupt boolean NOT NULL DEFAULT false;

ALTER TABLE taskd.pool
    ADD capacity int,  -- NULL if the queue has no bound
    ADD defers boolean NOT NULL DEFAULT false;
