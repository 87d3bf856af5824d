/* Tasks as users see them. Why one waits is a code of enum wait_cause, which the node puts into words; 0 is none. */

/*
 * What holds up the ready tasks, by "executor type": the `wait` of them all, or else the positions from which they
 * wait for a limit, and for room; at most `head` tasks are ahead of those. Unless the executor defers, those wait for
 * room that are not `counted`.
 * Under `per-group` limits, each task of a short queue is looked at. In a long one, only whole groups are held up.
 */
CREATE OR REPLACE FUNCTION taskd.obstacles() RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT jsonb_strip_nulls(jsonb_object_agg(b.executor || ' ' || b.type, jsonb_build_object(
            'wait', CASE WHEN y.name IS NULL THEN {WAIT_TYPE} WHEN y.nodes = '{}' THEN {WAIT_HANDLER}
                         WHEN p.nodes IS NULL THEN {WAIT_EXECUTOR} WHEN NOT y.nodes && p.nodes THEN {WAIT_NODE} END,
            'limit', CASE WHEN a.permits <= a.free THEN {WAIT_CONCURRENCY} ELSE {WAIT_RATE} END,
            'limited from', taskd.queue_position(b.executor, ARRAY[b.type], a.free),
            'head', greatest(a.free, CASE WHEN p.defers THEN p.capacity END),
            'is short', CASE WHEN num_nonnulls(y.group_concurrency, y.group_rates) > 0
                             THEN taskd.queue_position(b.executor, ARRAY[b.type], {STEP}) IS NULL END,
            'full groups', CASE WHEN y.group_concurrency IS NOT NULL THEN (
                SELECT jsonb_object_agg(group_id, true)
                FROM (SELECT group_id FROM taskd.task WHERE type = b.type AND permit <> 'aside'
                      GROUP BY group_id HAVING count(*) >= y.group_concurrency) g) END,
            'group rates', y.group_rates,
            'paused', taskd.is_paused(b.executor),
            'bounded', p.capacity IS NOT NULL AND NOT p.defers,
            'deferred from', CASE WHEN p.defers THEN taskd.queue_position(
                b.executor, ARRAY(SELECT name FROM taskd.type WHERE nodes <> '{}'), p.capacity) END)))
        FROM taskd.backlog b LEFT JOIN taskd.type y ON y.name = b.type
             LEFT JOIN LATERAL (SELECT * FROM taskd.allowance WHERE name = b.type OFFSET 0) a ON true,
             LATERAL (SELECT array_agg(node) AS nodes, min(capacity) AS capacity, bool_or(defers) AS defers
                      FROM taskd.living_pool WHERE name = b.executor) p);
END $$;

CREATE OR REPLACE FUNCTION taskd.ready_wait(obstacle jsonb, pool text, task_type text, counted boolean,
                                            rank bigint, its_group bigint, turn bigint) RETURNS int
LANGUAGE plpgsql STABLE AS $$
DECLARE
    wait int;
BEGIN
    IF obstacle ? 'is short' AND NOT obstacle ? 'wait' THEN
        IF (obstacle -> 'is short')::boolean THEN
            wait := taskd.group_wait(pool, task_type, its_group, rank, turn);
        ELSIF obstacle #> ARRAY['full groups', its_group::text] IS NOT NULL THEN
            wait := {WAIT_GROUP_CONCURRENCY};
        ELSIF obstacle ? 'group rates' THEN
            wait := (SELECT {WAIT_GROUP_RATE} FROM taskd.throttled_group
                     WHERE type = task_type AND group_id = its_group AND is_full LIMIT 1);
        END IF;
    END IF;
    RETURN CASE WHEN obstacle ? 'wait' THEN (obstacle -> 'wait')::int
                WHEN wait IS NOT NULL THEN wait
                WHEN obstacle ? 'limited from' AND jsonb_build_array(rank, its_group, turn) >= obstacle -> 'limited from'
                THEN (obstacle -> 'limit')::int
                WHEN obstacle ? 'deferred from' AND jsonb_build_array(rank, its_group, turn) >= obstacle -> 'deferred from'
                     OR NOT counted AND (obstacle -> 'bounded')::boolean
                THEN CASE WHEN (obstacle -> 'paused')::boolean THEN {WAIT_PAUSED_ROOM} ELSE {WAIT_ROOM} END
                WHEN (obstacle -> 'paused')::boolean THEN {WAIT_PAUSED} ELSE {WAIT_THREAD} END;
END $$;

