/* Chooses the back end. It has a folder to itself because the back ends call the folder above. */
#include "store/backend.h"

struct store *store_open(const struct settings *settings, GError **error)
{
    struct backend *backend =
        settings->store.url ? postgres_backend_open(settings, error) : sqlite_backend_open(settings, error);
    return backend ? store_open_on(backend, &settings->store) : NULL;
}
