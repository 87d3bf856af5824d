/* Version 2 of the tables. Release 0.1 cannot work beside it, so its nodes must have stopped. */

/*
 * A node that was killed has no connection, and need not be waited for. After a restart of the server that
 * proves nothing, so then its lease decides.
 */
DO $$
DECLARE
    living text;
BEGIN
    SELECT string_agg(n.name, ', ' ORDER BY n.id) INTO living FROM taskd.node n
    WHERE n.alive AND (EXISTS (SELECT FROM pg_stat_activity
                               WHERE datname = current_database()
                                 AND application_name LIKE format('taskd node %s %%', n.id))
                       OR pg_postmaster_start_time() > to_timestamp(n.seen_at / 1000.0)
                          AND now() < to_timestamp((n.seen_at + n.lease_ms) / 1000.0));
    IF living IS NOT NULL THEN
        RAISE 'nodes of taskd 0.1 still use this database (%); stop them all, then start this release', living;
    END IF;
END $$;

-- All but taskd.submit, which keeps its grants.
DROP VIEW IF EXISTS taskd.every_task, taskd.ready, taskd.allowance, taskd.verdict, taskd.unhindered_type;
DROP FUNCTION IF EXISTS
    taskd.advance, taskd.announce, taskd.cancel_tasks, taskd.census, taskd.claim, taskd.conclude, taskd.connections,
    taskd.count_in_batches, taskd.deadlines, taskd.end_tasks, taskd.evict, taskd.executor_for, taskd.hang_up,
    taskd.insert_records, taskd.is_paused, taskd.join, taskd.leave, taskd.link_dependents, taskd.lock_alone,
    taskd.lock_shared, taskd.lock_type, taskd.measure, taskd.oldest, taskd.open_lanes, taskd.place_copied,
    taskd.pool_obstacles, taskd.prune, taskd.publish, taskd.queue_room, taskd.reconcile, taskd.release_node,
    taskd.renew, taskd.reopen, taskd.report, taskd.stop_tasks, taskd.store_outcomes, taskd.sum_up_offers,
    taskd.take_step, taskd.take_steps, taskd.take_turns, taskd.tell_dependents, taskd.trade_places,
    taskd.type_obstacles, taskd.write;

-- A node of 0.1 that was only cut off has lost its lease, and is told why when it returns.
UPDATE taskd.node SET lease_ms = 0;
CREATE FUNCTION taskd.renew(int, bigint, boolean) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'the cluster has been upgraded, and has no place for taskd 0.1; upgrade this node';
END $$;

ALTER TABLE taskd.version
    ADD oldest int,    -- the oldest version of the tables whose nodes can work beside this one
    ADD routines int;

/* Tasks. What no query looks at moves into two blobs, in the format of docs/store.md. */

CREATE FUNCTION taskd.varint(number bigint) RETURNS bytea LANGUAGE sql IMMUTABLE STRICT AS $$
    SELECT string_agg(set_byte('\x00', 0, (number >> shift & 127)::int + 128 * (number >> shift > 127)::int), ''
                      ORDER BY shift)
    FROM generate_series(0, 56, 7) shift WHERE shift = 0 OR number >> shift > 0
$$;

-- One entry of a blob, or no bytes for 0 and NULL.
CREATE FUNCTION taskd.number_field(tag int, value bigint, is_status boolean DEFAULT false) RETURNS bytea
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN value > 0 THEN taskd.varint(tag * 4 + is_status::int * 2) || taskd.varint(value * 2) ELSE '' END;

CREATE FUNCTION taskd.string_field(tag int, value bytea) RETURNS bytea LANGUAGE sql IMMUTABLE
RETURN CASE WHEN value IS NULL THEN '' ELSE taskd.varint(tag * 4 + 1) || taskd.varint(length(value) + 1) || value END;

DROP TYPE taskd.step, taskd.outcome, taskd.record;

-- Submitted and status fields, from the columns of version 1.
CREATE FUNCTION taskd.old_fields(timeout_ms bigint, on_success text, on_failure text, key bytea) RETURNS bytea
LANGUAGE sql IMMUTABLE
RETURN nullif('\x02' || taskd.number_field(1, timeout_ms) || taskd.string_field(5, convert_to(on_success, 'UTF8'))
              || taskd.string_field(6, convert_to(on_failure, 'UTF8')) || taskd.string_field(7, key), '\x02');
