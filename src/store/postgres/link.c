#include "store/postgres/link.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

#include "base/error.h"
#include "base/log.h"

#define LOGGER "taskd.store"
/* SQLSTATE codes. */
#define TRANSACTION_ROLLBACK "40"
#define READ_ONLY_TRANSACTION "25006"
#define LOCK_NOT_AVAILABLE "55P03"

#define OLDEST_SERVER 14

/*
 * A queue's statistics are always out of date, so the planner is left no choice but the indexes that the
 * statements were written for. The server's own keepalives free the locks of a node that has vanished.
 */
static const char session_setup[] =
    "SET search_path = pg_catalog; SET default_transaction_isolation = 'read committed'; SET jit = off;"
    "SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_bitmapscan = off;"
    "SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_memoize = off;"
    "SET enable_material = off; SET max_parallel_workers_per_gather = 0; SET work_mem = '32MB';"
    "SET statement_timeout = 0; SET lock_timeout = 0; SET idle_session_timeout = 0;"
    "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 2; SET tcp_user_timeout = 15000;"
    "SELECT to_regtype('taskd.record')::oid, to_regtype('taskd.outcome')::oid, to_regtype('taskd.step')::oid,"
    " to_regtype('taskd.slice')::oid, to_regtype('taskd.slice[]')::oid,"
    "set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), false)";

bool link_check_url(const char *url, GError **error)
{
    PQconninfoOption *options = PQconninfoParse(url, NULL);
    bool sound = options != NULL;
    for (const PQconninfoOption *option = options; sound && option->keyword; option++) {
        if (option->val && g_str_equal(option->keyword, "port"))
            sound = option->val[strspn(option->val, "0123456789,")] == '\0';
        if (option->val && g_strv_contains((const char *[]){"host", "dbname", NULL}, option->keyword))
            sound = !strchr(option->val, '@');
    }
    PQconninfoFree(options);
    return sound ||
           error_set(error, ERROR_INVALID,
                     "the store's URL is not valid: write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
                     "with %%40 for @, %%2F for / and %%25 for %% in the password");
}

void link_close(struct link *link)
{
    g_clear_pointer(&link->connection, PQfinish);
    g_clear_pointer(&link->prepared, g_hash_table_unref);
}

static bool give_up(struct link *link, const char *cause, GError **error)
{
    g_autofree char *line = g_strndup(cause, strcspn(cause, "\n"));
    link_close(link);
    return error_set(error, ERROR_UNAVAILABLE, "PostgreSQL cannot be reached: %s", line);
}

static bool give_up_on_connection(struct link *link, GError **error)
{
    return give_up(link, PQerrorMessage(link->connection), error);
}

int link_receive(struct link *link, int timeout_ms, GError **error)
{
    int unsent = PQflush(link->connection);
    struct pollfd watched[] = {
        {.fd = PQsocket(link->connection), .events = unsent ? POLLIN | POLLOUT : POLLIN},
        {.fd = link->interrupt, .events = POLLIN}};
    int ready = unsent < 0 ? -1 : TEMP_FAILURE_RETRY(poll(watched, G_N_ELEMENTS(watched), timeout_ms));
    if (watched[1].revents)
        give_up(link, "taskd is stopping", error);
    else if (ready < 0 || !PQconsumeInput(link->connection))
        give_up_on_connection(link, error);
    return link->connection ? ready : -1;
}

/*
 * libpq may leave the end of a large TLS record inside the TLS library, where poll does not see it. So once
 * part of a reply has come, it reads again after pauses that double.
 */
static bool await_reply(struct link *link, GError **error)
{
    for (int pause_ms = link->timeout_ms, silent_ms = 0; PQisBusy(link->connection);) {
        if (silent_ms >= link->timeout_ms)
            return give_up(link, "it did not answer in time", error);
        int received = link_receive(link, MIN(pause_ms, link->timeout_ms - silent_ms), error);
        if (received < 0)
            return false;
        silent_ms = received ? 0 : silent_ms + pause_ms;
        pause_ms = silent_ms + 1;
    }
    return true;
}

static bool has_failed(const PGresult *result)
{
    return PQresultStatus(result) != PGRES_COMMAND_OK && PQresultStatus(result) != PGRES_TUPLES_OK;
}

/* Reads until the server is ready again: only then is it known whether the statement committed. */
static PGresult *await_result(struct link *link, bool sent, GError **error)
{
    if (!sent) {
        give_up_on_connection(link, error);
        return NULL;
    }
    g_autoptr(PGresult) last = NULL;
    for (;;) {
        if (!await_reply(link, error))
            return NULL;
        PGresult *next = PQgetResult(link->connection);
        if (!next)
            break;
        PQclear(last);
        last = next;
    }
    if (!has_failed(last))
        return g_steal_pointer(&last);

    /* Only the primary message: details quote rows, and so payloads. */
    if (g_strcmp0(PQresultErrorField(last, PG_DIAG_SEVERITY_NONLOCALIZED), "ERROR") == 0) {
        const char *code = PQresultErrorField(last, PG_DIAG_SQLSTATE);
        link->contended =
            g_str_has_prefix(code, TRANSACTION_ROLLBACK) || g_str_equal(code, LOCK_NOT_AVAILABLE);
        /* Another of the URL's hosts may be the primary now. */
        link->database->generation += g_str_equal(code, READ_ONLY_TRANSACTION);
        log_debug("a statement failed in %s", PQresultErrorField(last, PG_DIAG_CONTEXT) ?: "its own text");
        error_set(error, ERROR_UNAVAILABLE, "PostgreSQL says: %s",
                  PQresultErrorField(last, PG_DIAG_MESSAGE_PRIMARY));
    } else {
        give_up_on_connection(link, error);
    }
    return NULL;
}

