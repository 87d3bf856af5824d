/*
 * Keeps one plugin in step with its file.
 *
 * A changed file is copied off the loop and tried in a host. Only a candidate that has passed takes the place
 * of the version that serves, in one step, so whatever is wrong with a file, what served goes on serving.
 * A candidate whose handler another plugin has is kept, and admitted as soon as the name is free.
 */
#include "runner/plugin.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/work_queue.h"
#include "runner/declarations.h"

/* Tools that replace a file often delete it first. */
#define ABSENCE_GRACE_US 400000
#define RETRY_FIRST_US 500000
#define RETRY_MAX_US 30000000

struct copy_job {
    struct async_work async;
    struct plugin *plugin;
    const struct runner *runner;
    const struct settings *settings; /* a reference, for the request */
    struct copy_request request;
    bool of_old_code;
    struct plugin_file file;
    GError *error;
};

const struct plugin_settings *plugin_settings_of(const struct plugin *plugin)
{
    return settings_plugin(registry.settings, plugin->name);
}

static GHashTable *library_sources_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
}

struct plugin *plugin_new(const char *name, const struct found_file *file)
{
    struct plugin *plugin = g_new(struct plugin, 1);
    *plugin = (struct plugin){.runner = file->runner,
                              .name = name,
                              .path = g_strdup(file->path),
                              .library_sources = library_sources_new(),
                              .needs_reading = true};
    return plugin;
}

void plugin_list_libraries(const struct plugin *plugin, GPtrArray *paths)
{
    GHashTableIter each;
    char *path;
    const struct file_identity *identity;
    for (g_hash_table_iter_init(&each, plugin->library_sources);
         g_hash_table_iter_next(&each, (void **)&path, (void **)&identity);)
        if (identity->inode)
            g_ptr_array_add(paths, g_strdup(path));
}

static gboolean is_present(UNUSED void *path, void *identity, UNUSED void *context)
{
    return ((const struct file_identity *)identity)->inode != 0;
}

/* Compares names, since either inode may be out of date, and inodes, since libx.so may link to libx.so.1. */
static gboolean is_file_of(void *path, void *source, void *plugin)
{
    const struct file_identity *identity = source;
    const struct plugin *library = plugin;
    return identity->inode &&
           (g_str_has_suffix(path, strrchr(library->path, '/')) ||
            (identity->device == library->identity.device && identity->inode == library->identity.inode));
}

bool plugin_needs(const struct plugin *plugin, const struct plugin *library)
{
    return g_hash_table_find(plugin->library_sources, is_file_of, (void *)library);
}

/* True if any of them has changed since the last look. */
static bool look_at_libraries(struct plugin *plugin)
{
    bool changed = false;
    GHashTableIter each;
    char *path;
    struct file_identity *known;
    for (g_hash_table_iter_init(&each, plugin->library_sources);
         g_hash_table_iter_next(&each, (void **)&path, (void **)&known);) {
        struct file_identity now = file_identity_of(path);
        changed |= !file_identity_equal(known, &now);
        *known = now;
    }
    return changed;
}

static void answer_reloads(GQueue *reloads, enum error_code code, const char *problem)
{
    g_autoptr(GError) error = problem ? g_error_new_literal(TASKD_ERROR, code, problem) : NULL;
    for (struct plugin_reload *reload; (reload = g_queue_pop_head(reloads));)
        reload->done(reload, error);
}

void plugin_set_error(struct plugin *plugin, const char *cause)
{
    g_autofree char *raw = g_strdup_printf("%s: %s", plugin->path, cause);
    char *error = g_utf8_make_valid(raw, -1);
    plugin->error_is_unlogged |= g_strcmp0(error, plugin->error) != 0;
    g_free(plugin->error);
    plugin->error = error;
    answer_reloads(&plugin->reloads_trying, ERROR_INVALID, error);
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
    registry.has_changes = true;
}