CREATE OR REPLACE FUNCTION taskd.state_of(wait int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN CASE wait WHEN 0 THEN 3 WHEN {WAIT_TIME} THEN 0 WHEN {WAIT_THREAD} THEN 2
                     WHEN {WAIT_PAUSED} THEN 2 ELSE 1 END;
END $$;

-- What a task's own row says that it waits for, or NULL if it is ready. taskd.unfinished_count stores this.
CREATE OR REPLACE FUNCTION taskd.gate_wait(node int, blocked boolean, wake_at bigint, awaits int, due_at bigint,
                                           behind boolean, twin text, throttled boolean)
RETURNS int LANGUAGE sql IMMUTABLE
RETURN CASE WHEN node <> 0 THEN 0
            WHEN blocked THEN {WAIT_PARENT}
            WHEN wake_at IS NOT NULL AND awaits IS NOT NULL THEN awaits
            WHEN wake_at IS NOT NULL AND due_at IS NOT NULL THEN {WAIT_TIME}
            WHEN behind THEN {WAIT_KEY}
            WHEN twin = 'awaited' THEN {WAIT_TWIN}
            WHEN twin = 'unchecked' THEN {WAIT_STARTING}
            WHEN throttled THEN {WAIT_GROUP_RATE} END;

CREATE OR REPLACE VIEW taskd.unfinished AS
SELECT CASE WHEN gate IS NULL THEN taskd.ready_wait((SELECT taskd.obstacles()) -> (executor || ' ' || type), executor,
                                                    type, counted, rank, group_id, turn)
            WHEN gate = {WAIT_KEY} AND EXISTS (SELECT FROM taskd.finished WHERE holds_key)
                 AND taskd.key_holder(type, key_digest, owner) IS NOT NULL THEN {WAIT_KEY_HELD}
            ELSE gate END AS wait, t.*
FROM taskd.task t,
     LATERAL (SELECT taskd.gate_wait(node, blocked, wake_at, awaits, due_at, behind, twin, throttled)) g (gate);

-- `wait_numbers` has the id of the task that it waits for, or the limit's numbers.
CREATE OR REPLACE VIEW taskd.every_task AS
SELECT true AS final, state, finished_at, result, holds_key, 0 AS node, 0::bigint AS claimed_at, 0::bigint AS fence, 0 AS wait,
       NULL::bigint[] AS wait_numbers, error, lost, {STATUS}, {SUBMITTED}
FROM taskd.finished
UNION ALL
SELECT false, taskd.state_of(wait), NULL, NULL, NULL, node, claimed_at, fence, wait,
       CASE wait
       WHEN {WAIT_PARENT} THEN ARRAY[coalesce(
           (SELECT e.parent FROM taskd.edges_of(t.id, t.after) e WHERE open ORDER BY nth LIMIT 1), after[1])]
       WHEN {WAIT_KEY} THEN ARRAY(SELECT id FROM taskd.task WHERE type = t.type AND key_digest = t.key_digest
                                  ORDER BY behind, turn LIMIT 1)
       WHEN {WAIT_KEY_HELD} THEN ARRAY[taskd.key_holder(t.type, t.key_digest, t.owner)]
       WHEN {WAIT_TWIN} THEN ARRAY(SELECT id FROM taskd.twins(t.type, t.owner, t.unique_digest) WHERE id <> t.id)
       WHEN {WAIT_CONCURRENCY} THEN ARRAY(SELECT concurrency::bigint FROM taskd.type WHERE name = t.type)
       WHEN {WAIT_GROUP_CONCURRENCY} THEN ARRAY(SELECT group_concurrency::bigint FROM taskd.type WHERE name = t.type)
       WHEN {WAIT_GROUP_RATE} THEN (
           SELECT ARRAY[count, window_ms] FROM taskd.type y, jsonb_array_elements(y.group_rates) rate,
                                               jsonb_to_record(rate) r (count int, window_ms bigint)
           WHERE y.name = t.type ORDER BY taskd.group_starts(t.type, t.group_id, jsonb_build_array(rate)) LIMIT 1)
       WHEN {WAIT_RATE} THEN (SELECT rate FROM taskd.allowance WHERE name = t.type) END,
       error, lost, {STATUS}, {SUBMITTED}
FROM taskd.unfinished t;

-- The groups with most waiting tasks. `fields` are those of one task of each, and have the group's name.
CREATE OR REPLACE FUNCTION taskd.count_groups(only_type text, at_most bigint)
RETURNS TABLE (waiting bigint, running bigint, total bigint, type text, fields bytea) LANGUAGE sql STABLE
SET enable_bitmapscan = on AS $$
    SELECT g.waiting, g.running, g.total, t.type, {FIELDS}
    FROM (SELECT count(*) FILTER (WHERE node = 0) AS waiting, count(*) FILTER (WHERE node <> 0) AS running,
                 sum(count(*)) OVER ()::bigint AS total, min(id) AS example
          FROM taskd.task WHERE group_id <> 0 AND (only_type IS NULL OR type = only_type)
          GROUP BY type, group_id ORDER BY 1 DESC, 2 DESC, type, 4 LIMIT at_most) g
         JOIN taskd.task t ON t.id = g.example
$$;
