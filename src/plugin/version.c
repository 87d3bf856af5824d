/*
 * A version's trial is its first load in a host. Under `plugin` isolation that host goes on to serve. Under
 * `none` it ends first, so that what the plugin holds is free again, and then the daemon loads the copy
 * itself.
 */
#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "plugin/internal.h"
#include "plugin/plugin.h"

#define BACK_OFF_FIRST_US 100000
#define BACK_OFF_MOST_US 30000000

static enum isolation isolation_of(const struct plugin_settings *settings)
{
    return settings->isolation == ISOLATION_UNSET ? ISOLATION_PLUGIN : settings->isolation;
}

struct version *version_try(const struct plugin_settings *settings, const char *name, const char *path,
                            struct plugin_file *file, void (*judged)(struct version *), void *owner)
{
    struct version *version = g_new(struct version, 1);
    *version = (struct version){
        .name = name,
        .path = g_strdup(path),
        .file = *file,
        .isolation = isolation_of(settings),
        .settings = settings_as_pairs(settings->settings),
        .max_memory_bytes = settings->max_memory_bytes,
        .on_trial = true,
        .judged = judged,
        .owner = owner,
    };
    *file = (struct plugin_file){0};
    const char *cut;
    g_utf8_validate_len(name, MIN(strlen(name), sizeof version->label - sizeof "@123456"), &cut);
    g_snprintf(version->label, sizeof version->label, "%.*s@%.6s", (int)(cut - name), name,
               version->file.hash);

    pthread_mutex_lock(&plugin_lock);
    host_new_locked(version, version->isolation == ISOLATION_PLUGIN ? HOST_FOR_ALL : HOST_FOR_ONE_THREAD);
    pthread_mutex_unlock(&plugin_lock);
    return version;
}

static void version_free(struct version *version)
{
    plugin_file_clear(&version->file);
    g_bytes_unref(version->settings);
    g_strfreev(version->handlers);
    g_clear_error(&version->trial_error);
    g_free(version->start_error);
    g_free(version->path);
    g_free(version);
}

void version_retire(struct version *version)
{
    if (!version)
        return;
    pthread_mutex_lock(&plugin_lock);
    version->retired = true;
    for (GList *link = version->hosts.head; link; link = link->next)
        host_retire_locked(link->data);
    bool unused = version->hosts.length == 0;
    pthread_mutex_unlock(&plugin_lock);
    if (unused)
        version_free(version);
}

void version_rest(struct version *version)
{
    pthread_mutex_lock(&plugin_lock);
    if (version->shared && version->shared->kind == HOST_FOR_ALL)
        host_retire_locked(version->shared);
    pthread_mutex_unlock(&plugin_lock);
}

bool version_is_current(const struct version *version, const struct plugin_settings *settings)
{
    g_autoptr(GBytes) pairs = settings_as_pairs(settings->settings);
    return version->isolation == isolation_of(settings) && g_bytes_equal(version->settings, pairs);
}

bool version_accepts_handlers(struct version *version, char **handlers)
{
    if (!version->handlers)
        version->handlers = g_strdupv(handlers);
    return g_strv_equal((const char *const *)version->handlers, (const char *const *)handlers);
}

static void end_trial(struct version *version)
{
    version->on_trial = false;
    version->judged(version);
}

void version_host_ready(struct host *host)
{
    struct version *version = host->version;
    pthread_mutex_lock(&plugin_lock);
    g_clear_pointer(&version->start_error, g_free);
    version->back_off_us = version->next_start_us = 0;
    if (version->on_trial && host->kind == HOST_FOR_ONE_THREAD)
        host_retire_locked(host);
    pthread_mutex_unlock(&plugin_lock);
    if (version->on_trial && !version->retired &&
        (version->isolation != ISOLATION_NONE || host->kind == HOST_IN_DAEMON))
        end_trial(version);
}

void version_host_ended_locked(struct host *host)
{
    struct version *version = host->version;
    if (host->dismissed)
        return;
    if (host->served && !version->on_trial) {
        version->restarts++;
    } else if (version->on_trial) {
        g_clear_error(&version->trial_error);
        error_set(&version->trial_error, host->cause_may_pass ? ERROR_SYSTEM : ERROR_INVALID, "%s",
                  host->cause);
    } else if (clock_steady_us() >= version->next_start_us) {
        g_free(version->start_error);
        version->start_error = g_strdup_printf("%s: its host does not start: %s", version->path, host->cause);
        version->back_off_us = CLAMP(version->back_off_us * 2, BACK_OFF_FIRST_US, BACK_OFF_MOST_US);
        version->next_start_us = clock_steady_us() + version->back_off_us;
        registry_look_again_at(clock_steady_us()); /* the cause may be a lost copy */
    }
}

void version_host_gone(struct version *version)
{
    pthread_mutex_lock(&plugin_lock);
    bool unused = version->hosts.length == 0;
    if (version->on_trial && !version->retired && !version->trial_error) {
        INVARIANT(version->isolation == ISOLATION_NONE && version->handlers);
        host_new_locked(version, HOST_IN_DAEMON);
    }
    pthread_mutex_unlock(&plugin_lock);
    if (version->retired && unused)
        version_free(version);
    else if (version->on_trial && !version->retired && version->trial_error)
        end_trial(version);
}
