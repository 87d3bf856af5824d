/*
 * A version's trial is its first load in a host. Under `plugin` isolation that host goes on to serve. Under
 * `none` it ends first, so that what the plugin holds is free again, and then the daemon loads the copy
 * itself.
 */
#include "base/clock.h"
#include "base/error.h"
#include "host/runtime/wire.h"
#include "runner/core/host.h"

#define PROGRAM_START_TIMEOUT_MS 60000
#define BACK_OFF_FIRST_US 100000
#define BACK_OFF_MAX_US 30000000

const char *daemon_url;

/* Takes little from the daemon's own environment, which may hold secrets. */
static char **host_environment(const GArray *configured, const char *library_path)
{
    static const char *const kept[] = {"PATH",   "HOME", "USER",  "LOGNAME",       "LANG",         "LANGUAGE",
                                       "TMPDIR", "TZ",   "TZDIR", "SSL_CERT_FILE", "SSL_CERT_DIR", NULL};
    g_auto(GStrv) names = g_listenv();
    char **environment = g_new0(char *, 1);
    for (char **name = names; *name; name++)
        if (g_strv_contains(kept, *name) || g_str_has_prefix(*name, "LC_"))
            environment = g_environ_setenv(environment, *name, g_getenv(*name), true);
    if (daemon_url)
        environment = g_environ_setenv(environment, "TASKD_URL", daemon_url, true);

    const char *general_path = g_getenv("LD_LIBRARY_PATH");
    for (unsigned i = 0; i < configured->len; i++) {
        const struct setting *variable = &g_array_index(configured, struct setting, i);
        bool is_path = g_str_equal(variable->name, "LD_LIBRARY_PATH");
        if (is_path)
            general_path = variable->value;
        environment = g_environ_setenv(environment, is_path ? HOST_LIBRARY_PATH_VARIABLE : variable->name,
                                       variable->value, true);
    }
    /* To the loader, an empty item means the working directory. */
    if (general_path && !*general_path)
        general_path = NULL;
    g_autofree char *path =
        library_path ? g_strjoin(":", library_path, general_path, NULL) : g_strdup(general_path);
    return path ? g_environ_setenv(environment, "LD_LIBRARY_PATH", path, true) : environment;
}

GBytes *settings_as_pairs(const GArray *settings)
{
    GString *pairs = g_string_new("");
    for (unsigned i = 0; i < settings->len; i++) {
        const struct setting *setting = &g_array_index(settings, struct setting, i);
        g_string_append_printf(pairs, "%s%c%s%c", setting->name, '\0', setting->value ?: "", '\0');
    }
    return g_string_free_to_bytes(pairs);
}

void version_set_limits(struct version *version, const struct plugin_settings *settings)
{
    pthread_mutex_lock(&plugin_lock);
    version->max_memory_bytes = settings->max_memory_bytes;
    version->start_timeout_ms = settings->start_timeout_ms
                                    ?: version->runner->is_program ? PROGRAM_START_TIMEOUT_MS
                                                                   : LOAD_TIMEOUT_SECONDS * 1000;
    pthread_mutex_unlock(&plugin_lock);
}

struct version *version_try(const struct version *draft, const struct settings *all_settings)
{
    struct version *version = g_memdup2(draft, sizeof *draft);
    const struct plugin_settings *settings = version->configured;
    version->all_settings = settings_ref(all_settings);

    version->isolation = settings->isolation;
    version->settings = settings_as_pairs(settings->settings);
    version->environment = host_environment(settings->env, version->file.library_path);
    for (char **variable = version->file.variables; variable && *variable; variable++) {
        g_auto(GStrv) parts = g_strsplit(*variable, "=", 2);
        version->environment = g_environ_setenv(version->environment, parts[0], parts[1], true);
    }
    version_set_limits(version, settings);
    version->on_trial = true;
    version->hash = version->hash ?: g_strdup(version->file.hash);
    const char *name = version->name;
    const char *cut;
    g_utf8_validate_len(name, MIN(strlen(name), sizeof version->label - sizeof "@123456"), &cut);
    g_snprintf(version->label, sizeof version->label, "%.*s@%.6s", (int)(cut - name), name, version->hash);

    pthread_mutex_lock(&plugin_lock);
    host_new_locked(version, version->isolation == ISOLATION_PLUGIN ? HOST_FOR_ALL : HOST_FOR_ONE_THREAD);
    pthread_mutex_unlock(&plugin_lock);
    return version;
}

