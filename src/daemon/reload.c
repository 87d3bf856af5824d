/*
 * The files are read and checked on a helper thread, one load at a time, and the outcome is applied on the
 * loop. All who ask during a load share the next one, since their edits may be newer than what it has read.
 */
#include "daemon/reload.h"

#include <unistd.h>

#include "actuator/actuator.h"
#include "base/error.h"
#include "base/log.h"
#include "base/watch.h"
#include "base/work_queue.h"
#include "daemon/service.h"

#define LOGGER "taskd.config"
#define KEYS_SHOWN 20

struct demand {
    bool wanted;
    bool by_hand;
    GQueue callers; /* for actuator_reloaded */
};

static char *const *command_line;
static reload_apply *apply_settings;
static const struct config *running;
static const struct config *in_force; /* `running`, with what the handlers declare */
static GPtrArray *declared;
static struct config *loaded; /* the helper thread's, until it is done */
static struct demand current, next;
static struct watch *watch;
static char *problem;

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

/* The candidate's paths too: the fix for a refused reload may be made in a file that only it names. */
static void follow_files(const struct config *candidate)
{
    g_autoptr(GPtrArray) paths = g_ptr_array_new();
    GPtrArray *lists[] = {running->folders, running->files, candidate->folders, candidate->files};
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
        g_ptr_array_extend(paths, lists[i], NULL, NULL);
    watch_follow(watch, paths);
}

static void refuse(const struct config *candidate)
{
    g_autofree char *earlier = problem;
    problem = config_error_text(candidate);
    if (!current.by_hand && g_strcmp0(earlier, problem) == 0)
        return;
    for (unsigned i = 0; i < candidate->errors->len; i++)
        log_error("%s", (char *)candidate->errors->pdata[i]);
    log_error("reload refused: the old configuration stays in force");
    service_note("the last reload was refused");
}

static bool changes_anything(const struct config *candidate)
{
    g_autofree char *pending = list_keys(candidate->pending), *pending_before = list_keys(running->pending);
    return problem || candidate->changed->len || !g_str_equal(pending, pending_before);
}

static const struct config *with_declarations(const struct config *config, const GPtrArray *declarations)
{
    return declarations && declarations->len ? config_declare(config, declarations) : config_ref(config);
}

/* Takes `config`. */
static void put_in_force(const struct config *config)
{
    const struct config *earlier = in_force;
    in_force = config;
    if (apply_settings)
        apply_settings(earlier->settings, in_force->settings);
    config_unref(earlier);
}

const struct settings *reload_declare(GPtrArray *declarations, GError **error)
{
    const struct config *config = with_declarations(running, declarations);
    if (!config->settings) {
        g_autofree char *text = config_error_text(config);
        config_unref(config);
        error_set(error, ERROR_INVALID, "%s", text);
        return NULL;
    }
    g_clear_pointer(&declared, g_ptr_array_unref);
    declared = g_ptr_array_ref(declarations);
    put_in_force(config);
    return in_force->settings;
}

static void adopt(const struct config *candidate)
{
    const struct config *config = with_declarations(candidate, declared);
    if (!config->settings) {
        refuse(config);
        config_unref(config);
        return;
    }
    g_clear_pointer(&problem, g_free);
    config_unref(running);
    running = config_ref(candidate);
    put_in_force(config);

    g_autofree char *changed = list_keys(running->changed);
    g_autofree char *pending = list_keys(running->pending);
    log_info("reloaded: %s", *changed ? changed : "nothing has changed");
    if (*changed)
        log_warnings(running);
    if (*pending)
        log_warn("pending until a restart: %s", pending);
    service_note(*pending ? "some changes need a restart" : NULL);
}

/* Any file in a watched folder may set off a load, so one that changes nothing passes in silence. */
static void apply_or_refuse(struct config *candidate)
{
    follow_files(candidate);
    if (candidate->removed_file && !current.by_hand)
        g_ptr_array_add(candidate->errors,
                        g_strconcat(candidate->removed_file,
                                    ": the file is gone; restore it, or if you mean it, run `taskd reload`",
                                    NULL));
    if (candidate->errors->len)
        refuse(candidate);
    else if (current.by_hand || changes_anything(candidate))
        adopt(candidate);
}

static void answer(struct demand *demand)
{
    g_autoptr(GError) error = NULL;
    if (!apply_settings)
        error_set(&error, ERROR_UNAVAILABLE,
                  "taskd is stopping; it reads the configuration at its next start");
    else if (problem)
        error_set(&error, ERROR_INVALID, "%s", problem);
    while (demand->callers.length)
        actuator_reloaded(g_queue_pop_head(&demand->callers), error);
    *demand = (struct demand){0};
}

static void load(UNUSED struct async_work *async)
{
    loaded = config_load(command_line, environ, running);
}

static void start_next(void);

static void on_loaded(UNUSED struct async_work *async)
{
    if (apply_settings)
        apply_or_refuse(loaded);
    config_unref(loaded);
    answer(&current);
    start_next();
}

static void start_next(void)
{
    static struct work_queue queue = WORK_QUEUE("taskd-reload", 1);
    static struct async_work async = {.work = load, .done = on_loaded};
    if (current.wanted || !next.wanted || !apply_settings)
        return;
    current = next;
    next = (struct demand){0};
    work_queue_add(&queue, &async);
}

static void on_files_changed(void)
{
    next.wanted = true;
    start_next();
}

void reload_request(void *caller)
{
    next.wanted = next.by_hand = true;
    if (caller)
        g_queue_push_tail(&next.callers, caller);
    if (caller && !apply_settings)
        answer(&next);
    start_next();
}

void reload_open(struct config *config, char *const *arguments)
{
    running = config;
    in_force = config_ref(config);
    command_line = arguments;
    g_autofree char *files = list_keys(config->files);
    g_autofree char *profiles = list_keys(config->profiles);
    log_info("configuration: %s%s%s", *files ? files : "no file, so the defaults",
             *profiles ? "; profiles: " : "", profiles);
    log_warnings(config);
}

void reload_start(reload_apply *apply)
{
    apply_settings = apply;
    static const char *const suffixes[] = {".yml", ".yaml", ".properties", NULL};
    watch = watch_new(suffixes, WATCH_WHEN_QUIET, on_files_changed);
    follow_files(running);
    start_next();
}

void reload_stop(void)
{
    apply_settings = NULL;
    g_clear_pointer(&watch, watch_free);
    answer(&next);
}

void reload_close(void)
{
    config_unref(in_force);
    g_clear_pointer(&declared, g_ptr_array_unref);
    config_unref(running);
    g_clear_pointer(&problem, g_free);
}

const struct config *reload_config(void)
{
    return in_force;
}

const char *reload_problem(void)
{
    return problem;
}

bool reload_is_loading(void)
{
    return current.wanted;
}
