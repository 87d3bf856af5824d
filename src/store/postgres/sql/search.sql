/* Keeps taskd.finished_count and taskd.context_index true, whatever statement adds or removes a task. */

-- Each session adds to rows of its own, so that no writer waits for another.
CREATE OR REPLACE FUNCTION taskd.count_finished() RETURNS trigger LANGUAGE plpgsql SET enable_sort = off AS $$
BEGIN
    INSERT INTO taskd.finished_count AS c
    SELECT pg_backend_pid(), coalesce(cause, 0), type, executor, coalesce(owner, ''), state,
           CASE TG_OP WHEN 'INSERT' THEN count(*) ELSE -count(*) END
    FROM changed GROUP BY 2, 3, 4, 5, 6
    ON CONFLICT (session, cause, type, executor, owner, state) DO UPDATE SET count = c.count + excluded.count;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER count_added AFTER INSERT ON taskd.finished REFERENCING NEW TABLE AS changed
FOR EACH STATEMENT EXECUTE FUNCTION taskd.count_finished();
CREATE OR REPLACE TRIGGER count_removed AFTER DELETE ON taskd.finished REFERENCING OLD TABLE AS changed
FOR EACH STATEMENT EXECUTE FUNCTION taskd.count_finished();

-- Moves the sessions' counts to session 0. It waits for no writer, so it cannot deadlock with one.
CREATE OR REPLACE FUNCTION taskd.merge_counts() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    empty tid[];
BEGIN
    IF NOT pg_try_advisory_xact_lock(1952543595, 17) THEN
        RETURN;
    END IF;
    WITH moved AS (
        DELETE FROM taskd.finished_count
        WHERE ctid = ANY (ARRAY(SELECT ctid FROM taskd.finished_count WHERE session > 0
                                LIMIT 10 * {STEP} FOR UPDATE SKIP LOCKED))
        RETURNING *
    ), merged AS (
        INSERT INTO taskd.finished_count AS c
        SELECT 0, cause, type, executor, owner, state, sum(count) FROM moved GROUP BY 2, 3, 4, 5, 6
        ON CONFLICT (session, cause, type, executor, owner, state) DO UPDATE SET count = c.count + excluded.count
        RETURNING ctid, count
    )
    SELECT array_agg(ctid) INTO empty FROM merged WHERE count = 0;
    DELETE FROM taskd.finished_count WHERE ctid = ANY (empty);
END $$;

CREATE OR REPLACE FUNCTION taskd.index_context() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    r record := CASE TG_OP WHEN 'INSERT' THEN new ELSE old END;
    last bigint := r.id;
BEGIN
    IF TG_TABLE_NAME = 'batch' THEN
        last := r.id + 256::bigint * r.total;
    END IF;
    IF TG_OP = 'INSERT' THEN
        INSERT INTO taskd.context_index SELECT term, last, r.id FROM taskd.context_terms(r.context) term
        ON CONFLICT DO NOTHING;
    -- A task that is retried leaves taskd.finished too.
    ELSIF NOT EXISTS (SELECT FROM taskd.task WHERE id = r.id) THEN
        DELETE FROM taskd.context_index
        WHERE term = ANY (ARRAY(SELECT taskd.context_terms(r.context))) AND last_id = last AND first_id = r.id;
    END IF;
    RETURN NULL;
END $$;

DO $$
DECLARE
    t record;
BEGIN
    FOR t IN SELECT * FROM (VALUES ('task', 'INSERT', 'new'), ('finished', 'INSERT', 'new'), ('finished', 'DELETE', 'old'),
                                   ('batch', 'INSERT', 'new'), ('batch', 'DELETE', 'old')) v (name, event, version) LOOP
        EXECUTE format($sql$
            CREATE OR REPLACE TRIGGER context_%3$s AFTER %2$s ON taskd.%1$I FOR EACH ROW
            WHEN (position('x-context-'::bytea IN %3$s.context) > 0) EXECUTE FUNCTION taskd.index_context()
        $sql$, t.name, t.event, t.version);
    END LOOP;
END $$;
