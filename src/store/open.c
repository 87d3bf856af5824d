/* Chooses the back end. Apart from the rest, so that a program may link one back end only. */
#include "store/backend.h"

struct store *store_open(const struct settings *settings, GError **error)
{
    struct backend *backend =
        settings->store.url ? postgres_backend_open(settings, error) : sqlite_backend_open(settings, error);
    return backend ? store_open_on(backend, &settings->store) : NULL;
}
