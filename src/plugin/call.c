/*
 * A call on its pool thread: find the version, get a twin in one of its hosts, post the request, and answer
 * until the handler is done or its host is dead. A request that a dying host never began is simply posted
 * again, to a new one.
 */
#include "plugin/call.h"

#include "base/clock.h"
#include "base/log.h"
#include "plugin/internal.h"

enum { WANTS_STOP = 1, WANTS_KILL = 2 };
enum { POSTS_MOST = 4 };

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

static struct host *choose_host_locked(struct version *version, bool alone)
{
    bool shares = version->isolation != ISOLATION_WORKER && !alone;
    if (shares && version->shared)
        return version->shared;
    if (clock_steady_us() < version->next_start_us)
        return NULL;
    return host_new_locked(version, shares ? HOST_FOR_ALL : HOST_FOR_ONE_THREAD);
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
        visit->twin = alone ? NULL : twin_find_locked(version, visit->worker);
        visit->host = visit->twin ? visit->twin->host : choose_host_locked(version, alone);
    }
    struct host *host = visit->host;
    if (visit->twin)
        visit->twin->call = call;
    if (host)
        host->calls++;
    call->awaited_host = host;
    while (host && host->state < HOST_READY && !call->requests)
        pthread_cond_wait(&host->changed, &plugin_lock);
    call->awaited_host = NULL;

    if (!version)
        result = end_with(call, CALL_NO_HANDLER, "no plugin offers the handler %s", call->handler);
    else if (!host)
        result = end_with(call, CALL_NO_HOST, "%s", version->start_error);
    else if (call->requests)
        result = end_unstarted(call);
    else if (!host->served && host->dismissed)
        result = end_with(call, CALL_NO_HOST, "%s", host->cause);
    else if (!host->served)
        result = end_with(call, CALL_NO_HOST, "%s: its host does not start: %s", version->path, host->cause);
    pthread_mutex_unlock(&plugin_lock);

    int failure = host && result == CALL_SUCCEEDED && !visit->twin
                      ? twin_add(host, call, visit->worker, &visit->twin)
                      : 0;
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
    if (twin) {
        twin->call = NULL;
        twin->overdue_since_us = 0;
        g_clear_pointer(&twin->reason_at_stop, g_free);
    }
    if (host->kind == HOST_FOR_ONE_THREAD &&
        (!twin || host->version->isolation != ISOLATION_WORKER || start_queue_needs_room_locked()))
        host->retired = true;
    if ((--host->calls == 0 && host->retired) || host->draining)
        host_nudge_locked(host);
    pthread_mutex_unlock(&plugin_lock);
    if (twin)
        dialogue_clear(&twin->dialogue);
}

static void log_last_output(struct visit *visit)
{
    struct dialogue *dialogue = &visit->twin->dialogue;
    size_t size;
    const char *bytes = g_bytes_get_data(visit->host->last_output, &size);
    dialogue_answer(dialogue, ASK_FLUSH_LOG);
    pthread_mutex_lock(&dialogue->log_lock);
    task_log_append(&dialogue->now.log, bytes, size);
    pthread_mutex_unlock(&dialogue->log_lock);
}

/* Once the host has ended, nothing in it changes. */
static enum call_result judge_death(struct visit *visit)
{
    struct plugin_call *call = visit->call;
    const struct host *host = visit->host;
    g_autofree char *crash = dialogue_read_crash(&visit->twin->dialogue);
    uint32_t phase = visit->twin->dialogue.slot->phase;
    if (host->last_output && phase == PHASE_RUNNING)
        log_last_output(visit);
    if (crash)
        return end_with(call, CALL_FAILED, "%s", crash);
    if (call->requests & WANTS_KILL && host->lingers)
        return end_with(call, CALL_FAILED,
                        "it did not stop when asked, and one of its processes could not be killed");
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
            pthread_cond_wait(&host->changed, &plugin_lock);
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
    if (visit->worker->brief)
        bell_expect(&slot->daemon_bell);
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
    if (twin && !twin->reason_at_stop)
        twin->reason_at_stop = dialogue_read_reason(&twin->dialogue) ?: g_strdup("");
    if (twin)
        twin->dialogue.slot->cancelled = true;
    if (twin && twin->dialogue.run)
        run_interrupt(twin->dialogue.run);
    else if (twin) /* if the socket is full, an order that waits in it will do as well */
        host_process_order_locked(twin->host, &(struct order){.kind = ORDER_INTERRUPT}, -1);
    else if (call->awaited_host)
        pthread_cond_broadcast(&call->awaited_host->changed);
    pthread_mutex_unlock(&plugin_lock);
}

bool plugin_call_kill(struct plugin_call *call)
{
    pthread_mutex_lock(&plugin_lock);
    call->requests |= WANTS_STOP | WANTS_KILL;
    struct twin *twin = call->twin;
    struct host *host = twin ? twin->host : NULL;
    bool killable = !host || host->kind != HOST_IN_DAEMON;
    if (host && killable && host->state != HOST_ENDED) {
        twin->overdue_since_us = twin->overdue_since_us ?: clock_steady_us();
        host->draining = true;
        host_retire_locked(host);
    }
    if (call->awaited_host)
        pthread_cond_broadcast(&call->awaited_host->changed);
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

static char *explain_locked(struct twin *twin)
{
    const struct host *host = twin->host;
    if ((!twin->overdue_since_us && !host->lingers) || twin_explains_delay_locked(twin))
        return dialogue_read_reason(&twin->dialogue);
    if (host->lingers)
        return g_strdup("its host has ended, but has left a process that cannot be killed, since it belongs "
                        "to another user");
    if (host->killed || host->kind != HOST_FOR_ALL)
        return g_strdup("it did not stop when asked, so its host is being killed");
    return g_strdup("it did not stop when asked; its host takes no more tasks, and is killed when the other "
                    "tasks in it have ended, or within a minute");
}

char *plugin_call_reason(struct plugin_call *call)
{
    pthread_mutex_lock(&plugin_lock);
    char *reason = call->twin ? explain_locked(call->twin) : NULL;
    pthread_mutex_unlock(&plugin_lock);
    return reason;
}

GBytes *plugin_call_read_log(struct plugin_call *call)
{
    pthread_mutex_lock(&plugin_lock);
    struct twin *twin = call->twin;
    GBytes *log = twin ? dialogue_read_log(&twin->dialogue) : NULL;
    pthread_mutex_unlock(&plugin_lock);
    return log;
}
