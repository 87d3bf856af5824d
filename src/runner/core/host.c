/* The life of a host: new, starting, ready, ended. A retired one is asked to end after its last call. */
#include "runner/core/host.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "base/units.h"
#include "host/runtime/module.h"

/* How long the other tasks of a shared host may hold off its kill. */
#define DRAIN_TIMEOUT_SECONDS 60

pthread_mutex_t plugin_lock = PTHREAD_MUTEX_INITIALIZER;

static GQueue all_hosts;
static bool stopped; /* the loop looks at hosts no more */

static void update(struct message *message);
static void on_deadline(struct timer *timer);
static void on_drain_deadline(struct timer *timer);

struct host *host_new_locked(struct version *version, enum host_kind kind)
{
    const struct runner *runner = kind == HOST_IN_DAEMON ? version->runner->in_daemon : version->runner;
    struct host *host = g_malloc0(runner->host_size);
    *host = (struct host){
        .runner = runner,
        .version = version,
        .kind = kind,
        .made_us = clock_steady_us(),
        .deadline.fire = on_deadline,
        .drain_deadline.fire = on_drain_deadline,
        .changed = PTHREAD_COND_INITIALIZER,
        .in_version.data = host,
        .in_all.data = host,
        .update.deliver = update,
        .process = {.supervisor = -1, .control = -1},

    };
    g_queue_push_tail_link(&version->hosts, &host->in_version);
    g_queue_push_tail_link(&all_hosts, &host->in_all);
    if (kind != HOST_FOR_ONE_THREAD)
        version->shared = host;
    host_update_later_locked(host);
    return host;
}

void host_update_later_locked(struct host *host)
{
    if (!host->update_posted && !stopped)
        loop_post(&host->update);
    host->update_posted = true;
}

void host_retire_locked(struct host *host)
{
    host->retired = true;
    if (host->version->shared == host)
        host->version->shared = NULL;
    if (host->version->spare == host)
        host->version->spare = NULL;
    host_update_later_locked(host);
}

void host_replace(struct host *host)
{
    pthread_mutex_lock(&plugin_lock);
    bool first = !host->retired;
    host->version->restarts += first;
    host_retire_locked(host);
    pthread_mutex_unlock(&plugin_lock);
    if (first)
        log_debug("replacing a host of %s: it is over max-memory, or a task left processes in it",
                  host->version->label);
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
        host->runner->unload_locked(host);
    else
        host_process_kill_locked(host);
}

static bool are_valid_names(char **handlers)
{
    for (char **name = handlers; *name; name++)
        if (!handler_name_is_valid(*name) || g_strv_contains((const char *const *)name + 1, *name))
            return false;
    return *handlers;
}

void host_loaded(struct host *host, char **handlers)
{
    struct version *version = host->version;
    bool valid = are_valid_names(handlers) && host->state == HOST_STARTING;
    pthread_mutex_lock(&plugin_lock);
    if (!valid)
        host_kill_locked(host, "its host sent garbage");
    else if (!version->handlers)
        version->handlers = g_strdupv(handlers);
    else if (!g_strv_equal((const char *const *)version->handlers, (const char *const *)handlers))
        host_kill_locked(host, "it registers other handlers than when it first started; they must not vary");
    bool ready = !host->killed;
    if (ready) {
        host->state = HOST_READY;
        host->was_ready = true;
        start_queue_update_locked(host);
        pthread_cond_broadcast(&host->changed);
    }
    pthread_mutex_unlock(&plugin_lock);
    if (ready) {
        timer_stop(&host->deadline);
        version_host_ready(host);
    }
}

/* Returns the calls that have a `host_died`. They stay valid for this turn, since only the loop clears them.
 */
