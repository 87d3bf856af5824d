/* A pool thread keeps one channel to each version that it has called. */
#include "runner/core/host.h"

static _Thread_local struct channel *own_channels;

struct channel *channel_new_locked(struct host *host, const struct worker *worker)
{
    struct channel *channel = g_malloc0(host->runner->channel_size);
    channel->made_for = (struct worker){.nice = worker->nice, .stack_bytes = worker->stack_bytes};
    g_strlcpy(channel->made_for.name, worker->name, sizeof channel->made_for.name);
    channel->next_of_thread = own_channels;
    channel->host = host;
    channel->in_host.data = channel;
    g_queue_push_tail_link(&host->channels, &channel->in_host);
    return own_channels = channel;
}

void channel_detach_locked(struct channel *channel)
{
    struct host *host = channel->host;
    if (!host)
        return;
    host->runner->close_locked(channel);
    channel->host = NULL;
    g_queue_unlink(&host->channels, &channel->in_host);
    if (host->kind == HOST_FOR_ONE_THREAD && !host->retired)
        host_retire_locked(host);
}

bool channel_explains_delay_locked(struct channel *channel)
{
    g_autofree char *reason = call_read_reason(channel->call);
    return reason && g_strcmp0(reason, channel->reason_at_stop) != 0;
}

static void drop_locked(struct channel **link)
{
    struct channel *channel = *link;
    *link = channel->next_of_thread;
    channel_detach_locked(channel);
    g_free(channel);
}

void plugin_thread_ends(void)
{
    pthread_mutex_lock(&plugin_lock);
    while (own_channels)
        drop_locked(&own_channels);
    pthread_mutex_unlock(&plugin_lock);
}

static bool suits(const struct channel *channel, const struct worker *worker)
{
    const struct worker *model = &channel->made_for;
    return model->nice == worker->nice && model->stack_bytes == worker->stack_bytes &&
           strcmp(model->name, worker->name) == 0;
}

struct channel *channel_find_locked(const struct version *version, const struct worker *worker)
{
    for (struct channel **link = &own_channels; *link;) {
        struct channel *channel = *link;
        if (!channel->host || channel->host->retired || channel->open_error ||
            (channel->host->version == version && !suits(channel, worker)))
            drop_locked(link);
        else if (channel->host->version == version)
            return channel;
        else
            link = &channel->next_of_thread;
    }
    return NULL;
}
