/*
 * The writer thread, and the way of a write:
 *
 *   staged (loop, until its turn ends) -> waiting (shared) -> commit -> finished (shared) -> done (loop)
 *
 * Large and deferrable writes that exceed one commit's portion wait in the `backlog`, where others pass them.
 *
 * A commit that fails starts a problem. Until it ends, writes that must persist wait in `retries`, in order,
 * and all others fail at once. It ends when a probe succeeds and all of `retries` has been stored.
 */
#include <pthread.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "store/backend.h"

#define LOGGER "taskd.store"
#define PROBE_INTERVAL_US 250000
#define LINGER_MAX_US 20000
#define STREAM_WRITES 8
#define STREAM_LINGER_US 2000
#define UNHURRIED_LINGER_US 1000
#define RETURNING_MIN 8
#define LARGE_WRITE_BYTES (256 << 10)
/* The number of deferrable writes in a commit doubles or halves to make it take about PORTION_US. */
#define PORTION_MIN 64
#define PORTION_MAX 4096
#define PORTION_US 40000
#define NEVER INT64_MAX

struct write_list {
    struct store_write *first;
    struct store_write *last;
    unsigned length;
    unsigned urgent; /* those for which someone waits */
    bool has_unhurried;
};

struct store {
    struct backend *backend;
    pthread_t thread;

    /* The loop's. */
    struct write_list staged;
    struct message hand_over;
    struct message report;
    char *reported_problem;
    void (*changed)(void);
    bool closed;

    /* The writer's. */
    struct write_list retries;
    struct write_list backlog;
    unsigned portion;
    int64_t maintain_at_us; /* when to prune or, during a problem, to probe */
    int64_t linger_us;
    unsigned returning; /* how many clients may submit again soon */
    int64_t returning_until_us;
    unsigned returning_skips; /* rounds without waiting for them, after a wait that timed out */

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t wake;
    struct write_list waiting;
    struct write_list finished;
    struct store_settings settings;
    char *problem; /* only the writer changes it */
    struct backend_usage usage;
    uint64_t commits;
    bool report_posted;
    unsigned awaited; /* the writer sleeps until this many urgent writes are waiting */
    bool reconfigured;
    bool probe_wanted;
    bool stopping;
};

static struct write_list list_take(struct write_list *list)
{
    struct write_list taken = *list;
    *list = (struct write_list){0};
    return taken;
}

static void list_join(struct write_list *list, struct write_list more)
{
    if (!more.first)
        return;
    *(list->last ? &list->last->next : &list->first) = more.first;
    list->last = more.last;
    list->length += more.length;
    list->urgent += more.urgent;
    list->has_unhurried |= more.has_unhurried;
}

static void list_add(struct write_list *list, struct store_write *write)
{
    bool urgent = !write->unhurried && (!write->must_persist || write->awaited);
    write->next = NULL;
    list_join(list, (struct write_list){write, write, 1, urgent, write->unhurried});
}

/* Moves the writes that need another try to `again`, and returns the others. */
static struct write_list list_take_retries(struct write_list list, struct write_list *again)
{
    struct write_list answered = {0};
    for (struct store_write *write = list.first, *next; write; write = next) {
        next = write->next;
        if (write->result == WRITE_PARTIAL)
            write->result = write->progress ? WRITE_FAILED : WRITE_DONE;
        bool stored = write->result != WRITE_FAILED && write->result != WRITE_UNSETTLED;
        list_add(write->must_persist && !stored ? again : &answered, write);
    }
    return answered;
}

static struct store_write *list_pop(struct write_list *list)
{
    struct store_write *write = list->first;
    if (!(list->first = write->next))
        *list = (struct write_list){0};
    return write;
}

static size_t batch_size(const struct change *batch)
{
    size_t size = 0;
    FOR_SLICES (slice, batch->slices) {
        size_t options = record_weight(&slice->record) - sizeof slice->record;
        size += options + slice->count * (BARE_ROW_BYTES + MIN(options, BARE_ROW_BYTES));
    }
    for (size_t i = 0; i < batch->count; i++)
        size += batch->lines[i].size;
    return size;
}