static void version_free(struct version *version)
{
    plugin_file_clear(&version->file);
    g_bytes_unref(version->settings);
    settings_unref(version->all_settings);
    cJSON_Delete(version->declared);
    g_free(version->last_logged);
    g_strfreev(version->environment);
    g_strfreev(version->handlers);
    g_clear_error(&version->trial_error);
    g_free(version->start_error);
    g_free(version->path);
    g_free(version->hash);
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
    if (version->spare)
        host_retire_locked(version->spare);
    pthread_mutex_unlock(&plugin_lock);
}

static bool are_same_settings(const GArray *a, const GArray *b)
{
    g_autoptr(GBytes) first = settings_as_pairs(a), second = settings_as_pairs(b);
    return g_bytes_equal(first, second);
}

static bool are_same_lists(char **a, char **b)
{
    return a && b ? g_strv_equal((const char *const *)a, (const char *const *)b) : a == b;
}

bool plugin_settings_match(const struct plugin_settings *own, const struct plugin_settings *settings,
                           bool is_program)
{
    return own->isolation == settings->isolation && are_same_settings(own->settings, settings->settings) &&
           are_same_settings(own->env, settings->env) && are_same_lists(own->command, settings->command) &&
           (!is_program || (g_strcmp0(own->directory, settings->directory) == 0 &&
                            are_same_lists(own->watch, settings->watch)));
}

bool version_is_current(const struct version *version, const struct plugin_settings *settings)
{
    return plugin_settings_match(version->configured, settings, version->runner->is_program);
}

void version_settle_isolation(struct host *host, bool shared)
{
    struct version *version = host->version;
    if (version->isolation != ISOLATION_UNSET)
        return;
    pthread_mutex_lock(&plugin_lock);
    version->isolation = shared ? ISOLATION_PLUGIN : ISOLATION_WORKER;
    if (shared && !host->retired) {
        host->kind = HOST_FOR_ALL;
        version->shared = host;
    }
    pthread_mutex_unlock(&plugin_lock);
}

static void end_trial(struct version *version)
{
    version->on_trial = false;
    version->changed(version);
}

void version_host_ready(struct host *host)
{
    struct version *version = host->version;
    pthread_mutex_lock(&plugin_lock);
    g_clear_pointer(&version->start_error, g_free);
    version->back_off_us = version->next_start_us = 0;
    bool unused = version->on_trial && host->kind == HOST_FOR_ONE_THREAD && !host->retired;
    if (unused && version->runner->is_program)
        version->spare = host;
    else if (unused)
        host_retire_locked(host);
    pthread_mutex_unlock(&plugin_lock);
    if (version->on_trial && !version->retired &&
        (version->isolation != ISOLATION_NONE || host->kind == HOST_IN_DAEMON))
        end_trial(version);
}

void version_host_ended_locked(struct host *host)
{
    struct version *version = host->version;
    if (host->quit_cleanly)
        return;
    if (host->was_ready && !version->on_trial) {
        version->restarts++;
    } else if (version->on_trial) {
        g_clear_error(&version->trial_error);
        error_set(&version->trial_error, host->cause_may_pass ? ERROR_SYSTEM : ERROR_INVALID, "%s",
                  host->cause);
    } else if (clock_steady_us() >= version->next_start_us) {
        g_free(version->start_error);
        version->start_error = g_strdup_printf("%s: its host does not start: %s", version->path, host->cause);
        version->back_off_us = CLAMP(version->back_off_us * 2, BACK_OFF_FIRST_US, BACK_OFF_MAX_US);
        version->next_start_us = clock_steady_us() + version->back_off_us;
    }
}

void version_host_gone(struct version *version)
{
    pthread_mutex_lock(&plugin_lock);
    bool unused = version->hosts.length == 0;
    bool failing = version->start_error;
    if (version->on_trial && !version->retired && !version->trial_error) {
        INVARIANT(version->isolation == ISOLATION_NONE && version->handlers);
        host_new_locked(version, HOST_IN_DAEMON);
    }
    pthread_mutex_unlock(&plugin_lock);
    if (version->retired && unused)
        version_free(version);
    else if (version->on_trial && !version->retired && version->trial_error)
        end_trial(version);
    else if (failing && !version->retired)
        version->changed(version);
}
