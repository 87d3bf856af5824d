/*
 * A node's group commit is one call of taskd.write, so a node that freezes holds no lock, and the cost of a
 * statement is shared by all the tasks in it. Writes are numbered; one that conflicts or is refused is skipped.
 */

-- Takes any records but a batch's, in order. Keys and parents are left to the caller.
CREATE OR REPLACE FUNCTION taskd.insert_records(records taskd.record[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    awake bigint;
    asleep bigint;
    expiring bigint;
BEGIN
    WITH added AS (
        INSERT INTO taskd.task ({SUBMITTED}, {STATUS}, error, counted, expires_at, rank, wake_at, behind)
        SELECT {SUBMITTED}, {STATUS}, error, counted, expires_at, -priority::bigint,
               CASE WHEN due_at > taskd.now() THEN due_at END, key_digest IS NOT NULL
        FROM unnest(records) WHERE state < 4 AND lines IS NULL
        RETURNING wake_at, expires_at
    )
    SELECT count(*) - count(wake_at), count(wake_at), count(expires_at) INTO awake, asleep, expiring FROM added;
    PERFORM taskd.notify('work', awake > 0), taskd.notify('due', asleep + expiring > 0);
    IF awake + asleep < cardinality(records) THEN
        INSERT INTO taskd.finished ({SUBMITTED}, {STATUS}, error, state, finished_at, result, holds_key, cause)
        SELECT {SUBMITTED}, {STATUS}, error, state, finished_at, result, holds_key, {CAUSE}
        FROM unnest(records) WHERE state >= 4;
        PERFORM taskd.notify('ended', FOUND);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION taskd.insert_members(part taskd.record) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    blocked_ids bigint[];
    unique_ids bigint[];
    asleep bigint;
BEGIN
    WITH added AS (
        INSERT INTO taskd.task (id, payload, submitted_at, due_at, batch, priority, rank, blocked, inherits, type,
                                executor, owner, key_digest, after, fields, shared_bytes, wake_at, behind,
                                group_id, unique_digest, replaces, expires_at, run_if, gather, parent, depth)
        SELECT part.id + 256 * (s.first_line + n - 2), line, part.submitted_at, s.due_at, part.batch, s.priority,
               -s.priority::bigint, s.after IS NOT NULL, s.inherits, s.type, s.executor, part.owner, s.key_digest,
               s.after, s.fields, part.shared_bytes, CASE WHEN s.due_at > taskd.now() THEN s.due_at END,
               s.key_digest IS NOT NULL, s.group_id, s.unique_digest, s.replaces, s.expires_at, s.run_if, s.gather,
               part.parent, part.depth
        FROM unnest(part.slices) s, unnest(part.lines[s.first_line:s.last_line]) WITH ORDINALITY l (line, n)
        RETURNING id, blocked, wake_at, unique_digest
    )
    SELECT array_agg(id) FILTER (WHERE blocked), array_agg(id) FILTER (WHERE unique_digest IS NOT NULL), count(wake_at)
    INTO blocked_ids, unique_ids, asleep FROM added;
    PERFORM taskd.settle_twins(unique_ids);
    PERFORM taskd.discard_expired() FROM unnest(part.slices) WHERE expires_at <= taskd.now() LIMIT 1;
    PERFORM taskd.notify('work', asleep < cardinality(part.lines)), taskd.notify('due', asleep + count(expires_at) > 0),
            taskd.take_turns(array_agg(type), array_agg(key_digest)), taskd.link_dependents(blocked_ids)
    FROM unnest(part.slices);
END $$;

-- All but the first part of a large batch are sent ahead of it, a few at a time and without the lock.
CREATE OR REPLACE FUNCTION taskd.stage_parts(parts taskd.record[]) RETURNS void LANGUAGE sql AS $$
    INSERT INTO taskd.batch_part SELECT (part).id, part, taskd.now() FROM (SELECT unnest(parts)) given (part)
    ON CONFLICT (id) DO UPDATE SET staged_at = excluded.staged_at
$$;

CREATE OR REPLACE FUNCTION taskd.staged_ids(batch bigint, total bigint) RETURNS bigint[] LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY(SELECT batch + 256 * line FROM generate_series({STEP} + 1, total, {STEP}) line)
$$;

CREATE OR REPLACE FUNCTION taskd.adopt_parts(ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    adopted bigint;
BEGIN
    UPDATE taskd.batch_part SET staged_at = NULL WHERE id = ANY (ids);
    GET DIAGNOSTICS adopted = ROW_COUNT;
    IF adopted < cardinality(ids) THEN
        RAISE 'a batch took so long to send that its first parts have been pruned';
    END IF;
END $$;

-- Inserts the first adopted part whose id lies in this range. False if there is none.
CREATE OR REPLACE FUNCTION taskd.expand_batch(first bigint, last bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    part taskd.batch_part;
BEGIN
    SELECT * INTO part FROM taskd.batch_part WHERE id BETWEEN first AND last AND staged_at IS NULL ORDER BY id LIMIT 1;
    IF FOUND THEN
        PERFORM taskd.insert_members(part.members);
        DELETE FROM taskd.batch_part WHERE id = part.id;
    END IF;
    RETURN FOUND;
END $$;

-- Stores the outcomes whose claims still stand. `conflicts` gets the writes of the others.
CREATE OR REPLACE FUNCTION taskd.store_outcomes(writer int, outcomes taskd.outcome[], OUT conflicts int[],
                                                OUT ended bigint[])
LANGUAGE plpgsql AS $$
DECLARE
    stored int[];
    frees_permits boolean;
    cancelled bigint[];
BEGIN
    WITH gone AS (
        DELETE FROM taskd.task t USING unnest(outcomes) o
        WHERE taskd.lookup(t.id, o.task_id) AND t.fence = o.fence AND o.state >= 4
        RETURNING {SUBMITTED}, o.*, t.permit
    ), moved AS (
        INSERT INTO taskd.finished ({SUBMITTED}, {STATUS}, error, state, finished_at, result, holds_key, cause)
        SELECT {SUBMITTED}, {STATUS}, error, state, finished_at, result, holds_key, {CAUSE} FROM gone
    )
    SELECT array_agg(write), array_agg(id), count(permit) > 0 INTO stored, ended, frees_permits FROM gone;
    PERFORM taskd.notify('ended', ended IS NOT NULL), taskd.notify('work', frees_permits);

    IF cardinality(stored) IS DISTINCT FROM cardinality(outcomes) THEN
        -- A task that was only given back or interrupted keeps its turn.
        WITH returned AS (
            UPDATE taskd.task t
            SET node = 0, fence = 0, permit = NULL, lost = NULL, error = o.error,
                resumes = false, awaits = NULL, awaits_signal = NULL, awaits_batch = NULL,
                ({STATUS}) = (SELECT {STATUS} FROM (SELECT o.*) o),
                wake_at = CASE WHEN o.due_at > taskd.now() THEN o.due_at END,
                counted = t.counted AND o.attempts IS NULL,
                expires_at = CASE WHEN o.attempts IS NULL THEN t.expires_at END,
                released_at = CASE WHEN o.attempts IS NULL THEN t.released_at ELSE taskd.now() END,
                turn = CASE WHEN o.attempts_used > coalesce(t.attempts_used, 0) THEN nextval('taskd.turn') ELSE t.turn END
            FROM unnest(outcomes) o WHERE taskd.lookup(t.id, o.task_id) AND t.fence = o.fence AND o.state < 4
            RETURNING o.write, t.id, t.cancelling, t.executor, t.type, t.counted, t.rank, t.group_id,
                      o.attempts IS NULL AS is_unstarted
        ), rewound AS (
            -- So does its group: the node goes on from the first that it gave back.
            UPDATE taskd.rotation r SET last_group = first.group_id - 1, is_rewound = true
            FROM (SELECT DISTINCT ON (executor, type, counted, rank) * FROM returned WHERE is_unstarted
                  ORDER BY executor, type, counted, rank, write) first
            WHERE (r.node, r.executor, r.type, r.counted, r.rank)
                  = (writer, first.executor, first.type, first.counted, first.rank) AND NOT is_rewound
        )
        SELECT stored || array_agg(write), array_agg(id) FILTER (WHERE cancelling) INTO stored, cancelled
        FROM returned;
        ended := ended || taskd.cancel_tasks(cancelled);
        PERFORM taskd.notify('work'), taskd.notify('due');
    END IF;

    conflicts := '{}';
    IF cardinality(stored) IS DISTINCT FROM cardinality(outcomes) THEN
        conflicts := ARRAY(SELECT write FROM unnest(outcomes) EXCEPT SELECT unnest(stored));
    END IF;
END $$;

-- The executor's ready tasks of one class, claimed or not, up to `max`. Those that a limit may hold are left out.
CREATE OR REPLACE FUNCTION taskd.count_ready(pool text, class boolean, max bigint, OUT tasks bigint,
                                             OUT claimed bigint) LANGUAGE plpgsql AS $$
BEGIN
    SELECT count(*), count(*) FILTER (WHERE node <> 0) INTO tasks, claimed
    FROM (SELECT t.node FROM taskd.type y,
                 LATERAL (SELECT node FROM taskd.ready WHERE executor = pool AND type = y.name AND counted = class OFFSET 0) t
          WHERE y.nodes <> '{}' AND (class OR t.node <> 0 OR NOT y.is_limited) LIMIT max) t;
END $$;

-- How many more submissions the executor can take. Tasks that wait for room fill its threads, but not its queue.
CREATE OR REPLACE FUNCTION taskd.queue_room(pool text, capacity bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    threads bigint := (SELECT coalesce(sum(p.threads), 0) FROM taskd.living_pool p WHERE p.name = pool);
    admitted bigint;
    running bigint;
BEGIN
    SELECT tasks, least(claimed, threads) INTO admitted, running
    FROM taskd.count_ready(pool, true, capacity + threads);
    threads := CASE WHEN taskd.is_paused(pool) THEN 0 ELSE threads - running END;
    RETURN capacity - (admitted - running) + threads - (taskd.count_ready(pool, false, threads)).tasks;
END $$;

-- Whether a new task would wait for its key, its plugin or a limit, so that no rejection policy applies to it.
CREATE OR REPLACE FUNCTION taskd.would_wait(pool text, task_type text, key bytea) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM taskd.task WHERE type = task_type AND key_digest = key) OR coalesce((
        SELECT nodes = '{}' OR (concurrency IS NOT NULL OR rate_counts IS NOT NULL) AND (
            SELECT CASE WHEN free = 0 THEN true ELSE taskd.queue_position(pool, ARRAY[name], free - 1) IS NOT NULL END
            FROM taskd.allowance WHERE name = task_type)
        FROM taskd.type WHERE name = task_type), true);
END $$;

-- Discards the oldest queued submission of the lowest priority. With `heir`, a task of that type takes it over.
CREATE OR REPLACE FUNCTION taskd.evict(pool text, heir text, heir_pool text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    victim bigint;
BEGIN
    SELECT t.id INTO victim FROM taskd.ready t
    WHERE t.executor = pool AND t.type = ANY (ARRAY(SELECT name FROM taskd.type WHERE nodes <> '{}'))
      AND t.counted AND t.node = 0
    ORDER BY t.rank DESC, t.turn LIMIT 1 FOR UPDATE OF t SKIP LOCKED;
    INSERT INTO taskd.task (id, submitted_at, blocked, behind, type, executor, priority, rank, owner, context, payload,
                            parent)
    SELECT taskd.new_id(), taskd.now(), false, false, heir, heir_pool, priority, rank, owner, context, payload, id
    FROM taskd.task WHERE id = victim AND heir IS NOT NULL;
    PERFORM taskd.propagate(taskd.end_tasks(ARRAY[victim], ARRAY[8], ARRAY['{DISCARDED_OLDEST}']));
    RETURN victim IS NOT NULL;
END $$;

-- False unless `replaces` is its version. The caller holds the exclusive lock, which puts revisions in order.
CREATE OR REPLACE FUNCTION taskd.put_schedule(its_name text, replaces bigint, new_version bigint, new_state bytea,
                                              new_definition bytea) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    number bigint := nextval('taskd.schedule_revision');
BEGIN
    IF new_state IS NULL THEN
        DELETE FROM taskd.schedule WHERE state IS NULL AND revision < number - {DELETIONS_KEPT};
    END IF;
    IF replaces = 0 THEN
        INSERT INTO taskd.schedule AS s VALUES (its_name, new_version, new_state, new_definition, number, number)
        ON CONFLICT (name) DO UPDATE
        SET version = new_version, state = new_state, definition = new_definition, definition_revision = number,
            revision = number
        WHERE s.state IS NULL;
    ELSE
        UPDATE taskd.schedule
        SET version = new_version, state = new_state, revision = number,
            definition = CASE WHEN new_state IS NOT NULL THEN coalesce(new_definition, definition) END,
            definition_revision = CASE WHEN new_definition IS NULL THEN definition_revision ELSE number END
        WHERE name = its_name COLLATE "C" AND version = replaces;
    END IF;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM taskd.notify('schedules');
    RETURN true;
END $$;

-- False if it conflicts. changes.c says what each kind puts into the fields.
CREATE OR REPLACE FUNCTION taskd.take_step(s taskd.step) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    CASE s.kind
    WHEN 'remember' THEN
        INSERT INTO taskd.idempotency AS i VALUES (s.data[1], s.id, s.data[2], s.number)
        ON CONFLICT (digest) DO UPDATE SET id = s.id, fingerprint = s.data[2], expires_at = s.number
        WHERE i.expires_at <= taskd.now();
        RETURN FOUND;
    WHEN 'batch' THEN
        INSERT INTO taskd.batch (id, owner, total, changed_at, fields, context)
        VALUES (s.id, s.texts[1], s.number, taskd.now(), s.data[2], s.data[3]);
        PERFORM taskd.adopt_parts(taskd.staged_ids(s.id, s.number)) WHERE s.number > {STEP};
    WHEN 'expand' THEN
        RETURN taskd.expand_batch(s.id, s.id + 256 * s.number);
    WHEN 'gathered' THEN
        PERFORM taskd.store_gathered(s.texts[1]::bigint[], s.id, s.data[2]);
    WHEN 'release' THEN
        RETURN taskd.release_key(s.id);
    WHEN 'erase' THEN
        PERFORM taskd.release_key(id) FROM taskd.finished f WHERE id = s.id AND holds_key AND {HAS_NO_DEPENDENT};
        RETURN taskd.erase(ARRAY(SELECT id FROM taskd.finished f WHERE id = s.id AND {HAS_NO_DEPENDENT})) > 0;
    WHEN 'schedule' THEN
        RETURN taskd.put_schedule(s.texts[1], s.number, s.id, s.data[2], s.data[3]);
    WHEN 'note' THEN
        DELETE FROM taskd.note WHERE name = s.texts[1];
        INSERT INTO taskd.note SELECT s.texts[1], s.texts[2] WHERE s.texts[2] IS NOT NULL;
        PERFORM taskd.notify('metadata');
    END CASE;
    RETURN true;
END $$;

-- `exempt` gets the new tasks that no policy judged after all.
CREATE OR REPLACE FUNCTION taskd.take_steps(steps taskd.step[], INOUT conflicts int[], OUT refusals int[],
                                            OUT evictions int[], INOUT exempt bigint[])
LANGUAGE plpgsql AS $$
DECLARE
    s taskd.step;
    previous taskd.step;
    rooms jsonb := '{}';
    room bigint;
    keys bytea[] := '{}';
    ids bigint[];
    states int[];
    errors text[];
    retried taskd.outcome[];
BEGIN
    -- Ends and retries come by the thousand, and are done as sets afterwards.
    FOR s IN SELECT * FROM unnest(steps) WHERE kind NOT IN ('end', 'end or conflict', 'reopen') LOOP
        IF s.write = ANY (conflicts) OR s.write = ANY (refusals) THEN
            IF s.kind = 'batch' THEN
                DELETE FROM taskd.batch_part WHERE id = ANY (taskd.staged_ids(s.id, s.number));
            END IF;
            CONTINUE;
        ELSIF s.kind IN ('admit', 'evict') THEN
            IF s.id = ANY (exempt) OR s.data[1] = ANY (keys) OR taskd.would_wait(s.texts[1], s.texts[2], s.data[1]) THEN
                exempt := exempt || s.id;
                CONTINUE;
            END IF;
            room := coalesce((rooms ->> s.texts[1])::bigint, taskd.queue_room(s.texts[1], s.number));
            rooms := rooms || jsonb_build_object(s.texts[1], room - 1);
            IF room <= 0 AND s.kind = 'evict' AND taskd.evict(s.texts[1], s.texts[3], s.texts[4]) THEN
                evictions := evictions || s.write;
            ELSIF room <= 0 THEN
                refusals := refusals || s.write;
                DELETE FROM taskd.idempotency WHERE previous.write = s.write AND digest = previous.data[1];
                CONTINUE;
            END IF;
            keys := array_remove(keys || s.data[1], NULL);
        ELSIF s.kind = 'signal' THEN
            CASE taskd.take_signal(s)
            WHEN 'stored' THEN PERFORM taskd.wake_for_signal(s.id, s.data[1]);
            WHEN 'locked' THEN refusals := refusals || s.write;
            ELSE conflicts := conflicts || s.write;
            END CASE;
        ELSIF NOT taskd.take_step(s) THEN
            conflicts := conflicts || s.write;
        END IF;
        previous := s;
    END LOOP;
    SELECT array_agg(id) FILTER (WHERE ends), array_agg(number) FILTER (WHERE ends),
           array_agg(texts[1]) FILTER (WHERE ends), array_agg(outcome) FILTER (WHERE kind = 'reopen'),
           conflicts || array_agg(write) FILTER (WHERE kind = 'end or conflict' AND NOT ends)
    INTO ids, states, errors, retried, conflicts
    FROM (SELECT *, kind <> 'reopen' AND EXISTS (SELECT FROM taskd.task WHERE id = e.id OFFSET 0) AS ends
          FROM unnest(steps) e
          WHERE kind IN ('end', 'end or conflict', 'reopen') AND write <> ALL (conflicts || refusals) OFFSET 0) e;
    conflicts := conflicts || taskd.reopen(retried);
    PERFORM taskd.propagate(taskd.end_tasks(ids, states, errors));
END $$;

-- The new tasks that would wait for a held key, a twin or their group's limit. No rejection policy applies to them.
CREATE OR REPLACE FUNCTION taskd.held_back(records taskd.record[]) RETURNS bigint[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(SELECT r.id FROM unnest(records) r LEFT JOIN taskd.type y ON y.name = r.type
                 WHERE r.counted
                   AND (r.key_digest IS NOT NULL AND taskd.key_holder(r.type, r.key_digest, r.owner) IS NOT NULL
                        OR r.replaces AND EXISTS (SELECT FROM taskd.twins(r.type, r.owner, r.unique_digest)
                                                  WHERE has_started)
                        OR y.is_limited AND taskd.group_would_wait(r.executor, r.type, r.group_id, -r.priority::bigint)));
END $$;

-- All of a commit but its outcomes, which have `ended` these tasks. It skips the writes that are among `conflicts`.
CREATE OR REPLACE FUNCTION taskd.store_changes(exclusive boolean, ended bigint[], steps taskd.step[],
                                               records taskd.record[], INOUT conflicts int[], OUT refusals int[],
                                               OUT evictions int[])
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    exempt bigint[];
    added record;
BEGIN
    IF cardinality(steps) > 0 THEN
        PERFORM taskd.propagate(ended);
        ended := NULL;
        SELECT * INTO conflicts, refusals, evictions, exempt
        FROM taskd.take_steps(steps, conflicts, taskd.held_back(records));
    END IF;
    IF conflicts || refusals <> '{}' THEN
        records := ARRAY(SELECT r FROM unnest(records) r WHERE r.write <> ALL (conflicts || refusals));
    END IF;
    IF cardinality(records) > 0 THEN
        PERFORM taskd.insert_records(records);
    END IF;
    -- Unless steps needed it sooner, this comes after the inserts, so that follow-ups are first in their queues.
    IF exclusive THEN
        PERFORM taskd.propagate(ended);
    END IF;
    IF exclusive AND cardinality(records) > 0 THEN
        IF exempt <> '{}' THEN
            UPDATE taskd.task SET counted = false WHERE id = ANY (exempt);
        END IF;
        SELECT array_agg(id) FILTER (WHERE replaces AND state < 4) AS replacing, min(expires_at) AS expires_at,
               array_agg(type) FILTER (WHERE key_digest IS NOT NULL) AS types,
               array_agg(key_digest) FILTER (WHERE key_digest IS NOT NULL) AS keys,
               array_agg(id) FILTER (WHERE blocked) AS blocked, count(*) < cardinality(records) AS has_batches
        INTO added FROM unnest(records) WHERE lines IS NULL;
        PERFORM taskd.settle_twins(added.replacing),
                CASE WHEN added.expires_at <= taskd.now() THEN taskd.discard_expired() END,
                taskd.take_turns(added.types, added.keys), taskd.link_dependents(added.blocked);
        IF added.has_batches THEN
            PERFORM taskd.insert_members(r) FROM unnest(records) r WHERE r.lines IS NOT NULL;
        END IF;
    END IF;
END $$;

/*
 * `exclusive` says that the group touches more than its own rows. Only the database knows whether a task has
 * dependents: if so, nothing is done, `conflicts` is NULL, and the node comes again with `exclusive` set.
 * `twins` has a write and the id of its twin for each of the conflicts that is a duplicate.
 */
CREATE OR REPLACE FUNCTION taskd.write(writer int, number bigint, exclusive boolean, outcomes taskd.outcome[],
                                       steps taskd.step[], records taskd.record[],
                                       OUT conflicts int[], OUT refusals int[], OUT evictions int[], OUT twins bigint[])
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    ended bigint[];
    duplicates int[];
    found_twins bigint[];
    postponed int[];
    stored record;
BEGIN
    IF exclusive THEN
        PERFORM taskd.lock_exclusive();
    ELSE
        PERFORM taskd.lock_shared();
        -- Asking whether there is any edge saves many probes, but steps over all that await a vacuum.
        IF cardinality(outcomes) > 0 AND (cardinality(outcomes) < 200 OR EXISTS (SELECT FROM taskd.edge)) THEN
            IF EXISTS (SELECT FROM unnest(outcomes) o, LATERAL (SELECT FROM taskd.edge WHERE parent = o.task_id LIMIT 1) e) THEN
                RETURN;
            END IF;
        END IF;
    END IF;

    conflicts := '{}';
    IF cardinality(outcomes) > 0 THEN
        SELECT * INTO conflicts, ended FROM taskd.store_outcomes(writer, outcomes);
    END IF;
    IF cardinality(steps) > 0 THEN
        SELECT * INTO steps, conflicts FROM taskd.take_workflow_steps(steps, conflicts);
    END IF;
    -- Writes that share a `unique` value go in rounds, and this nearly always ends with the first or second.
    LOOP
        IF exclusive THEN
            SELECT * INTO duplicates, found_twins, postponed FROM taskd.find_twins(records, steps);
            twins := twins || found_twins;
        END IF;
        stored := taskd.store_changes(exclusive, ended, steps, records, conflicts || duplicates || postponed);
        conflicts := stored.conflicts;
        refusals := refusals || stored.refusals;
        evictions := evictions || stored.evictions;
        EXIT WHEN postponed IS NULL;
        ended := NULL;
        conflicts := ARRAY(SELECT unnest(conflicts) EXCEPT SELECT unnest(postponed));
        steps := ARRAY(SELECT s FROM unnest(steps) s WHERE s.write = ANY (postponed));
        records := ARRAY(SELECT r FROM unnest(records) r WHERE r.write = ANY (postponed));
    END LOOP;

    UPDATE taskd.receipt SET serial = number, conflicts = conflicts, refusals = refusals, twins = twins WHERE node = writer;
END $$;
