/*
 * `unique`. Twins are unfinished tasks of one type and owner that have the same value. Nodes look for them under
 * the exclusive lock. taskd.submit cannot take that, so its tasks wait as 'unchecked' until a node has looked.
 */

-- The tasks in the index task_unique.
CREATE OR REPLACE VIEW taskd.unique_task AS
SELECT *, node <> 0 OR resumes OR num_nonnulls(attempts, lost) > 0 AS has_started FROM taskd.task
WHERE unique_digest IS NOT NULL AND twin IS DISTINCT FROM 'unchecked';

CREATE OR REPLACE FUNCTION taskd.twins(task_type text, its_owner text, digest bytea)
RETURNS TABLE (id bigint, has_started boolean) LANGUAGE sql STABLE AS $$
    SELECT t.id, t.has_started FROM taskd.unique_task t
    WHERE t.unique_digest = digest AND t.type = task_type AND t.owner IS NOT DISTINCT FROM its_owner
    OFFSET 0 -- or the planner might look for the least id through the primary key
$$;

-- For callers that do not hold the lock. NULL if there is none.
CREATE OR REPLACE FUNCTION taskd.oldest_twin(task_type text, its_owner text, digest bytea) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((SELECT min(id) FROM taskd.twins(task_type, its_owner, digest)),
                    (SELECT id FROM taskd.task
                     WHERE twin = 'unchecked' AND unique_digest = digest AND type = task_type
                       AND owner IS NOT DISTINCT FROM its_owner
                     ORDER BY id LIMIT 1));
END $$;

/*
 * Applies `on-conflict` to these new tasks, as if they had come one by one in the order of their ids. One that keeps
 * is discarded if it has a twin. One that replaces cancels those that have not started, and awaits one that has.
 * Those that arrive expired take no part.
 */