static size_t change_size(const struct change *change)
{
    if (change->kind == CHANGE_SCHEDULE && change->schedule->definition)
        return g_bytes_get_size(change->schedule->definition);
    if (change->kind == CHANGE_ADD_IDEMPOTENCY)
        return 10 * strlen(change->idempotency->key); /* a long key takes a page in its table and its index */
    if (change->kind == CHANGE_INSERT_BATCH)
        return batch_size(change);
    if (change->kind == CHANGE_STEP || change->kind == CHANGE_SIGNAL)
        return change->step->value ? g_bytes_get_size(change->step->value) : 0;
    if (change->kind != CHANGE_INSERT && change->kind != CHANGE_UPDATE)
        return 0;
    const struct record *record = change->record;
    size_t size = record_weight(record) - sizeof *record - steps_weight(record->steps);
    if (change->kind == CHANGE_UPDATE && record->payload)
        size -= g_bytes_get_size(record->payload);
    return size;
}

int64_t write_size(const struct store_write *write)
{
    size_t size = 0;
    for (unsigned i = 0; i < write->count; i++)
        size += BARE_ROW_BYTES + change_size(&write->changes[i]);
    return (int64_t)size;
}

/* The writer's side. */

/* What the next commit takes of the backlog and of `fresh`, in their order. The rest is the new backlog. */
static struct write_list take_portion(struct store *store, struct write_list fresh, bool all)
{
    struct write_list taken = {0};
    int64_t bytes = 0;
    for (unsigned count = 0;;) {
        bool has_room = all || (count < store->portion && bytes < COMMIT_BYTES);
        bool is_old = has_room && store->backlog.first;
        if (!is_old && !fresh.first)
            return taken;
        struct store_write *write = list_pop(is_old ? &store->backlog : &fresh);
        int64_t size = write_size(write);
        /* An empty write asks when all earlier ones are stored, so it must not overtake them. */
        bool may_wait = write->deferrable || write->count == 0 || size > LARGE_WRITE_BYTES;
        list_add(may_wait && !has_room ? &store->backlog : &taken, write);
        count += may_wait;
        bytes += may_wait ? size : 0;
    }
}

/* Tells the loop of finished writes, and of the problem as it now stands. */
static void publish(struct store *store, struct write_list answered, const char *problem)
{
    struct backend_usage usage;
    store->backend->methods->usage(store->backend, &usage);

    pthread_mutex_lock(&store->lock);
    store->usage = usage;
    list_join(&store->finished, answered);
    if (problem) {
        list_join(&store->backlog, list_take(&store->waiting));
        list_join(&store->finished, list_take_retries(list_take(&store->backlog), &store->retries));
    }
    bool changed = g_strcmp0(problem, store->problem) != 0;
    if (changed) {
        g_free(store->problem);
        store->problem = g_strdup(problem);
    }
    bool post = (changed || store->finished.first) && !store->report_posted && !store->stopping;
    store->report_posted |= post;
    pthread_mutex_unlock(&store->lock);

    if (post)
        loop_post(&store->report);
}

static void publish_outcome(struct store *store, struct write_list answered, const GError *error)
{
    if (error && !store->problem)
        log_error("The store cannot be written, so submissions are refused until it can: %s", error->message);
    if (!error && store->problem)
        log_info("The store can be written again");
    if (error)
        store->maintain_at_us = clock_steady_us() + PROBE_INTERVAL_US;
    publish(store, answered, error ? error->message : NULL);
}

/* Returns the writes that can be answered. The others go to `retries` or the backlog. */
static struct write_list commit(struct store *store, struct write_list writes, GError **error)
{
    if (!writes.first)
        return writes;
    int64_t started_us = clock_steady_us();
    if (!store->backend->methods->commit(store->backend, writes.first, error))
        return list_take_retries(writes, &store->retries);

    int64_t ended_us = clock_steady_us(), took_us = MIN(ended_us - started_us, LINGER_MAX_US);
    pthread_mutex_lock(&store->lock);
    store->commits++;
    store->returning_until_us = ended_us + took_us * 7 / 8;
    store->returning = writes.urgent + store->waiting.urgent;
    if (!writes.urgent && store->waiting.urgent)
        store->linger_us = took_us;
    if (!writes.urgent && writes.length >= STREAM_WRITES)
        store->linger_us = MAX(store->linger_us, STREAM_LINGER_US);
    pthread_mutex_unlock(&store->lock);

    unsigned portion = ended_us - started_us < PORTION_US ? 2 * store->portion : store->portion / 2;
    store->portion = store->backlog.first ? CLAMP(portion, PORTION_MIN, PORTION_MAX) : PORTION_MIN;
    struct write_list over = {0};
    while (writes.first) {
        struct store_write *write = list_pop(&writes);
        list_add(write->result == WRITE_PARTIAL ? &store->backlog : &over, write);
    }
    return over;
}

