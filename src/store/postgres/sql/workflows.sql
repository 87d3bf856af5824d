/*
 * Durable steps, suspension and signals. A suspended task waits as one that is not due does, and its signal or the
 * end of its children makes it due. No wake-up is lost: a suspension looks for both while it holds the cluster's
 * lock, and they look for the suspension while they hold that lock exclusively.
 */

-- A length and the bytes, for steps.c.
CREATE OR REPLACE FUNCTION taskd.framed(data bytea) RETURNS bytea LANGUAGE sql IMMUTABLE
RETURN CASE WHEN data IS NULL THEN int4send(-1) ELSE int4send(octet_length(data)) || data END;

CREATE OR REPLACE FUNCTION taskd.steps_of(task_id bigint, with_values boolean) RETURNS bytea
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT string_agg(taskd.framed(name) || taskd.framed(head)
                              || taskd.framed(CASE WHEN with_values THEN value END), '')
            FROM taskd.checkpoint WHERE task = task_id);
END $$;

-- Stores the steps of kind 'checkpoint', whatever the state of their tasks. steps.c says what they hold.
CREATE OR REPLACE FUNCTION taskd.put_checkpoints(steps taskd.step[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    WITH stored AS (
        INSERT INTO taskd.checkpoint SELECT id, data[1], data[2], data[3] FROM unnest(steps)
        ON CONFLICT (task, name) DO UPDATE SET head = excluded.head, value = excluded.value
    ), adopted AS (
        INSERT INTO taskd.step_child SELECT unnest(texts[2]::bigint[]), id FROM unnest(steps) WHERE texts[2] IS NOT NULL
        ON CONFLICT DO NOTHING
    )
    -- Most steps leave the task's row alone.
    UPDATE taskd.task t
    SET step_bytes = least(coalesce(t.step_bytes, 0) + s.bytes, {STEPS_BYTES_MAX}),
        kept_child = greatest(t.kept_child, s.last_child)
    FROM (SELECT id, coalesce(sum(octet_length(data[3])), 0) AS bytes, max(texts[1]::bigint) AS last_child
          FROM unnest(steps) GROUP BY id) s
    WHERE taskd.lookup(t.id, s.id) AND (t.step_bytes IS NULL OR s.bytes > 1000 OR s.last_child IS NOT NULL);
END $$;

-- For the steps of kind 'suspend', after their tasks have gone back into the queue.
CREATE OR REPLACE FUNCTION taskd.suspend(steps taskd.step[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    UPDATE taskd.task t
    SET resumes = true, expires_at = NULL, awaits = s.cause, awaits_signal = s.signal, awaits_batch = s.batch,
        wake_at = CASE WHEN s.cause IS NOT NULL THEN coalesce(t.due_at, {END_OF_TIME_MS})
                       WHEN s.was_woken THEN t.wake_at END,
        due_at = CASE WHEN s.cause IS NOT NULL OR s.was_woken THEN t.due_at END
    FROM (SELECT s.id, s.data[1] AS signal, s.texts[1]::bigint AS batch, s.number = 0 AS was_woken,
                 CASE WHEN NOT EXISTS (SELECT FROM taskd.inbox WHERE task = s.id AND name = s.data[1] OFFSET 0)
                           AND (s.texts[1] IS NULL
                                OR EXISTS (SELECT FROM taskd.batch WHERE id = s.texts[1]::bigint AND NOT done OFFSET 0))
                      THEN nullif(s.number, 0) END AS cause
          FROM unnest(steps) s) s
    WHERE taskd.lookup(t.id, s.id);
END $$;

-- Takes the two kinds above out of `steps`, all at once. A checkpoint conflicts unless its claim stands.
CREATE OR REPLACE FUNCTION taskd.take_workflow_steps(INOUT steps taskd.step[], INOUT conflicts int[])
LANGUAGE plpgsql AS $$
DECLARE
    checkpoints taskd.step[];
    suspensions taskd.step[];
    fenced int[];
BEGIN
    SELECT array_agg(s) FILTER (WHERE kind = 'checkpoint' AND held),
           array_agg(write) FILTER (WHERE kind = 'checkpoint' AND held IS NULL),
           array_agg(s) FILTER (WHERE kind = 'suspend' AND write <> ALL (conflicts)),
           coalesce(array_agg(s) FILTER (WHERE kind NOT IN ('checkpoint', 'suspend')), '{}')
    INTO checkpoints, fenced, suspensions, steps
    -- A claim in flight either comes first, or skips the task.
    FROM unnest(steps) s,
         LATERAL (SELECT CASE WHEN s.kind = 'checkpoint' THEN
                      (SELECT true FROM taskd.task t WHERE t.id = s.id AND t.fence = s.number FOR KEY SHARE) END
                  OFFSET 0) claim (held);
    conflicts := conflicts || fenced;
    PERFORM taskd.put_checkpoints(checkpoints), taskd.suspend(suspensions);
END $$;

CREATE OR REPLACE FUNCTION taskd.wake(ids bigint[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    UPDATE taskd.task SET awaits = NULL, due_at = NULL, wake_at = taskd.now(), released_at = taskd.now()
    WHERE id = ANY (ids) AND num_nonnulls(awaits, wake_at) = 2;  -- in words that task_asleep does not match
    PERFORM taskd.notify('due', FOUND);
END $$;

/* Signals. */

-- Gives 'stored', or why not: 'final', 'too many' or 'known'.
CREATE OR REPLACE FUNCTION taskd.put_signal(task_id bigint, its_name bytea, its_value bytea, is_new boolean)
RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM taskd.task WHERE id = task_id) THEN
        RETURN 'final';
    ELSIF EXISTS (SELECT FROM taskd.inbox WHERE task = task_id AND name = its_name) THEN
        RETURN 'known';
    ELSIF (SELECT count(*) >= {SIGNALS_MAX}
                  OR coalesce(sum(octet_length(value)), 0) + octet_length(its_value) > {STEPS_BYTES_MAX}
           FROM taskd.inbox WHERE task = task_id) THEN
        RETURN 'too many';
    END IF;
    INSERT INTO taskd.inbox VALUES (task_id, its_name, is_new, its_value) ON CONFLICT DO NOTHING;
    RETURN CASE WHEN FOUND THEN 'stored' ELSE 'known' END;
END $$;

-- A node's signal: as above, or 'locked' if an application's open transaction has sent the same.
CREATE OR REPLACE FUNCTION taskd.take_signal(s taskd.step) RETURNS text LANGUAGE plpgsql
SET lock_timeout = '20ms' AS $$
BEGIN
    RETURN taskd.put_signal(s.id, s.data[1], s.data[2], false);
EXCEPTION WHEN lock_not_available THEN
    RETURN 'locked';
END $$;

CREATE OR REPLACE FUNCTION taskd.wake_for_signal(task_id bigint, its_name bytea) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM taskd.wake(ARRAY[id]) FROM taskd.task WHERE id = task_id AND awaits_signal = its_name;
END $$;

/*
 * Sends a signal inside the caller's transaction. Like taskd.submit it takes no lock that a node could wait for,
 * and never casts the value. taskd.advance wakes the task.
 */
CREATE OR REPLACE FUNCTION taskd.signal(id text, name text, value anycompatible DEFAULT ''::text)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_variable
DECLARE
    task_id bigint := taskd.id_number(id);
    its_name bytea := convert_to(name, 'UTF8');
    body bytea;
    verdict text;
    size_limit bigint := (SELECT max(y.payload_limit) FROM taskd.type y);
BEGIN
    IF pg_typeof(value) = 'bytea'::regtype THEN
        body := value;
        body := coalesce(body, '');
    ELSE
        body := convert_to(format('%s', value), 'UTF8');
    END IF;
    IF (octet_length(its_name) BETWEEN 1 AND {STEP_NAME_MAX} AND name !~ '[\u0001-\u001f\u007f-\u009f]') IS NOT TRUE THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'the name of a signal must be 1 to {STEP_NAME_MAX} bytes without control characters';
    END IF;
    IF octet_length(body) > size_limit THEN
        RAISE program_limit_exceeded USING HINT = 'Send less, or raise taskd.limits.payload-size.',
            MESSAGE = format('the value has %s bytes, and the limit is %s', octet_length(body), size_limit);
    END IF;

    verdict := taskd.put_signal(task_id, its_name, body, true);
    IF verdict = 'stored' THEN
        PERFORM taskd.notify('due', current_setting('taskd.notify', true) IS DISTINCT FROM 'off');
    ELSIF verdict = 'too many' THEN
        RAISE program_limit_exceeded USING MESSAGE = '{TOO_MANY_SIGNALS}';
    ELSIF verdict = 'known' THEN
        IF NOT EXISTS (SELECT FROM taskd.inbox i WHERE i.task = task_id AND i.name = its_name AND i.value = body) THEN
            RAISE unique_violation USING HINT = 'Each name is sent once.',
                MESSAGE = format('the task already has the signal %s with another value', name);
        END IF;
    ELSIF EXISTS (SELECT FROM taskd.finished f WHERE f.id = task_id) THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'the task has ended, so it takes no more signals';
    ELSE
        RAISE undefined_object USING MESSAGE = format('there is no task %s', coalesce(id, 'NULL')),
            HINT = 'Check the id. Only durable tasks are in the database.';
    END IF;
END $$;

/* Ends. */

-- These tasks and batches have ended.
CREATE OR REPLACE FUNCTION taskd.tell_workflows(ended bigint[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    INSERT INTO taskd.ended_workflow AS old (id, cancels, releases)
    SELECT DISTINCT e.id, f.state <> 4, coalesce(f.state = 4, true)
    FROM unnest(ended) e (id), LATERAL (SELECT FROM taskd.step_child WHERE workflow = e.id LIMIT 1) c
         LEFT JOIN LATERAL (SELECT state FROM taskd.finished WHERE id = e.id OFFSET 0) f ON true
    ON CONFLICT (id) DO UPDATE
    SET cancels = coalesce(excluded.cancels, old.cancels), releases = excluded.releases, last_child = 0;
    PERFORM taskd.notify('due', FOUND),
            taskd.wake((SELECT array_agg(id) FROM taskd.task WHERE awaits_batch = ANY (ended)));
END $$;

-- These tasks have been retried by hand. None of their children so far belongs to an attempt that may be lost.
CREATE OR REPLACE FUNCTION taskd.reopen_workflows(ids bigint[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    UPDATE taskd.task t
    SET kept_child = taskd.new_id(),
        step_bytes = (SELECT least(coalesce(sum(octet_length(value)), 0), {STEPS_BYTES_MAX})
                      FROM taskd.checkpoint WHERE task = t.id)
    WHERE id = ANY (ARRAY(SELECT DISTINCT task FROM taskd.checkpoint WHERE task = ANY (ids)));
END $$;

-- These tasks have been pruned or erased.
CREATE OR REPLACE FUNCTION taskd.erase_workflows(ids bigint[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
DECLARE
    workflows bigint[];
BEGIN
    WITH gone AS (DELETE FROM taskd.checkpoint WHERE task = ANY (ids) RETURNING task),
         signals AS (DELETE FROM taskd.inbox WHERE task = ANY (ids))
    SELECT array_agg(DISTINCT task) INTO workflows FROM gone;
    PERFORM taskd.tell_workflows(workflows);
END $$;

CREATE OR REPLACE FUNCTION taskd.workflows_are_due() RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM taskd.inbox WHERE is_new) OR EXISTS (SELECT FROM taskd.ended_workflow);

-- One step of delivering what taskd.signal has stored, and of cancelling or releasing the children of ended tasks.
CREATE OR REPLACE FUNCTION taskd.advance_workflows() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    signal record;
    w taskd.ended_workflow;
    children bigint[];
    doomed bigint[];
    room int := {STEP};
BEGIN
    FOR signal IN SELECT task, name FROM taskd.inbox WHERE is_new LIMIT {STEP} LOOP
        -- The task may have been erased while that transaction was open.
        DELETE FROM taskd.inbox WHERE task = signal.task AND name = signal.name
        AND NOT EXISTS (SELECT FROM taskd.task WHERE id = task) AND NOT EXISTS (SELECT FROM taskd.finished WHERE id = task);
        UPDATE taskd.inbox SET is_new = false WHERE task = signal.task AND name = signal.name;
        PERFORM taskd.wake_for_signal(signal.task, signal.name);
    END LOOP;

    FOR w IN SELECT * FROM taskd.ended_workflow LIMIT {STEP} LOOP
        -- One that has been retried by hand needs its children again.
        children := ARRAY(SELECT id FROM taskd.step_child WHERE workflow = w.id AND id > w.last_child
                          AND NOT EXISTS (SELECT FROM taskd.task WHERE id = w.id) ORDER BY id LIMIT room);
        IF w.cancels THEN
            doomed := doomed || children;
        END IF;
        DELETE FROM taskd.step_child WHERE w.releases AND id = ANY (children);
        room := room - cardinality(children);
        IF room = 0 THEN
            UPDATE taskd.ended_workflow SET last_child = children[cardinality(children)] WHERE id = w.id;
            EXIT;
        END IF;
        DELETE FROM taskd.ended_workflow WHERE id = w.id;
    END LOOP;
    PERFORM taskd.propagate(taskd.cancel_tasks(nullif(doomed, '{}')));
END $$;

-- One task's steps, signals and suspension from a copied store.
CREATE OR REPLACE FUNCTION taskd.copy_workflow(steps taskd.step[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO taskd.inbox SELECT id, data[1], false, data[2] FROM unnest(steps) WHERE kind = 'signal';
    PERFORM taskd.put_checkpoints(array_agg(s) FILTER (WHERE kind = 'checkpoint')),
            taskd.suspend(array_agg(s) FILTER (WHERE kind = 'suspend'))
    FROM unnest(steps) s;
    PERFORM taskd.tell_workflows(ARRAY[id]) FROM taskd.finished WHERE id = steps[1].id;
END $$;