CREATE OR REPLACE FUNCTION taskd.settle_twins(ids bigint[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
DECLARE
    losers bigint[];
    states int[];
    errors text[];
    waiting bigint[];
BEGIN
    -- A claim in flight either comes first, and the twin has started, or skips it.
    PERFORM FROM (SELECT DISTINCT type, owner, unique_digest FROM taskd.task WHERE id = ANY (ids) AND replaces) n,
                 taskd.twins(n.type, n.owner, n.unique_digest) other, taskd.task t
    WHERE taskd.lookup(t.id, other.id) FOR UPDATE OF t;

    WITH new AS (
        SELECT id, type, owner, unique_digest, replaces IS TRUE AS replaces FROM taskd.task
        WHERE id = ANY (ids) AND expires_at <= taskd.now() IS NOT TRUE
    ), line AS (
        SELECT id, type, owner, unique_digest, replaces, true AS is_new, false AS has_started FROM new
        UNION ALL
        SELECT t.id, v.*, false, false, t.has_started
        FROM (SELECT DISTINCT type, owner, unique_digest FROM new) v, taskd.twins(v.type, v.owner, v.unique_digest) t
        WHERE t.id NOT IN (SELECT unnest(ids))
    ), judged AS (
        SELECT id, is_new, has_started, is_new AND NOT replaces AND row_number() OVER earlier > 1 AS is_duplicate,
               min(id) FILTER (WHERE has_started) OVER earlier AS started,
               coalesce(max(id) FILTER (WHERE replaces) OVER earlier, first_value(id) OVER earlier) AS kept,
               min(id) FILTER (WHERE replaces) OVER later AS successor
        FROM line
        WINDOW earlier AS (PARTITION BY unique_digest, type, owner ORDER BY is_new, id ROWS UNBOUNDED PRECEDING),
               later AS (PARTITION BY unique_digest, type, owner ORDER BY is_new DESC, id DESC
                         ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    ), verdict AS (
        SELECT *, is_duplicate OR successor IS NOT NULL AND NOT has_started AS loses FROM judged ORDER BY id
    )
    SELECT array_agg(id) FILTER (WHERE loses), array_agg(7 + is_duplicate::int) FILTER (WHERE loses),
           array_agg(CASE WHEN is_duplicate THEN format('{DUPLICATE_OF}', taskd.id_text(coalesce(started, kept)))
                          ELSE format('{REPLACED_BY}', taskd.id_text(successor)) END) FILTER (WHERE loses),
           array_agg(id) FILTER (WHERE is_new AND NOT loses AND started IS NOT NULL)
    INTO losers, states, errors, waiting FROM verdict;

    UPDATE taskd.task SET twin = 'awaited' WHERE id = ANY (waiting);
    PERFORM taskd.propagate(taskd.end_tasks(losers, states, errors));
END $$;

-- Settles these tasks from taskd.submit, and lets through those that remain.
CREATE OR REPLACE FUNCTION taskd.check_twins(ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF ids <> '{}' THEN
        UPDATE taskd.task SET twin = NULL WHERE id = ANY (ids);
        PERFORM taskd.settle_twins(ids), taskd.notify('work');
    END IF;
END $$;

-- These tasks have ended. Lets through the replacements that awaited them.
CREATE OR REPLACE FUNCTION taskd.release_twins(ended bigint[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    UPDATE taskd.task t
    SET twin = NULL, released_at = taskd.now(), turn = CASE WHEN t.behind THEN t.turn ELSE nextval('taskd.turn') END
    FROM taskd.finished f,
         LATERAL (SELECT id FROM taskd.unique_task
                  WHERE unique_digest = f.unique_digest AND type = f.type AND twin = 'awaited' OFFSET 0) waiting
    WHERE f.id = ANY (ended) AND taskd.lookup(t.id, waiting.id)
      AND NOT EXISTS (SELECT FROM taskd.twins(t.type, t.owner, t.unique_digest) other WHERE other.id <> t.id OFFSET 0);
    PERFORM taskd.notify('work', FOUND);
END $$;

/*
 * Looks at the writes of a commit that add or reopen a task with `unique`. Those in `duplicates` are refused, and
 * `twins` is as in taskd.write. The fate of those `postponed` hangs on an earlier write of the commit.
 */
CREATE OR REPLACE FUNCTION taskd.find_twins(records taskd.record[], steps taskd.step[], OUT duplicates int[],
                                            OUT twins bigint[], OUT postponed int[])
LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM taskd.task WHERE twin = 'unchecked') THEN
        PERFORM taskd.check_twins(ARRAY(
            SELECT t.id FROM (SELECT DISTINCT unique_digest FROM unnest(records)) r,
                   LATERAL (SELECT id FROM taskd.task WHERE twin = 'unchecked' AND unique_digest = r.unique_digest
                            ORDER BY id LIMIT {STEP}) t
            LIMIT {STEP}));
    END IF;
    SELECT array_agg(write) FILTER (WHERE twin IS NOT NULL),
           array_agg(ARRAY[write, twin]) FILTER (WHERE twin IS NOT NULL),
           array_agg(write) FILTER (WHERE twin IS NULL AND follows)
    INTO duplicates, twins, postponed
    FROM (SELECT write, replaces, row_number() OVER (PARTITION BY unique_digest, type, owner ORDER BY write) > 1
                                  AS follows,
                 (SELECT min(id) FROM taskd.twins(w.type, w.owner, w.unique_digest)) AS twin
          FROM (SELECT write, type, owner, unique_digest, replaces FROM unnest(records)
                WHERE unique_digest IS NOT NULL AND lines IS NULL AND state < 4
                UNION ALL
                SELECT s.write, f.type, f.owner, f.unique_digest, false
                FROM unnest(steps) s, LATERAL (SELECT * FROM taskd.finished WHERE id = (s.outcome).task_id OFFSET 0) f
                WHERE s.kind = 'reopen' AND f.unique_digest IS NOT NULL AND f.state <> 4) w) looked
    WHERE NOT replaces;
    twins := ARRAY(SELECT unnest(twins));
END $$;
