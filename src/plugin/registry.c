/*
 * Keeps the plugins in step with their files.
 *
 * A changed file is copied off the loop and tried in a host. Only a candidate that has passed takes the place
 * of the version that serves, in one step, so whatever is wrong with a file, what served goes on serving.
 * A candidate whose handler another plugin has is kept, and admitted as soon as the name is free.
 */
#include "plugin/registry.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/watch.h"
#include "plugin/folders.h"
#include "plugin/internal.h"

/* Tools that replace a file often delete it first. */
#define ABSENCE_GRACE_US 400000
#define RETRY_FIRST_US 500000
#define RETRY_MOST_US 30000000

struct plugin {
    const char *name;
    char *path;
    struct file_identity identity; /* of the file when it was last read */
    bool needs_reading;
    bool copying;
    struct version *serving;
    struct version *candidate;
    bool candidate_is_old_code; /* the file is bad, so the code that serves restarts with new settings */
    char *error;
    int64_t loaded_at;
    int64_t absent_since_us;
    int64_t retry_delay_us;
    int64_t retry_at_us;
    uint64_t earlier_restarts;
};

struct copy_job {
    struct errand errand;
    struct plugin *plugin;
    char *from;
    char *origin;
    bool of_old_code;
    struct plugin_file file;
    GError *error;
};

static void look(void);
static void on_look_again(struct timer *timer);
static void admit_candidates(struct message *message);

static struct {
    const struct settings *settings;
    void (*changed)(void);
    GTree *plugins; /* by name */
    char *copies;
    struct watch *watch;
    struct timer look_again;
    int64_t look_again_at_us;
    struct message admission;
    bool announced;
    bool has_news;
    bool had_trouble;
} registry = {.look_again.fire = on_look_again, .admission.deliver = admit_candidates};

static GTreeNode *first_plugin(void)
{
    return g_tree_node_first(registry.plugins);
}

static void on_look_again(UNUSED struct timer *timer)
{
    look();
}

static void look_again_at(int64_t at_us)
{
    if (registry.look_again.source && registry.look_again_at_us <= at_us)
        return;
    registry.look_again_at_us = at_us;
    timer_start(&registry.look_again, at_us - clock_steady_us());
}

static const struct plugin_settings *settings_of(const struct plugin *plugin)
{
    return settings_plugin(registry.settings, plugin->name);
}

static void set_error(struct plugin *plugin, const char *cause)
{
    g_autofree char *raw = g_strdup_printf("%s: %s", plugin->path, cause);
    char *error = g_utf8_make_valid(raw, -1);
    if (g_strcmp0(error, plugin->error) != 0)
        log_error("cannot load %s%s", error, plugin->serving ? "; the earlier version goes on serving" : "");
    g_free(plugin->error);
    plugin->error = error;
}

static void serve(struct plugin *plugin, struct version *version)
{
    struct version *old = plugin->serving;
    offers_replace(old, version);
    if (old) {
        pthread_mutex_lock(&plugin_lock);
        plugin->earlier_restarts += old->restarts;
        pthread_mutex_unlock(&plugin_lock);
    }
    version_retire(old);
    plugin->serving = version;
    plugin->loaded_at = version ? clock_wall_ms() : 0;
    registry.has_news = true;
}

static void start_copy(struct plugin *plugin, bool of_old_code);

static void fail(struct plugin *plugin, const GError *error, bool of_old_code)
{
    if (!of_old_code)
        set_error(plugin, error->message);
    if (error->code == ERROR_SYSTEM) {
        plugin->retry_delay_us = CLAMP(plugin->retry_delay_us * 2, RETRY_FIRST_US, RETRY_MOST_US);
        plugin->retry_at_us = clock_steady_us() + plugin->retry_delay_us;
        look_again_at(plugin->retry_at_us);
    } else if (!of_old_code && !plugin->copying && plugin->serving &&
               !version_is_current(plugin->serving, settings_of(plugin))) {
        start_copy(plugin, true);
    }
}

static void on_judged(struct version *version)
{
    struct plugin *plugin = version->owner;
    loop_later(&registry.admission);
    if (!version->trial_error)
        return;
    fail(plugin, version->trial_error, plugin->candidate_is_old_code);
    version_retire(g_steal_pointer(&plugin->candidate));
}