static void start_copy(struct plugin *plugin, bool of_old_code);

static void fail(struct plugin *plugin, const GError *error, bool of_old_code)
{
    if (!of_old_code)
        plugin_set_error(plugin, error->message);
    /* A program may have failed for what it could not reach, such as its database. */
    if (error->code == ERROR_SYSTEM || (plugin->runner->is_program && !plugin->serving)) {
        plugin->retry_delay_us = CLAMP(plugin->retry_delay_us * 2, RETRY_FIRST_US, RETRY_MAX_US);
        plugin->retry_at_us = clock_steady_us() + plugin->retry_delay_us;
        registry_look_again_at(plugin->retry_at_us);
    } else if (!of_old_code && !plugin->copying && plugin->serving && plugin->serving->file.copy &&
               !plugin_settings_of(plugin)->command &&
               !version_is_current(plugin->serving, plugin_settings_of(plugin))) {
        start_copy(plugin, true);
    }
}

static void on_version_changed(struct version *version)
{
    struct plugin *plugin = version->owner;
    loop_later(&registry.admission);
    if (version == plugin->serving)
        registry_look_again_at(clock_steady_us()); /* a host may have failed for a lost copy */
    if (!version->trial_error)
        return;
    fail(plugin, version->trial_error, plugin->candidate_is_old_code);
    version_retire(g_steal_pointer(&plugin->candidate));
}

static void copy_file(struct async_work *async)
{
    struct copy_job *job = CONTAINER_OF(async, struct copy_job, async);
    job->runner->copy(&job->request, &job->file, &job->error);
}

/* A cleaner of old files may have been through the state folder, and then no new host could load it. */
static bool has_lost_copy(const struct version *version)
{
    return version && !plugin_file_exists(&version->file);
}

static bool is_same(const struct version *version, const struct copy_job *job)
{
    return version && !job->error && !job->plugin->reloading && version->file.touched == job->file.touched &&
           g_str_equal(version->file.hash, job->file.hash) &&
           g_str_equal(version->path, job->request.origin) && !has_lost_copy(version) &&
           version_is_current(version, plugin_settings_of(job->plugin));
}

/*
 * taskd does not see what a program imports. Unless a file that it does see stands for the new code, the
 * version gets a hash of its own. NULL if the file's hash will do.
 */
static char *hash_for_unseen_code(const struct plugin *plugin, const struct copy_job *job)
{
    char **watch = plugin_settings_of(plugin)->watch;
    bool sees_files = job->file.copy || (watch && *watch);
    bool looks_unchanged = plugin->serving && g_str_equal(plugin->serving->file.hash, job->file.hash);
    if (!job->runner->is_program || (sees_files && !looks_unchanged))
        return NULL;
    g_autofree char *unique = g_uuid_string_random();
    return g_compute_checksum_for_string(G_CHECKSUM_SHA256, unique, -1);
}

static void try_copy(struct plugin *plugin, struct copy_job *job)
{
    if (is_same(plugin->candidate, job)) {
        plugin->candidate_is_old_code &= job->of_old_code;
        return;
    }
    version_retire(g_steal_pointer(&plugin->candidate));
    if (job->error) {
        fail(plugin, job->error, job->of_old_code);
    } else if (is_same(plugin->serving, job)) {
        if (!job->of_old_code)
            g_clear_pointer(&plugin->error, g_free);
    } else {
        /* Copying patches a file, so a copy of a copy has another hash than the original. */
        if (job->of_old_code && plugin->serving) {
            g_free(job->file.hash);
            job->file.hash = g_strdup(plugin->serving->file.hash);
        }
        struct version draft = {.runner = job->runner,
                                .name = plugin->name,
                                .path = g_strdup(job->request.origin),
                                .file = job->file,
                                .hash = hash_for_unseen_code(plugin, job),
                                .configured = plugin_settings_of(plugin),
                                .changed = on_version_changed,
                                .owner = plugin};
        job->file = (struct plugin_file){0};
        plugin->candidate = version_try(&draft, registry.settings);
        plugin->candidate_is_old_code = job->of_old_code;
    }
}

