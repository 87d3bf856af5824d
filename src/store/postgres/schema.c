/*
 * The tables and the routines each have a version. Nodes that start together take turns under one lock, and
 * an upgrade is one transaction.
 *
 * Nodes upgrade one at a time, so a node must keep working under the tables and routines of later releases:
 *
 * - A migration may add tables, indexes, and columns that have a default. One that does more raises
 *   OLDEST_TABLES, which shuts older nodes out.
 * - Any change to sql/ raises ROUTINES_VERSION. A node replaces older routines and leaves newer ones alone.
 * - The types and signatures that the C files use are frozen once released. To pass more, add an overload.
 */
#include <stdlib.h>

#include "base/embed.h"
#include "base/error.h"
#include "base/log.h"
#include "model/wait_reason.h"
#include "store/postgres/rows.h"

#define LOGGER "taskd.store"
#define EMBED(name) EMBED_FILE(name##_sql, "src/store/postgres/sql/" #name ".sql")

EMBED_FILE(tables_1_sql, "src/store/postgres/migrations/1.sql");
EMBED_FILE(tables_2_sql, "src/store/postgres/migrations/2.sql");
EMBED(basics);
EMBED(groups);
EMBED(holds);
EMBED(gates);
EMBED(twins);
EMBED(parents);
EMBED(workflows);
EMBED(write);
EMBED(claim);
EMBED(nodes);
EMBED(views);
EMBED(counts);
EMBED(prune);
EMBED(search);
EMBED(submit);

static const char *const migrations[] = {tables_1_sql, tables_2_sql};
static const char *const routines[] = {basics_sql,  groups_sql,    holds_sql, gates_sql,  twins_sql,
                                       parents_sql, workflows_sql, write_sql, claim_sql,  nodes_sql,
                                       views_sql,   counts_sql,    prune_sql, search_sql, submit_sql};

#define TABLES_VERSION ((int)G_N_ELEMENTS(migrations))
#define OLDEST_TABLES 2
#define ROUTINES_VERSION 1
#define RETRY_US 500000
#define TRIES_BEFORE_WARNING 10

#define AS_MACRO(name) {"{" #name "}", name},
#define AS_NUMBER_MACRO(name) {"{" #name "}", G_STRINGIFY(name)},
#define AS_WAIT_MACRO(name) "{WAIT_" #name "}",
#define AS_SQL_STRING(name) ",'" #name "'"

/* What the routines write as {NAME}. */
/* clang-format off */
static const char *const macros[][2] = {
    {"{SUBMITTED}", "id, submitted_at, batch, parent, priority, depth, blocked, inherits, type, owner, key_digest,"
                    "context, after, payload, payload_from, shared_bytes, fields,"
                    "group_id, unique_digest, replaces, run_if, gather"},
    {"{STATUS}", "due_at, executor, attempts_used, attempts, logs, status_fields"},
    {"{CAUSE}", "CASE WHEN state IN (5, 6) THEN taskd.cause(type, error) END"},
    {"{MAY_CLAIM}", "t.rank <= taskd.last_rank(parents) AND (parents IS NULL OR t.parent = ANY (parents)) "
                    "AND (t.type <> ALL (withheld) OR t.parent = ANY (running))"},
    {"{PAYLOAD_BYTES}", "coalesce(octet_length(t.payload), 0) + coalesce(t.shared_bytes, 0) "
                        "+ coalesce(t.step_bytes, 0)"},
    {"{HAS_NO_DEPENDENT}", "NOT EXISTS (SELECT FROM taskd.edge WHERE parent = f.id OFFSET 0) "
                           "AND NOT EXISTS (SELECT FROM taskd.edge WHERE parent = f.batch AND gathers OFFSET 0) "
                           "AND NOT EXISTS (SELECT FROM taskd.step_child c WHERE c.id = f.id AND NOT EXISTS "
                           "(SELECT FROM taskd.ended_workflow w WHERE w.id = c.workflow AND w.releases "
                           "OFFSET 0) OFFSET 0)"},
    {"{CONTEXT}", OWN_OR_BATCHS(context)},
    {"{FIELDS}", OWN_OR_BATCHS(fields)},
    {"{STATE_NAMES}", &TASK_STATES(AS_SQL_STRING)[1]},
    AS_NUMBER_MACRO(STEP) AS_NUMBER_MACRO(MAX_COPIED) AS_NUMBER_MACRO(TASK_BYTES) AS_NUMBER_MACRO(DELETIONS_KEPT)
    AS_NUMBER_MACRO(STEP_NAME_MAX) AS_NUMBER_MACRO(SIGNALS_MAX) AS_NUMBER_MACRO(STEPS_BYTES_MAX)
    AS_NUMBER_MACRO(END_OF_TIME_MS) AS_MACRO(TOO_MANY_SIGNALS)
    AS_MACRO(CANCELLED_BY_REQUEST) AS_MACRO(DISCARDED_OLDEST) AS_MACRO(PARENT_LOST)
    AS_MACRO(DISCARDED_EXPIRED) AS_MACRO(DUPLICATE_OF) AS_MACRO(REPLACED_BY)
    AS_MACRO(AFTER_TASK) AS_MACRO(AFTER_BATCH) AS_MACRO(AFTER_UNKNOWN) AS_MACRO(AFTER_NONE_FAILED)
};
/* clang-format on */
static const char *const wait_macros[] = {WAIT_CAUSES(AS_WAIT_MACRO)};