static void copy_file(struct errand *errand)
{
    struct copy_job *job = CONTAINER_OF(errand, struct copy_job, errand);
    plugin_file_copy(job->from, job->origin, registry.copies, &job->file, &job->error);
}

static void try_copy(struct plugin *plugin, struct copy_job *job)
{
    const struct plugin_settings *settings = settings_of(plugin);
    struct version *serving = plugin->serving;
    version_retire(g_steal_pointer(&plugin->candidate));
    if (job->error) {
        fail(plugin, job->error, job->of_old_code);
    } else if (serving && g_str_equal(serving->file.hash, job->file.hash) &&
               version_is_current(serving, settings)) {
        g_clear_pointer(&plugin->error, g_free);
    } else {
        if (job->of_old_code && serving) {
            g_free(job->file.hash);
            job->file.hash = g_strdup(serving->file.hash);
        }
        plugin->candidate = version_try(settings, plugin->name, job->origin, &job->file, on_judged, plugin);
        plugin->candidate_is_old_code = job->of_old_code;
    }
}

static void on_copied(struct errand *errand)
{
    struct copy_job *job = CONTAINER_OF(errand, struct copy_job, errand);
    job->plugin->copying = false;
    if (registry.watch) {
        try_copy(job->plugin, job);
        loop_later(&registry.admission);
        if (job->plugin->needs_reading || job->plugin->absent_since_us)
            look_again_at(clock_steady_us() + ABSENCE_GRACE_US / 10);
    }
    plugin_file_clear(&job->file);
    g_clear_error(&job->error);
    g_free(job->from);
    g_free(job->origin);
    g_free(job);
}

static void start_copy(struct plugin *plugin, bool of_old_code)
{
    struct copy_job *job = g_new(struct copy_job, 1);
    *job = (struct copy_job){
        .errand = {.work = copy_file, .done = on_copied},
        .plugin = plugin,
        .from = g_strdup(of_old_code ? plugin->serving->file.copy : plugin->path),
        .origin = g_strdup(plugin->path),
        .of_old_code = of_old_code,
    };
    plugin->copying = true;
    errand_start(&job->errand, ERRAND_QUICK);
}

static bool has_passed(const struct plugin *plugin)
{
    return plugin->candidate && !plugin->candidate->on_trial;
}

static bool admit(struct plugin *plugin)
{
    struct version *version = plugin->candidate;
    for (char **handler = version->handlers; *handler; handler++) {
        const struct version *owner = offers_owner(*handler);
        if (owner && owner != plugin->serving) {
            g_autofree char *clash = g_strdup_printf(
                "its handler %s is already offered by %s; rename the handler, or remove one file", *handler,
                owner->path);
            set_error(plugin, clash);
            version_rest(version);
            return false;
        }
    }
    g_autofree char *handlers = g_strjoinv(", ", version->handlers);
    log_info("%s %s from %s: %s", plugin->serving ? "reloaded" : "loaded", version->label, version->path,
             handlers);
    if (!plugin->candidate_is_old_code)
        g_clear_pointer(&plugin->error, g_free);
    plugin->retry_delay_us = 0;
    serve(plugin, g_steal_pointer(&plugin->candidate));
    return true;
}

static int compare_age(const void *a, const void *b)
{
    struct timespec first = (*(struct plugin *const *)a)->identity.modified;
    struct timespec second = (*(struct plugin *const *)b)->identity.modified;
    if (first.tv_sec != second.tv_sec)
        return first.tv_sec < second.tv_sec ? -1 : 1;
    return (int)(first.tv_nsec - second.tv_nsec);
}

static void admit_candidates(UNUSED struct message *message)
{
    g_autoptr(GPtrArray) waiting = g_ptr_array_new();
    if (!registry.watch)
        return;
    for (GTreeNode *node = first_plugin(); node; node = g_tree_node_next(node)) {
        struct plugin *plugin = g_tree_node_value(node);
        if (has_passed(plugin))
            g_ptr_array_add(waiting, plugin);
        else if (!registry.announced && (plugin->copying || plugin->candidate))
            return; /* at the start the older file wins a clash, so all must be known first */
    }
    g_ptr_array_sort(waiting, compare_age);
    /* An admission may free a name for which an earlier candidate waits. */
    for (unsigned i = 0; i < waiting->len; i++)
        if (has_passed(waiting->pdata[i]) && admit(waiting->pdata[i]) && i > 0)
            loop_later(&registry.admission);

    bool tell = registry.has_news || !registry.announced;
    registry.has_news = false;
    registry.announced = true;
    if (tell)
        registry.changed();
}

