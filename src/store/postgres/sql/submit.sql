/*
 * Submits a task inside the caller's transaction, and returns its id. It takes no lock that a node could wait
 * for, however long that transaction lasts: a task with a key, parents or `unique` is left for taskd.advance.
 *
 * The payload is bytea, or anything else as its text. It is never cast, since a cast could be the caller's own
 * code, and this runs with the owner's rights.
 */
CREATE OR REPLACE FUNCTION taskd.submit(
    type text, payload anycompatible DEFAULT ''::text, executor text DEFAULT NULL, priority int DEFAULT 0,
    delay interval DEFAULT NULL, at timestamptz DEFAULT NULL, timeout interval DEFAULT NULL,
    key text DEFAULT NULL, after text[] DEFAULT NULL, on_success text DEFAULT NULL, on_failure text DEFAULT NULL,
    idempotency_key text DEFAULT NULL, "unique" text DEFAULT NULL, on_conflict text DEFAULT NULL,
    expires interval DEFAULT NULL, expires_at timestamptz DEFAULT NULL, "group" text DEFAULT NULL,
    run_if text DEFAULT NULL, gather boolean DEFAULT NULL)
RETURNS text LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    known taskd.type;
    body bytea;
    culprit text;
    parents bigint[];
    inherits boolean;
    due_at bigint;
    task_id bigint := taskd.new_id();
    request bytea;
    first taskd.idempotency;
    expiry bigint;
    replaces boolean := on_conflict = 'replace' IS TRUE;
    condition int := array_position('{succeeded,ended,failed}', coalesce(run_if, 'succeeded')) - 1;
    value_digest bytea := sha256(convert_to("unique", 'UTF8'));
    guard bytea;
    twin_id bigint;
