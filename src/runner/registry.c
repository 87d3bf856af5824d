/* Keeps the set of plugins in step with the folders, and admits new versions in a fair order. */
#include "runner/registry.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/suggest.h"
#include "runner/declarations.h"

static void look(void);
static void on_look_again(struct timer *timer);
static void admit_candidates(struct message *message);

struct registry registry = {.look_again.fire = on_look_again, .admission.deliver = admit_candidates};

struct plugin *plugin_after(const struct plugin *plugin)
{
    GTreeNode *node =
        plugin ? g_tree_upper_bound(registry.plugins, plugin->name) : g_tree_node_first(registry.plugins);
    return node ? g_tree_node_value(node) : NULL;
}

static void on_look_again(UNUSED struct timer *timer)
{
    look();
}

void registry_look_again_at(int64_t at_us)
{
    if (registry.look_again.source && registry.look_again_at_us <= at_us)
        return;
    registry.look_again_at_us = at_us;
    timer_start(&registry.look_again, at_us - clock_steady_us());
}

/* Programs come last, as they do when they are slow to start: a clash must not depend on the timing. */
static int compare_precedence(const void *a, const void *b)
{
    const struct plugin *const *first = a, *const *second = b;
    if ((*first)->runner->is_program != (*second)->runner->is_program)
        return (*first)->runner->is_program ? 1 : -1;
    return COMPARE((*first)->identity.modified_ns, (*second)->identity.modified_ns);
}

/* A file that another plugin needs as a library is no failed plugin. */
static bool is_library(const struct plugin *plugin)
{
    if (plugin->serving || plugin->has_entry_point || plugin->runner->is_program)
        return false;
    for (const struct plugin *other = NULL; (other = plugin_after(other));)
        if (plugin_needs(other, plugin))
            return true;
    return false;
}

/* Waits for the files that are being read, since one of them may need a failed one as its library. */
static void log_errors(void)
{
    bool copying = false;
    for (const struct plugin *plugin = NULL; (plugin = plugin_after(plugin));)
        copying |= plugin->copying;
    for (struct plugin *plugin = NULL; (plugin = plugin_after(plugin));) {
        bool is_plugin = plugin->serving || plugin->has_entry_point;
        if (!plugin->error || !plugin->error_is_unlogged || (copying && !is_plugin) || is_library(plugin))
            continue;
        log_error("cannot load %s%s", plugin->error,
                  plugin->serving ? "; the earlier version goes on serving" : "");
        plugin->error_is_unlogged = false;
    }
}

static void admit_candidates(UNUSED struct message *message)
{
    g_autoptr(GPtrArray) waiting = g_ptr_array_new();
    if (!registry.watch)
        return;
    declarations_catch_up();
    for (struct plugin *plugin = NULL; (plugin = plugin_after(plugin));) {
        if (plugin_has_passed(plugin))
            g_ptr_array_add(waiting, plugin);
        else if (!registry.announced && !plugin->runner->is_program && (plugin->copying || plugin->candidate))
            return; /* at the start the older file wins a clash, so all must be known first */
    }
    g_ptr_array_sort(waiting, compare_precedence);
    /* An admission may free a name for which an earlier candidate waits. */
    for (unsigned i = 0; i < waiting->len; i++)
        if (plugin_has_passed(waiting->pdata[i]) && plugin_admit(waiting->pdata[i]) && i > 0)
            loop_later(&registry.admission);

    log_errors();
    bool tell = registry.has_changes || !registry.announced;
    registry.has_changes = false;
    registry.announced = true;
    if (tell)
        registry.hooks->changed();
}

static void add_new_plugins(GHashTable *files)
{
    GHashTableIter each;
    void *name;
    void *file;
    for (g_hash_table_iter_init(&each, files); g_hash_table_iter_next(&each, &name, &file);) {
        if (g_tree_lookup(registry.plugins, name))
            continue;
        struct plugin *plugin = plugin_new(name, file);
        g_tree_insert(registry.plugins, name, plugin);
        if (plugin->runner->is_program)
            declarations_recall(plugin);
    }
}

static void look(void)
{
    struct folder_scan scan = folders_scan(registry.settings);
    for (const struct plugin *plugin = NULL; (plugin = plugin_after(plugin));)
        plugin_list_libraries(plugin, scan.paths);
    watch_follow(registry.watch, scan.paths);
    if (scan.trouble && !registry.had_trouble)
        log_error("%s", scan.trouble);
    registry.had_trouble = scan.trouble;
    if (scan.trouble)
        registry_look_again_at(clock_steady_us() + (int64_t)2 * G_USEC_PER_SEC);

    add_new_plugins(scan.files);
    g_autoptr(GPtrArray) gone = g_ptr_array_new();
    for (struct plugin *plugin = NULL; (plugin = plugin_after(plugin));) {
        const struct found_file *file = g_hash_table_lookup(scan.files, plugin->name);
        /* A folder that cannot be read says nothing of the files in it. */
        if (scan.trouble && (!file || !g_str_equal(file->path, plugin->path)))
            continue;
        if (file && !file->dangling)
            plugin_look_at_file(plugin, file);
        else if (plugin_look_at_absence(plugin) && !file)
            g_ptr_array_add(gone, (void *)plugin->name);
        else if (file && !plugin->serving)
            plugin_set_error(plugin, "it is a symbolic link to nothing");
    }
    for (unsigned i = 0; i < gone->len; i++)
        g_tree_remove(registry.plugins, gone->pdata[i]);
    folder_scan_clear(&scan);
    loop_later(&registry.admission);
}