/* A linker may give a file its size and its header before the rest. */
static bool is_being_written(const char *path)
{
    g_autofree char *real = realpath(path, NULL);
    g_autofree char *name = g_path_get_basename(real ?: path);
    return watch_is_being_written(registry.watch, name);
}

static void look_at_file(struct plugin *plugin, const struct found_file *file)
{
    int64_t now_us = clock_steady_us();
    bool differs =
        !file_identity_equal(&plugin->identity, &file->identity) || !g_str_equal(plugin->path, file->path);
    plugin->needs_reading |=
        differs || plugin->absent_since_us || (plugin->retry_at_us && plugin->retry_at_us <= now_us);
    plugin->absent_since_us = 0;
    if (plugin->needs_reading && !plugin->copying && !is_being_written(file->path)) {
        g_free(plugin->path);
        plugin->path = g_strdup(file->path);
        plugin->identity = file->identity;
        plugin->needs_reading = file_is_fresh(&file->identity);
        plugin->retry_at_us = 0;
        start_copy(plugin, false);
    }
    if (plugin->retry_at_us > now_us)
        look_again_at(plugin->retry_at_us);
}

/* Returns true once nothing is left of it. */
static bool look_at_absence(struct plugin *plugin)
{
    int64_t now_us = clock_steady_us();
    if (!plugin->absent_since_us)
        plugin->absent_since_us = now_us;
    if (plugin->copying)
        return false;
    if (plugin->serving && now_us < plugin->absent_since_us + ABSENCE_GRACE_US) {
        look_again_at(plugin->absent_since_us + ABSENCE_GRACE_US);
        return false;
    }
    version_retire(g_steal_pointer(&plugin->candidate));
    if (plugin->serving) {
        log_info("unloaded %s: %s is gone", plugin->serving->label, plugin->path);
        serve(plugin, NULL);
    }
    return true;
}

static void plugin_free(void *data)
{
    struct plugin *plugin = data;
    g_free(plugin->path);
    g_free(plugin->error);
    g_free(plugin);
}

static void add_new_plugins(GHashTable *files)
{
    GHashTableIter each;
    void *name;
    void *file;
    for (g_hash_table_iter_init(&each, files); g_hash_table_iter_next(&each, &name, &file);) {
        if (g_tree_lookup(registry.plugins, name))
            continue;
        struct plugin *plugin = g_new(struct plugin, 1);
        *plugin = (struct plugin){
            .name = name, .path = g_strdup(((struct found_file *)file)->path), .needs_reading = true};
        g_tree_insert(registry.plugins, name, plugin);
    }
}

static void look(void)
{
    struct survey survey = survey_take(registry.settings->plugin_dirs, shipped_plugins_folder());
    watch_follow(registry.watch, survey.paths);
    if (survey.trouble && !registry.had_trouble)
        log_error("%s", survey.trouble);
    registry.had_trouble = survey.trouble;
    if (survey.trouble)
        look_again_at(clock_steady_us() + (int64_t)2 * G_USEC_PER_SEC);

    add_new_plugins(survey.files);
    g_autoptr(GPtrArray) gone = g_ptr_array_new();
    for (GTreeNode *node = first_plugin(); node; node = g_tree_node_next(node)) {
        struct plugin *plugin = g_tree_node_value(node);
        const struct found_file *file = g_hash_table_lookup(survey.files, plugin->name);
        /* A folder that cannot be read says nothing of the files in it. */
        if (survey.trouble && (!file || !g_str_equal(file->path, plugin->path)))
            continue;
        if (file && !file->dangling)
            look_at_file(plugin, file);
        else if (look_at_absence(plugin) && !file)
            g_ptr_array_add(gone, (void *)plugin->name);
        else if (file && !plugin->serving)
            set_error(plugin, "it is a symbolic link to nothing");
    }
    for (unsigned i = 0; i < gone->len; i++)
        g_tree_remove(registry.plugins, gone->pdata[i]);
    survey_clear(&survey);
    loop_later(&registry.admission);
}

