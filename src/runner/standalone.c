#include "runner/standalone.h"

#include <unistd.h>

#include "base/error.h"
#include "base/thread.h"
#include "runner/declarations.h"
#include "runner/program/program.h"

static char *folder;
static struct version *version;
static const struct config *declared;
static const GArray *given_settings;
static struct plugin_settings plugin;

static bool is_file(const char *word)
{
    return g_str_has_suffix(word, ".py") || g_str_has_suffix(word, ".mjs");
}

bool standalone_is_program(const char *word)
{
    return is_file(word) || (!strchr(word, '/') && !g_str_has_suffix(word, ".so") &&
                             !g_file_test(word, G_FILE_TEST_IS_REGULAR));
}

static GArray *with_given_settings(const GArray *configured)
{
    GArray *merged = g_array_copy((GArray *)given_settings);
    for (unsigned i = 0; i < configured->len; i++) {
        const struct setting *setting = &g_array_index(configured, struct setting, i);
        bool replaced = false;
        for (unsigned k = 0; k < given_settings->len; k++)
            replaced |= g_str_equal(setting->name, g_array_index(given_settings, struct setting, k).name);
        if (!replaced)
            g_array_append_vals(merged, setting, 1);
    }
    return merged;
}

/* Sets the draft's name and path, and `plugin`. */
static bool find_program(const struct settings *settings, const char *word, struct version *draft,
                         GError **error)
{
    g_autofree char *name = g_path_get_basename(word);
    if (is_file(word))
        *strrchr(name, '.') = '\0';
    draft->name = g_intern_string(name);
    plugin = *settings_plugin(settings, draft->name);
    plugin.settings = with_given_settings(plugin.settings);
    if (is_file(word)) {
        plugin.command = NULL;
        draft->path = g_strdup(word);
        return true;
    }
    struct folder_scan scan = folders_scan(settings);
    const struct found_file *file = g_hash_table_lookup(scan.files, draft->name);
    draft->path = file && file->runner->is_program ? g_strdup(file->path) : NULL;
    folder_scan_clear(&scan);
    return draft->path ||
           error_set(error, ERROR_NOT_FOUND,
                     "there is no such file, and the configuration has no program of that name");
}

static void on_version_changed(UNUSED struct version *changed)
{
}

static bool load(const struct settings *settings, const char *word, GError **error)
{
    struct version draft = {.runner = &program_runner, .configured = &plugin, .changed = on_version_changed};
    if (!find_program(settings, word, &draft, error))
        return false;
    g_autoptr(GHashTable) sources = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    struct copy_request request = {draft.path, draft.path, folder, &plugin, .library_sources = sources};
    if (!program_copy(&request, &draft.file, error)) {
        plugin_file_clear(&draft.file);
        g_free(draft.path);
        return false;
    }
    daemon_url = g_getenv("TASKD_URL");
    version = version_try(&draft, settings);
    while (version->on_trial)
        loop_turn(-1);
    const char *fault = version->trial_error ? version->trial_error->message : NULL;
    return !fault || error_set(error, ERROR_INVALID, "%s", fault);
}

const struct settings *standalone_start(const struct config *config, const char *word, const GArray *settings,
                                        GError **error)
{
    given_settings = settings;
    loop_open();
    if (!host_program_find(error) || !(folder = g_dir_make_tmp("taskd-try-XXXXXX", error)) ||
        !load(config->settings, word, error))
        return NULL;
    g_autoptr(GPtrArray) declarations = declarations_new();
    declarations_add(declarations, version->name, version->declared, false);
    declared = config_declare(config, declarations);
    if (!declared->settings) {
        g_autofree char *text = config_error_text(declared);
        error_set(error, ERROR_INVALID, "%s", text);
        return NULL;
    }
    offers_configure(declared->settings);
    offers_replace(NULL, version);
    return declared->settings;
}

struct running {
    struct plugin_call *call;
    enum call_result result;
    bool is_outermost;
    struct message ended;
    bool has_ended;
};

static void on_ended(struct message *message)
{
    CONTAINER_OF(message, struct running, ended)->has_ended = true;
}

static void *run_call(void *argument)
{
    struct running *running = argument;
    running->result = plugin_call_run(running->call, &(struct worker){0});
    plugin_thread_ends();
    if (running->is_outermost)
        loop_post(&running->ended);
    return NULL;
}

/* On a new thread, since a thread has one channel, and a parent's is in use while its child runs. */
enum call_result standalone_run(struct plugin_call *call)
{
    struct type_settings type = *settings_type(declared->settings, call->type);
    g_autoptr(GArray) settings = with_given_settings(type.settings);
    type.settings = settings;
    call->type_settings = &type;
    call->limits = &declared->settings->limits;
    call->handler = g_intern_string(type.handler ?: call->type);
    struct running running = {call, .is_outermost = gettid() == getpid(), .ended.deliver = on_ended};
    pthread_t thread = thread_start_essential(run_call, &running);
    while (running.is_outermost && !running.has_ended)
        loop_turn(-1);
    pthread_join(thread, NULL);
    return running.result;
}

void standalone_stop(void)
{
    hosts_stop();
    if (folder)
        folder_remove(folder);
}
