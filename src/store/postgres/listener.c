/* A thread that does nothing but LISTEN. It is also the first to notice that the database has gone or hangs.
 */
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>

#include "base/thread.h"
#include "store/postgres/postgres.h"

#define RECONNECT_MS 200
#define PING_MS 3000
#define TIMEOUT_MS 5000

struct listener {
    pthread_t thread;
    struct store *store;
    struct link link;
    void (*notify)(enum notification);
};

static const struct {
    const char *word;
    enum notification notified;
} words[] = {
    {"work", NOTIFY_WORK},           {"due", NOTIFY_DUE},       {"ended", NOTIFY_ENDED},
    {"metadata", NOTIFY_METADATA},   {"nodes", NOTIFY_NODES},   {"cancel", NOTIFY_CANCEL},
    {"schedules", NOTIFY_SCHEDULES}, {"gather", NOTIFY_GATHER},
};

static void pass_on(const struct listener *listener)
{
    unsigned notified = 0;
    for (PGnotify *notice; (notice = PQnotifies(listener->link.connection)); PQfreemem(notice))
        for (size_t i = 0; i < G_N_ELEMENTS(words); i++)
            if (strcmp(notice->extra, words[i].word) == 0)
                notified |= words[i].notified;
    if (notified)
        listener->notify(notified);
}

static bool keep_listening(struct link *link)
{
    int received = link_receive(link, PING_MS, NULL);
    g_autoptr(PGresult) pong = received == 0 ? link_script(link, "SELECT", NULL) : NULL;
    return (received > 0 || pong) && link->generation == link->database->generation;
}

static void *listen_until_interrupted(void *argument)
{
    struct listener *listener = argument;
    struct link *link = &listener->link;
    struct backend *backend = store_backend(listener->store);
    pthread_setname_np(pthread_self(), "taskd-listener");
    for (int pause_ms = 0;
         poll(&(struct pollfd){.fd = link->interrupt, .events = POLLIN}, 1, pause_ms) <= 0;) {
        if (pause_ms > 0 && !link->connection) {
            backend->outage = "PostgreSQL cannot be reached: it does not answer";
            store_request_probe(listener->store);
        }
        pause_ms = RECONNECT_MS;
        if (!link_do(link, "LISTEN taskd", NULL, NULL))
            continue;
        backend->outage = NULL;
        listener->notify(NOTIFY_RECONNECTED);
        do
            pass_on(listener);
        while (keep_listening(link));
        pause_ms = 1;
    }
    link_close(link);
    return NULL;
}

void shared_listen(struct store *store, void (*notify)(enum notification))
{
    struct postgres *postgres = postgres_of_store(store);
    struct listener *listener = g_new(struct listener, 1);
    *listener = (struct listener){.store = store,
                                  .notify = notify,
                                  .link = {.database = &postgres->database,
                                           .purpose = "listener",
                                           .timeout_ms = TIMEOUT_MS,
                                           .interrupt = postgres->interrupt}};
    listener->thread = thread_start_essential(listen_until_interrupted, listener);
    postgres->listener = listener;
}

void listener_stop(struct postgres *postgres)
{
    eventfd_write(postgres->interrupt, 1);
    if (postgres->listener)
        pthread_join(postgres->listener->thread, NULL);
    g_clear_pointer(&postgres->listener, g_free);
}

void shared_interrupt(struct store *store)
{
    listener_stop(postgres_of_store(store));
}
