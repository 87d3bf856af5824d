/*
 * Submits a task inside the caller's transaction, and returns its id. It takes no lock that a node could wait
 * for, however long that transaction lasts: a task with a key or parents is left for taskd.advance.
 *
 * The payload is bytea, or anything else as its text. It is never cast, since a cast could be the caller's own
 * code, and this runs with the owner's rights.
 */
CREATE OR REPLACE FUNCTION taskd.submit(
    type text, payload anycompatible DEFAULT ''::text, executor text DEFAULT NULL, priority int DEFAULT 0,
    delay interval DEFAULT NULL, at timestamptz DEFAULT NULL, timeout interval DEFAULT NULL,
    key text DEFAULT NULL, after text[] DEFAULT NULL, on_success text DEFAULT NULL, on_failure text DEFAULT NULL,
    idempotency_key text DEFAULT NULL)
RETURNS text LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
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
    IF octet_length(key) NOT BETWEEN 1 AND 1024 OR octet_length(idempotency_key) NOT BETWEEN 1 AND 1024 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'key and idempotency_key must have from 1 to 1024 bytes';
    END IF;
    IF cardinality(after) > 0 THEN
        SELECT coalesce(a, 'NULL') INTO culprit FROM unnest(after) a
        WHERE NOT EXISTS (SELECT FROM taskd.every_task t WHERE t.id = taskd.id_number(a))
          AND NOT EXISTS (SELECT FROM taskd.batch b WHERE b.id = taskd.id_number(a));
        IF FOUND THEN
            RAISE undefined_object USING MESSAGE = format('after: there is no task or batch %s', culprit);
        END IF;
        parents := ARRAY(SELECT DISTINCT taskd.id_number(a) FROM unnest(after) a);
        inherits := cardinality(parents) = 1 AND body = ''
                    AND NOT EXISTS (SELECT FROM taskd.batch b WHERE b.id = parents[1]);
    END IF;

    IF idempotency_key IS NOT NULL THEN
        request := sha256(convert_to(ROW(type, sha256(body), executor, priority, date_part('epoch', delay),
                                         date_part('epoch', at), date_part('epoch', timeout), key, parents,
                                         on_success, on_failure)::text, 'UTF8'));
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

    INSERT INTO taskd.task (id, submitted_at, due_at, priority, rank, type, executor, key_digest, behind, after,
                            blocked, inherits, payload, wake_at, fields)
    VALUES (task_id, taskd.clock(), due_at, coalesce(priority, 0), -coalesce(priority, 0)::bigint, type, executor,
            sha256(convert_to(key, 'UTF8')), key IS NOT NULL, parents, parents IS NOT NULL, inherits, body,
            coalesce(due_at, CASE WHEN key IS NOT NULL THEN 0 END),
            nullif('\x02' || taskd.number_field(1, ceil(date_part('epoch', timeout) * 1000)::bigint)
                   || taskd.string_field(5, convert_to(on_success, 'UTF8'))
                   || taskd.string_field(6, convert_to(on_failure, 'UTF8'))
                   || taskd.string_field(7, convert_to(key, 'UTF8')), '\x02'));
    -- PREPARE TRANSACTION refuses a transaction that has notified.
    PERFORM taskd.notify(CASE WHEN num_nonnulls(due_at, key, parents) > 0 THEN 'due' ELSE 'work' END,
                         current_setting('taskd.notify', true) IS DISTINCT FROM 'off');
    RETURN taskd.id_text(task_id);
END $$;

-- So that the right to execute taskd.submit is the only one needed, and the only one that gives anything.
GRANT USAGE ON SCHEMA taskd TO PUBLIC;
REVOKE ALL ON ALL FUNCTIONS IN SCHEMA taskd FROM PUBLIC;
