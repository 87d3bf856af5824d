#include "store/postgres/link.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

#include "base/error.h"
#include "base/log.h"

#define LOGGER "taskd.store"
/* SQLSTATE codes. */
#define TRANSACTION_ROLLBACK "40"
#define LOCK_NOT_AVAILABLE "55P03"

#define AS_TYPE_LOOKUP(name, text) ", to_regtype('taskd." text "')::oid"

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
    "SELECT set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'),"
    "                  false)" ROW_TYPES(AS_TYPE_LOOKUP);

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

bool link_receive(struct link *link, int timeout_ms, GError **error)
{
    int unsent = PQflush(link->connection);
    if (unsent < 0)
        return give_up_on_connection(link, error);
    struct pollfd watched[] = {
        {.fd = PQsocket(link->connection), .events = unsent ? POLLIN | POLLOUT : POLLIN},
        {.fd = link->interrupt, .events = POLLIN}};
    if (TEMP_FAILURE_RETRY(poll(watched, G_N_ELEMENTS(watched), timeout_ms)) <= 0)
        return give_up(link, "it did not answer in time", error);
    if (watched[1].revents)
        return give_up(link, "taskd is stopping", error);
    return PQconsumeInput(link->connection) || give_up_on_connection(link, error);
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
        while (PQisBusy(link->connection))
            if (!link_receive(link, link->patience_ms, error))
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
    link->named_for = link->database->node;
    g_autofree char *name = g_strdup_printf("taskd node %d %s", link->named_for, link->purpose);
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

    g_autoptr(PGresult) types = link_script(link, session_setup, error);
    if (!types) {
        link_close(link);
        return false;
    }
    for (int i = 0; i < ROW_TYPE_COUNT; i++)
        link->database->row_types[i] = (Oid)g_ascii_strtoull(PQgetvalue(types, 0, i + 1), NULL, 10);
    return true;
}

static bool is_readable(int descriptor)
{
    return poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, 0) > 0;
}

bool link_open(struct link *link, GError **error)
{
    /* A server speaks unasked only to say goodbye. Noticing that now keeps the next commit out of doubt. */
    if (link->connection && link->named_for == link->database->node &&
        !is_readable(PQsocket(link->connection)))
        return true;
    link_close(link);
    return is_readable(link->interrupt) ? give_up(link, "taskd is stopping", error) : dial(link, error);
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
