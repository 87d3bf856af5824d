/*
 * Version 1 of the tables. A later version adds a file of its own and leaves this one as it is.
 *
 * Instants are milliseconds since 1970. States have the numbers of TASK_STATES in record.h:
 * 0 SCHEDULED, 1 WAITING, 2 QUEUED, 3 RUNNING, 4 SUCCEEDED, 5 FAILED, 6 TIMED_OUT, 7 CANCELLED, 8 DISCARDED.
 * What clients may fill with any bytes is bytea.
 */

CREATE TYPE taskd.record AS (
    id bigint, submitted_at bigint, due_at bigint, timeout_ms bigint, batch bigint, parent bigint,
    priority int, depth int, blocked boolean, inherits boolean,
    type text COLLATE "C", owner text, on_success text, on_failure text,
    key bytea, context bytea, after bigint[], payload bytea,
    -- What an attempt changes.
    executor text COLLATE "C", state int, finished_at bigint, attempts_used int, interruptions int,
    alone boolean, error text, attempts bytea, logs bytea, result bytea,
    -- A line, "started ended node", for each attempt that its node never reported; then a tab and any `blame`.
    lost text,
    evictable boolean  -- a rejection policy judged it, and it has never been claimed
);

CREATE SEQUENCE taskd.turn;
CREATE SEQUENCE taskd.id_counter MINVALUE 0 MAXVALUE 8191 CYCLE;

/*
 * Unfinished tasks. Their state is not stored but follows from the gates. A claim changes no indexed column,
 * and half of each page is left free for it, so it writes to no index.
 */
CREATE TABLE taskd.task (
    LIKE taskd.record,
    node int NOT NULL DEFAULT 0,             -- who holds it
    fence bigint NOT NULL DEFAULT 0,         -- the latest claim; only its outcome is accepted
    claimed_at bigint NOT NULL DEFAULT 0,
    rank bigint NOT NULL,                    -- minus the priority, or less while its parent awaits it
    turn bigint NOT NULL DEFAULT nextval('taskd.turn'),
    wake_at bigint,                          -- gate: a time
    behind boolean NOT NULL,                 -- gate: another task has its key
    open_parents int NOT NULL DEFAULT 0,     -- gate, with `blocked`; 0 until its edges are made
    cancelling boolean NOT NULL DEFAULT false,
    place text,                              -- under `concurrency`: 'held', 'aside' or 'wanted'
    blame text,                              -- how it brought its node down
    PRIMARY KEY (id)
) WITH (fillfactor = 48, autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_cost_delay = 0);

CREATE INDEX task_ready ON taskd.task (executor, type, rank, turn)
    WHERE wake_at IS NULL AND NOT behind AND NOT blocked;
CREATE INDEX task_asleep ON taskd.task (wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX task_keyed ON taskd.task (type, sha256(key), behind, turn) WHERE key IS NOT NULL;
CREATE INDEX task_unlinked ON taskd.task (open_parents) WHERE blocked;
CREATE INDEX task_placed ON taskd.task (type) WHERE place IS NOT NULL;

CREATE TABLE taskd.finished (LIKE taskd.record, PRIMARY KEY (id));
CREATE INDEX finished_age ON taskd.finished ((state = 4), finished_at);
CREATE INDEX finished_unsuccessful ON taskd.finished (id) WHERE state <> 4;

-- Compressing would be the server's largest cost for a large task.
ALTER TABLE taskd.task ALTER payload SET STORAGE EXTERNAL;
ALTER TABLE taskd.finished ALTER payload SET STORAGE EXTERNAL, ALTER result SET STORAGE EXTERNAL;

-- One for each `after` of a blocked task. It also keeps the parent from being pruned.
CREATE TABLE taskd.edge (
    parent bigint,
    child bigint,
    open boolean NOT NULL DEFAULT true,
    PRIMARY KEY (parent, child)
);

CREATE TABLE taskd.batch (
    id bigint PRIMARY KEY,
    owner text,
    total int NOT NULL,
    succeeded int NOT NULL DEFAULT 0,
    failed int NOT NULL DEFAULT 0,
    timed_out int NOT NULL DEFAULT 0,
    cancelled int NOT NULL DEFAULT 0,
    discarded int NOT NULL DEFAULT 0,
    done boolean GENERATED ALWAYS AS (succeeded + failed + timed_out + cancelled + discarded = total) STORED,
    changed_at bigint NOT NULL
);

CREATE TABLE taskd.idempotency (
    digest bytea PRIMARY KEY,
    id bigint NOT NULL,
    fingerprint bytea NOT NULL,
    expires_at bigint NOT NULL
);
CREATE INDEX idempotency_age ON taskd.idempotency (expires_at);

CREATE TABLE taskd.note (name text PRIMARY KEY, text text NOT NULL);

-- The starts that still count against a `rate-limit`.
CREATE TABLE taskd.start (type text COLLATE "C" NOT NULL, expires_at bigint NOT NULL, count int NOT NULL);
CREATE INDEX start_by_type ON taskd.start (type, expires_at);

-- One for each run of a daemon. Its lease covers all the tasks that it holds.
CREATE TABLE taskd.node (
    id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    number int NOT NULL,           -- the last byte of its ids
    name text NOT NULL,
    home text NOT NULL,            -- the machine and state folder
    alive boolean NOT NULL DEFAULT true,
    stopped boolean NOT NULL DEFAULT false,
    lease_ms bigint NOT NULL,
    started_at bigint NOT NULL,
    seen_at bigint NOT NULL,
    steady_since bigint NOT NULL   -- it has been in touch without a break since then
);

-- A node's latest commit, for when the reply is lost.
CREATE TABLE taskd.receipt (
    node int PRIMARY KEY REFERENCES taskd.node ON DELETE CASCADE,
    serial bigint NOT NULL DEFAULT 0,
    conflicts int[],
    refusals int[]
);

-- Tasks that have been running for a while, as their nodes last described them.
CREATE UNLOGGED TABLE taskd.sighting (
    node int REFERENCES taskd.node ON DELETE CASCADE,
    id bigint,
    fence bigint NOT NULL,
    thread text,
    plugin text,
    progress int,                  -- in millionths
    PRIMARY KEY (node, id)
);

CREATE TABLE taskd.pool (
    node int REFERENCES taskd.node ON DELETE CASCADE,
    name text COLLATE "C",
    threads int NOT NULL,
    durable boolean NOT NULL,
    PRIMARY KEY (node, name)
);

CREATE TABLE taskd.offer (
    node int REFERENCES taskd.node ON DELETE CASCADE,
    type text COLLATE "C",
    executor text COLLATE "C" NOT NULL,
    runnable boolean NOT NULL,
    concurrency int,
    rate_count int,
    rate_window_ms bigint,
    payload_limit bigint NOT NULL,
    PRIMARY KEY (node, type)
);

-- What the offers come to.
CREATE TABLE taskd.type (
    name text COLLATE "C" PRIMARY KEY,
    executor text COLLATE "C" NOT NULL,
    nodes int[] NOT NULL,          -- the living ones that have its handler
    concurrency int,
    rate_count int,
    rate_window_ms bigint,
    payload_limit bigint NOT NULL
);

-- The arguments of taskd.write.
CREATE TYPE taskd.outcome AS (
    write int, id bigint, fence bigint, due_at bigint,
    executor text, state int, finished_at bigint, attempts_used int, interruptions int,
    alone boolean, error text, attempts bytea, logs bytea, result bytea
);

CREATE TYPE taskd.step AS (
    write int, kind text, id bigint, number int, at bigint,
    name text, text text, other text, key bytea, fingerprint bytea, outcome taskd.outcome
);
