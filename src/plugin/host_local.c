/* Isolation `none`. A thread of its own starts and stops the plugin, so that neither can hold up the loop. */
#include <dlfcn.h>

#include "base/error.h"
#include "plugin/internal.h"

/*
 * The daemon's search path is fixed, and $ORIGIN of the copy leads nowhere, but the loader takes a library
 * that is already there by its soname. Last first, as a library is linked before those that it needs.
 */
static void load_own_libraries(char **paths)
{
    for (unsigned i = g_strv_length(paths); i-- > 0;)
        dlopen(paths[i], RTLD_LAZY | RTLD_LOCAL);
}

static void *keep(void *argument)
{
    struct host *host = argument;
    const struct version *version = host->version;
    struct module *module = &host->local.module;
    pthread_setname_np(pthread_self(), "taskd-plugin");
    struct pairs settings;
    settings.bytes = (char *)g_bytes_get_data(version->settings, &settings.size);
    load_own_libraries(version->file.own_libraries);
    char *handlers = module_start(module, version->file.copy, settings) ? module_list_handlers(module) : NULL;

    pthread_mutex_lock(&plugin_lock);
    host->local.handlers = handlers;
    host_nudge_locked(host);
    while (handlers && !host->quitting && !host->killed)
        pthread_cond_wait(&host->local.wanted, &plugin_lock);
    pthread_mutex_unlock(&plugin_lock);

    module_stop(module);
    if (module->library && version->file.can_unload)
        dlclose(module->library);

    pthread_mutex_lock(&plugin_lock);
    host->local.has_thread = false;
    host_nudge_locked(host);
    pthread_cond_broadcast(&host->changed);
    pthread_mutex_unlock(&plugin_lock);
    return NULL;
}

bool host_local_start(struct host *host, GError **error)
{
    pthread_t thread;
    pthread_mutex_lock(&plugin_lock);
    int failure = pthread_create(&thread, NULL, keep, host);
    host->local.has_thread = !failure;
    pthread_mutex_unlock(&plugin_lock);
    if (failure)
        return error_set(error, ERROR_SYSTEM, "cannot start a thread to load it: %s", g_strerror(failure));
    pthread_detach(thread);
    return true;
}
