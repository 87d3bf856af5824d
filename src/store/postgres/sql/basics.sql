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
    SELECT bit_or((strpos('0123456789ABCDEFGHJKMNPQRSTVWXYZ', upper(substr(id, n, 1))) - 1)::bigint << (65 - 5 * n))
    FROM generate_series(1, 13) n WHERE id ~* '^[0-7][0-9A-HJKMNP-TV-Z]{12}$'
$$;

-- Wakes the nodes at commit. listener.c has the words. Any role can send them, so they only say where to look.
CREATE OR REPLACE FUNCTION taskd.notify(word text, needed boolean DEFAULT true) RETURNS void LANGUAGE sql
RETURN CASE WHEN needed THEN pg_notify('taskd', word) END;

/*
 * The one lock that rules out races and deadlocks between tasks. Whatever touches keys, batches, edges, notes
 * or other nodes' tasks holds it exclusively; plain inserts and outcomes share it. Claims and taskd.submit do
 * without: they skip locked rows, or only add rows. The first number spells "task".
 */
CREATE OR REPLACE FUNCTION taskd.lock_exclusive() RETURNS void LANGUAGE sql
RETURN pg_advisory_xact_lock(1952543595, 0);

CREATE OR REPLACE FUNCTION taskd.lock_shared() RETURNS void LANGUAGE sql
RETURN pg_advisory_xact_lock_shared(1952543595, 0);

-- Guards a type's `concurrency` and `rate-limit`. Take several in order of name.
CREATE OR REPLACE FUNCTION taskd.lock_type(name text) RETURNS void LANGUAGE sql
RETURN pg_advisory_xact_lock(1952543596, hashtext(name));

/*
 * Once a vacuum has found a table empty, the planner takes reading a whole index for free, however large the table has
 * grown since. So no statement joins a table that may be large by `=`. Where it only reads the table, it does so in a
 * subquery that ends in OFFSET 0 or LIMIT, which is planned by itself. Where it updates or deletes, it joins by this,
 * which an index can serve only row by row. test_cluster_plans.py counts the rows that are read.
 */
CREATE OR REPLACE FUNCTION taskd.lookup(key bigint, value bigint) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN key = ANY (ARRAY[value]);

-- `nth` is the parent's place in `after`.
CREATE OR REPLACE FUNCTION taskd.edges_of(its_child bigint, after bigint[])
RETURNS TABLE (address tid, parent bigint, open boolean, nth bigint) LANGUAGE sql STABLE AS $$
    SELECT e.*, p.nth FROM unnest(after) WITH ORDINALITY p (id, nth),
                           LATERAL (SELECT ctid, parent, open FROM taskd.edge
                                    WHERE parent = p.id AND child = its_child OFFSET 0) e
$$;

CREATE OR REPLACE FUNCTION taskd.is_paused(executor text) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM taskd.note WHERE name = 'paused/' || executor COLLATE "default");
END $$;

CREATE OR REPLACE VIEW taskd.living_pool AS
SELECT p.* FROM taskd.pool p JOIN taskd.node n ON n.id = p.node WHERE n.alive;

-- The tasks that have passed every gate of their own, claimed or not: those in the index task_ready.
CREATE OR REPLACE VIEW taskd.ready AS
SELECT ctid AS address, * FROM taskd.task
WHERE wake_at IS NULL AND NOT behind AND NOT blocked AND NOT throttled AND twin IS NULL;

-- Each executor and type that has a ready task, found by skipping through the index.
CREATE OR REPLACE RECURSIVE VIEW taskd.backlog (executor, type) AS
(SELECT executor, type FROM taskd.ready ORDER BY executor, type LIMIT 1)
UNION ALL
SELECT next.* FROM backlog b,
       LATERAL (SELECT executor, type FROM taskd.ready WHERE (executor, type) > (b.executor, b.type)
                ORDER BY executor, type LIMIT 1) next;

-- The rank, group and turn of the unclaimed task that has `skipped` others of these types ahead of it, or NULL.
CREATE OR REPLACE FUNCTION taskd.queue_position(pool text, types text[], skipped bigint) RETURNS bigint[]
LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN (SELECT ARRAY[t.rank, t.group_id, t.turn] FROM unnest(types) name, unnest('{f,t}'::boolean[]) class,
                   LATERAL (SELECT rank, group_id, turn FROM taskd.ready
                            WHERE executor = pool AND type = name AND counted = class AND node = 0
                            ORDER BY rank, group_id, turn LIMIT skipped + 1) t
            ORDER BY t.rank, t.group_id, t.turn OFFSET skipped LIMIT 1);
END $$;

-- Awaited children rank before every priority.
CREATE OR REPLACE FUNCTION taskd.last_rank(parents bigint[]) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN CASE WHEN parents IS NULL THEN 4294967296 ELSE -4294967296 END;

-- The tasks of a range that taskd.claim may take with these arguments.
CREATE OR REPLACE FUNCTION taskd.claimable(pool text, task_type text, class boolean, parents bigint[], withheld text[],
                                           running bigint[])
RETURNS TABLE (address tid, rank bigint, group_id bigint, turn bigint) LANGUAGE sql STABLE AS $$
    SELECT t.address, t.rank, t.group_id, t.turn FROM taskd.ready t
    WHERE t.executor = pool AND t.type = task_type AND t.counted = class AND t.node = 0 AND {MAY_CLAIM}
$$;

-- A task starts a little after its claim, and not all equally so. This adds a margin for that.
CREATE OR REPLACE FUNCTION taskd.rate_span(window_ms bigint) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN window_ms + least(window_ms / 20, 100);

CREATE OR REPLACE VIEW taskd.rate_limit AS
SELECT y.name AS type, r.*, taskd.rate_span(r.window_ms) AS span
FROM taskd.type y, unnest(y.rate_counts, y.rate_windows) r (count, window_ms);

-- How many more tasks of each type may start now (NULL: any number), and the rate limit that allows the fewest.
CREATE OR REPLACE VIEW taskd.allowance AS
SELECT y.name, y.concurrency, c.permits, ARRAY[r.count, r.window_ms] AS rate,
       CASE WHEN coalesce(c.permits, r.starts) IS NOT NULL THEN greatest(least(c.permits, r.starts), 0) END AS free
FROM taskd.type y,
     LATERAL (SELECT y.concurrency - count(*) AS permits FROM taskd.task t
              WHERE t.type = y.name AND t.permit <> 'aside') c
     LEFT JOIN LATERAL (SELECT l.*, l.count - (SELECT coalesce(sum(s.count), 0) FROM taskd.start s
                                               WHERE s.type = l.type AND s.at > taskd.now() - l.span) AS starts
                        FROM taskd.rate_limit l WHERE l.type = y.name ORDER BY starts LIMIT 1) r ON true;

CREATE OR REPLACE FUNCTION taskd.result_of(source bigint) RETURNS bytea LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN coalesce((SELECT result FROM taskd.finished WHERE id = source),
                    (SELECT result FROM taskd.kept_result WHERE id = source));
END $$;
