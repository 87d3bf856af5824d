/* Isolation `none`. A thread of its own starts and stops the plugin, so that neither can hold up the loop. */
#include <dlfcn.h>
#include <errno.h>

#include "runner/so/so.h"

struct local_host {
    struct host host;
    struct module module;
};

/*
 * The daemon's search path is fixed, and $ORIGIN of the copy leads nowhere, but the loader takes a library
 * that is already there by its soname. Last first, as a library is linked before those that it needs.
 */
static void load_own_libraries(char **paths)
{
    for (unsigned i = g_strv_length(paths); i-- > 0;)
        dlopen(paths[i], RTLD_LAZY | RTLD_LOCAL);
}

static void *load_and_unload(void *argument)
{
    struct host *host = argument;
    const struct version *version = host->version;
    struct module *module = &((struct local_host *)host)->module;
    pthread_setname_np(pthread_self(), "taskd-plugin");
    struct pairs settings;
    settings.bytes = (char *)g_bytes_get_data(version->settings, &settings.size);
    load_own_libraries(version->file.own_libraries);
    char *handlers = module_start(module, version->file.copy, settings) ? module_list_handlers(module) : NULL;

    pthread_mutex_lock(&plugin_lock);
    host->handlers = handlers ? g_strsplit(g_strchomp(handlers), "\n", -1) : NULL;
    if (!handlers && !host->cause)
        host->cause = g_strdup(module->error);
    host_update_later_locked(host);
    while (handlers && !host->quitting && !host->killed)
        pthread_cond_wait(&host->changed, &plugin_lock);
    pthread_mutex_unlock(&plugin_lock);

    free(handlers);
    module_stop(module);
    if (module->library && version->file.can_unload)
        dlclose(module->library);

    pthread_mutex_lock(&plugin_lock);
    host->has_thread = false;
    host_update_later_locked(host);
    pthread_cond_broadcast(&host->changed);
    pthread_mutex_unlock(&plugin_lock);
    return NULL;
}

static void load(struct host *host)
{
    pthread_t thread;
    pthread_mutex_lock(&plugin_lock);
    int failure = pthread_create(&thread, NULL, load_and_unload, host);
    host->has_thread = !failure;
    pthread_mutex_unlock(&plugin_lock);
    if (failure)
        host_start_failed(host, "start", "a thread to load it", failure);
    else
        pthread_detach(thread);
}

static void unload_locked(struct host *host)
{
    pthread_cond_broadcast(&host->changed);
}

static int open_channel(struct channel *channel)
{
    if (!slot_server_open(server_of(channel), -1))
        return errno;
    slot_server_run_here(server_of(channel), &((struct local_host *)channel->host)->module);
    return 0;
}

static enum call_result run(struct channel *channel, const struct destination *destination)
{
    so_post(channel, destination);
    run_request(server_of(channel)->run);
    enum call_result result = so_conclude(channel);
    slot_server_finish(server_of(channel));
    return result;
}

static void stop_locked(struct channel *channel)
{
    server_of(channel)->slot->cancelled = true;
    run_interrupt(server_of(channel)->run);
}

const struct runner so_in_daemon_runner = {
    .host_size = sizeof(struct local_host),
    SO_CHANNEL_OPERATIONS,
    .load = load,
    .unload_locked = unload_locked,
    .open = open_channel,
    .run = run,
    .stop_locked = stop_locked,
};
