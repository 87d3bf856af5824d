/*
 * Counts of unfinished tasks. Each statement that changes taskd.task appends what it changed to
 * taskd.unfinished_count, so no writer waits for another, and upkeep merges those rows.
 */

DO $$
DECLARE
    append text := $sql$
        INSERT INTO taskd.unfinished_count
        SELECT executor, type, owner, counted, node,
               taskd.gate_wait(node, blocked, wake_at, awaits, due_at, behind, twin, throttled),
               sum(sign), sum(sign * coalesce(octet_length(payload), 0))
        FROM (%s) changed GROUP BY 1, 2, 3, 4, 5, 6
        HAVING sum(sign) <> 0 OR sum(sign * coalesce(octet_length(payload), 0)) <> 0
    $sql$;
    t record;
BEGIN
    FOR t IN SELECT * FROM (VALUES
        ('insert', 'NEW TABLE AS added', 'SELECT 1 AS sign, * FROM added'),
        ('delete', 'OLD TABLE AS removed', 'SELECT -1 AS sign, * FROM removed'),
        ('update', 'NEW TABLE AS added OLD TABLE AS removed',
         'SELECT 1 AS sign, * FROM added UNION ALL SELECT -1, * FROM removed')) v (event, tables, source)
    LOOP
        -- The first call fixes the plan, and for one row that would be to sort.
        EXECUTE format($sql$
            CREATE OR REPLACE FUNCTION taskd.count_%1$s() RETURNS trigger LANGUAGE plpgsql SET enable_sort = off AS %3$L;
            CREATE OR REPLACE TRIGGER count_%1$s AFTER %1$s ON taskd.task REFERENCING %2$s
            FOR EACH STATEMENT EXECUTE FUNCTION taskd.count_%1$s()
        $sql$, t.event, t.tables, format('BEGIN %s; RETURN NULL; END', format(append, t.source)));
    END LOOP;
    -- The tasks from before there were triggers.
    IF NOT EXISTS (SELECT FROM taskd.unfinished_count) THEN
        EXECUTE format(append, 'SELECT 1 AS sign, * FROM taskd.task');
    END IF;
END $$;

CREATE OR REPLACE VIEW taskd.unfinished_sum AS
SELECT executor, type, owner, counted, node, wait, sum(tasks)::bigint AS tasks, sum(bytes)::bigint AS bytes
FROM taskd.unfinished_count GROUP BY 1, 2, 3, 4, 5, 6 HAVING sum(tasks) <> 0;

-- Returns whether the table needs a vacuum. Writers only add rows, so it holds none of them up.
CREATE OR REPLACE FUNCTION taskd.merge_unfinished_counts() RETURNS boolean LANGUAGE plpgsql SET enable_sort = off AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM taskd.unfinished_count WHERE NOT merged OFFSET {STEP})
       OR NOT pg_try_advisory_xact_lock(1952543595, 18) THEN
        RETURN false;
    END IF;
    PERFORM set_config('synchronous_commit', 'off', true);
    WITH moved AS (DELETE FROM taskd.unfinished_count RETURNING *)
    INSERT INTO taskd.unfinished_count
    SELECT executor, type, owner, counted, node, wait, sum(tasks), sum(bytes), true
    FROM moved GROUP BY 1, 2, 3, 4, 5, 6 HAVING sum(tasks) <> 0;
    RETURN pg_stat_get_dead_tuples('taskd.unfinished_count'::regclass)
           + pg_stat_get_xact_tuples_deleted('taskd.unfinished_count'::regclass) > 20000;
END $$;

/*
 * How many unfinished tasks wait for what; add up the rows, since some are negative. Ready tasks count as the last of
 * their queue would. Then those that may differ are read, and moved: the ones ahead of a limit's position, or all of a
 * queue in which the groups differ.
 */
