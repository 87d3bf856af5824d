/*
 * A call on its pool thread: find the version, get a twin in one of its hosts, post the request, and answer
 * until the handler is done or its host is dead. A request that a dying host never began is simply posted
 * again, to a new one.
 */
#include "plugin/call.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/log.h"
#include "plugin/internal.h"

enum { WANTS_STOP = 1, WANTS_KILL = 2 };
enum { POSTS_MOST = 4 };

/* The twins of this pool thread. */
static _Thread_local struct twin *own_twins;

/* One try at running a call. */
struct visit {
    struct plugin_call *call;
    const struct worker *worker;
    struct destination destination;
    struct host *host;
    struct twin *twin;
    bool announced;
    bool again;
};

G_GNUC_PRINTF(3, 4)
static enum call_result end_with(struct plugin_call *call, enum call_result result, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_free(call->error);
    call->error = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return result;
}

static enum call_result end_unstarted(struct plugin_call *call)
{
    return end_with(call, call->requests & WANTS_KILL ? CALL_KILLED : CALL_FAILED,
                    "asked to stop before it began");
}

void twin_detach_locked(struct twin *twin)
{
    struct host *host = g_steal_pointer(&twin->host);
    if (!host)
        return;
    g_queue_unlink(&host->twins, &twin->in_host);
    if (host->kind == HOST_FOR_ONE_THREAD && !host->retired)
        host_retire_locked(host);
    twin->dialogue.slot->phase = PHASE_LEAVE;
    bell_ring(&twin->dialogue.slot->twin_bell);
    dialogue_close(&twin->dialogue);
}

static void drop_twin_locked(struct twin **place)
{
    struct twin *twin = *place;
    *place = twin->next_of_thread;
    twin_detach_locked(twin);
    g_free(twin);
}

void plugin_thread_ends(void)
{
    pthread_mutex_lock(&plugin_lock);
    while (own_twins)
        drop_twin_locked(&own_twins);
    pthread_mutex_unlock(&plugin_lock);
}

static bool is_like(const struct twin *twin, const struct worker *worker)
{
    const struct worker *model = &twin->made_for;
    return model->nice == worker->nice && model->stack_bytes == worker->stack_bytes &&
           strcmp(model->name, worker->name) == 0;
}

/* Drops those of no more use on its way. */
static struct twin *find_twin_locked(const struct version *version, const struct worker *worker)
{
    for (struct twin **place = &own_twins; *place;) {
        struct twin *twin = *place;
        if (!twin->host || twin->host->retired || twin->refusal ||
            (twin->host->version == version && !is_like(twin, worker)))
            drop_twin_locked(place);
        else if (twin->host->version == version)
            return twin;
        else
            place = &twin->next_of_thread;
    }
    return NULL;
}

static struct host *choose_host_locked(struct version *version, bool alone)
{
    bool shares = version->isolation != ISOLATION_WORKER && !alone;
    if (shares && version->shared)
        return version->shared;
    if (clock_steady_us() < version->next_start_us)
        return NULL;
    return host_new_locked(version, shares ? HOST_FOR_ALL : HOST_FOR_ONE_THREAD);
}

static int order_twin(const struct visit *visit, const struct twin *twin, int slot_fd)
{
    struct order order = {
        .kind = ORDER_TWIN,
        .twin = twin->serial,
        .nice = getpriority(PRIO_PROCESS, 0),
        .stack_bytes = visit->worker->stack_bytes ? MAX(visit->worker->stack_bytes, PTHREAD_STACK_MIN) : 0,
    };
    prctl(PR_GET_NAME, order.thread_name);
    for (;;) {
        pthread_mutex_lock(&plugin_lock);
        int failure = host_process_order_locked(visit->host, &order, slot_fd);
        pthread_mutex_unlock(&plugin_lock);
        /* These two mean that the host is behind with its orders, as when thousands of threads start at once.
         */
        if ((failure != EAGAIN && failure != ETOOMANYREFS) || visit->call->requests)
            return failure;
        g_usleep(2000);
    }
}

/* Returns 0 or an errno. */
static int add_twin(struct visit *visit)
{
    static _Atomic uint64_t last_serial;
    struct host *host = visit->host;
    struct twin *twin = g_new0(struct twin, 1);
    bool local = host->kind == HOST_IN_DAEMON;
    int fd = local ? -1 : memfd_create("taskd-slot", MFD_CLOEXEC);
    bool opened =
        (local || (fd >= 0 && ftruncate(fd, sizeof(struct slot)) == 0)) && dialogue_open(&twin->dialogue, fd);
    int failure = opened ? 0 : errno;
    if (opened && local)
        dialogue_run_here(&twin->dialogue, &host->local.module);
    twin->serial = ++last_serial;
    twin->made_for = (struct worker){.nice = visit->worker->nice, .stack_bytes = visit->worker->stack_bytes};
    g_strlcpy(twin->made_for.name, visit->worker->name, sizeof twin->made_for.name);
    twin->next_of_thread = own_twins;
    own_twins = twin;

    if (opened) {
        pthread_mutex_lock(&plugin_lock);
        twin->host = host;
        twin->call = visit->call;
        twin->in_host.data = twin;
        g_queue_push_tail_link(&host->twins, &twin->in_host);
        pthread_mutex_unlock(&plugin_lock);
        visit->twin = twin;
        failure = local ? 0 : order_twin(visit, twin, fd);
    }
    if (fd >= 0)
        close(fd);
    /* A host that takes no orders is dying, and the call will learn that in the usual way. */
    if (opened && (failure == EPIPE || failure == ECONNRESET || failure == EBADF))
        return 0;
    if (failure)
        twin->refusal = failure;
    return failure;
}