CREATE FUNCTION taskd.old_status(alone boolean, interruptions int) RETURNS bytea LANGUAGE sql IMMUTABLE
RETURN nullif('\x02' || taskd.number_field(10, alone::int, true) || taskd.number_field(11, interruptions, true), '\x02');

/*
 * The table is made anew for the order of its columns. The server walks a row from its first NULL or text on, once
 * for each indexed column of each claim, so those that every task has come first, and then what counts.sql reads.
 */
ALTER TABLE taskd.task RENAME TO old_task;
ALTER TABLE taskd.old_task DROP CONSTRAINT task_pkey;
CREATE TABLE taskd.task (
    id bigint PRIMARY KEY,
    rank bigint NOT NULL,                      -- minus the priority, or less while its parent awaits it
    turn bigint NOT NULL DEFAULT nextval('taskd.turn'),
    group_id bigint NOT NULL DEFAULT 0,        -- 63 bits of its group's SHA-256, or 0 if it has none
    fence bigint NOT NULL DEFAULT 0,           -- the latest claim; only its outcome is accepted
    claimed_at bigint NOT NULL DEFAULT 0,
    submitted_at bigint,
    node int NOT NULL DEFAULT 0,               -- who holds it
    open_parents int NOT NULL DEFAULT 0,       -- gate, with `blocked`; 0 until its edges are made
    blocked boolean,
    behind boolean NOT NULL,                   -- gate: another task has its key
    throttled boolean NOT NULL DEFAULT false,  -- gate: its group was at its `rate-limit`
    counted boolean NOT NULL DEFAULT false,    -- against `queue-capacity`: a policy admitted it, and it has had no attempt
    resumes boolean NOT NULL DEFAULT false,    -- it has been suspended, so its next claim is no start
    cancelling boolean NOT NULL DEFAULT false,
    type text COLLATE "C",
    executor text COLLATE "C",
    owner text,
    wake_at bigint,                            -- gate: a time
    due_at bigint,
    awaits int,                                -- with `wake_at`, it is suspended: the enum wait_cause
    twin text,                                 -- gate, with `unique`: 'unchecked' or 'awaited'
    payload bytea,
    payload_from bigint,                       -- the task whose result stands in for `payload`
    shared_bytes int,                          -- the size of what it takes from that task or from its batch
    step_bytes int,                            -- roughly the size of its steps' values; NULL if it has no steps
    parent bigint,
    key_digest bytea,
    unique_digest bytea,
    permit text,                               -- under `concurrency`: 'held', 'aside' or 'wanted'
    expires_at bigint,                         -- NULL once it has started, or been retried by hand
    released_at bigint,                        -- when its key, its parents or an attempt last let go of it
    batch bigint,
    priority int,
    depth int,
    attempts_used int,
    inherits boolean,
    replaces boolean,                          -- `on-conflict=replace`
    gather boolean,
    run_if int,                                -- enum run_if
    after bigint[],
    context bytea,
    fields bytea,                              -- as submitted. In a batch, this and `context` may be the batch's
    status_fields bytea,                       -- as the last outcome left them
    error text,
    attempts bytea,
    logs bytea,
    lost text,                                 -- "started ended node" for each attempt that its node never reported
    blame text,                                -- how it brought its node down
    kept_child bigint,                         -- its children up to this id outlive its attempts
    awaits_signal bytea,
    awaits_batch bigint
) WITH (fillfactor = 48, autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_cost_delay = 0);
ALTER TABLE taskd.task ALTER payload SET STORAGE EXTERNAL;

INSERT INTO taskd.task (id, rank, turn, fence, claimed_at, submitted_at, node, open_parents, blocked, behind,
                        cancelling, type, executor, owner, wake_at, due_at, payload, parent, batch, priority, depth,
                        attempts_used, inherits, after, context, error, attempts, logs, lost, blame,
                        permit, counted, key_digest, fields, status_fields)
SELECT id, rank, turn, fence, claimed_at, submitted_at, node, open_parents, blocked, behind,
       cancelling, type, executor, owner, wake_at, due_at, payload, parent, batch, priority, depth,
       attempts_used, inherits, after, context, error, attempts, logs, lost, blame,
       place, evictable IS TRUE, sha256(key), taskd.old_fields(timeout_ms, on_success, on_failure, key),
       taskd.old_status(alone, interruptions)