static GPtrArray *tell_channels_locked(struct host *host)
{
    GPtrArray *calls = g_ptr_array_new();
    for (GList *link = host->channels.head; link; link = link->next) {
        struct channel *channel = link->data;
        if (!channel->call || !channel->call->channel)
            continue;
        g_autofree char *crash = NULL;
        enum call_phase phase = host->runner->host_ended_locked(channel, &crash);
        host->calls_cut_short += phase == CALL_RUNNING;
        host->blames_none |= crash != NULL;
        if (channel->call->host_died && phase != CALL_FINISHED)
            g_ptr_array_add(calls, channel->call);
        if (crash && !host->killed) {
            g_free(host->cause);
            host->cause = g_steal_pointer(&crash);
        }
    }
    return calls;
}

void host_ended(struct host *host, const char *cause)
{
    timer_stop(&host->deadline);
    timer_stop(&host->drain_deadline);
    pthread_mutex_lock(&plugin_lock);
    host_process_release_locked(host);
    if (!host->cause)
        host->cause = g_strdup(cause);
    if (host->runner->release_locked)
        host->runner->release_locked(host);
    host->state = HOST_ENDED;
    g_autoptr(GPtrArray) calls = tell_channels_locked(host);
    start_queue_update_locked(host);
    if (host->cause_may_pass)
        hosts_retire_idle_locked(UINT_MAX);
    version_host_ended_locked(host);
    host_retire_locked(host);
    bool expected = host->quit_cleanly || stopped || host->version->on_trial ||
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
        log_warn("a host of %s %s: %.*s", host->version->label,
                 host->was_ready ? "has ended" : "did not start", (int)strcspn(host->cause, "\n"),
                 host->cause);
    for (unsigned i = 0; i < calls->len; i++)
        ((struct plugin_call *)calls->pdata[i])->host_died(calls->pdata[i]);
}

static void on_deadline(struct timer *timer)
{
    struct host *host = CONTAINER_OF(timer, struct host, deadline);
    pthread_mutex_lock(&plugin_lock);
    bool loading = host->state == HOST_STARTING;
    bool quit_cleanly = host->quit_cleanly;
    bool is_program = host->runner->is_program;
    g_autofree char *limit = duration_format(host->version->start_timeout_ms);
    g_autofree char *too_slow =
        g_strdup_printf("it did not finish loading within %s; %s", limit,
                        is_program ? "if it needs longer to say hello, raise its start-timeout"
                                   : "its constructors and TASKD_PLUGIN function must return sooner");
    bool cut_off = host->launcher && host->process.pid && !host->control_source;
    host_kill_locked(host, loading && !cut_off ? too_slow
                           : is_program        ? "it closed its control connection"
                                               : "the plugin cut its host off from taskd");
    pthread_mutex_unlock(&plugin_lock);
    if (quit_cleanly && !loading)
        log_warn("%s did not stop within %ds; %s sooner", host->version->label, STOP_TIMEOUT_SECONDS,
                 is_program ? "after SIGTERM it must exit" : "its stop hook must return");
    if (host->kind == HOST_IN_DAEMON)
        host_ended(host, NULL);
}

void host_start_failed(struct host *host, const char *verb, const char *object, int error_number)
{
    g_autofree char *cause = g_strdup_printf("cannot %s %s: %s", verb, object, g_strerror(error_number));
    host->cause_may_pass = true;
    host_ended(host, cause);
}

/* Longer with many hosts, since they may all be ending at once on the same processors. */
static int64_t stop_timeout_us(void)
{
    enum { EACH_HOST_US = 2000 };
    return (int64_t)STOP_TIMEOUT_SECONDS * G_USEC_PER_SEC + (int64_t)all_hosts.length * EACH_HOST_US;
}

/* Kills the host once only overdue calls are left in it, or one of them has been overdue too long. */
static void drain_locked(struct host *host)
{
    unsigned overdue = 0;
    unsigned stalled = 0;
    int64_t now_us = clock_steady_us();
    int64_t oldest_us = now_us;
    for (GList *link = host->channels.head; link; link = link->next) {
        struct channel *channel = link->data;
        overdue += channel->overdue_since_us != 0;
        stalled += channel->stalled && !channel->overdue_since_us;
        if (channel->overdue_since_us && !channel_explains_delay_locked(channel))
            oldest_us = MIN(oldest_us, channel->overdue_since_us);
    }
    int64_t left_us = oldest_us + (int64_t)DRAIN_TIMEOUT_SECONDS * G_USEC_PER_SEC - now_us;
    if (overdue && (overdue + stalled == host->calls || left_us <= 0)) {
        host->blames_none = true;
        host_kill_locked(host, "a task did not stop when asked");
    } else if (overdue) {
        timer_start(&host->drain_deadline, left_us);
    }
}