static enum call_result lack_thread(struct visit *visit, int failure)
{
    return end_with(visit->call, CALL_NO_HOST, "cannot start a thread in the host of %s: %s",
                    visit->host->version->label, g_strerror(failure));
}

/* Returns CALL_SUCCEEDED once the visit has its twin. */
static enum call_result arrive(struct visit *visit)
{
    struct plugin_call *call = visit->call;
    enum call_result result = CALL_SUCCEEDED;
    pthread_mutex_lock(&plugin_lock);
    struct version *version = offers_find_locked(call, &visit->destination);
    if (version) {
        bool alone = call->alone && version->isolation == ISOLATION_PLUGIN;
        visit->twin = alone ? NULL : find_twin_locked(version, visit->worker);
        visit->host = visit->twin ? visit->twin->host : choose_host_locked(version, alone);
    }
    struct host *host = visit->host;
    if (visit->twin)
        visit->twin->call = call;
    if (host)
        host->calls++;
    while (host && host->state < HOST_READY && !call->requests)
        pthread_cond_wait(&plugin_news, &plugin_lock);

    if (!version)
        result = end_with(call, CALL_NO_HANDLER, "no plugin offers the handler %s", call->handler);
    else if (!host)
        result = end_with(call, CALL_NO_HOST, "%s", version->start_error);
    else if (call->requests)
        result = end_unstarted(call);
    else if (!host->served)
        result = end_with(call, CALL_NO_HOST, "%s: its host does not start: %s", version->path, host->cause);
    pthread_mutex_unlock(&plugin_lock);

    int failure = host && result == CALL_SUCCEEDED && !visit->twin ? add_twin(visit) : 0;
    if (failure)
        return call->requests ? end_unstarted(call) : lack_thread(visit, failure);
    return result;
}

static void leave(struct visit *visit)
{
    struct host *host = visit->host;
    struct twin *twin = visit->twin;
    struct plugin_call *call = visit->call;
    if (!host)
        return;
    pthread_mutex_lock(&plugin_lock);
    if (call->twin)
        call->has_progress = dialogue_read_progress(&twin->dialogue, &call->progress);
    atomic_store_explicit(&call->twin, NULL, memory_order_relaxed);
    if (twin)
        twin->call = NULL;
    if (host->kind == HOST_FOR_ONE_THREAD && (!twin || host->version->isolation != ISOLATION_WORKER))
        host->retired = true;
    if (--host->calls == 0 && host->retired)
        host_nudge_locked(host);
    pthread_mutex_unlock(&plugin_lock);
    if (twin)
        dialogue_clear(&twin->dialogue);
}

/* Once the host has ended, nothing in it changes. */
static enum call_result judge_death(struct visit *visit)
{
    struct plugin_call *call = visit->call;
    const struct host *host = visit->host;
    g_autofree char *crash = dialogue_read_crash(&visit->twin->dialogue);
    uint32_t phase = visit->twin->dialogue.slot->phase;
    if (crash)
        return end_with(call, CALL_FAILED, "%s", crash);
    if (call->requests & WANTS_KILL)
        return end_with(call, CALL_KILLED, "it did not stop when asked, so its host was killed");
    if (phase == PHASE_POSTED) {
        visit->again = true;
        return end_with(call, CALL_NO_HOST, "%s: its hosts keep dying: %s", host->version->path, host->cause);
    }
    if (phase == PHASE_RUNNING && host->casualties == 1 && !host->excuses_all)
        return end_with(call, CALL_FAILED, "%s", host->cause);
    return end_with(call, CALL_INTERRUPTED, "its host ended%s: %.*s",
                    host->excuses_all ? " over another task" : "", (int)strcspn(host->cause, "\n"),
                    host->cause);
}

static enum call_result punish_garbage(struct visit *visit)
{
    static const char cause[] = "its host sent garbage; the plugin wrote over memory that is not its own";
    struct host *host = visit->host;
    pthread_mutex_lock(&plugin_lock);
    if (host->kind != HOST_IN_DAEMON && host->state != HOST_ENDED) {
        host->excuses_all = true;
        host_kill_locked(host, cause);
        while (host->state != HOST_ENDED)
            pthread_cond_wait(&plugin_news, &plugin_lock);
    }
    pthread_mutex_unlock(&plugin_lock);
    return end_with(visit->call, CALL_FAILED, cause);
}