FROM taskd.old_task;
DROP TABLE taskd.old_task;

ALTER TABLE taskd.finished
    ADD fields bytea, ADD status_fields bytea, ADD key_digest bytea, ADD payload_from bigint, ADD shared_bytes int,
    ADD group_id bigint NOT NULL DEFAULT 0, ADD unique_digest bytea, ADD replaces boolean, ADD run_if int,
    ADD gather boolean, ADD holds_key boolean;
UPDATE taskd.finished
SET fields = taskd.old_fields(timeout_ms, on_success, on_failure, key),
    status_fields = taskd.old_status(alone, interruptions), key_digest = sha256(key)
WHERE num_nonnulls(timeout_ms, on_success, on_failure, key, interruptions) > 0 OR alone;
ALTER TABLE taskd.finished
    DROP timeout_ms, DROP on_success, DROP on_failure, DROP key, DROP alone, DROP interruptions, DROP evictable;
DROP FUNCTION taskd.old_fields, taskd.old_status;

CREATE INDEX finished_heirs ON taskd.finished (payload_from) WHERE payload_from IS NOT NULL;
-- No other index has this expression, so no plan reads all the finished tasks of a key instead.
CREATE INDEX finished_holding ON taskd.finished ((CASE WHEN holds_key THEN key_digest END)) WHERE holds_key;
ALTER TABLE taskd.receipt ADD twins bigint[];

CREATE INDEX task_ready ON taskd.task (executor, type, counted, rank, group_id, turn)
    WHERE wake_at IS NULL AND NOT behind AND NOT blocked AND NOT throttled AND twin IS NULL;
CREATE INDEX task_asleep ON taskd.task (wake_at, id) WHERE wake_at IS NOT NULL;
CREATE INDEX task_keyed ON taskd.task (type, key_digest, behind, turn, id) WHERE key_digest IS NOT NULL;
CREATE INDEX task_keyed_blocked ON taskd.task (type, key_digest, id) WHERE key_digest IS NOT NULL AND blocked;
CREATE INDEX task_ungathered ON taskd.task (id) WHERE open_parents < 0;
CREATE INDEX task_unlinked ON taskd.task (id) WHERE blocked AND open_parents = 0;
CREATE INDEX task_placed ON taskd.task (type, group_id) WHERE permit IS NOT NULL;
CREATE INDEX task_grouped ON taskd.task (type) WHERE group_id <> 0;
CREATE INDEX task_resuming ON taskd.task (executor, type, rank, turn) WHERE resumes AND wake_at IS NULL;
CREATE INDEX task_throttled ON taskd.task (type, group_id, rank, turn) WHERE throttled;
CREATE INDEX task_unique ON taskd.task (unique_digest)
    WHERE unique_digest IS NOT NULL AND twin IS DISTINCT FROM 'unchecked';