/* A linker may give a file its size and its header before the rest. */
static bool is_being_written(const char *path)
{
    g_autofree char *real = realpath(path, NULL);
    g_autofree char *name = g_path_get_basename(real ?: path);
    return watch_is_being_written(registry.watch, name);
}

static bool has_writer(const struct plugin *plugin, const char *path)
{
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(paths, g_strdup(path));
    plugin_list_libraries(plugin, paths);
    for (unsigned i = 0; i < paths->len; i++)
        if (is_being_written(paths->pdata[i]))
            return true;
    return false;
}

static gboolean move_source(void *path, void *identity, void *sources)
{
    g_hash_table_replace(sources, path, identity);
    return true;
}

/* A copy that failed may not have come to all of the libraries, so then those known before still count. */
static void note_sources(struct plugin *plugin, const struct copy_job *job)
{
    plugin->has_entry_point = job->file.has_entry_point;
    if (!job->error)
        g_hash_table_remove_all(plugin->library_sources);
    g_hash_table_foreach_steal(job->request.library_sources, move_source, plugin->library_sources);
}

static bool runs_in_daemon(const struct plugin *plugin)
{
    return plugin_settings_of(plugin)->isolation == ISOLATION_NONE;
}

static void on_copied(struct async_work *async)
{
    struct copy_job *job = CONTAINER_OF(async, struct copy_job, async);
    struct plugin *plugin = job->plugin;
    plugin->copying = false;
    if (registry.watch) {
        if (!job->of_old_code)
            note_sources(plugin, job);
        /* A writer may have begun, or a reload have come, between the look and the reading. */
        if ((!job->of_old_code && has_writer(plugin, job->request.origin)) ||
            job->request.for_daemon != runs_in_daemon(plugin) ||
            (job->runner->is_program &&
             !plugin_settings_match(job->request.settings, plugin_settings_of(plugin), true))) {
            plugin->needs_reading = true;
        } else {
            try_copy(plugin, job);
            plugin->reloading = false;
        }
        loop_later(&registry.admission);
        /* The next look also begins to watch its libraries. */
        if (plugin->needs_reading || plugin->absent_since_us ||
            g_hash_table_find(plugin->library_sources, is_present, NULL))
            registry_look_again_at(clock_steady_us() + ABSENCE_GRACE_US / 10);
    }
    plugin_file_clear(&job->file);
    g_clear_error(&job->error);
    settings_unref(job->settings);
    g_free(job->request.path);
    g_free(job->request.origin);
    g_hash_table_unref(job->request.library_sources);
    g_free(job);
}

static void start_copy(struct plugin *plugin, bool of_old_code)
{
    struct copy_job *job = g_new(struct copy_job, 1);
    *job = (struct copy_job){
        .async = {.work = copy_file, .done = on_copied},
        .plugin = plugin,
        .runner = of_old_code ? plugin->serving->runner : plugin->runner,
        .request = {.path = g_strdup(of_old_code ? plugin->serving->file.copy : plugin->path),
                    .origin = g_strdup(plugin->path),
                    .folder = registry.copies,
                    .settings = plugin_settings_of(plugin),
                    .for_daemon = runs_in_daemon(plugin),
                    .library_sources = library_sources_new()},
        .settings = settings_ref(registry.settings),
        .of_old_code = of_old_code,
    };
    plugin->copying = true;
    static struct work_queue copies = WORK_QUEUE("taskd-copy", 2);
    work_queue_add(&copies, &job->async);
}

bool plugin_has_passed(const struct plugin *plugin)
{
    return plugin->candidate && !plugin->candidate->on_trial;
}