static void replace_spent_host(struct host *host)
{
    pthread_mutex_lock(&plugin_lock);
    bool first = !host->retired;
    host->version->restarts += first;
    host_retire_locked(host);
    pthread_mutex_unlock(&plugin_lock);
    if (first)
        log_debug("replacing a host of %s: it is over max-memory, or a stopped task left processes in it",
                  host->version->label);
}

static enum call_result conclude(struct visit *visit)
{
    enum call_result result;
    if (!dialogue_read_outcome(&visit->twin->dialogue, &result))
        return punish_garbage(visit);
    if (visit->twin->dialogue.slot->outcome.spent && visit->host->kind != HOST_IN_DAEMON)
        replace_spent_host(visit->host);
    return result;
}

static enum call_result converse(struct visit *visit)
{
    struct twin *twin = visit->twin;
    struct slot *slot = twin->dialogue.slot;
    bell_ring(&slot->twin_bell);
    for (;;) {
        if (visit->host->state != HOST_ENDED && !twin->refusal)
            bell_wait(&slot->daemon_bell);
        bool ended = visit->host->state == HOST_ENDED;
        uint32_t ask = atomic_exchange(&slot->ask, ASK_NOTHING);
        if (ask == ASK_DONE)
            return conclude(visit);
        if (ended)
            return judge_death(visit);
        if (twin->refusal) {
            visit->again = true;
            return lack_thread(visit, twin->refusal);
        }
        if (ask == ASK_NOTHING)
            continue;
        if (!dialogue_answer(&twin->dialogue, ask))
            return punish_garbage(visit);
        bell_ring(&slot->twin_bell);
    }
}

static enum call_result perform(struct visit *visit)
{
    struct plugin_call *call = visit->call;
    struct dialogue *dialogue = &visit->twin->dialogue;
    const char *label = visit->host->version->label;
    if (strcmp(call->plugin, label) != 0)
        memcpy(call->plugin, label, sizeof call->plugin);
    dialogue_post(dialogue, call, &visit->destination);
    /* From here a request to stop finds the twin; an earlier one is seen now. */
    call->twin = visit->twin;
    if (call->requests)
        dialogue->slot->cancelled = true;
    if (call->starting && !visit->announced)
        call->starting(call);
    visit->announced = true;

    if (dialogue->run)
        run_request(dialogue->run);
    enum call_result result = dialogue->run ? conclude(visit) : converse(visit);
    dialogue_keep_log(dialogue);
    return result;
}

enum call_result plugin_call_run(struct plugin_call *call, const struct worker *worker)
{
    struct visit visit = {0};
    for (int posts = 1;; posts++) {
        visit = (struct visit){.call = call, .worker = worker, .announced = visit.announced};
        enum call_result result = arrive(&visit);
        if (result == CALL_SUCCEEDED && visit.twin)
            result = perform(&visit);
        leave(&visit);
        if (!visit.again || posts == POSTS_MOST)
            return result;
        plugin_call_clear(call);
    }
}

void plugin_call_clear(struct plugin_call *call)
{
    g_clear_pointer(&call->result, g_bytes_unref);
    g_clear_pointer(&call->error, g_free);
    g_clear_pointer(&call->log, g_bytes_unref);
}

void plugin_call_stop(struct plugin_call *call)
{
    pthread_mutex_lock(&plugin_lock);
    call->requests |= WANTS_STOP;
    struct twin *twin = call->twin;
    if (twin)
        twin->dialogue.slot->cancelled = true;
    if (twin && twin->dialogue.run)
        run_interrupt(twin->dialogue.run);
    else if (twin) /* if the socket is full, an order that waits in it will do as well */
        host_process_order_locked(twin->host, &(struct order){.kind = ORDER_INTERRUPT}, -1);
    else
        pthread_cond_broadcast(&plugin_news);
    pthread_mutex_unlock(&plugin_lock);
}

bool plugin_call_kill(struct plugin_call *call)
{
    pthread_mutex_lock(&plugin_lock);
    call->requests |= WANTS_STOP | WANTS_KILL;
    const struct twin *twin = call->twin;
    bool killable = !twin || twin->host->kind != HOST_IN_DAEMON;
    if (twin && killable && twin->host->state != HOST_ENDED) {
        twin->host->excuses_all = true;
        host_kill_locked(twin->host, "a task did not stop when asked");
    }
    pthread_cond_broadcast(&plugin_news);
    pthread_mutex_unlock(&plugin_lock);
    return killable;
}

bool plugin_call_progress(struct plugin_call *call, double *fraction)
{
    pthread_mutex_lock(&plugin_lock);
    const struct twin *twin = call->twin;
    bool known = twin ? dialogue_read_progress(&twin->dialogue, fraction) : call->has_progress;
    if (known && !twin)
        *fraction = call->progress;
    pthread_mutex_unlock(&plugin_lock);
    return known;
}

GBytes *plugin_call_read_log(struct plugin_call *call)
{
    pthread_mutex_lock(&plugin_lock);
    struct twin *twin = call->twin;
    GBytes *log = twin ? dialogue_read_log(&twin->dialogue) : NULL;
    pthread_mutex_unlock(&plugin_lock);
    return log;
}