static bool run(struct link *link, const char *sql, GError **error)
{
    g_autoptr(PGresult) result = link_script(link, sql, error);
    return result != NULL;
}

static bool install(struct link *link, const char *routine, GError **error)
{
    g_autoptr(GString) sql = g_string_new(routine);
    for (size_t i = 0; i < G_N_ELEMENTS(macros); i++)
        g_string_replace(sql, macros[i][0], macros[i][1], 0);
    for (size_t i = 0; i < G_N_ELEMENTS(wait_macros); i++) {
        g_autofree char *number = g_strdup_printf("%zu", i);
        g_string_replace(sql, wait_macros[i], number, 0);
    }
    return run(link, sql->str, error);
}

/*
 * Running nodes take locks in every order, so this first holds up their upkeep, writers and readers, and lets
 * their claims end. They queue behind any lock that it waits for, so it gives way soon, and before a
 * deadlock.
 */
static const char pause_nodes[] =
    "SET LOCAL lock_timeout = '300ms';"
    "SELECT pg_advisory_xact_lock(1952543595, 2), pg_advisory_xact_lock(1952543595, 0);"
    "ALTER VIEW IF EXISTS taskd.every_task RESET (security_barrier); SELECT pg_sleep(0.02) FROM "
    "taskd.version LIMIT 1";

static bool upgrade(struct link *link, int tables, GError **error)
{
    if (!run(link, pause_nodes, error))
        return false;
    for (; tables < TABLES_VERSION; tables++)
        if (!run(link, migrations[tables], error))
            return false;
    for (size_t i = 0; i < G_N_ELEMENTS(routines); i++)
        if (!install(link, routines[i], error))
            return false;
    g_autofree char *insert = g_strdup_printf("INSERT INTO taskd.version VALUES (%d, %d, %d)", TABLES_VERSION,
                                              OLDEST_TABLES, ROUTINES_VERSION);
    return run(link, insert, error);
}

static bool upgrade_if_older(struct link *link, GError **error)
{
    /* CREATE SCHEMA IF NOT EXISTS would need the right to create one even if it exists. */
    g_autoptr(PGresult) found = link_script(
        link,
        "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '1min';"
        "SELECT pg_advisory_xact_lock(1952543595, 1);"
        "DO $$ BEGIN IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'taskd') THEN"
        "    CREATE SCHEMA taskd; END IF; END $$;"
        "CREATE TABLE IF NOT EXISTS taskd.version (number int NOT NULL);"
        "SELECT max(number), max(coalesce(j.oldest, number)), max(j.routines) FROM taskd.version v,"
        "    jsonb_to_record(to_jsonb(v)) j (oldest int, routines int)",
        error);
    if (!found)
        return false;
    int tables = atoi(PQgetvalue(found, 0, 0)), oldest = atoi(PQgetvalue(found, 0, 1));
    if (oldest > TABLES_VERSION)
        return error_set(error, ERROR_INVALID,
                         "the schema taskd has version %d, and this taskd knows up to %d; upgrade taskd",
                         tables, TABLES_VERSION);
    bool is_older = tables < TABLES_VERSION || atoi(PQgetvalue(found, 0, 2)) < ROUTINES_VERSION;
    return (!is_older || upgrade(link, tables, error)) && run(link, "COMMIT", error);
}

bool schema_prepare(struct link *link, GError **error)
{
    if (!link_check_server(link, error))
        return false;
    GError *cause = NULL;
    for (int tries = 1; !upgrade_if_older(link, &cause); tries++) {
        if (!link->contended || !run(link, "ROLLBACK", NULL)) {
            g_propagate_error(error, cause);
            return false;
        }
        if (tries == TRIES_BEFORE_WARNING)
            log_warn(
                "the upgrade of the schema is waiting for another transaction, such as a pg_dump, to end");
        link->contended = false;
        g_clear_error(&cause);
        g_usleep(RETRY_US);
    }
    /* Connecting again looks up the types that now exist. */
    link_close(link);
    return link_open(link, error);
}