static void warn_of_missing_folders(const struct settings *settings)
{
    for (char **folder = settings->plugin_dirs; folder && *folder; folder++)
        if (!g_str_equal(*folder, "plugins") && !g_file_test(*folder, G_FILE_TEST_IS_DIR))
            log_warn("taskd.plugin-dirs names %s, which is no folder; it is watched in case it becomes one",
                     *folder);
}

void plugins_configure(const struct settings *settings)
{
    const struct settings *earlier = registry.settings;
    registry.settings = settings_ref(settings);
    offers_configure(settings);
    if (earlier)
        settings_unref(earlier);
    warn_of_missing_folders(settings);
    for (GTreeNode *node = first_plugin(); node; node = g_tree_node_next(node)) {
        struct plugin *plugin = g_tree_node_value(node);
        struct version *versions[] = {plugin->serving, plugin->candidate};
        pthread_mutex_lock(&plugin_lock);
        for (size_t i = 0; i < G_N_ELEMENTS(versions); i++)
            if (versions[i])
                versions[i]->max_memory_bytes = settings_of(plugin)->max_memory_bytes;
        pthread_mutex_unlock(&plugin_lock);
        const struct version *newest = plugin->candidate ?: plugin->serving;
        /* New settings may be just what a plugin that failed was missing. */
        plugin->needs_reading |=
            plugin->error || (newest && !version_is_current(newest, settings_of(plugin)));
    }
    look();
}

static int compare_names(const void *a, const void *b, UNUSED void *context)
{
    return strcmp(a, b);
}

bool plugins_start(const struct settings *settings, void (*changed)(void), GError **error)
{
    static const char *const suffixes[] = {".so", NULL};
    if (!host_program_find(error))
        return false;
    g_autofree char *copies = g_build_filename(settings->state_dir, "plugin-copies", NULL);
    registry.copies = g_canonicalize_filename(copies, NULL);
    folder_empty(registry.copies);
    registry.changed = changed;
    registry.plugins = g_tree_new_full(compare_names, NULL, NULL, plugin_free);
    registry.watch = watch_new(suffixes, WATCH_EAGER, look);
    plugins_configure(settings);
    return true;
}

void plugins_stop(void)
{
    g_clear_pointer(&registry.watch, watch_free);
    for (GTreeNode *node = first_plugin(); node; node = g_tree_node_next(node)) {
        struct plugin *plugin = g_tree_node_value(node);
        offers_replace(plugin->serving, NULL);
        version_retire(g_steal_pointer(&plugin->candidate));
    }
    hosts_stop();
    timer_stop(&registry.look_again);
    folder_empty(registry.copies);
}

void plugins_each(void (*visit)(const struct plugin_status *, void *context), void *context)
{
    static const char *const no_handlers[] = {NULL};
    for (GTreeNode *node = first_plugin(); node; node = g_tree_node_next(node)) {
        const struct plugin *plugin = g_tree_node_value(node);
        const struct version *version = plugin->serving;
        if (!version && !plugin->error)
            continue; /* its first trial has no verdict yet */
        g_autofree char *path = g_utf8_make_valid(plugin->path, -1);
        g_autofree char *start_error = NULL;
        struct plugin_status status = {
            .name = plugin->name,
            .path = path,
            .loaded = version,
            .hash = version ? version->file.hash : NULL,
            .handlers = version ? (const char *const *)version->handlers : no_handlers,
            .isolation = version ? version->isolation : settings_of(plugin)->isolation,
            .loaded_at = plugin->loaded_at,
            .host_restarts = plugin->earlier_restarts,
        };
        if (version) {
            pthread_mutex_lock(&plugin_lock);
            status.hosts = version->isolation == ISOLATION_NONE ? 0 : version->hosts.length;
            status.host_restarts += version->restarts;
            start_error = g_strdup(version->start_error);
            pthread_mutex_unlock(&plugin_lock);
        }
        status.error = plugin->error ?: start_error;
        visit(&status, context);
    }
}
