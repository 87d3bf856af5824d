/* A call on its pool thread: find the version, get a channel to one of its hosts, and let the runner run it.
 */
#include "base/clock.h"
#include "base/thread.h"
#include "runner/core/host.h"

enum { POSTS_MAX = 4, PROGRAM_START_WAIT_US = 1000000 };

enum call_result call_fail(struct plugin_call *call, enum call_result result, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_free(call->error);
    call->error = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return result;
}

enum call_result call_fail_unstarted(struct plugin_call *call)
{
    return call_fail(call, call->requests & WANTS_KILL ? CALL_KILLED : CALL_FAILED,
                     "asked to stop before it began");
}

enum call_result call_fail_to_open(struct channel *channel)
{
    if (channel->call->requests)
        return call_fail_unstarted(channel->call);
    return call_fail(channel->call, CALL_NO_HOST, "cannot start a thread in the host of %s: %s",
                     channel->host->version->label, g_strerror(channel->open_error));
}

/* NULL while the version backs off after a failed start. */
static struct host *choose_host_locked(struct version *version, bool alone)
{
    bool shares = (version->isolation != ISOLATION_WORKER || version->forks_workers) && !alone;
    if (shares && version->shared)
        return version->shared;
    if (version->spare)
        return g_steal_pointer(&version->spare);
    if (clock_steady_us() < version->next_start_us)
        return NULL;
    return host_new_locked(version, shares ? HOST_FOR_ALL : HOST_FOR_ONE_THREAD);
}

/* Waits while the host starts. Returns CALL_SUCCEEDED if the call may use it. */
static enum call_result await_host_locked(struct plugin_call *call, struct host *host)
{
    /* Without a deadline, every thread of the pool would end up waiting for one slow program. */
    bool gives_up = host->runner->is_program && host->kind == HOST_FOR_ALL;
    int64_t deadline_us = gives_up ? host->made_us + PROGRAM_START_WAIT_US : INT64_MAX;
    call->awaited_host = host;
    while (host->state < HOST_READY && !call->requests &&
           cond_wait_until(&host->changed, &plugin_lock, deadline_us))
        continue;
    call->awaited_host = NULL;
    if (call->requests)
        return call_fail_unstarted(call);
    if (host->was_ready)
        return CALL_SUCCEEDED;
    if (host->state < HOST_READY)
        return call_fail(call, CALL_NO_HOST, "%s is still starting", host->version->label);
    if (host->quit_cleanly)
        return call_fail(call, CALL_NO_HOST, "%s", host->cause);
    return call_fail(call, CALL_NO_HOST, "%s: its host does not start: %s", host->version->path, host->cause);
}

static void leave_host_locked(struct plugin_call *call, struct host *host, struct channel *channel)
{
    if (call->channel)
        call->has_progress = host->runner->progress_locked(channel, &call->progress);
    atomic_store_explicit(&call->channel, NULL, memory_order_relaxed);
    if (channel) {
        channel->call = NULL;
        channel->overdue_since_us = 0;
        channel->stalled = false;
        g_clear_pointer(&channel->reason_at_stop, g_free);
    }
    if (host->kind == HOST_FOR_ONE_THREAD &&
        (!channel || host->version->isolation != ISOLATION_WORKER || start_queue_needs_room_locked()))
        host->retired = true;
    if ((--host->calls == 0 && host->retired) || host->draining)
        host_update_later_locked(host);
}

/* Lets go of the lock while the runner works. */
static enum call_result post_locked(struct plugin_call *call, const struct worker *worker)
{
    struct destination destination;
    struct version *version = offers_find_locked(call, &destination);
    if (!version)
        return call_fail(call, CALL_NO_HANDLER, "no plugin offers the handler %s", call->handler);
    bool watches_memory = false;
    enum call_result result = call->type_settings->max_memory_bytes
                                  ? memory_limit_check(call, version, &watches_memory)
                                  : CALL_SUCCEEDED;
    if (result != CALL_SUCCEEDED)
        return result;
    bool alone = call->alone && version->isolation == ISOLATION_PLUGIN;
    struct channel *channel = alone ? NULL : channel_find_locked(version, worker);
    struct host *host = channel ? channel->host : choose_host_locked(version, alone);
    if (!host)
        return call_fail(call, CALL_NO_HOST, "%s", version->start_error);

    host->calls++;
    result = await_host_locked(call, host);
    if (result == CALL_SUCCEEDED) {
        bool is_new = !channel;
        channel = channel ?: channel_new_locked(host, worker);
        channel->call = call;
        if (watches_memory)
            memory_watch_begin_locked(channel);
        pthread_mutex_unlock(&plugin_lock);
        int failure = is_new ? host->runner->open(channel) : 0;
        if (failure)
            channel->open_error = failure;
        result = failure ? call_fail_to_open(channel) : host->runner->run(channel, &destination);
        pthread_mutex_lock(&plugin_lock);
        if (watches_memory)
            result = memory_watch_end_locked(channel, result);
    }
    leave_host_locked(call, host, channel);
    return result;
}

enum call_result plugin_call_run(struct plugin_call *call, const struct worker *worker)
{
    enum call_result result;
    int posts = 0;
    call->expects_brief = worker->brief;
    call_output_open(call);
    pthread_mutex_lock(&plugin_lock);
    do {
        call->post_again = false;
        plugin_call_clear(call);
        result = post_locked(call, worker);
    } while (call->post_again && ++posts < POSTS_MAX);
    pthread_mutex_unlock(&plugin_lock);
    call_output_close(call);
    return result;
}