static void on_drain_deadline(struct timer *timer)
{
    pthread_mutex_lock(&plugin_lock);
    host_update_later_locked(CONTAINER_OF(timer, struct host, drain_deadline));
    pthread_mutex_unlock(&plugin_lock);
}

/* A host need not start if nobody waits for it any more, or if another of its version has just failed. */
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
    host->quit_cleanly = !host->cause;
    if (host->kind == HOST_IN_DAEMON || host->state == HOST_READY)
        host->runner->unload_locked(host);
    else
        host_kill_locked(host, "it was no longer needed");
}

static void release_locked(struct host *host)
{
    while (host->channels.head)
        channel_detach_locked(host->channels.head->data);
    g_queue_unlink(&host->version->hosts, &host->in_version);
    g_queue_unlink(&all_hosts, &host->in_all);
    g_free(host->cause);
    g_bytes_unref(host->last_output);
    g_strfreev(host->handlers);
    g_free(host);
}

static void update(struct message *message)
{
    struct host *host = CONTAINER_OF(message, struct host, update);
    struct version *version = host->version;
    enum { NOTHING, START, LOADED, QUITTING, ENDED, ABANDONED, GONE } step = NOTHING;
    if (stopped)
        return;

    pthread_mutex_lock(&plugin_lock);
    host->update_posted = false;
    bool idle = host->retired && host->calls == 0;
    if (host->state == HOST_ENDED) {
        /* A thread that hangs in the daemon keeps its host, but a trial must not wait for it. */
        step = host->has_thread ? ABANDONED : idle ? GONE : NOTHING;
    } else if (host->state == HOST_NEW) {
        host->quitting = host->quit_cleanly = is_needless_locked(host);
        step = host->quit_cleanly ? ENDED : start_queue_admit_locked(host) ? START : NOTHING;
        host->state = step == NOTHING ? HOST_NEW : HOST_STARTING;
    } else if (host->kind == HOST_IN_DAEMON && !host->has_thread) {
        step = ENDED;
    } else if (idle && !host->quitting) {
        quit_locked(host);
        step = host->state == HOST_READY ? QUITTING : NOTHING;
    } else if (host->state == HOST_STARTING && host->handlers && !host->quitting) {
        step = LOADED;
    } else if (host->draining && !host->killed) {
        drain_locked(host);
    }
    int64_t timeout_us = stop_timeout_us();
    if (step == GONE)
        release_locked(host);
    pthread_mutex_unlock(&plugin_lock);

    if (step == START || step == QUITTING)
        timer_start(&host->deadline, step == START ? version->start_timeout_ms * 1000 : timeout_us);
    if (step == START)
        host->runner->load(host);
    else if (step == LOADED)
        host_loaded(host, host->handlers);

    else if (step == ENDED)
        host_ended(host, "");
    else if (step == GONE || step == ABANDONED)
        version_host_gone(version);
}

static void await_unloading_locked(struct host *host, int64_t deadline_us)
{
    while (host->has_thread && host->quitting && cond_wait_until(&host->changed, &plugin_lock, deadline_us))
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
        host->blames_none = true;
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
        await_unloading_locked(hosts->pdata[i], deadline_us);
    pthread_mutex_unlock(&plugin_lock);

    for (unsigned i = 0; i < hosts->len; i++)
        if (!host_process_await(hosts->pdata[i], deadline_us))
            on_deadline(&((struct host *)hosts->pdata[i])->deadline);
    for (unsigned i = 0; i < hosts->len; i++)
        if (!host_process_await(hosts->pdata[i], deadline_us + G_USEC_PER_SEC))
            host_ended(hosts->pdata[i], NULL);
}
