/*
 * A node's group commit is one call of taskd.write, so a node that freezes holds no lock, and the cost of a
 * statement is shared by all the tasks in it. Writes are numbered; one that conflicts or is refused is skipped.
 * Among the refusals, the complement of a number says that this write was stored and evicted a task.
 */

-- Takes any records, in order. Keys and parents are left to the caller.
CREATE OR REPLACE FUNCTION taskd.insert_records(records taskd.record[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    awake bigint;
    asleep bigint;
BEGIN
    WITH added AS (
        INSERT INTO taskd.task
        SELECT r.*, 0, 0, 0, -r.priority::bigint, nextval('taskd.turn'),
               CASE WHEN r.due_at > taskd.now() THEN r.due_at END, r.key IS NOT NULL
        FROM unnest(records) r WHERE r.state < 4
        RETURNING wake_at
    )
    SELECT count(*) - count(wake_at), count(wake_at) INTO awake, asleep FROM added;
    IF awake > 0 THEN
        PERFORM taskd.announce('work');
    END IF;
    IF asleep > 0 THEN
        PERFORM taskd.announce('due');
    END IF;
    IF awake + asleep < cardinality(records) THEN
        INSERT INTO taskd.finished SELECT * FROM unnest(records) r WHERE r.state >= 4;
        PERFORM taskd.announce('ended');
    END IF;
END $$;

-- Stores the outcomes whose claims still stand, and returns the writes of the others.
CREATE OR REPLACE FUNCTION taskd.store_outcomes(outcomes taskd.outcome[], entangled boolean) RETURNS int[]
LANGUAGE plpgsql AS $$
DECLARE
    stored int[];
    ended bigint[];
    frees_places boolean;
    cancelled bigint[];
BEGIN
    WITH kept AS (
        DELETE FROM taskd.task t USING unnest(outcomes) o
        WHERE t.id = o.id AND t.fence = o.fence AND o.state >= 4
        RETURNING t.id, t.submitted_at, o.due_at, t.timeout_ms, t.batch, t.parent, t.priority, t.depth, t.blocked,
                  t.inherits, t.type, t.owner, t.on_success, t.on_failure, t.key, t.context, t.after, t.payload,
                  o.executor, o.state, o.finished_at, o.attempts_used, o.interruptions, o.alone, o.error,
                  o.attempts, o.logs, o.result, o.write, t.place
    ), moved AS (
        INSERT INTO taskd.finished
        SELECT id, submitted_at, due_at, timeout_ms, batch, parent, priority, depth, blocked, inherits, type, owner,
               on_success, on_failure, key, context, after, payload, executor, state, finished_at, attempts_used,
               interruptions, alone, error, attempts, logs, result
        FROM kept
    )
    SELECT array_agg(write), array_agg(id), count(place) > 0 INTO stored, ended, frees_places FROM kept;
    IF ended IS NOT NULL THEN
        PERFORM taskd.announce('ended');
    END IF;
    IF frees_places THEN
        PERFORM taskd.announce('work');
    END IF;

    IF cardinality(stored) IS DISTINCT FROM cardinality(outcomes) THEN
        WITH returned AS (
            UPDATE taskd.task t
            SET node = 0, fence = 0, place = NULL, lost = NULL, counted = t.counted AND o.attempts IS NULL, due_at = o.due_at,
                wake_at = CASE WHEN o.due_at > taskd.now() THEN o.due_at END,
                executor = taskd.executor_for(t.type, o.executor),
                attempts_used = o.attempts_used, interruptions = o.interruptions, alone = o.alone,
                error = o.error, attempts = o.attempts, logs = o.logs
            FROM unnest(outcomes) o WHERE t.id = o.id AND t.fence = o.fence AND o.state < 4
            RETURNING o.write, t.id, t.cancelling
        )
        SELECT stored || array_agg(write), array_agg(id) FILTER (WHERE cancelling) INTO stored, cancelled
        FROM returned;
        ended := ended || taskd.cancel_tasks(cancelled, 'cancelled by request');
        PERFORM taskd.announce('work'), taskd.announce('due');
    END IF;

    IF entangled THEN
        PERFORM taskd.conclude(ended);
    END IF;
    IF cardinality(stored) = cardinality(outcomes) THEN
        RETURN '{}';
    END IF;
    RETURN ARRAY(SELECT write FROM unnest(outcomes) EXCEPT SELECT unnest(stored));
END $$;

CREATE OR REPLACE FUNCTION taskd.reopen(o taskd.outcome) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    r taskd.record;
BEGIN
    SELECT * INTO r FROM taskd.finished WHERE id = o.id AND state <> 4;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM taskd.count_in_batches(ARRAY[r.id], -1);
    DELETE FROM taskd.finished WHERE id = r.id;
    SELECT taskd.executor_for(r.type, o.executor), 2, o.due_at, NULL, o.attempts_used, o.interruptions, o.alone,
           o.error, NULL, false
    INTO r.executor, r.state, r.due_at, r.finished_at, r.attempts_used, r.interruptions, r.alone, r.error, r.result,
         r.counted;
    PERFORM taskd.insert_records(ARRAY[r]);
    IF r.key IS NOT NULL THEN
        PERFORM taskd.take_turns(ARRAY[r.type], ARRAY[r.key]);
    END IF;
    RETURN true;
END $$;

-- A rejection policy neither judges nor evicts the tasks of other types: those wait for something else.
CREATE OR REPLACE VIEW taskd.unhindered_type AS
SELECT name FROM taskd.type WHERE concurrency IS NULL AND rate_count IS NULL AND nodes <> '{}';

-- The executor's ready tasks of one class, claimed or not, counted up to `most`.
CREATE OR REPLACE FUNCTION taskd.count_ready(pool text, class boolean, most bigint, OUT tasks bigint,
                                             OUT claimed bigint) LANGUAGE plpgsql AS $$
BEGIN
    SELECT count(*), count(*) FILTER (WHERE node <> 0) INTO tasks, claimed
    FROM (SELECT t.node FROM taskd.unhindered_type y, taskd.ready t
          WHERE t.executor = pool AND t.type = y.name AND t.counted = class LIMIT most) t;
END $$;

-- How many more submissions the executor can take. Tasks that wait for room fill its threads, but not its queue.
CREATE OR REPLACE FUNCTION taskd.queue_room(pool text, capacity int) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    threads bigint;
    admitted bigint;
    running bigint;
BEGIN
    SELECT coalesce(sum(p.threads), 0) INTO threads
    FROM taskd.pool p JOIN taskd.node n ON n.id = p.node WHERE p.name = pool AND n.alive;
    SELECT tasks, least(claimed, threads) INTO admitted, running
    FROM taskd.count_ready(pool, true, capacity + threads);
    threads := CASE WHEN taskd.is_paused(pool) THEN 0 ELSE threads - running END;
    RETURN capacity - (admitted - running) + threads - (taskd.count_ready(pool, false, threads)).tasks;
END $$;

-- Discards the oldest queued task of the lowest priority, and hands its payload to the type `heir`.
CREATE OR REPLACE FUNCTION taskd.evict(pool text, heir text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    victim bigint;
BEGIN
    SELECT t.id INTO victim FROM taskd.unhindered_type y, taskd.ready t
    WHERE t.executor = pool AND t.type = y.name AND t.counted AND t.node = 0
    ORDER BY t.rank DESC, t.turn LIMIT 1 FOR UPDATE OF t SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    INSERT INTO taskd.task (id, submitted_at, priority, rank, blocked, behind, type, executor, owner, context, payload)
    SELECT taskd.new_id(), taskd.now(), 0, 0, false, false, y.name, y.executor, t.owner, t.context, t.payload
    FROM taskd.task t, taskd.type y WHERE t.id = victim AND y.name = heir;
    PERFORM taskd.conclude(taskd.end_tasks(
        ARRAY[victim], ARRAY[8], ARRAY['discarded to make room for a newer task, because its executor was full']));
    RETURN true;
END $$;

-- False if it conflicts. changes.c says what each kind puts into the fields.
CREATE OR REPLACE FUNCTION taskd.take_step(s taskd.step) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    CASE s.kind
    WHEN 'remember' THEN
        INSERT INTO taskd.idempotency AS i VALUES (sha256(s.key), s.id, s.fingerprint, s.at)
        ON CONFLICT (digest) DO UPDATE SET id = s.id, fingerprint = s.fingerprint, expires_at = s.at
        WHERE i.expires_at <= taskd.now();
        RETURN FOUND;
    WHEN 'batch' THEN
        INSERT INTO taskd.batch (id, owner, total, changed_at) VALUES (s.id, s.name, s.number, taskd.now());
    WHEN 'reopen' THEN
        RETURN taskd.reopen(s.outcome);
    WHEN 'erase' THEN
        DELETE FROM taskd.finished WHERE id = s.id AND NOT EXISTS (SELECT FROM taskd.edge WHERE parent = s.id);
        RETURN FOUND;
    WHEN 'note', 'swap' THEN
        IF s.kind = 'swap' AND (SELECT text FROM taskd.note WHERE name = s.name) IS DISTINCT FROM s.other THEN
            RETURN false;
        END IF;
        DELETE FROM taskd.note WHERE name = s.name;
        INSERT INTO taskd.note SELECT s.name, s.text WHERE s.text IS NOT NULL;
        PERFORM taskd.announce('notes');
    END CASE;
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION taskd.take_steps(steps taskd.step[], INOUT conflicts int[], OUT refusals int[])
LANGUAGE plpgsql AS $$
DECLARE
    s taskd.step;
    previous taskd.step;
    rooms jsonb := '{}';
    room bigint;
    ids bigint[];
    states int[];
    errors text[];
BEGIN
    refusals := '{}';
    FOREACH s IN ARRAY steps LOOP
        CONTINUE WHEN s.write = ANY (conflicts) OR s.write = ANY (refusals);
        IF s.kind = 'end' THEN
            IF EXISTS (SELECT FROM taskd.task WHERE id = s.id) THEN
                ids := array_append(ids, s.id);
                states := array_append(states, s.number);
                errors := array_append(errors, s.text);
            ELSIF s.other = 'alone' THEN
                conflicts := conflicts || s.write;
            END IF;
        ELSIF s.kind IN ('admit', 'evict') THEN
            CONTINUE WHEN NOT EXISTS (SELECT FROM taskd.unhindered_type WHERE name = s.text);
            room := coalesce((rooms ->> s.name)::bigint, taskd.queue_room(s.name, s.number));
            rooms := rooms || jsonb_build_object(s.name, room - 1);
            CONTINUE WHEN room > 0;
            IF s.kind = 'evict' THEN
                IF taskd.evict(s.name, s.other) THEN
                    refusals := refusals || ~s.write;
                    CONTINUE;
                END IF;
            END IF;
            refusals := refusals || s.write;
            DELETE FROM taskd.idempotency WHERE previous.write = s.write AND digest = sha256(previous.key);
        ELSIF NOT taskd.take_step(s) THEN
            conflicts := conflicts || s.write;
        END IF;
        previous := s;
    END LOOP;
    IF ids IS NOT NULL THEN
        PERFORM taskd.conclude(taskd.stop_tasks(ids, states, errors));
    END IF;
END $$;

/*
 * `entangled` says that the group touches more than its own rows. Only the database knows whether a task has
 * dependents: if so, nothing is done, the answer is NULL, and the node comes again with `entangled` set.
 */
CREATE OR REPLACE FUNCTION taskd.write(writer int, number bigint, entangled boolean, outcomes taskd.outcome[],
                                       steps taskd.step[], records taskd.record[], record_writes int[],
                                       OUT conflicts int[], OUT refusals int[])
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN
    IF entangled THEN
        PERFORM taskd.lock_alone();
    ELSE
        PERFORM taskd.lock_shared();
        IF cardinality(outcomes) > 0 AND EXISTS (SELECT FROM taskd.edge) THEN
            IF EXISTS (SELECT FROM unnest(outcomes) o JOIN taskd.edge e ON e.parent = o.id) THEN
                RETURN;
            END IF;
        END IF;
    END IF;

    conflicts := '{}';
    refusals := '{}';
    IF cardinality(outcomes) > 0 THEN
        conflicts := taskd.store_outcomes(outcomes, entangled);
    END IF;
    IF cardinality(steps) > 0 THEN
        SELECT * INTO conflicts, refusals FROM taskd.take_steps(steps, conflicts);
    END IF;
    IF conflicts || refusals <> '{}' THEN
        records := ARRAY(SELECT r FROM (SELECT unnest(records) AS r, unnest(record_writes) AS write) pair
                         WHERE write <> ALL (conflicts || refusals));
    END IF;
    IF cardinality(records) > 0 THEN
        PERFORM taskd.insert_records(records);
    END IF;
    IF entangled THEN
        PERFORM taskd.take_turns(array_agg(r.type), array_agg(r.key)) FROM unnest(records) r WHERE r.key IS NOT NULL;
        PERFORM taskd.link_dependents();
    END IF;

    UPDATE taskd.receipt SET serial = number, conflicts = conflicts, refusals = refusals WHERE node = writer;
END $$;