CREATE INDEX task_twinned ON taskd.task (twin, unique_digest, id) WHERE twin IS NOT NULL;
CREATE INDEX task_expiring ON taskd.task (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX task_behind ON taskd.task (type, key_digest, coalesce(owner, ''), turn, id) WHERE behind;
CREATE INDEX task_heirs ON taskd.task (payload_from) WHERE payload_from IS NOT NULL;
CREATE INDEX task_children ON taskd.task (parent, id) WHERE parent IS NOT NULL;

ALTER TABLE taskd.batch ADD fields bytea, ADD context bytea;

-- Whether the child gathers, so that a batch's members are kept for it too.
ALTER TABLE taskd.edge ADD gathers boolean;
CREATE INDEX edge_gathering ON taskd.edge (parent) WHERE gathers;

-- Gathered payloads, and the results of pruned and erased tasks that others still have as their payload.
CREATE TABLE taskd.kept_result (id bigint PRIMARY KEY, result bytea NOT NULL);
ALTER TABLE taskd.kept_result ALTER result SET STORAGE EXTERNAL;

/* The arguments of taskd.write, and the result of taskd.claim. */

-- The lines of a record, from `first_line` to `last_line`, that have these options.
CREATE TYPE taskd.slice AS (
    first_line int, last_line int, priority int, due_at bigint, inherits boolean, type text, executor text,
    key_digest bytea, after bigint[], fields bytea,
    group_id bigint, unique_digest bytea, replaces boolean, expires_at bigint, run_if int, gather boolean
);

CREATE TYPE taskd.record AS (
    write int, id bigint, submitted_at bigint, batch bigint, parent bigint, priority int, depth int,
    blocked boolean, inherits boolean, type text, owner text, key_digest bytea, context bytea, after bigint[],
    payload bytea, payload_from bigint, fields bytea, shared_bytes int, counted boolean,
    group_id bigint, unique_digest bytea, replaces boolean, expires_at bigint, run_if int, gather boolean,
    lines bytea[],  -- if not NULL, it stands for a batch's tasks from `id` on, which have these payloads
    slices taskd.slice[],
    due_at bigint, executor text, state int, finished_at bigint, attempts_used int, error text,
    attempts bytea, logs bytea, result bytea, status_fields bytea, holds_key boolean
);

CREATE TYPE taskd.outcome AS (
    write int, task_id bigint, fence bigint,
    due_at bigint, executor text, state int, finished_at bigint, attempts_used int, error text,
    attempts bytea, logs bytea, result bytea, status_fields bytea, holds_key boolean
);

CREATE TYPE taskd.step AS (
    write int, kind text, id bigint, number bigint, texts text[], data bytea[], outcome taskd.outcome
);

CREATE TYPE taskd.claimed AS (
    id bigint, submitted_at bigint, batch bigint, parent bigint, priority int, depth int, type text, owner text,
    context bytea, after bigint[], payload bytea, payload_from bigint, fields bytea, due_at bigint, executor text,
    attempts_used int, attempts bytea, logs bytea, status_fields bytea, lost text, fence bigint, counted boolean,
    rank bigint, turn bigint, limited boolean, expires_at bigint,
    steps bytea, waited_ms bigint
);

/* Work that is done in steps. */

-- The members of a large batch that have no row in taskd.task yet.
CREATE TABLE taskd.batch_part (
    id bigint PRIMARY KEY,
    members taskd.record NOT NULL,
    staged_at bigint                 -- NULL once its batch is stored; until then the part counts for nothing
);
ALTER TABLE taskd.batch_part ALTER members SET STORAGE EXTERNAL;

-- A task or batch that has ended, and whose dependents after `last_child` have not been told.
CREATE TABLE taskd.ended_parent (
    id bigint PRIMARY KEY,
    error text,                      -- what its dependents are cancelled with; NULL if it succeeded
    last_child bigint NOT NULL,
    turn bigint NOT NULL DEFAULT 0
);
CREATE INDEX ended_parent_turn ON taskd.ended_parent (turn);

-- A task whose attempt was lost with its node, and whose children between these ids are yet to be cancelled.
CREATE TABLE taskd.lost_parent (id bigint PRIMARY KEY, last_child bigint NOT NULL, kept_child bigint NOT NULL);

/* Nodes and limits. */

ALTER TABLE taskd.sighting RENAME TO progress_report;

ALTER TABLE taskd.pool
    ADD capacity int,                -- NULL if the queue has no bound
    ADD defers boolean;

-- Under `on-interrupt: fail` a claim spends an attempt, so it is made only for a thread that is free.
ALTER TABLE taskd.offer ADD fails_on_interrupt boolean, ADD handler text;

-- Starts are kept by their time, so that any window can count them. A publication needs the identity.
ALTER TABLE taskd.start REPLICA IDENTITY FULL;
UPDATE taskd.start s
SET expires_at = expires_at - coalesce((SELECT max(rate_window_ms) FROM taskd.offer WHERE type = s.type), 0);
ALTER TABLE taskd.start RENAME expires_at TO at;

ALTER TABLE taskd.type
    DROP rate_count, DROP rate_window_ms,
    ADD rate_counts int[],           -- with the next, each living node's `rate-limit`
    ADD rate_windows bigint[],
    ADD fails_on_interrupt boolean,
    ADD handler text;

/* Groups. */

ALTER TABLE taskd.offer
    ADD group_concurrency int, ADD group_rate_count int, ADD group_rate_window_ms bigint;
ALTER TABLE taskd.type
    ADD group_concurrency int,
    ADD group_rates jsonb;           -- the living nodes' `per-group.rate-limit`: [{count, window_ms, span}]
ALTER TABLE taskd.type
    ADD is_limited boolean
        GENERATED ALWAYS AS (num_nonnulls(concurrency, rate_counts, group_concurrency, group_rates) > 0) STORED;

-- The group that a node served last, in a range of task_ready.
CREATE UNLOGGED TABLE taskd.rotation (
    node int REFERENCES taskd.node ON DELETE CASCADE,
    executor text COLLATE "C",
    type text COLLATE "C",
    counted boolean,
    rank bigint,
    last_group bigint NOT NULL,
    served_at timestamptz NOT NULL,
    is_rewound boolean NOT NULL DEFAULT false,  -- by tasks given back since, which may take several commits
    PRIMARY KEY (node, executor, type, counted, rank)
) WITH (fillfactor = 50);

-- The starts that still count against a `per-group.rate-limit`.
CREATE TABLE taskd.group_start (
    type text COLLATE "C" NOT NULL, group_id bigint NOT NULL, at bigint NOT NULL, count int NOT NULL
);
ALTER TABLE taskd.group_start REPLICA IDENTITY FULL;
CREATE INDEX group_start_by_group ON taskd.group_start (type, group_id, at);
-- With an expression, so that no plan that is made while the table is small looks here for one group's starts.
CREATE INDEX group_start_age ON taskd.group_start (type, (at + 0));

-- When to look at a group's throttled tasks again. It has no key, so that a claim never waits to add a row.
CREATE TABLE taskd.throttled_group (
    type text COLLATE "C" NOT NULL,
    group_id bigint NOT NULL,
    rates jsonb NOT NULL,            -- the limits that `until` follows from
    is_full boolean NOT NULL,        -- no task may start before then
    until bigint NOT NULL
);
ALTER TABLE taskd.throttled_group REPLICA IDENTITY FULL;
CREATE INDEX throttled_group_by_group ON taskd.throttled_group (type, group_id);
CREATE INDEX throttled_group_due ON taskd.throttled_group (type, rates, until);

/* Durable steps. */

CREATE INDEX task_awaiting ON taskd.task (awaits_batch) WHERE awaits_batch IS NOT NULL;

CREATE TABLE taskd.checkpoint (task bigint, name bytea, head bytea NOT NULL, value bytea, PRIMARY KEY (task, name));
CREATE TABLE taskd.inbox (
    task bigint,
    name bytea,
    is_new boolean NOT NULL,         -- taskd.signal has stored it, and its task has not been told
    value bytea NOT NULL,
    PRIMARY KEY (task, name)
);
CREATE INDEX inbox_new ON taskd.inbox (task) WHERE is_new;
ALTER TABLE taskd.checkpoint ALTER value SET STORAGE EXTERNAL;

-- The children of steps. Retention spares them until their workflow has succeeded or is gone.
CREATE TABLE taskd.step_child (id bigint PRIMARY KEY, workflow bigint NOT NULL);
CREATE INDEX step_child_by_workflow ON taskd.step_child (workflow, id);

-- A task that has ended or gone, and whose steps' children after `last_child` have not been dealt with.
CREATE TABLE taskd.ended_workflow (
    id bigint PRIMARY KEY,
    cancels boolean,
    releases boolean NOT NULL,
    last_child bigint NOT NULL DEFAULT 0
);

/* Schedules. */

CREATE SEQUENCE taskd.schedule_revision;
CREATE TABLE taskd.schedule (
    name text COLLATE "C" PRIMARY KEY,
    version bigint NOT NULL,
    state bytea,                     -- NULL once it is deleted, until the nodes have had time to see that
    definition bytea,
    definition_revision bigint NOT NULL DEFAULT nextval('taskd.schedule_revision'),
    revision bigint NOT NULL DEFAULT nextval('taskd.schedule_revision')   -- rises in the order of commits
) WITH (autovacuum_vacuum_scale_factor = 0.1);
CREATE INDEX schedule_changes ON taskd.schedule (revision);
CREATE INDEX schedule_deleted ON taskd.schedule (revision) WHERE state IS NULL;

INSERT INTO taskd.schedule (name, version, state)
SELECT substr(n.name, 10), 1, convert_to(n.text || ' ' || coalesce(s.text, '0'), 'UTF8')
FROM taskd.note n LEFT JOIN taskd.note s ON s.name = 'success/' || substr(n.name, 10)
WHERE n.name LIKE 'schedule/%';
DELETE FROM taskd.note WHERE name LIKE 'schedule/%' OR name LIKE 'success/%';

/* Finding tasks. sql/counts.sql keeps the first table up to date, and sql/search.sql the others. */

-- The sum of the rows that are alike is how many such tasks taskd.task has.
CREATE TABLE taskd.unfinished_count (
    executor text COLLATE "C",
    type text COLLATE "C",
    owner text,
    counted boolean,
    node int,
    wait int,                        -- taskd.gate_wait
    tasks bigint NOT NULL,
    bytes bigint NOT NULL,           -- of their payloads
    merged boolean NOT NULL DEFAULT false
);
ALTER TABLE taskd.unfinished_count REPLICA IDENTITY FULL;

-- As cause_of in model/cause.c: first the words that are ids, then the numbers.
CREATE FUNCTION taskd.cause(type text, error text) RETURNS bigint LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    pattern text COLLATE "C" := translate(coalesce(error, ''), '_', ' ');
BEGIN
    pattern := regexp_replace(pattern, '\m(?:0x[0-9A-Fa-f]+|[A-Fa-f]*[0-9][0-9A-Fa-f]*|[A-Fa-f]{4}|[A-Fa-f]{8,}'
                                       '|\w*[0-9][A-Za-z]+[0-9]\w*|[0-9][0-9A-Z]{7,}|[0-9]\w{11,})\M', '#', 'g');
    pattern := regexp_replace(pattern, '-?(?:[0-9]+|#)(?:[.,:-](?:[0-9]+|#))*', '#', 'g');
    RETURN ('x1' || encode(sha256(convert_to(type || E'\n' || pattern, 'UTF8')), 'hex'))::bit(64)::bigint;
END $$;

ALTER TABLE taskd.finished
    ADD cause bigint GENERATED ALWAYS AS (CASE WHEN state IN (5, 6) THEN taskd.cause(type, error) END) STORED;
-- From now on the inserts fill it, since a generated column has the server build every row twice.
ALTER TABLE taskd.finished ALTER cause DROP EXPRESSION;

CREATE INDEX finished_by_cause ON taskd.finished (cause, id) WHERE cause IS NOT NULL;
CREATE INDEX finished_latest ON taskd.finished (cause, executor, coalesce(owner, ''), state, finished_at, id)
    WHERE cause IS NOT NULL;
CREATE INDEX finished_by_parent ON taskd.finished (parent, id) WHERE parent IS NOT NULL;
CREATE INDEX finished_by_key ON taskd.finished (key_digest, id) WHERE key_digest IS NOT NULL;
CREATE INDEX finished_by_group ON taskd.finished (group_id, id) WHERE group_id > 0;
-- Only searches name this condition, so no plan for a key's gate reads all its tasks here.
CREATE INDEX task_by_key ON taskd.task (key_digest, id) WHERE octet_length(key_digest) > 0;
CREATE INDEX task_by_group ON taskd.task (group_id, id) WHERE group_id > 0;

-- The sum over all sessions is how many such tasks taskd.finished has.
CREATE TABLE taskd.finished_count (
    session int,
    cause bigint,                    -- 0 unless they failed or timed out
    type text COLLATE "C",
    executor text COLLATE "C",
    owner text,                      -- '' for none
    state int,
    count bigint NOT NULL,
    PRIMARY KEY (session, cause, type, executor, owner, state)
) WITH (fillfactor = 50);
INSERT INTO taskd.finished_count
SELECT 0, coalesce(cause, 0), type, executor, coalesce(owner, ''), state, count(*) FROM taskd.finished
GROUP BY 2, 3, 4, 5, 6;

-- 64 bits of the SHA-256 of each line that is an X-Context header.
CREATE FUNCTION taskd.context_terms(context bytea) RETURNS SETOF bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT ('x' || encode(sha256(decode(line, 'escape')), 'hex'))::bit(64)::bigint
    FROM string_to_table(encode(context, 'escape'), E'\n') line WHERE starts_with(line, 'x-context-')
$$;

-- A task, or a batch with all its tasks, that has such a line.
CREATE TABLE taskd.context_index (term bigint, last_id bigint, first_id bigint, PRIMARY KEY (term, last_id, first_id));
INSERT INTO taskd.context_index
SELECT DISTINCT term, id, id
FROM (SELECT id, context FROM taskd.task UNION ALL SELECT id, context FROM taskd.finished) t,
     taskd.context_terms(context) term
WHERE context IS NOT NULL;
