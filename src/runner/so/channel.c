#include "runner/so/so.h"

void so_post(struct channel *channel, const struct destination *destination)
{
    if (channel->host->kind == HOST_FOR_ONE_THREAD)
        usage_begin(channel, channel->host->plugin_pid);
    slot_server_post(server_of(channel), channel->call, destination);
    if (!call_begin(channel))
        server_of(channel)->slot->cancelled = true;
}

enum call_result so_fail_for_garbage(struct channel *channel)
{
    return call_fail_with_host(channel,
                               "its host sent garbage; the plugin wrote over memory that is not its own");
}

enum call_result so_conclude(struct channel *channel)
{
    enum call_result result;
    usage_end(channel);
    if (!slot_server_read_outcome(server_of(channel), &result))
        return so_fail_for_garbage(channel);
    if (server_of(channel)->slot->outcome.retire_host && channel->host->kind != HOST_IN_DAEMON)
        host_replace(channel->host);
    return result;
}

void so_close_locked(struct channel *channel)
{
    slot_server_close(server_of(channel));
}

pid_t so_task_process_locked(struct channel *channel)
{
    return server_of(channel)->slot->task_process;
}

bool so_progress_locked(struct channel *channel, double *fraction)
{
    double reported = atomic_load_explicit(&server_of(channel)->slot->progress, memory_order_relaxed);
    bool valid = reported >= 0 && reported <= 1;
    if (valid)
        *fraction = reported;
    return valid;
}

const char *so_pending_log_locked(struct channel *channel, size_t *size)
{
    const struct slot *slot = server_of(channel)->slot;
    uint32_t written = slot->log_size;
    *size = written > SLOT_LOG_SIZE ? 0 : written;
    return slot->log;
}