static void warn_of_missing_folders(const struct settings *settings)
{
    for (char **folder = settings->plugin_dirs; folder && *folder; folder++)
        if (!g_str_equal(*folder, "plugins") && !g_file_test(*folder, G_FILE_TEST_IS_DIR))
            log_warn("taskd.plugin-dirs names %s, which is no folder; it is watched in case it becomes one",
                     *folder);
}

static void warn_of_missing_files(const struct settings *settings)
{
    for (unsigned i = 0; i < settings->plugins->len; i++) {
        const char *name = ((const struct plugin_settings *)settings->plugins->pdata[i])->name;
        if (g_tree_lookup(registry.plugins, name))
            continue;
        struct suggestion suggestion = {.typed = name};
        for (const struct plugin *plugin = NULL; (plugin = plugin_after(plugin));)
            suggestion_offer(&suggestion, plugin->name);
        g_autofree char *hint =
            suggestion.best ? g_strdup_printf("; did you mean %s?", suggestion.best) : NULL;
        log_warn("taskd.plugins.%s has no effect until it has a command, or a plugin folder holds %s%s%s",
                 name, name, g_str_has_suffix(name, "_tasks") ? ".py" : ".so", hint ?: "");
    }
}

void registry_use_settings(const struct settings *settings)
{
    const struct settings *earlier = registry.settings;
    registry.settings = settings_ref(settings);
    offers_configure(settings);
    if (earlier)
        settings_unref(earlier);
}

void plugins_configure(const struct settings *settings)
{
    if (registry.declaring)
        return;
    registry_use_settings(settings);
    warn_of_missing_folders(settings);
    for (struct plugin *plugin = NULL; (plugin = plugin_after(plugin));) {
        struct version *versions[] = {plugin->serving, plugin->candidate};
        for (size_t i = 0; i < G_N_ELEMENTS(versions); i++)
            if (versions[i])
                version_set_limits(versions[i], plugin_settings_of(plugin));
        const struct version *newest = plugin->candidate ?: plugin->serving;
        /* New settings may be just what a plugin that failed was missing. */
        plugin->needs_reading |=
            plugin->error || (newest && !version_is_current(newest, plugin_settings_of(plugin)));
    }
    look();
    warn_of_missing_files(settings);
}

bool plugins_start(const struct settings *settings, const char *url, const struct registry_hooks *hooks,
                   GError **error)
{
    daemon_url = url;
    if (!host_program_find(error))
        return false;
    own_files_keep(settings->state_dir);
    g_autofree char *copies = g_build_filename(settings->state_dir, "plugin-copies", NULL);
    registry.copies = g_canonicalize_filename(copies, NULL);
    folder_empty(registry.copies);
    registry.hooks = hooks;
    registry.plugins = text_tree_new(NULL, plugin_free);
    registry.watch = watch_new(plugin_suffixes, WATCH_AT_ONCE, look);
    plugins_configure(settings);
    return true;
}

void plugins_stop(void)
{
    g_clear_pointer(&registry.watch, watch_free);
    for (struct plugin *plugin = NULL; (plugin = plugin_after(plugin));) {
        offers_replace(plugin->serving, NULL);
        version_retire(g_steal_pointer(&plugin->candidate));
    }
    hosts_stop();
    timer_stop(&registry.look_again);
    folder_empty(registry.copies);
}

void plugins_reload(const char *name, struct plugin_reload *reload)
{
    look();
    struct plugin *plugin = g_tree_lookup(registry.plugins, name);
    if (!plugin) {
        g_autoptr(GError) error = NULL;
        error_set(&error, ERROR_NOT_FOUND, "there is no plugin \"%s\"; GET /actuator/plugins lists them",
                  name);
        reload->done(reload, error);
        return;
    }
    g_queue_push_tail(reload->queue = &plugin->reloads_waiting, reload);
    plugin->reload_wanted = plugin->needs_reading = true;
    look();
}

void plugins_abandon_reload(struct plugin_reload *reload)
{
    g_autoptr(GError) error = NULL;
    error_set(&error, ERROR_UNAVAILABLE, "taskd is stopping, and has no verdict on the plugin yet");
    g_queue_remove(reload->queue, reload);
    reload->done(reload, error);
}

static bool is_starting(const struct plugin *plugin)
{
    return plugin->runner->is_program && !plugin->serving && !plugin->error;
}

const char *plugins_find_unheard(void)
{
    for (const struct plugin *plugin = NULL; (plugin = plugin_after(plugin));)
        if (is_starting(plugin) && !plugin->declared)
            return plugin->name;
    return NULL;
}

bool plugins_expect(const char *handler)
{
    for (const struct plugin *plugin = NULL; (plugin = plugin_after(plugin));)
        if (is_starting(plugin) &&
            (!plugin->declared || cJSON_GetObjectItemCaseSensitive(plugin->declared, handler)))
            return true;
    return false;
}

void plugins_each(void (*visit)(const struct plugin_status *, void *context), void *context)
{
    static const char *const no_handlers[] = {NULL};
    for (const struct plugin *plugin = NULL; (plugin = plugin_after(plugin));) {
        const struct version *version = plugin->serving;
        if (!version && !plugin->error && !is_starting(plugin))
            continue; /* its first trial has no verdict yet */
        if (is_library(plugin))
            continue;
        g_autofree char *path = g_utf8_make_valid(plugin->path, -1);
        g_autofree char *start_error = NULL;
        struct plugin_status status = {
            .name = plugin->name,
            .path = path,
            .loaded = version,
            .starting = is_starting(plugin),
            .hash = version ? version->hash : NULL,
            .handlers = version ? (const char *const *)version->handlers : no_handlers,
            .isolation = version ? version->isolation : plugin_settings_of(plugin)->isolation,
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
