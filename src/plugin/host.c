/* The life of a host: new, starting, ready, ended. A retired one is asked to end after its last call. */
#include "base/clock.h"
#include "base/log.h"
#include "plugin/internal.h"
#include "plugin/report.h"

pthread_mutex_t plugin_lock = PTHREAD_MUTEX_INITIALIZER;

static GQueue all_hosts;
static bool stopped; /* the loop looks at hosts no more */

static void tend(struct message *nudge);
static void on_deadline(struct timer *timer);
static void on_drain_deadline(struct timer *timer);

struct host *host_new_locked(struct version *version, enum host_kind kind)
{
    struct host *host = g_new(struct host, 1);
    *host = (struct host){
        .version = version,
        .kind = kind,
        .deadline.fire = on_deadline,
        .drain_deadline.fire = on_drain_deadline,
        .changed = PTHREAD_COND_INITIALIZER,
        .in_version.data = host,
        .in_all.data = host,
        .nudge.deliver = tend,
        .process = {.lifeline = -1, .control = -1},
        .local.wanted = PTHREAD_COND_INITIALIZER,
    };
    g_queue_push_tail_link(&version->hosts, &host->in_version);
    g_queue_push_tail_link(&all_hosts, &host->in_all);
    if (kind != HOST_FOR_ONE_THREAD)
        version->shared = host;
    host_nudge_locked(host);
    return host;
}

void host_nudge_locked(struct host *host)
{
    if (!host->nudged && !stopped)
        loop_post(&host->nudge);
    host->nudged = true;
}

void host_retire_locked(struct host *host)
{
    host->retired = true;
    if (host->version->shared == host)
        host->version->shared = NULL;
    host_nudge_locked(host);
}

void hosts_retire_idle_locked(unsigned count)
{
    for (GList *link = all_hosts.head; link && count > 0; link = link->next) {
        struct host *host = link->data;
        if (host->kind == HOST_FOR_ONE_THREAD && host->state == HOST_READY && !host->calls &&
            !host->retired) {
            host_retire_locked(host);
            count--;
        }
    }
}

void host_kill_locked(struct host *host, const char *cause)
{
    if (host->state == HOST_ENDED)
        return;
    if (!host->cause)
        host->cause = g_strdup(cause);
    host->killed = true;
    host_retire_locked(host);
    if (host->kind == HOST_IN_DAEMON)
        pthread_cond_signal(&host->local.wanted);
    else
        host_process_kill_locked(host);
}

void host_loaded(struct host *host, const char *list)
{
    g_auto(GStrv) handlers = report_parse_handlers(list);
    pthread_mutex_lock(&plugin_lock);
    if (!handlers || host->state != HOST_STARTING)
        host_kill_locked(host, "its host sent garbage");
    else if (!version_accepts_handlers(host->version, handlers))
        host_kill_locked(host, "it registers other handlers than when it first started; they must not vary");
    bool ready = !host->killed;
    if (ready) {
        host->state = HOST_READY;
        host->served = true;
        start_queue_update_locked(host);
        pthread_cond_broadcast(&host->changed);
    }
    pthread_mutex_unlock(&plugin_lock);
    if (ready) {
        timer_stop(&host->deadline);
        version_host_ready(host);
    }
}

/* Returns the calls that want to be told. None is cleared before the loop has heard from it again. */
static GPtrArray *count_casualties_locked(struct host *host)
{
    GPtrArray *calls = g_ptr_array_new();
    for (GList *link = host->twins.head; link; link = link->next) {
        struct twin *twin = link->data;
        struct slot *slot = twin->dialogue.slot;
        if (!twin->call)
            continue;
        host->casualties += slot->phase == PHASE_RUNNING;
        if (slot->crashed)
            host->excuses_all = true;
        if (twin->call->host_died)
            g_ptr_array_add(calls, twin->call);
        if (slot->crashed && !host->killed) {
            g_free(host->cause);
            host->cause = dialogue_read_crash(&twin->dialogue) ?: g_strdup("");
        }
    }
    return calls;
}

