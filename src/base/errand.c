/* The threads behind errand_start. They start when first needed and last as long as the process. */
#include <pthread.h>

#include "base/loop.h"

struct crew {
    const char *name;
    int most;
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t work;
    GQueue errands;
    int threads;
    int idle;
};

static struct crew crews[] = {
    [ERRAND_SPAWN] = {.name = "taskd-spawn",
                      .most = 4,
                      .lock = PTHREAD_MUTEX_INITIALIZER,
                      .work = PTHREAD_COND_INITIALIZER},
    [ERRAND_QUICK] = {.name = "taskd-quick",
                      .most = 4,
                      .lock = PTHREAD_MUTEX_INITIALIZER,
                      .work = PTHREAD_COND_INITIALIZER},
    [ERRAND_SLOW] = {.name = "taskd-slow",
                     .most = 2,
                     .lock = PTHREAD_MUTEX_INITIALIZER,
                     .work = PTHREAD_COND_INITIALIZER},
};

static void come_back(struct message *message)
{
    struct errand *errand = CONTAINER_OF(message, struct errand, back);
    errand->done(errand);
}

static void run(struct errand *errand)
{
    errand->work(errand);
    errand->back.deliver = come_back;
    loop_post(&errand->back);
}

static void *serve(void *argument)
{
    struct crew *crew = argument;
    pthread_setname_np(pthread_self(), crew->name);
    for (;;) {
        pthread_mutex_lock(&crew->lock);
        crew->idle++;
        while (!crew->errands.length)
            pthread_cond_wait(&crew->work, &crew->lock);
        crew->idle--;
        struct errand *errand = g_queue_pop_head(&crew->errands);
        pthread_mutex_unlock(&crew->lock);
        run(errand);
    }
    return NULL;
}

void errand_start(struct errand *errand, enum errand_pace pace)
{
    struct crew *crew = &crews[pace];
    pthread_t thread;
    pthread_mutex_lock(&crew->lock);
    if (crew->idle <= (int)crew->errands.length && crew->threads < crew->most &&
        pthread_create(&thread, NULL, serve, crew) == 0) {
        pthread_detach(thread);
        crew->threads++;
    }
    bool has_thread = crew->threads;
    if (has_thread)
        g_queue_push_tail(&crew->errands, errand);
    pthread_mutex_unlock(&crew->lock);
    if (has_thread)
        pthread_cond_signal(&crew->work);
    else
        run(errand); /* with no thread to be had, a slow loop beats a request that is never answered */
}
