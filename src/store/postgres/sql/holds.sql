/* `key-on-failure: hold`. A finished task with `holds_key` keeps its owner's tasks of that key behind it. */

-- The failed task that holds up this owner's tasks, or NULL.
CREATE OR REPLACE FUNCTION taskd.key_holder(task_type text, key bytea, its_owner text) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT min(id + 0) FROM taskd.finished
            WHERE holds_key AND CASE WHEN holds_key THEN key_digest END = key AND type = task_type
              AND owner IS NOT DISTINCT FROM its_owner);
END $$;

-- The first task behind the key whose owner is not held up. It skips from owner to owner, whatever their backlogs.
CREATE OR REPLACE FUNCTION taskd.first_unheld(task_type text, key bytea) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        WITH RECURSIVE first AS (
            (SELECT id, owner, turn FROM taskd.task WHERE behind AND type = task_type AND key_digest = key
             ORDER BY coalesce(owner, ''), turn, id LIMIT 1)
            UNION ALL
            SELECT next.* FROM first f,
                   LATERAL (SELECT id, owner, turn FROM taskd.task
                            WHERE behind AND type = task_type AND key_digest = key
                              AND coalesce(owner, '') > coalesce(f.owner, '')
                            ORDER BY coalesce(owner, ''), turn, id LIMIT 1) next
        )
        SELECT id FROM first WHERE taskd.key_holder(task_type, key, owner) IS NULL ORDER BY turn, id LIMIT 1);
END $$;

-- False if the task holds no key.
CREATE OR REPLACE FUNCTION taskd.release_key(holder bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    t record;
BEGIN
    UPDATE taskd.finished SET holds_key = false WHERE id = holder AND holds_key RETURNING type, key_digest INTO t;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM taskd.take_turns(ARRAY[t.type], ARRAY[t.key_digest]);
    RETURN true;
END $$;