BEGIN
    IF pg_typeof(payload) = 'bytea'::regtype THEN
        body := payload;
    ELSE
        body := convert_to(format('%s', payload), 'UTF8');
    END IF;

    SELECT * INTO known FROM taskd.type y WHERE y.name = type;
    IF NOT FOUND THEN
        culprit := coalesce(type, 'NULL');
    ELSIF num_nonnulls(on_success, on_failure) > 0 THEN
        SELECT n INTO culprit FROM unnest(ARRAY[on_success, on_failure]) n
        WHERE n IS NOT NULL AND NOT EXISTS (SELECT FROM taskd.type y WHERE y.name = n);
    END IF;
    IF culprit IS NOT NULL THEN
        RAISE undefined_object USING MESSAGE = format('no node has published the type %s', culprit),
            HINT = 'Check its spelling, or start a node that has its plugin or configuration.';
    END IF;
    executor := coalesce(executor, known.executor);
    IF NOT EXISTS (SELECT FROM taskd.pool p WHERE p.name = executor AND p.durable) THEN
        RAISE undefined_object USING MESSAGE = format('no node has a durable executor named %s', executor),
            HINT = 'Name another with executor => ''...''.';
    END IF;
    IF octet_length(body) > known.payload_limit THEN
        RAISE program_limit_exceeded USING HINT = 'Send less, or raise taskd.limits.payload-size.',
            MESSAGE = format('the payload has %s bytes, and the limit is %s', octet_length(body), known.payload_limit);
    END IF;
    IF delay IS NOT NULL AND at IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'give delay or at, not both';
    END IF;
    IF delay NOT BETWEEN '0' AND '100 years' OR timeout NOT BETWEEN '0' AND '100 years'
       OR at > now() + interval '100 years' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'delay, at and timeout must lie within the next 100 years';
    END IF;
    due_at := ceil(1000 * date_part('epoch', CASE WHEN at < now() THEN now()
                                                 ELSE coalesce(at, clock_timestamp() + delay) END));
    expiry := ceil(1000 * date_part('epoch', CASE WHEN expires_at < now() THEN now()
                                                 WHEN expires_at <= now() + interval '100 years' THEN expires_at
                                                 WHEN expires <= '100 years' AND expires > '0'
                                                 THEN clock_timestamp() + expires END));
    culprit := CASE
        WHEN octet_length(key) NOT BETWEEN 1 AND 1024 OR octet_length(idempotency_key) NOT BETWEEN 1 AND 1024
        THEN 'key and idempotency_key must have from 1 to 1024 bytes'
        WHEN octet_length("unique") NOT BETWEEN 1 AND 1024 OR octet_length("group") NOT BETWEEN 1 AND 1024
        THEN '"unique" and "group" must have from 1 to 1024 bytes'
        WHEN on_conflict NOT IN ('keep', 'replace') THEN 'on_conflict must be keep or replace'
        WHEN replaces AND "unique" IS NULL THEN 'on_conflict needs "unique", which says what to replace'
        WHEN num_nonnulls(expires, expires_at) = 2 THEN 'give expires or expires_at, not both'
        WHEN num_nonnulls(expires, expires_at) = 1 AND expiry IS NULL
        THEN 'expires must be above zero, and it and expires_at must lie within the next 100 years'
        WHEN expires <= delay OR expires_at <= at OR expiry <= due_at AND due_at > taskd.clock()
        THEN 'the task would expire before it is due; let it expire later than delay or at'
        WHEN condition IS NULL THEN 'run_if must be succeeded, ended or failed'
        WHEN (condition > 0 OR gather) AND cardinality(after) > 0 IS NOT TRUE THEN 'run_if and gather need after'
        WHEN gather AND body <> '' THEN 'gather makes the payload, so give none' END;
    IF culprit IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = culprit;
    END IF;
    IF cardinality(after) > 0 THEN
        SELECT coalesce(a, 'NULL') INTO culprit FROM unnest(after) a
        WHERE NOT EXISTS (SELECT FROM taskd.every_task t WHERE t.id = taskd.id_number(a) OFFSET 0)
          AND NOT EXISTS (SELECT FROM taskd.batch b WHERE b.id = taskd.id_number(a) OFFSET 0);
        IF FOUND THEN
            RAISE undefined_object USING MESSAGE = format('after: there is no task or batch %s', culprit);
        END IF;
        parents := ARRAY(SELECT taskd.id_number(a) FROM unnest(after) WITH ORDINALITY p (a, n)
                         GROUP BY 1 ORDER BY min(n));
        inherits := cardinality(parents) = 1 AND body = '' AND gather IS NOT TRUE
                    AND NOT EXISTS (SELECT FROM taskd.batch b WHERE b.id = parents[1]);
    END IF;

    IF value_digest IS NOT NULL AND NOT replaces THEN
        twin_id := taskd.oldest_twin(type, NULL, value_digest);
        -- Adding this row waits for any other transaction that has. No node uses a key that starts with a NUL.
        IF twin_id IS NULL THEN
            guard := sha256('\x0000'::bytea || value_digest || convert_to(type, 'UTF8'));
            INSERT INTO taskd.idempotency VALUES (guard, 0, '', 0);
            DELETE FROM taskd.idempotency i WHERE i.digest = guard;
            twin_id := taskd.oldest_twin(type, NULL, value_digest);
        END IF;
        task_id := coalesce(twin_id, task_id);
    END IF;

    IF idempotency_key IS NOT NULL THEN
        request := sha256(convert_to(ROW(type, sha256(body), executor, priority, date_part('epoch', delay),
                                         date_part('epoch', at), date_part('epoch', timeout), key,
                                         nullif(ARRAY(SELECT DISTINCT taskd.id_number(a) FROM unnest(after) a), '{}'),
                                         on_success, on_failure)::text
                                     || coalesce(nullif(ROW("unique", nullif(replaces, false), date_part('epoch', expires),
                                                            date_part('epoch', expires_at), "group",
                                                            nullif(condition, 0), nullif(gather, false))::text,
                                                        '(,,,,,,)'), ''), 'UTF8'));
        -- No key from HTTP holds a NUL, so no node ever waits for this transaction.
        INSERT INTO taskd.idempotency AS i
        VALUES (sha256('\x00'::bytea || convert_to(idempotency_key, 'UTF8')), task_id, request,
                taskd.now() + 86400000)
        ON CONFLICT (digest) DO UPDATE
        SET id = CASE WHEN i.expires_at > taskd.now() THEN i.id ELSE excluded.id END,
            fingerprint = CASE WHEN i.expires_at > taskd.now() THEN i.fingerprint ELSE excluded.fingerprint END,
            expires_at = CASE WHEN i.expires_at > taskd.now() THEN i.expires_at ELSE excluded.expires_at END
        RETURNING * INTO first;
        IF first.fingerprint <> request THEN
            RAISE unique_violation USING MESSAGE = 'this idempotency_key was used for a different submission';
        ELSIF first.id <> task_id THEN
            RETURN taskd.id_text(first.id);
        END IF;
    END IF;
    IF twin_id IS NOT NULL THEN
        RETURN taskd.id_text(twin_id);
    END IF;

    INSERT INTO taskd.task (id, submitted_at, due_at, priority, rank, type, executor, key_digest, behind, after,
                            blocked, inherits, payload, wake_at, group_id, unique_digest, replaces, twin, expires_at,
                            run_if, gather, fields)
    VALUES (task_id, taskd.clock(), due_at, coalesce(priority, 0), -coalesce(priority, 0)::bigint, type, executor,
            sha256(convert_to(key, 'UTF8')), key IS NOT NULL, parents, parents IS NOT NULL, inherits, body,
            coalesce(due_at, CASE WHEN key IS NOT NULL THEN 0 END),
            coalesce(('x' || left(encode(sha256(convert_to("group", 'UTF8')), 'hex'), 16))::bit(64)::bigint
                     & 9223372036854775807, 0),
            value_digest, replaces, CASE WHEN value_digest IS NOT NULL THEN 'unchecked' END, expiry, condition, gather,
            nullif('\x02' || taskd.number_field(1, ceil(date_part('epoch', timeout) * 1000)::bigint)
                   || taskd.string_field(5, convert_to(on_success, 'UTF8'))
                   || taskd.string_field(6, convert_to(on_failure, 'UTF8'))
                   || taskd.string_field(7, convert_to(key, 'UTF8'))
                   || taskd.string_field(14, convert_to("unique", 'UTF8')) || taskd.number_field(15, replaces::int)
                   || taskd.number_field(16, expiry) || taskd.string_field(17, convert_to("group", 'UTF8'))
                   || taskd.number_field(18, condition) || taskd.number_field(19, gather::int), '\x02'));
    -- PREPARE TRANSACTION refuses a transaction that has notified.
    PERFORM taskd.notify(CASE WHEN num_nonnulls(due_at, key, parents, "unique", expiry) > 0 THEN 'due' ELSE 'work' END,
                         current_setting('taskd.notify', true) IS DISTINCT FROM 'off');
    RETURN taskd.id_text(task_id);
