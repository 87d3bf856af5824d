/* Tasks as users see them. */

-- Why no task of a type can start now, by type; '' if one can.
CREATE OR REPLACE FUNCTION taskd.type_obstacles() RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT jsonb_object_agg(name, CASE
                WHEN nodes = '{}' THEN NULL
                WHEN places <= 0 THEN format('type %s is at its concurrency limit of %s', name, concurrency)
                WHEN starts <= 0 THEN format('type %s is at its rate limit', name)
                ELSE '' END)
            FROM taskd.allowance);
END $$;

-- Why an executor's queued tasks are not running, by executor.
CREATE OR REPLACE FUNCTION taskd.pool_obstacles() RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT jsonb_object_agg(name, format(CASE WHEN taskd.is_paused(name) THEN 'executor %s is paused'
                                                      ELSE 'waiting for a thread of executor %s' END, name))
            FROM (SELECT DISTINCT p.name FROM taskd.pool p JOIN taskd.node n ON n.id = p.node WHERE n.alive) p);
END $$;

/*
 * Which ready tasks wait for room, by executor: all that are not counted ([]), or under `defer` those from a rank
 * and turn on. Where nodes disagree, the newest decides.
 */
CREATE OR REPLACE FUNCTION taskd.overflows() RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT jsonb_strip_nulls(jsonb_object_agg(p.name, CASE WHEN NOT p.defers THEN '[]' ELSE (
                SELECT jsonb_build_array(t.rank, t.turn)
                FROM taskd.type y, unnest('{f,t}'::boolean[]) class,
                     LATERAL (SELECT rank, turn FROM taskd.ready
                              WHERE executor = p.name AND type = y.name AND counted = class AND node = 0
                              ORDER BY rank, turn LIMIT p.capacity + 1) t
                ORDER BY t.rank, t.turn OFFSET p.capacity LIMIT 1) END))
            FROM (SELECT DISTINCT ON (p.name) p.* FROM taskd.pool p JOIN taskd.node n ON n.id = p.node
                  WHERE n.alive ORDER BY p.name, p.node DESC) p
            WHERE p.capacity IS NOT NULL);
END $$;

CREATE OR REPLACE FUNCTION taskd.is_deferred(overflow jsonb, counted boolean, rank bigint, turn bigint)
RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN CASE WHEN overflow IS NULL THEN false WHEN overflow = '[]' THEN NOT counted
            ELSE (rank, turn) >= ((overflow -> 0)::bigint, (overflow -> 1)::bigint) END;

CREATE OR REPLACE VIEW taskd.every_task AS
SELECT f.*, true AS final, NULL AS reason, 0 AS node, 0::bigint AS claimed_at, 0::bigint AS fence, false AS deferred
FROM taskd.finished f
UNION ALL
SELECT id, submitted_at, due_at, timeout_ms, batch, parent, priority, depth, blocked, inherits, type, owner,
       on_success, on_failure, key, context, after, payload, executor,
       CASE WHEN node <> 0 THEN 3
            WHEN blocked THEN 1
            WHEN wake_at IS NOT NULL AND due_at IS NOT NULL THEN 0
            WHEN NOT behind AND (SELECT taskd.type_obstacles()) ->> type = ''
                 AND (SELECT taskd.pool_obstacles()) ? executor THEN CASE WHEN deferred THEN 1 ELSE 2 END
            ELSE 1 END,
       finished_at, attempts_used, interruptions, alone, error, attempts, logs, result, lost, counted,
       false,
       CASE WHEN node <> 0 THEN NULL
            WHEN blocked THEN format('waiting for %s to succeed', taskd.id_text(coalesce(
                (SELECT min(e.parent) FROM taskd.edge e WHERE e.parent = ANY (t.after) AND e.child = t.id AND e.open),
                after[1])))
            WHEN wake_at IS NOT NULL AND due_at IS NOT NULL
            THEN to_char(to_timestamp(due_at / 1000.0) AT TIME ZONE 'UTC',
                         '"not due until "YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')
            WHEN behind THEN concat('waiting for ', coalesce(
                (SELECT 'task ' || taskd.id_text(h.id) FROM taskd.task h
                 WHERE h.type = t.type AND sha256(h.key) = sha256(t.key) AND h.key IS NOT NULL AND NOT h.behind
                 LIMIT 1), 'a task'), ', which is ahead of it in its key')
            ELSE coalesce(nullif(coalesce((SELECT taskd.type_obstacles()) ->> type,
                                          format('waiting for a missing plugin: no running node has type %s',
                                                 type)), ''),
                          CASE WHEN deferred AND NOT taskd.is_paused(executor)
                               THEN format('waiting for room in executor %s', executor) END,
                          (SELECT taskd.pool_obstacles()) ->> executor,
                          format('no running node has executor %s', executor)) END,
       node, claimed_at, fence,
       deferred AND node = 0 AND wake_at IS NULL AND NOT behind AND NOT blocked
           AND (SELECT taskd.type_obstacles()) ->> type IS NOT DISTINCT FROM ''
FROM (SELECT *, taskd.is_deferred((SELECT taskd.overflows()) -> executor, counted, rank, turn) AS deferred
      FROM taskd.task) t;

CREATE OR REPLACE FUNCTION taskd.census()
RETURNS TABLE (executor text, state int, node int, tasks bigint, oldest bigint, bytes bigint, deferred bigint)
LANGUAGE sql STABLE SET enable_seqscan = on AS $$
    SELECT executor, state, node, count(*), min(submitted_at), sum(octet_length(payload)),
           count(*) FILTER (WHERE deferred)
    FROM taskd.every_task WHERE NOT final GROUP BY 1, 2, 3
$$;
