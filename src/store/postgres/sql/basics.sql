CREATE OR REPLACE FUNCTION taskd.now() RETURNS bigint LANGUAGE sql STABLE
RETURN floor(date_part('epoch', statement_timestamp()) * 1000)::bigint;

CREATE OR REPLACE FUNCTION taskd.clock() RETURNS bigint LANGUAGE sql
RETURN floor(date_part('epoch', clock_timestamp()) * 1000)::bigint;

-- As in id.h. Node 255 is the database itself.
CREATE OR REPLACE FUNCTION taskd.new_id() RETURNS bigint LANGUAGE sql
RETURN ((taskd.clock() - 1704067200000) << 21) | (nextval('taskd.id_counter') << 8) | 255;

CREATE OR REPLACE FUNCTION taskd.id_text(id bigint) RETURNS text LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    digits text := '';
BEGIN
    FOR shift IN REVERSE 60..0 BY 5 LOOP
        digits := digits || substr('0123456789ABCDEFGHJKMNPQRSTVWXYZ', ((id >> shift) & 31)::int + 1, 1);
    END LOOP;
    RETURN digits;
END $$;

-- NULL if the text is no id.
CREATE OR REPLACE FUNCTION taskd.id_number(id text) RETURNS bigint LANGUAGE sql IMMUTABLE STRICT AS $$
    SELECT bit_or((strpos('0123456789ABCDEFGHJKMNPQRSTVWXYZ', upper(substr(id, place, 1))) - 1)::bigint
                  << (65 - 5 * place))
    FROM generate_series(1, 13) place
    WHERE id ~* '^[0-7][0-9A-HJKMNP-TV-Z]{12}$'
$$;

-- Wakes the nodes at commit. listener.c has the words. Any role can send them, so they only say where to look.
CREATE OR REPLACE FUNCTION taskd.announce(news text) RETURNS void LANGUAGE sql AS $$
    SELECT pg_notify('taskd', news)
$$;

/*
 * The one lock that rules out races and deadlocks between tasks. Whatever touches keys, batches, edges, notes
 * or other nodes' tasks holds it alone; plain inserts and outcomes share it. Claims and taskd.submit do without:
 * they skip locked rows, or only add rows. The numbers spell "task".
 */
CREATE OR REPLACE FUNCTION taskd.lock_alone() RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(1952543595, 0)
$$;

CREATE OR REPLACE FUNCTION taskd.lock_shared() RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock_shared(1952543595, 0)
$$;

-- Guards a type's `concurrency` and `rate-limit`. Take several in order of name.
CREATE OR REPLACE FUNCTION taskd.lock_type(name text) RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(1952543596, hashtext(name))
$$;

CREATE OR REPLACE FUNCTION taskd.is_paused(executor text) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM taskd.note WHERE name = 'paused/' || executor COLLATE "default");
END $$;

-- Where a task waits: in `wanted`, unless no node has that executor any more.
CREATE OR REPLACE FUNCTION taskd.executor_for(task_type text, wanted text) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT coalesce((SELECT executor FROM taskd.type
                     WHERE name = task_type AND NOT EXISTS (SELECT FROM taskd.pool p WHERE p.name = wanted)), wanted)
$$;

-- The tasks that have passed every gate of their own, claimed or not: those in the index task_ready.
CREATE OR REPLACE VIEW taskd.ready AS
SELECT ctid AS address, * FROM taskd.task WHERE wake_at IS NULL AND NOT behind AND NOT blocked;

-- How many more tasks of each type may start now. NULL stands for no limit.
CREATE OR REPLACE VIEW taskd.allowance AS
SELECT y.*,
       y.concurrency - (SELECT count(*) FROM taskd.task t WHERE t.type = y.name AND t.place <> 'aside') AS places,
       y.rate_count - (SELECT coalesce(sum(s.count), 0) FROM taskd.start s
                       WHERE s.type = y.name AND s.expires_at > taskd.now()) AS starts
FROM taskd.type y;
