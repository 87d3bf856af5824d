#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/error.h"
#include "base/log.h"
#include "store/postgres/postgres.h"

#define LOGGER "taskd.store"
#define TIMEOUT_MS 30000
#define LONG_TIMEOUT_MS 600000

static struct link *borrow_reader(struct postgres *postgres)
{
    pthread_mutex_lock(&postgres->lock);
    for (;;) {
        for (int i = 0; i < READERS; i++)
            if (!postgres->reader_busy[i]) {
                postgres->reader_busy[i] = true;
                pthread_mutex_unlock(&postgres->lock);
                return &postgres->readers[i];
            }
        pthread_cond_wait(&postgres->reader_returned, &postgres->lock);
    }
}

PGresult *postgres_read(struct postgres *postgres, const char *sql, const struct pack *arguments,
                        GError **error)
{
    struct link *reader = borrow_reader(postgres);
    PGresult *result = link_run(reader, sql, arguments, error);
    pthread_mutex_lock(&postgres->lock);
    postgres->reader_busy[reader - postgres->readers] = false;
    pthread_cond_signal(&postgres->reader_returned);
    pthread_mutex_unlock(&postgres->lock);
    return result;
}

static void configure(struct backend *backend, const struct store_settings *settings)
{
    struct postgres *postgres = postgres_of(backend);
    pthread_mutex_lock(&postgres->lock);
    postgres->settings = *settings;
    postgres->settings.url = NULL;
    pthread_mutex_unlock(&postgres->lock);
}

/* Retention here means counting a large table, which must not hold up the writer: see shared_prune. */
static bool maintain(struct backend *backend UNUSED, bool busy UNUSED, int64_t *again_ms,
                     GError **error UNUSED)
{
    *again_ms = MAINTAIN_NEVER;
    return true;
}

static void read_usage(struct backend *backend, struct backend_usage *usage)
{
    const struct postgres *postgres = postgres_of(backend);
    *usage =
        (struct backend_usage){.size_bytes = postgres->size_bytes, .finished = (uint64_t)postgres->finished};
}

static void close_backend(struct backend *backend)
{
    struct postgres *postgres = postgres_of(backend);
    listener_stop(postgres);
    link_close(&postgres->writer);
    link_close(&postgres->renewer);
    link_close(&postgres->claimer);
    link_close(&postgres->pruner);
    for (int i = 0; i < READERS; i++)
        link_close(&postgres->readers[i]);
    close(postgres->interrupt);
    pthread_cond_destroy(&postgres->reader_returned);
    pthread_mutex_destroy(&postgres->lock);
    g_clear_pointer(&postgres->doubted, g_ptr_array_unref);
    g_hash_table_unref(postgres->settled);
    g_hash_table_unref(postgres->held);
    g_clear_pointer(&postgres->surplus, g_array_unref);
    g_free(postgres->database.url);
    g_free(postgres->name);
    g_free(postgres->home);
    g_free(postgres);
}

static const struct backend_methods methods = {
    .kind = "postgresql",
    .close = close_backend,
    .configure = configure,
    .commit = postgres_commit,
    .probe = postgres_probe,
    .maintain = maintain,
    .usage = read_usage,
    .get = postgres_get,
    .get_batch = postgres_get_batch,
    .get_signal = postgres_get_signal,
    .get_idempotency = postgres_get_idempotency,
    .get_metadata = postgres_get_metadata,
    .get_schedules = postgres_get_schedules,
    .scan = postgres_scan,
    .count = postgres_count,
    .read_previews = postgres_read_previews,
    .get_many = postgres_get_many,
    .get_results = postgres_get_results,
    .recover = postgres_join,
};

static struct link new_link(struct postgres *postgres, const char *purpose, int timeout_ms)
{
    return (struct link){.database = &postgres->database,
                         .purpose = purpose,
                         .timeout_ms = timeout_ms,
                         .interrupt = postgres->interrupt};
}

/*
 * What tells a restart from another node. Machines may share a host name and a path, and clones of one share
 * the file as well, so it takes both.
 */
static char *name_home(const char *state_dir, GError **error)
{
    g_autofree char *file = g_build_filename(state_dir, "node-id", NULL), *id = NULL;
    if (!g_file_get_contents(file, &id, NULL, NULL)) {
        id = g_uuid_string_random();
        g_autoptr(GError) cause = NULL;
        if (!g_file_set_contents(file, id, -1, &cause)) {
            error_set(error, ERROR_SYSTEM, "cannot open the store: %s", cause->message);
            return NULL;
        }
    }
    g_autofree char *folder = g_canonicalize_filename(state_dir, NULL);
    return g_strdup_printf("%s:%s:%s", g_get_host_name(), folder, id);
}

struct backend *postgres_backend_open(const struct settings *settings, GError **error)
{
    g_autofree char *home =
        link_check_url(settings->store.url, error) ? name_home(settings->state_dir, error) : NULL;
    if (!home)
        return NULL;
    int interrupt = eventfd(0, EFD_CLOEXEC);
    if (interrupt < 0) {
        error_set(error, ERROR_SYSTEM, "cannot open the store: %s", g_strerror(errno));
        return NULL;
    }
    struct postgres *postgres = g_new0(struct postgres, 1);
    postgres->backend.methods = &methods;
    postgres->database.url = g_strdup(settings->store.url);
    postgres->name = g_strdup_printf("%s:%d", g_get_host_name(), getpid());
    postgres->home = g_steal_pointer(&home);
    postgres->interrupt = interrupt;
    postgres->settled = g_hash_table_new(NULL, NULL);
    postgres->held = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    postgres->unfinished_limit = settings->limits.pending;
    pthread_mutex_init(&postgres->lock, NULL);
    pthread_cond_init(&postgres->reader_returned, NULL);
    configure(&postgres->backend, &settings->store);

    postgres->writer = new_link(postgres, "writer", TIMEOUT_MS);
    postgres->writer.interrupt = -1;
    postgres->renewer = new_link(postgres, "renewer", TIMEOUT_MS);
    postgres->claimer = new_link(postgres, "claimer", TIMEOUT_MS);
    postgres->pruner = new_link(postgres, "pruner", LONG_TIMEOUT_MS);
    for (int i = 0; i < READERS; i++)
        postgres->readers[i] = new_link(postgres, NULL, TIMEOUT_MS);

    if (sqlite_exists(settings->state_dir))
        log_warn(
            "the SQLite store in %s is not used, because taskd.store.url is set; bring its tasks over with "
            "`taskd store copy`, and delete its taskd.db files once that is done",
            settings->state_dir);
    if (schema_prepare(&postgres->pruner, error))
        return &postgres->backend;
    close_backend(&postgres->backend);
    return NULL;
}