bool call_begin(struct channel *channel)
{
    struct plugin_call *call = channel->call;
    const char *label = channel->host->version->label;
    bool first = !*call->plugin;
    if (strcmp(call->plugin, label) != 0)
        memcpy(call->plugin, label, sizeof call->plugin);
    call->channel = channel;
    bool wanted = !call->requests;
    if (call->starting && first)
        call->starting(call);
    return wanted;
}

void host_await_end(struct host *host)
{
    pthread_mutex_lock(&plugin_lock);
    while (host->state != HOST_ENDED)
        pthread_cond_wait(&host->changed, &plugin_lock);
    pthread_mutex_unlock(&plugin_lock);
}

enum call_result call_judge_host_end(struct channel *channel, enum call_phase phase)
{
    struct plugin_call *call = channel->call;
    struct host *host = channel->host;
    host_await_end(host);
    if (call->requests & WANTS_KILL && host->has_survivors)
        return call_fail(call, CALL_FAILED,
                         "it did not stop when asked, and one of its processes could not be killed");
    if (call->requests & WANTS_KILL)
        return call_fail(call, CALL_KILLED, "it did not stop when asked, so its host was killed");
    call->post_again = phase == CALL_POSTED;
    if (call->post_again)
        return call_fail(call, CALL_NO_HOST, "%s: its hosts keep dying: %s", host->version->path,
                         host->cause);
    if (phase == CALL_RUNNING && host->calls_cut_short == 1 && !host->blames_none)
        return call_fail(call, CALL_FAILED, "%s", host->cause);
    return call_fail(call, CALL_INTERRUPTED, "its host ended%s: %.*s",
                     host->blames_none ? " over another task" : "", (int)strcspn(host->cause, "\n"),
                     host->cause);
}

enum call_result call_fail_with_host(struct channel *channel, const char *cause)
{
    struct host *host = channel->host;
    pthread_mutex_lock(&plugin_lock);
    if (host->kind != HOST_IN_DAEMON && host->state != HOST_ENDED) {
        host->blames_none = true;
        host_kill_locked(host, cause);
    }
    pthread_mutex_unlock(&plugin_lock);
    if (host->kind != HOST_IN_DAEMON)
        host_await_end(host);
    return call_fail(channel->call, CALL_FAILED, "%s", cause);
}

void plugin_call_clear(struct plugin_call *call)
{
    g_clear_pointer(&call->result, g_bytes_unref);
    g_clear_pointer(&call->error, g_free);
    g_clear_pointer(&call->log, g_bytes_unref);
    if (call->steps.claimed || call->steps.misuse)
        call_steps_clear(&call->steps);
}

/* Returns the call's channel, if it has begun. */
static struct channel *request_locked(struct plugin_call *call, unsigned requests)
{
    call->requests |= requests;
    if (call->awaited_host)
        pthread_cond_broadcast(&call->awaited_host->changed);
    return call->channel;
}

void plugin_call_stop(struct plugin_call *call)
{
    pthread_mutex_lock(&plugin_lock);
    struct channel *channel = request_locked(call, WANTS_STOP);
    if (channel) {
        channel->reason_at_stop = channel->reason_at_stop ?: call_read_reason(call) ?: g_strdup("");
        channel->host->runner->stop_locked(channel);
    }
    pthread_mutex_unlock(&plugin_lock);
}

bool plugin_call_kill(struct plugin_call *call)
{
    pthread_mutex_lock(&plugin_lock);
    struct channel *channel = request_locked(call, WANTS_STOP | WANTS_KILL);
    struct host *host = channel ? channel->host : NULL;
    bool killable = !host || host->kind != HOST_IN_DAEMON;
    if (host && killable && host->state != HOST_ENDED &&
        !(host->runner->kill_locked && host->runner->kill_locked(channel))) {
        channel->overdue_since_us = channel->overdue_since_us ?: clock_steady_us();
        host->draining = true;
        host_retire_locked(host);
    }
    pthread_mutex_unlock(&plugin_lock);
    return killable;
}

bool plugin_call_progress(struct plugin_call *call, double *fraction)
{
    pthread_mutex_lock(&plugin_lock);
    struct channel *channel = call->channel;
    bool known = channel ? channel->host->runner->progress_locked(channel, fraction) : call->has_progress;
    if (known && !channel)
        *fraction = call->progress;
    pthread_mutex_unlock(&plugin_lock);
    return known;
}

static char *explain_locked(struct channel *channel)
{
    const struct host *host = channel->host;
    if ((!channel->overdue_since_us && !host->has_survivors) || channel_explains_delay_locked(channel))
        return call_read_reason(channel->call);
    if (host->has_survivors)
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
    char *reason = call->channel ? explain_locked(call->channel) : NULL;
    pthread_mutex_unlock(&plugin_lock);
    return reason;
}

GBytes *plugin_call_read_log(struct plugin_call *call)
{
    pthread_mutex_lock(&plugin_lock);
    pthread_mutex_lock(&call->output.lock);
    struct channel *channel = call->channel;
    const struct runner *runner = channel ? channel->host->runner : NULL;
    size_t size = 0;
    const char *pending =
        runner && runner->pending_log_locked ? runner->pending_log_locked(channel, &size) : "";
    /* A call that has just ended still shows as running until the loop hears of it. */
    GBytes *log = call->log ? g_bytes_ref(call->log) : task_log_read(&call->output.log, pending, size);
    pthread_mutex_unlock(&call->output.lock);
    pthread_mutex_unlock(&plugin_lock);
    return log;
}
