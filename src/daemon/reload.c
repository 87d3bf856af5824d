#include "daemon/reload.h"

#include <signal.h>
#include <unistd.h>

#include "base/error.h"
#include "base/log.h"
#include "base/watch.h"
#include "daemon/service.h"

#define LOGGER "taskd.config"
#define KEYS_SHOWN 20

static char *const *command_line;
static void (*apply_settings)(const struct settings *);
static struct config *running;
static struct watch *watch;
static char **pending_keys;
static char *problem;
static bool signalled_early;

static char **copy_texts(const GPtrArray *texts)
{
    char **copy = g_new0(char *, texts->len + 1);
    for (unsigned i = 0; i < texts->len; i++)
        copy[i] = g_strdup(texts->pdata[i]);
    return copy;
}

static char *list_keys(const GPtrArray *keys)
{
    GString *list = g_string_new(NULL);
    for (unsigned i = 0; i < MIN(keys->len, KEYS_SHOWN); i++)
        g_string_append_printf(list, "%s%s", i ? ", " : "", (char *)keys->pdata[i]);
    if (keys->len > KEYS_SHOWN)
        g_string_append_printf(list, " and %u more", keys->len - KEYS_SHOWN);
    return g_string_free(list, false);
}

static void log_warnings(const struct config *config)
{
    for (unsigned i = 0; i < config->warnings->len; i++)
        log_warn("%s", (char *)config->warnings->pdata[i]);
}

/* The candidate's paths too: the mend for a refused reload may be made in a file that only it names. */
static void follow_files(const struct config *candidate)
{
    g_autoptr(GPtrArray) paths = g_ptr_array_new();
    GPtrArray *lists[] = {running->folders, running->files, candidate->folders, candidate->files};
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
        g_ptr_array_extend(paths, lists[i], NULL, NULL);
    watch_follow(watch, paths);
}

static void refuse(const struct config *candidate, bool asked)
{
    g_autofree char *earlier = problem;
    problem = config_error_text(candidate);
    if (!asked && g_strcmp0(earlier, problem) == 0)
        return;
    for (unsigned i = 0; i < candidate->errors->len; i++)
        log_error("%s", (char *)candidate->errors->pdata[i]);
    log_error("reload refused: the old configuration stays in force");
    service_note("the last reload was refused");
}

static bool is_news(const struct config *candidate)
{
    g_auto(GStrv) pending = copy_texts(candidate->pending);
    return problem || candidate->changed->len || !g_strv_equal((const char **)pending, reload_pending_keys());
}

static void adopt(struct config *candidate)
{
    g_clear_pointer(&problem, g_free);
    g_strfreev(pending_keys);
    pending_keys = copy_texts(candidate->pending);
    struct config *earlier = running;
    running = candidate;
    apply_settings(running->settings);
    config_free(earlier);

    g_autofree char *changed = list_keys(running->changed);
    g_autofree char *pending = list_keys(running->pending);
    log_info("reloaded: %s", *changed ? changed : "nothing has changed");
    if (*changed)
        log_warnings(running);
    if (*pending)
        log_warn("pending until a restart: %s", pending);
    service_note(*pending ? "some changes need a restart" : NULL);
}

/* What nobody asked for counts only if it is news, since any file in a watched folder may set it off. */
static void reload(bool asked)
{
    struct config *candidate = config_load(command_line, environ, running);
    follow_files(candidate);
    if (candidate->removed_file && !asked)
        g_ptr_array_add(candidate->errors,
                        g_strconcat(candidate->removed_file,
                                    ": the file is gone; restore it, or if you mean it, run `taskd reload`",
                                    NULL));
    if (candidate->errors->len)
        refuse(candidate, asked);
    else if (asked || is_news(candidate))
        adopt(g_steal_pointer(&candidate));
    config_free(candidate);
}

static void on_files_changed(void)
{
    reload(false);
}

char **reload_now(GError **error)
{
    if (!apply_settings) {
        error_set(error, ERROR_UNAVAILABLE,
                  "taskd is stopping; it reads the configuration at its next start");
        return NULL;
    }
    reload(true);
    if (problem) {
        error_set(error, ERROR_INVALID, "%s", problem);
        return NULL;
    }
    return copy_texts(running->changed);
}

void reload_on_signal(void)
{
    if (apply_settings)
        reload(true);
    else
        signalled_early = true;
}

void reload_open(struct config *config, char *const *arguments)
{
    running = config;
    command_line = arguments;
    pending_keys = g_new0(char *, 1);
    g_autofree char *files = list_keys(config->files);
    g_autofree char *profiles = list_keys(config->profiles);
    log_info("configuration: %s%s%s", *files ? files : "no file, so the defaults",
             *profiles ? "; profiles: " : "", profiles);
    log_warnings(config);
}

void reload_start(void (*apply)(const struct settings *))
{
    apply_settings = apply;
    static const char *const suffixes[] = {".yml", ".yaml", ".properties", NULL};
    watch = watch_new(suffixes, WATCH_PATIENT, on_files_changed);
    follow_files(running);
    if (signalled_early)
        kill(getpid(), SIGHUP); /* comes back through the loop, once the start is over */
}

void reload_stop(void)
{
    apply_settings = NULL;
    g_clear_pointer(&watch, watch_free);
}

void reload_close(void)
{
    g_clear_pointer(&running, config_free);
    g_clear_pointer(&pending_keys, g_strfreev);
    g_clear_pointer(&problem, g_free);
}

const struct config *reload_config(void)
{
    return running;
}

const struct settings *reload_settings(void)
{
    return running->settings;
}

const char *reload_problem(void)
{
    return problem;
}

const char *const *reload_pending_keys(void)
{
    return (const char *const *)pending_keys;
}
