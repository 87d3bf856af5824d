/* Reads go straight to the back end, on the caller's thread. */
#include "store/backend.h"

#define CALL(store, method, ...) (store_backend(store)->methods->method(store_backend(store), __VA_ARGS__))

struct record *store_get(struct store *store, uint64_t id, enum record_parts parts, GError **error)
{
    return CALL(store, get, id, parts, error);
}

bool store_get_batch(struct store *store, uint64_t id, struct batch_record *batch, GError **error)
{
    return CALL(store, get_batch, id, batch, error);
}

GBytes *store_get_signal(struct store *store, uint64_t id, const char *name, GError **error)
{
    return CALL(store, get_signal, id, name, error);
}

bool store_get_idempotency(struct store *store, struct idempotency *idempotency, GError **error)
{
    return CALL(store, get_idempotency, idempotency, error);
}

GHashTable *store_get_metadata(struct store *store, GError **error)
{
    return CALL(store, get_metadata, error);
}

static void stored_schedule_free(void *item)
{
    g_autofree struct stored_schedule *schedule = item;
    g_free(schedule->name);
    g_bytes_unref(schedule->definition);
    g_bytes_unref(schedule->state);
}

GPtrArray *stored_schedules_new(void)
{
    return g_ptr_array_new_with_free_func(stored_schedule_free);
}

GPtrArray *store_get_schedules(struct store *store, uint64_t *revision, bool *whole, GError **error)
{
    return CALL(store, get_schedules, revision, whole, error);
}

bool store_scan(struct store *store, struct scan *scan, GError **error)
{
    return CALL(store, scan, scan, error);
}

bool store_count(struct store *store, const struct count_request *request, struct tally *tally,
                 GError **error)
{
    return CALL(store, count, request, tally, error);
}

bool store_read_previews(struct store *store, GPtrArray *records, GError **error)
{
    return CALL(store, read_previews, records, error);
}

GPtrArray *store_get_many(struct store *store, const uint64_t *ids, size_t count, GError **error)
{
    return CALL(store, get_many, ids, count, error);
}

GPtrArray *store_get_results(struct store *store, const GArray *ids, size_t bytes, GError **error)
{
    return CALL(store, get_results, ids, bytes, error);
}

GPtrArray *store_get_ahead(struct store *store, const uint64_t *ids, size_t count, size_t bytes,
                           GError **error)
{
    return CALL(store, get_ahead, ids, count, bytes, error);
}

bool store_recover(struct store *store, struct store_recovery *recovery, GError **error)
{
    return CALL(store, recover, recovery, error);
}