bool plugin_admit(struct plugin *plugin)
{
    struct version *version = plugin->candidate;
    for (char **handler = version->handlers; *handler; handler++) {
        const struct version *owner = offers_owner(*handler);
        if (owner && owner != plugin->serving) {
            g_autofree char *clash = g_strdup_printf(
                "its handler %s is already offered by %s; rename the handler, or remove one file", *handler,
                owner->path);
            plugin_set_error(plugin, clash);
            version_rest(version);
            return false;
        }
    }
    g_autoptr(GError) error = NULL;
    if (!declarations_admit(plugin, &error)) {
        fail(plugin, error, plugin->candidate_is_old_code);
        version_retire(g_steal_pointer(&plugin->candidate));
        return false;
    }
    g_autofree char *handlers = g_strjoinv(", ", version->handlers);
    log_info("%s %s from %s: %s", plugin->serving ? "reloaded" : "loaded", version->label, version->path,
             handlers);
    if (!plugin->candidate_is_old_code)
        g_clear_pointer(&plugin->error, g_free);
    plugin->retry_delay_us = 0;
    serve(plugin, g_steal_pointer(&plugin->candidate));
    answer_reloads(&plugin->reloads_trying, ERROR_INVALID, plugin->error);
    return true;
}

/* A candidate from before the request could have read older files. */
static void begin_reload(struct plugin *plugin)
{
    version_retire(g_steal_pointer(&plugin->candidate));
    plugin->reload_wanted = false;
    plugin->reloading = true;
    for (struct plugin_reload *reload; (reload = g_queue_pop_head(&plugin->reloads_waiting));)
        g_queue_push_tail(reload->queue = &plugin->reloads_trying, reload);
}

void plugin_look_at_file(struct plugin *plugin, const struct found_file *file)
{
    int64_t now_us = clock_steady_us();
    bool differs =
        !file_identity_equal(&plugin->identity, &file->identity) || !g_str_equal(plugin->path, file->path);
    plugin->needs_reading |= look_at_libraries(plugin) || differs || plugin->absent_since_us ||
                             (!plugin->copying && has_lost_copy(plugin->serving)) ||
                             (plugin->retry_at_us && plugin->retry_at_us <= now_us);
    plugin->absent_since_us = 0;
    if (plugin->needs_reading && !plugin->copying && !has_writer(plugin, file->path)) {
        g_free(plugin->path);
        plugin->path = g_strdup(file->path);
        plugin->runner = file->runner;
        plugin->identity = file->identity;
        plugin->needs_reading = file_is_fresh(&file->identity);
        plugin->retry_at_us = 0;
        if (plugin->reload_wanted)
            begin_reload(plugin);
        start_copy(plugin, false);
    }
    if (plugin->retry_at_us > now_us)
        registry_look_again_at(plugin->retry_at_us);
}

bool plugin_look_at_absence(struct plugin *plugin)
{
    int64_t now_us = clock_steady_us();
    if (!plugin->absent_since_us)
        plugin->absent_since_us = now_us;
    if (plugin->copying)
        return false;
    if (plugin->serving && now_us < plugin->absent_since_us + ABSENCE_GRACE_US) {
        registry_look_again_at(plugin->absent_since_us + ABSENCE_GRACE_US);
        return false;
    }
    version_retire(g_steal_pointer(&plugin->candidate));
    if (plugin->serving) {
        log_info("unloaded %s: %s is gone", plugin->serving->label, plugin->path);
        serve(plugin, NULL);
    }
    declarations_forget(plugin);
    answer_reloads(&plugin->reloads_trying, ERROR_NOT_FOUND, "the plugin is gone");
    answer_reloads(&plugin->reloads_waiting, ERROR_NOT_FOUND, "the plugin is gone");
    return true;
}

void plugin_free(void *data)
{
    struct plugin *plugin = data;
    g_hash_table_unref(plugin->library_sources);
    g_free(plugin->path);
    g_free(plugin->error);
    cJSON_Delete(plugin->declared);
    g_free(plugin);
}