static void maintain(struct store *store, bool busy)
{
    g_autoptr(GError) error = NULL;
    int64_t again_ms = MAINTAIN_NEVER;
    store->backend->methods->maintain(store->backend, busy, &again_ms, &error);
    store->maintain_at_us = again_ms == MAINTAIN_NEVER ? NEVER : clock_steady_us() + again_ms * 1000;
    publish_outcome(store, (struct write_list){0}, error);
}

static void probe(struct store *store)
{
    const struct backend_methods *methods = store->backend->methods;
    g_autoptr(GError) error = NULL;
    struct write_list answered = {0};
    if (methods->probe(store->backend, &error) || methods->retries_despite_probe)
        answered = commit(store, list_take(&store->retries), error ? NULL : &error);
    store->maintain_at_us = 0;
    publish_outcome(store, answered, error);
}

static bool await_clients_locked(struct store *store, unsigned count, int64_t span_us)
{
    int64_t until_us = clock_steady_us() + span_us;
    store->awaited = count;
    while (store->waiting.urgent < count && !store->stopping &&
           cond_wait_until(&store->wake, &store->lock, until_us))
        continue;
    store->awaited = 0;
    return store->waiting.urgent >= count;
}

/*
 * Delays outcomes that nobody waits for, so that they share a flush with the next submission. Otherwise a
 * client that submits one task after another waits for two flushes each time. `commit` turns the delay on
 * when that has happened, or when outcomes come in a stream; a delay that no submission ends turns it off.
 */
static void linger_locked(struct store *store)
{
    int64_t linger_us = MAX(store->linger_us, store->waiting.has_unhurried ? UNHURRIED_LINGER_US : 0);
    /* A deferrable write is a step in a chain of dependents, which would be delayed at every link. */
    if (!store->waiting.first || store->waiting.first->deferrable || store->waiting.urgent || linger_us == 0)
        return;
    if (!await_clients_locked(store, 1, linger_us))
        store->linger_us = 0;
}

/*
 * Waits, for less than a flush takes, for the clients just answered to submit again. Otherwise they split
 * into two groups, and each waits for the other's flush before its own.
 */
static void await_returning_locked(struct store *store)
{
    int64_t left_us = store->returning_until_us - clock_steady_us();
    if (store->returning < RETURNING_MIN || !store->waiting.urgent || left_us <= 0)
        return;
    if (store->returning_skips)
        store->returning_skips--;
    else if (!await_clients_locked(store, store->returning, left_us))
        store->returning_skips = 2 * (store->returning - store->waiting.urgent);
}

struct round {
    struct write_list writes;
    struct store_settings settings;
    bool reconfigured;
    bool probe_wanted;
    bool last;
};

static struct round await_round(struct store *store)
{
    pthread_mutex_lock(&store->lock);
    while (!store->waiting.first && !store->backlog.first && !store->reconfigured && !store->probe_wanted &&
           !store->stopping && cond_wait_until(&store->wake, &store->lock, store->maintain_at_us))
        continue;
    if (!store->backlog.first) {
        linger_locked(store);
        await_returning_locked(store);
    }
    struct round round = {list_take(&store->waiting), store->settings, store->reconfigured,
                          store->probe_wanted, store->stopping};
    store->reconfigured = store->probe_wanted = false;
    pthread_mutex_unlock(&store->lock);
    return round;
}

static void run_round(struct store *store, const struct round *round)
{
    if (round->reconfigured)
        store->backend->methods->configure(store->backend, &round->settings);
    if (round->probe_wanted && !store->problem)
        probe(store);

    if (store->problem) {
        publish(store, list_take_retries(round->writes, &store->retries), store->problem);
        if (round->last ? store->retries.first != NULL : clock_steady_us() >= store->maintain_at_us)
            probe(store);
        return;
    }
    struct write_list writes = take_portion(store, round->writes, round->last);
    if (writes.first) {
        g_autoptr(GError) error = NULL;
        struct write_list answered = commit(store, writes, &error);
        publish_outcome(store, answered, error);
    }
    if (!store->problem && !round->last)
        maintain(store, writes.first != NULL);
}