PGresult *link_script(struct link *link, const char *sql, GError **error)
{
    return await_result(link, PQsendQuery(link->connection, sql), error);
}

static void log_notice(void *context UNUSED, const PGresult *notice)
{
    log_debug("PostgreSQL notes: %s", PQresultErrorField(notice, PG_DIAG_MESSAGE_PRIMARY));
}

static bool dial(struct link *link, GError **error)
{
    link->generation = link->database->generation;
    g_autofree char *name =
        g_strdup_printf("taskd node %d %s", link->database->node, link->purpose ?: "reader");
    /* The URL overrides what stands before it. */
    const char *keywords[] = {"connect_timeout",  "keepalives_idle",      "keepalives_interval",
                              "tcp_user_timeout", "target_session_attrs", "dbname",
                              "client_encoding",  "application_name",     NULL};
    const char *values[] = {"5", "10", "2", "15000", "read-write", link->database->url, "UTF8", name, NULL};
    link->connection = PQconnectdbParams(keywords, values, true);
    if (PQstatus(link->connection) != CONNECTION_OK || PQsetnonblocking(link->connection, true) != 0)
        return give_up_on_connection(link, error);
    PQsetNoticeReceiver(link->connection, log_notice, NULL);
    link->prepared = g_hash_table_new(NULL, NULL);
    return true;
}

/* It also ends the link's last connection on the server, which fixes the fate of all that was sent there. */
static bool set_up(struct link *link, GError **error)
{
    int node = link->purpose ? link->database->node : 0;
    g_autofree char *sql =
        node ? g_strdup_printf("%s, taskd.connect(%d, '%s')", session_setup, node, link->purpose) : NULL;
    g_autoptr(PGresult) types = link_script(link, sql ?: session_setup, error);
    if (!types)
        link_close(link);
    for (int i = 0; types && i < ROW_TYPE_COUNT; i++)
        link->database->row_types[i] = (Oid)g_ascii_strtoull(PQgetvalue(types, 0, i), NULL, 10);
    return types != NULL;
}

/* Behind a pooler in transaction mode, two clients share a server process, or one client changes between
 * them. */
static bool check_sessions(struct link *link, GError **error)
{
    struct link other = {link->database, .timeout_ms = link->timeout_ms, .interrupt = link->interrupt};
    struct link *askers[] = {link, link, &other};
    int64_t pids[G_N_ELEMENTS(askers)] = {0};
    bool well = dial(&other, error);
    for (size_t i = 0; well && i < G_N_ELEMENTS(askers); i++) {
        g_autoptr(PGresult) result = link_script(askers[i], "SELECT pg_catalog.pg_backend_pid()", error);
        well = result != NULL;
        pids[i] = well ? g_ascii_strtoll(PQgetvalue(result, 0, 0), NULL, 10) : 0;
    }
    link_close(&other);
    return well &&
           ((pids[0] == pids[1] && pids[1] != pids[2]) ||
            error_set(
                error, ERROR_INVALID,
                "the store's URL leads to a pooler in transaction mode; taskd needs sessions of its own, "
                "so set pool_mode = session for it, or connect to the server directly"));
}

bool link_check_server(struct link *link, GError **error)
{
    if (!dial(link, error))
        return false;
    int version = PQserverVersion(link->connection) / 10000;
    const char *encoding = PQparameterStatus(link->connection, "server_encoding") ?: "UTF8";
    if (version < OLDEST_SERVER)
        return error_set(error, ERROR_INVALID, "the server is PostgreSQL %d; taskd needs %d or later",
                         version, OLDEST_SERVER);
    if (strcmp(encoding, "UTF8") != 0 && strcmp(encoding, "SQL_ASCII") != 0)
        return error_set(error, ERROR_INVALID,
                         "the database's encoding is %s; create one with ENCODING 'UTF8'", encoding);
    return check_sessions(link, error) && set_up(link, error);
}

static bool is_readable(int descriptor)
{
    return poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, 0) > 0;
}

bool link_open(struct link *link, GError **error)
{
    /* A server speaks unasked only to say goodbye. Noticing that now keeps the next commit out of doubt. */
    if (link->connection && link->generation == link->database->generation &&
        !is_readable(PQsocket(link->connection)))
        return true;
    link_close(link);
    return is_readable(link->interrupt) ? give_up(link, "taskd is stopping", error)
                                        : dial(link, error) && set_up(link, error);
}

PGresult *link_run(struct link *link, const char *sql, const struct pack *arguments, GError **error)
{
    link->in_doubt = link->contended = false;
    bool in_transaction = PQtransactionStatus(link->connection) == PQTRANS_INTRANS;
    if (!in_transaction && !link_open(link, error))
        return NULL;

    struct arguments given;
    pack_arguments(arguments, &given);
    char name[2 * sizeof sql + 3];
    g_snprintf(name, sizeof name, "%p", (const void *)sql);
    if (!g_hash_table_contains(link->prepared, sql)) {
        g_autoptr(PGresult) prepared =
            await_result(link, PQsendPrepare(link->connection, name, sql, given.count, given.types), error);
        if (!prepared)
            return NULL;
        g_hash_table_add(link->prepared, (void *)sql);
    }
    bool sent = PQsendQueryPrepared(link->connection, name, given.count, given.values, given.lengths,
                                    given.formats, 1);
    PGresult *result = await_result(link, sent, error);
    link->in_doubt = !link->connection;
    return result;
}

bool link_do(struct link *link, const char *sql, const struct pack *arguments, GError **error)
{
    g_autoptr(PGresult) result = link_run(link, sql, arguments, error);
    return result != NULL;
}