void host_ended(struct host *host, const char *cause)
{
    timer_stop(&host->deadline);
    timer_stop(&host->drain_deadline);
    pthread_mutex_lock(&plugin_lock);
    host_process_release(host);
    if (!host->cause)
        host->cause = g_strdup(cause);
    g_autoptr(GPtrArray) calls = count_casualties_locked(host);
    host->state = HOST_ENDED;
    for (GList *link = host->twins.head; link; link = link->next)
        bell_ring(&((struct twin *)link->data)->dialogue.slot->daemon_bell);
    start_queue_update_locked(host);
    if (host->cause_may_pass)
        hosts_retire_idle_locked(UINT_MAX);
    version_host_ended_locked(host);
    host_retire_locked(host);
    bool expected = host->dismissed || stopped || host->version->on_trial ||
                    (host->draining && host->kind == HOST_FOR_ONE_THREAD);
    pthread_cond_broadcast(&host->changed);
    pthread_mutex_unlock(&plugin_lock);

    if (host->last_output) {
        size_t size;
        const char *bytes = g_bytes_get_data(host->last_output, &size);
        g_autofree char *text = g_utf8_make_valid(bytes, size);
        log_warn("%s printed, as its host ended: %s", host->version->label, g_strchomp(text));
    }
    if (!expected)
        log_warn("a host of %s %s: %.*s", host->version->label, host->served ? "has ended" : "did not start",
                 (int)strcspn(host->cause, "\n"), host->cause);
    for (unsigned i = 0; i < calls->len; i++)
        ((struct plugin_call *)calls->pdata[i])->host_died(calls->pdata[i]);
}

static void on_deadline(struct timer *timer)
{
    struct host *host = CONTAINER_OF(timer, struct host, deadline);
    pthread_mutex_lock(&plugin_lock);
    bool loading = host->state == HOST_STARTING;
    bool dismissed = host->dismissed;
    host_kill_locked(
        host, loading
                  ? "it did not finish loading within " G_STRINGIFY(
                        LOAD_PATIENCE_SECONDS) "s; "
                                               "its constructors and TASKD_PLUGIN function must return sooner"
                  : "the plugin cut its host off from taskd");
    pthread_mutex_unlock(&plugin_lock);
    if (dismissed && !loading)
        log_warn("%s did not stop within %ds; its stop hook must return sooner", host->version->label,
                 STOP_PATIENCE_SECONDS);
    if (host->kind == HOST_IN_DAEMON)
        host_ended(host, NULL);
}

void host_start_failed(struct host *host, const char *cause)
{
    host->cause_may_pass = true;
    host_ended(host, cause);
}

static void start(struct host *host)
{
    g_autoptr(GError) error = NULL;
    timer_start(&host->deadline, (int64_t)LOAD_PATIENCE_SECONDS * G_USEC_PER_SEC);
    if (host->kind != HOST_IN_DAEMON)
        host_process_start(host);
    else if (!host_local_start(host, &error))
        host_start_failed(host, error->message);
}

/* Hosts that end together share the processors. */
static int64_t stop_timeout_us(void)
{
    enum { EACH_HOST_US = 2000 };
    return (int64_t)STOP_PATIENCE_SECONDS * G_USEC_PER_SEC + (int64_t)all_hosts.length * EACH_HOST_US;
}

/* Kills the host once only overdue calls are left in it, or one of them has been overdue too long. */
static void drain_locked(struct host *host)
{
    unsigned overdue = 0;
    int64_t now_us = clock_steady_us();
    int64_t oldest_us = now_us;
    for (GList *link = host->twins.head; link; link = link->next) {
        struct twin *twin = link->data;
        overdue += twin->overdue_since_us != 0;
        if (twin->overdue_since_us && !twin_explains_delay_locked(twin))
            oldest_us = MIN(oldest_us, twin->overdue_since_us);
    }
    int64_t left_us = oldest_us + (int64_t)DRAIN_TIMEOUT_SECONDS * G_USEC_PER_SEC - now_us;
    if (overdue && (overdue == host->calls || left_us <= 0)) {
        host->excuses_all = true;
        host_kill_locked(host, "a task did not stop when asked");
    } else if (overdue) {
        timer_start(&host->drain_deadline, left_us);
    }
}

static void on_drain_deadline(struct timer *timer)
{
    pthread_mutex_lock(&plugin_lock);
    host_nudge_locked(CONTAINER_OF(timer, struct host, drain_deadline));
    pthread_mutex_unlock(&plugin_lock);
}

/* A host that waited for its turn shares the fate of one that has failed in the meantime. */
static bool is_needless_locked(struct host *host)
{
    const struct version *version = host->version;
    bool backing_off = clock_steady_us() < version->next_start_us;
    if (backing_off && !host->cause)
        host->cause = g_strdup(version->start_error);
    return backing_off || (host->retired && host->calls == 0);
}