CREATE OR REPLACE FUNCTION taskd.count_waits(only_type text)
RETURNS TABLE (executor text, type text, owner text, node int, wait int, tasks bigint, bytes bigint)
LANGUAGE sql STABLE AS $$
    WITH sums AS (
        SELECT *, CASE WHEN wait IS NULL THEN (SELECT taskd.obstacles()) -> (executor || ' ' || type) END AS obstacle
        FROM taskd.unfinished_sum WHERE only_type IS NULL OR type = only_type
    ), queue AS MATERIALIZED (
        SELECT *, taskd.ready_wait(obstacle, executor, type, counted, 9223372036854775807, -1, 0) AS last_wait,
               CASE WHEN obstacle ? 'wait' THEN 0
                    WHEN obstacle ?| '{full groups,group rates}' OR (obstacle -> 'is short')::boolean THEN NULL
                    WHEN obstacle ?| '{limited from,deferred from}' THEN (obstacle -> 'head')::bigint
                    ELSE 0 END AS differing
        FROM (SELECT executor, type, counted, obstacle, array_agg(owner) AS owners, array_agg(tasks) AS counts,
                     array_agg(bytes) AS sizes
              FROM sums WHERE wait IS NULL GROUP BY 1, 2, 3, 4) ready
    )
    SELECT executor, type, owner, node, wait, tasks, bytes FROM sums WHERE wait IS NOT NULL
    UNION ALL
    SELECT executor, type, owner, 0, last_wait, tasks, bytes
    FROM queue, unnest(owners, counts, sizes) s (owner, tasks, bytes)
    UNION ALL
    SELECT q.executor, q.type, head.owner, 0, moved.*, 0
    FROM queue q,
         LATERAL (SELECT owner, taskd.ready_wait(obstacle, executor, type, counted, rank, group_id, turn) AS wait, count(*)
                  FROM (SELECT owner, rank, group_id, turn FROM taskd.ready t
                        WHERE (t.executor, t.type, t.counted) = (q.executor, q.type, q.counted) AND node = 0
                        ORDER BY rank, group_id, turn LIMIT differing) t
                  GROUP BY 1, 2) head,
         LATERAL (VALUES (head.wait, head.count), (q.last_wait, -head.count)) moved
$$;

-- Since when the ready task that has waited longest has, as far as the first of some priorities and groups tell.
CREATE OR REPLACE FUNCTION taskd.ready_since(pool text, task_type text) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        WITH RECURSIVE first (counted, rank, group_id, since) AS (
            SELECT unnest('{f,t}'::boolean[]), -9223372036854775807, 0::bigint, NULL::bigint
            UNION ALL
            SELECT next.* FROM first f,
                   LATERAL (SELECT counted, rank, group_id, greatest(submitted_at, due_at, released_at) FROM taskd.ready t
                            WHERE executor = pool AND type = task_type AND t.counted = f.counted AND node = 0
                              AND (t.rank, t.group_id) > (f.rank, f.group_id)
                            ORDER BY t.rank, t.group_id, t.turn LIMIT 1) next
        )
        SELECT min(since) FROM (SELECT since FROM first LIMIT {STEP}) heads);
END $$;

-- `oldest` is the same in every row.
CREATE OR REPLACE FUNCTION taskd.count_unfinished()
RETURNS TABLE (executor text, type text, state int, wait int, node int, tasks bigint, oldest bigint,
               ready_since bigint, bytes bigint)
LANGUAGE sql STABLE AS $$
    SELECT executor, type, taskd.state_of(wait), wait, node, sum(tasks)::bigint,
           (SELECT min(submitted_at) FROM (SELECT submitted_at FROM taskd.task ORDER BY id LIMIT 16) first),
           CASE WHEN wait IN ({WAIT_THREAD}, {WAIT_PAUSED}, {WAIT_ROOM}, {WAIT_PAUSED_ROOM})
                THEN coalesce(taskd.ready_since(executor, type), taskd.now()) END,
           (sum(tasks) * {TASK_BYTES} + sum(bytes))::bigint
    FROM taskd.count_waits(NULL) GROUP BY executor, type, wait, node HAVING sum(tasks) > 0
    ORDER BY executor, type, wait, node
$$;