static void *run_writer(void *context)
{
    struct store *store = context;
    pthread_setname_np(pthread_self(), "store");
    struct round round;
    do {
        round = await_round(store);
        run_round(store, &round);
    } while (!round.last);
    if (store->retries.first)
        log_error("Some outcomes could not be stored, so their tasks will run again: %s", store->problem);
    return NULL;
}

/* The loop's side. */

static void call_back(struct write_list writes)
{
    for (struct store_write *write = writes.first, *next; write; write = next) {
        next = write->next;
        write->done(write, write->result);
    }
}

/* The loop cannot take a message back, so a closed store lasts until its last one has been delivered. */
static void free_when_quiet(struct store *store)
{
    if (store->report_posted || store->staged.first)
        return;
    pthread_cond_destroy(&store->wake);
    pthread_mutex_destroy(&store->lock);
    g_free(store->reported_problem);
    g_free(store->problem);
    g_free(store);
}

static void hand_over(struct message *message)
{
    struct store *store = CONTAINER_OF(message, struct store, hand_over);
    struct write_list staged = list_take(&store->staged), refused = {0};
    if (store->closed) {
        free_when_quiet(store);
        return;
    }
    pthread_mutex_lock(&store->lock);
    if (store->problem)
        refused = list_take_retries(staged, &store->waiting);
    else
        list_join(&store->waiting, staged);
    bool wake = !store->problem && store->waiting.urgent >= store->awaited;
    pthread_mutex_unlock(&store->lock);
    if (wake)
        pthread_cond_signal(&store->wake);
    call_back(refused);
}

static void report(struct message *message)
{
    struct store *store = CONTAINER_OF(message, struct store, report);
    pthread_mutex_lock(&store->lock);
    store->report_posted = false;
    struct write_list finished = list_take(&store->finished);
    char *problem = g_strdup(store->problem);
    pthread_mutex_unlock(&store->lock);

    bool changed = !problem != !store->reported_problem;
    g_free(store->reported_problem);
    store->reported_problem = problem;
    if (store->closed) {
        free_when_quiet(store);
        return;
    }
    if (changed && store->changed)
        store->changed();
    call_back(finished);
}

void store_write(struct store *store, struct store_write *write)
{
    INVARIANT(write->count <= WRITE_CHANGES);
    write->result = WRITE_FAILED;
    write->progress = 0;
    if (!store->staged.first)
        loop_later(&store->hand_over);
    list_add(&store->staged, write);
}

struct store *store_open_on(struct backend *backend, const struct store_settings *settings)
{
    struct store *store = g_new(struct store, 1);
    *store = (struct store){
        .backend = backend,
        .portion = PORTION_MIN,
        .hand_over.deliver = hand_over,
        .report.deliver = report,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .wake = PTHREAD_COND_INITIALIZER,
        .settings = *settings,
    };
    store->settings.url = NULL;
    backend->methods->configure(backend, &store->settings);
    backend->methods->usage(backend, &store->usage);
    store->thread = thread_start_essential(run_writer, store);
    return store;
}

void store_close(struct store *store)
{
    if (!store)
        return;
    pthread_mutex_lock(&store->lock);
    list_join(&store->waiting, store->staged);
    store->stopping = true;
    pthread_mutex_unlock(&store->lock);
    pthread_cond_signal(&store->wake);
    pthread_join(store->thread, NULL);
    store->backend->methods->close(store->backend);
    store->closed = true;
    free_when_quiet(store);
}

void store_configure(struct store *store, const struct store_settings *settings)
{
    pthread_mutex_lock(&store->lock);
    store->settings = *settings;
    store->settings.url = NULL;
    store->reconfigured = true;
    pthread_mutex_unlock(&store->lock);
    pthread_cond_signal(&store->wake);
}

void store_request_probe(struct store *store)
{
    pthread_mutex_lock(&store->lock);
    store->probe_wanted = true;
    pthread_mutex_unlock(&store->lock);
    pthread_cond_signal(&store->wake);
}

void store_read_status(struct store *store, struct store_status *status)
{
    pthread_mutex_lock(&store->lock);
    *status = (struct store_status){
        .kind = store->backend->methods->kind,
        .problem = store->reported_problem,
        .outage = store->backend->outage,
        .size_bytes = store->usage.size_bytes,
        .finished = store->usage.finished,
        .commits = store->commits,
    };
    pthread_mutex_unlock(&store->lock);
}

void store_watch(struct store *store, void (*changed)(void))
{
    store->changed = changed;
}

struct backend *store_backend(const struct store *store)
{
    return store->backend;
}