static void quit_locked(struct host *host)
{
    host->quitting = true;
    host->dismissed = !host->cause;
    if (host->kind == HOST_IN_DAEMON)
        pthread_cond_signal(&host->local.wanted);
    else if (host->state == HOST_READY)
        host_process_quit_locked(host);
    else
        host_kill_locked(host, "it was no longer needed");
}

static void release_locked(struct host *host)
{
    while (host->twins.head)
        twin_detach_locked(host->twins.head->data);
    g_queue_unlink(&host->version->hosts, &host->in_version);
    g_queue_unlink(&all_hosts, &host->in_all);
    g_free(host->cause);
    g_bytes_unref(host->last_output);
    free(host->local.handlers);
    g_free(host);
}

static void tend(struct message *nudge)
{
    struct host *host = CONTAINER_OF(nudge, struct host, nudge);
    struct version *version = host->version;
    enum { NOTHING, START, LOADED, QUITTING, ENDED, ABANDONED, GONE } step = NOTHING;
    if (stopped)
        return;

    pthread_mutex_lock(&plugin_lock);
    host->nudged = false;
    bool idle = host->retired && host->calls == 0;
    if (host->state == HOST_ENDED) {
        /* A thread that hangs in the daemon keeps its host, but a trial must not wait for it. */
        step = host->local.has_thread ? ABANDONED : idle ? GONE : NOTHING;
    } else if (host->state == HOST_NEW) {
        host->quitting = host->dismissed = is_needless_locked(host);
        step = host->dismissed ? ENDED : start_queue_admit_locked(host) ? START : NOTHING;
        host->state = step == NOTHING ? HOST_NEW : HOST_STARTING;
    } else if (host->kind == HOST_IN_DAEMON && !host->local.has_thread) {
        step = ENDED;
    } else if (idle && !host->quitting) {
        quit_locked(host);
        step = host->state == HOST_READY ? QUITTING : NOTHING;
    } else if (host->state == HOST_STARTING && host->local.handlers && !host->quitting) {
        step = LOADED;
    } else if (host->draining && !host->killed) {
        drain_locked(host);
    }
    int64_t timeout_us = stop_timeout_us();
    if (step == GONE)
        release_locked(host);
    pthread_mutex_unlock(&plugin_lock);

    if (step == START)
        start(host);
    else if (step == LOADED)
        host_loaded(host, host->local.handlers);
    else if (step == QUITTING)
        timer_start(&host->deadline, timeout_us);
    else if (step == ENDED)
        host_ended(host, host->local.module.error);
    else if (step == GONE || step == ABANDONED)
        version_host_gone(version);
}

static void await_local_locked(struct host *host, int64_t deadline_us)
{
    struct timespec until = timespec_from_us(deadline_us);
    while (host->local.has_thread && host->quitting &&
           pthread_cond_clockwait(&host->changed, &plugin_lock, CLOCK_MONOTONIC, &until) == 0)
        continue;
}

/* Frees nothing: a pool thread that could not be stopped may still use its host. */
void hosts_stop(void)
{
    g_autoptr(GPtrArray) hosts = g_ptr_array_new();
    pthread_mutex_lock(&plugin_lock);
    stopped = true;
    for (GList *link = all_hosts.head; link; link = link->next) {
        struct host *host = link->data;
        g_ptr_array_add(hosts, host);
        timer_stop(&host->deadline);
        timer_stop(&host->drain_deadline);
        host->excuses_all = true;
        if (host->calls > 0 && host->kind != HOST_IN_DAEMON)
            host_kill_locked(host, "taskd is stopping");
        else if (host->calls == 0 && !host->quitting && host->state != HOST_ENDED)
            quit_locked(host);
        if (host->state == HOST_NEW ||
            (host->state == HOST_STARTING && host->kind != HOST_IN_DAEMON && !host->process.pid)) {
            host->state = HOST_ENDED;
            host->cause = host->cause ?: g_strdup("taskd is stopping");
        }
        pthread_cond_broadcast(&host->changed);
    }
    int64_t deadline_us = clock_steady_us() + stop_timeout_us();
    for (unsigned i = 0; i < hosts->len; i++)
        await_local_locked(hosts->pdata[i], deadline_us);
    pthread_mutex_unlock(&plugin_lock);

    for (unsigned i = 0; i < hosts->len; i++)
        if (!host_process_await(hosts->pdata[i], deadline_us))
            on_deadline(&((struct host *)hosts->pdata[i])->deadline);
    for (unsigned i = 0; i < hosts->len; i++)
        if (!host_process_await(hosts->pdata[i], deadline_us + G_USEC_PER_SEC))
            host_ended(hosts->pdata[i], NULL);
}