END $$;

/*
 * The function of release 0.1 has fewer arguments, and would make calls ambiguous. Its grants pass to the new one. If a
 * view or routine of a user's is bound to it, it stays under another name and passes its calls on.
 */
DO $$
DECLARE
    old oid := to_regprocedure('taskd.submit(text, anycompatible, text, int, interval, timestamptz, interval, text, '
                               'text[], text, text, text)');
    new regprocedure := (SELECT oid FROM pg_proc
                         WHERE pronamespace = 'taskd'::regnamespace AND proname = 'submit' AND oid <> old);
    given record;
BEGIN
    IF old IS NULL THEN
        RETURN;
    END IF;
    FOR given IN SELECT a.* FROM pg_proc p, aclexplode(p.proacl) a WHERE p.oid = old AND grantee NOT IN (0, p.proowner) LOOP
        EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %s %s', new, given.grantee::regrole,
                       CASE WHEN given.is_grantable THEN 'WITH GRANT OPTION' END);
    END LOOP;
    BEGIN
        EXECUTE format('DROP FUNCTION %s', old::regprocedure);
    EXCEPTION WHEN dependent_objects_still_exist THEN
        EXECUTE format('ALTER FUNCTION %s RENAME TO submit_0_1', old::regprocedure);
        EXECUTE format('CREATE OR REPLACE FUNCTION taskd.submit_0_1(%s) RETURNS text LANGUAGE sql SECURITY DEFINER '
                       'SET search_path = pg_catalog, pg_temp '
                       'AS ''SELECT taskd.submit($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)''',
                       pg_get_function_arguments(old));
    END;
END $$;

-- So that the right to execute taskd.submit is the only one needed, and the only one that gives anything.
GRANT USAGE ON SCHEMA taskd TO PUBLIC;
REVOKE ALL ON ALL FUNCTIONS IN SCHEMA taskd FROM PUBLIC;
