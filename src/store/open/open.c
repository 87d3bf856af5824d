/* Chooses the back end. It has a folder to itself because the back ends call the folder above. */
#include "store/backend.h"

struct store *store_open(const struct settings *settings, GError **error)
{
    struct backend *backend =
        settings->store.url ? postgres_backend_open(settings, error) : sqlite_backend_open(settings, error);
    /* A handler may declare that its tasks are kept for longer, and none has been heard yet. */
    struct store_settings ageless = settings->store;
    ageless.keep_succeeded_ms = ageless.keep_failed_ms = INT64_C(100) * 365 * 24 * 60 * 60 * 1000;
    ageless.keep_by_type = NULL;
    return backend ? store_open_on(backend, &ageless) : NULL;
}
