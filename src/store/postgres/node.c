/* This daemon as a node: joining, its lease, what it offers, and leaving. */
#include "store/postgres/postgres.h"

#define SHORTEST_TIMEOUT_MS 3000

static bool join(struct postgres *postgres, int64_t lease_ms, struct store_recovery *recovery, GError **error)
{
    AUTO_PACK arguments = {0};
    pack_text(&arguments, postgres->name);
    pack_text(&arguments, postgres->home);
    pack_bigint(&arguments, lease_ms);
    g_autoptr(PGresult) result =
        link_run(&postgres->renewer, "SELECT * FROM taskd.join($1, $2, $3)", &arguments, error);
    if (!result)
        return false;
    struct row row = {result, 0};
    postgres->database.node = (int)cell_number(row, 0);
    postgres->database.generation++;
    recovery->node = (unsigned)cell_number(row, 1);
    recovery->last_id = (uint64_t)cell_number(row, 2);
    return true;
}

bool postgres_join(struct backend *backend, struct store_recovery *recovery, GError **error)
{
    struct postgres *postgres = postgres_of(backend);
    pthread_mutex_lock(&postgres->lock);
    int64_t lease_ms = postgres->settings.lease_ms;
    pthread_mutex_unlock(&postgres->lock);
    return join(postgres, lease_ms, recovery, error);
}

const char *shared_node_name(struct store *store)
{
    return postgres_of_store(store)->name;
}

bool shared_blame(struct store *store, uint64_t id, const char *cause, GError **error)
{
    struct postgres *postgres = postgres_of_store(store);
    AUTO_PACK arguments = {0};
    pack_bigint(&arguments, (int64_t)id);
    pack_text(&arguments, cause);
    pack_text(&arguments, postgres->home);
    return link_do(&postgres->renewer,
                   "UPDATE taskd.task SET blame = $2 "
                   "WHERE id = $1 AND node IN (SELECT id FROM taskd.node WHERE home = $3)",
                   &arguments, error);
}

cJSON *json_add_row(cJSON *rows, const char *column, const char *value)
{
    cJSON *row = cJSON_CreateObject();
    cJSON_AddStringToObject(row, column, value);
    cJSON_AddItemToArray(rows, row);
    return row;
}

static bool send_json(struct link *link, const char *sql, const cJSON *json, GError **error)
{
    AUTO_PACK arguments = {0};
    pack_int(&arguments, link->database->node);
    pack_json(&arguments, json);
    return link_do(link, sql, &arguments, error);
}

bool shared_report(struct store *store, const cJSON *rows, GError **error)
{
    return send_json(&postgres_of_store(store)->renewer, "SELECT taskd.report($1, $2::jsonb)", rows, error);
}

bool shared_renew(struct store *store, int64_t lease_ms, bool after_break, struct renewal *renewal,
                  GError **error)
{
    struct postgres *postgres = postgres_of_store(store);
    postgres->renewer.timeout_ms = (int)CLAMP(lease_ms / 4, SHORTEST_TIMEOUT_MS, INT32_MAX);
    AUTO_PACK arguments = {0};
    pack_int(&arguments, postgres->database.node);
    pack_bigint(&arguments, lease_ms);
    pack_bool(&arguments, after_break);
    g_autoptr(PGresult) result =
        link_run(&postgres->renewer, "SELECT taskd.renew_lease($1, $2, $3)", &arguments, error);
    if (!result) {
        store_request_probe(store);
        return false;
    }
    struct row row = {result, 0};
    struct store_recovery recovery = {0};
    if (cell_is_null(row, 0) && !join(postgres, lease_ms, &recovery, error))
        return false;
    *renewal = (struct renewal){.lapsed = !cell_number(row, 0), .number = recovery.node};
    return true;
}

bool shared_leave(struct store *store, GError **error)
{
    struct postgres *postgres = postgres_of_store(store);
    postgres->renewer.interrupt = -1;
    postgres->renewer.timeout_ms = SHORTEST_TIMEOUT_MS;
    AUTO_PACK arguments = {0};
    pack_int(&arguments, postgres->database.node);
    return link_do(&postgres->renewer, "SELECT taskd.leave($1)", &arguments, error);
}

void shared_limit_pending(struct store *store, int64_t limit)
{
    postgres_of_store(store)->unfinished_limit = limit;
}

bool shared_publish(struct store *store, const cJSON *offers, GError **error)
{
    return send_json(&postgres_of_store(store)->claimer, "SELECT taskd.publish($1, $2::jsonb)", offers,
                     error);
}

bool shared_advance(struct store *store, int64_t *again_ms, GError **error)
{
    struct postgres *postgres = postgres_of_store(store);
    AUTO_PACK arguments = {0};
    pack_int(&arguments, postgres->database.node);
    g_autoptr(PGresult) result = link_run(&postgres->claimer, "SELECT taskd.advance($1)", &arguments, error);
    if (!result)
        return false;
    struct row row = {result, 0};
    *again_ms = cell_is_null(row, 0) ? -1 : MAX(cell_number(row, 0), 0);
    return true;
}
