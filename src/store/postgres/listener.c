/* A thread that does nothing but LISTEN. It is also the first to notice that the database has gone. */
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>

#include "base/thread.h"
#include "store/postgres/postgres.h"

#define RECONNECT_MS 200
#define PATIENCE_MS 10000

struct listener {
    pthread_t thread;
    struct store *store;
    struct link link;
    void (*hear)(enum news);
};

static const struct {
    const char *word;
    enum news news;
} words[] = {
    {"work", NEWS_WORK},   {"due", NEWS_DUE},     {"ended", NEWS_ENDED},
    {"notes", NEWS_NOTES}, {"nodes", NEWS_NODES}, {"cancel", NEWS_CANCEL},
};

static void pass_on(const struct listener *listener)
{
    unsigned news = 0;
    for (PGnotify *notice; (notice = PQnotifies(listener->link.connection)); PQfreemem(notice))
        for (size_t i = 0; i < G_N_ELEMENTS(words); i++)
            if (strcmp(notice->extra, words[i].word) == 0)
                news |= words[i].news;
    if (news)
        listener->hear(news);
}

static void *listen_until_interrupted(void *argument)
{
    struct listener *listener = argument;
    struct link *link = &listener->link;
    pthread_setname_np(pthread_self(), "taskd-listener");
    for (int pause_ms = 0;
         poll(&(struct pollfd){.fd = link->interrupt, .events = POLLIN}, 1, pause_ms) <= 0;) {
        if (pause_ms > 0)
            store_suspect(listener->store);
        pause_ms = RECONNECT_MS;
        if (!link_do(link, "LISTEN taskd", NULL, NULL))
            continue;
        listener->hear(NEWS_BREAK);
        do
            pass_on(listener);
        while (link_receive(link, -1, NULL));
        pause_ms = 1;
    }
    link_close(link);
    return NULL;
}

void shared_listen(struct store *store, void (*hear)(enum news))
{
    struct postgres *postgres = postgres_of(store_backend(store));
    struct listener *listener = g_new(struct listener, 1);
    *listener = (struct listener){.store = store,
                                  .hear = hear,
                                  .link = {.database = &postgres->database,
                                           .purpose = "listener",
                                           .patience_ms = PATIENCE_MS,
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
    listener_stop(postgres_of(store_backend(store)));
}
