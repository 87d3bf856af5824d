/*
 * One reading, step by step:
 *
 *   source.c, files.c    sources of flat properties (profiles.c, yaml.c, properties.c)
 *   binding.c            the winning property for each setting of schema.c, in any spelling
 *   draft.c              typed values (placeholder.c, value.c)
 *   *_rules.c            computed defaults, and checks across values
 *
 * Each step goes on after an error, so that all are reported together.
 */
#include "config/load.h"

#include "config/draft.h"
#include "config/value.h"

#include <string.h>

static void value_clear(void *value)
{
    g_free(((struct config_value *)value)->key);
}

struct config *config_new(void)
{
    struct config *config = g_atomic_rc_box_new(struct config);
    *config = (struct config){
        .errors = g_ptr_array_new_with_free_func(g_free),
        .warnings = g_ptr_array_new_with_free_func(g_free),
        .folders = g_ptr_array_new_with_free_func(g_free),
        .files = g_ptr_array_new_with_free_func(g_free),
        .profiles = g_ptr_array_new_with_free_func(g_free),
        .sources = g_ptr_array_new(),
        .values = g_array_new(false, false, sizeof(struct config_value)),
        .changed = g_ptr_array_new_with_free_func(g_free),
        .pending = g_ptr_array_new_with_free_func(g_free),
        .written = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
        .all_sources = g_ptr_array_new_with_free_func((GDestroyNotify)source_free),
    };
    g_array_set_clear_func(config->values, value_clear);
    return config;
}

static void config_clear(void *data)
{
    struct config *config = data;
    GPtrArray *arrays[] = {config->errors,  config->warnings, config->folders,
                           config->files,   config->profiles, config->sources,
                           config->changed, config->pending,  config->all_sources};
    for (size_t i = 0; i < G_N_ELEMENTS(arrays); i++)
        g_ptr_array_unref(arrays[i]);
    g_array_unref(config->values);
    g_hash_table_unref(config->written);
    settings_unref(config->settings);
    g_free(config->removed_file);
    if (config->base)
        config_unref(config->base);
}

const struct config *config_ref(const struct config *config)
{
    return g_atomic_rc_box_acquire((struct config *)config);
}

void config_unref(const struct config *config)
{
    g_atomic_rc_box_release_full((struct config *)config, config_clear);
}

char *config_error_text(const struct config *config)
{
    GString *text = g_string_new(NULL);
    for (unsigned i = 0; i < config->errors->len; i++)
        g_string_append_printf(text, "%s%s", i ? "\n" : "", (const char *)config->errors->pdata[i]);
    return g_string_free(text, false);
}

/* Such keys hold a number, a boolean or text. */
static void keep_running_values(const struct draft *draft, const struct settings *running)
{
    for (const struct key_spec *field = groups[GROUP_DAEMON].fields; field->key; field++) {
        void *member = (char *)draft->settings + field->offset;
        const void *kept = (const char *)running + field->offset;
        bool is_text = field->kind != KIND_INTEGER && field->kind != KIND_BOOLEAN;
        if (!field->needs_restart || (is_text ? g_strcmp0(*(char **)member, *(char *const *)kept)
                                              : memcmp(member, kept, value_size(field))) == 0)
            continue;
        memcpy(member, kept, value_size(field));
        if (is_text)
            *(char **)member = settings_copy_text(draft->settings, *(char **)member);
        g_ptr_array_add(draft->reading->config->pending, g_strdup(field->key));
        binding_child(draft_single(draft, GROUP_DAEMON), field->key)->origin = "kept until a restart";
    }
}

static void list_changes(struct config *config, const struct config *running)
{
    GHashTableIter iterator;
    void *key, *value;
    for (g_hash_table_iter_init(&iterator, config->written); g_hash_table_iter_next(&iterator, &key, &value);)
        if (g_strcmp0(value, g_hash_table_lookup(running->written, key)) != 0)
            g_ptr_array_add(config->changed, g_strdup(key));
    for (g_hash_table_iter_init(&iterator, running->written); g_hash_table_iter_next(&iterator, &key, NULL);)
        if (!g_hash_table_contains(config->written, key))
            g_ptr_array_add(config->changed, g_strdup(key));
    g_ptr_array_sort(config->changed, compare_texts);
}

/* Files elsewhere do not count: once conf/ has gone, those of /etc/taskd are another configuration. */
static bool has_file_in(const struct config *config, GPtrArray *folders)
{
    for (unsigned i = 0; i < config->files->len; i++) {
        g_autofree char *folder = g_path_get_dirname(config->files->pdata[i]);
        if (texts_contain(folders, folder))
            return true;
    }
    return false;
}

/* A file that is merely no longer imported, or belongs to a profile that was left, still has its text. */
static void refuse_lost_files(struct reading *reading, const struct config *running)
{
    struct config *config = reading->config;
    for (unsigned i = 0; i < running->files->len; i++) {
        const char *path = running->files->pdata[i];
        if (texts_contain(config->files, path))
            continue;
        g_autofree char *text = read_text_file(path, NULL);
        if (text ? !*g_strstrip(text) : !has_file_in(config, running->folders))
            report_error(
                reading, path, NULL,
                "the file is empty or gone; restore it, or if you mean to drop its settings, save it "
                "with only a comment");
        else if (!text && !config->removed_file)
            config->removed_file = g_strdup(path);
    }
}

/* A mistyped option, such as --port, would otherwise pass for a key that some placeholder may want. */
static void warn_of_unread_arguments(struct reading *reading)
{
    const struct config_source *arguments = reading->config->sources->pdata[0];
    for (unsigned i = 0; i < arguments->properties->len; i++) {
        const struct config_property *property = arguments->properties->pdata[i];
        if (!property->shown && !property->secret && !strchr(property->key, '.'))
            report_warning(reading, property->origin, NULL,
                           "nothing reads this; settings have their full keys, as in --server.port=8081");
    }
}

static void complete_draft(struct draft *draft, const struct config *running)
{
    draft_fill(draft);
    draft_complete_daemon(draft);
    /* A cluster's rules hold for the one that is running and for the one that a restart would join. */
    draft->in_cluster = draft->settings->store.url || (running && running->settings->store.url);
    draft_complete_types(draft);
    draft_check_handlers(draft);
    draft_complete_executors(draft);
}

/* Hands the settings over to the configuration, unless that has errors, and frees the rest. */
static void finish_draft(const struct draft *draft, const struct config *running)
{
    struct config *config = draft->reading->config;
    if (config->errors->len) {
        settings_unref(draft->settings);
    } else {
        if (running)
            keep_running_values(draft, running->settings);
        draft_list_values(draft);
        config->settings = draft->settings;
    }
    binding_free(draft->root);
}

struct config *config_load(char *const *arguments, char *const *environment, const struct config *running)
{
    struct config *config = config_new();
    struct reading reading = {.config = config};
    read_arguments(&reading, arguments);
    read_environment(&reading, environment);
    read_files(&reading);

    struct draft draft = {&reading, settings_new(), .root = bind_properties(&reading)};
    complete_draft(&draft, running);
    warn_of_unread_arguments(&reading);

    if (running)
        refuse_lost_files(&reading, running);
    finish_draft(&draft, running);
    if (running && config->settings)
        list_changes(config, running);
    return config;
}

static void copy_texts(GPtrArray *to, const GPtrArray *from)
{
    g_ptr_array_set_size(to, 0);
    for (unsigned i = 0; i < from->len; i++)
        g_ptr_array_add(to, g_strdup(from->pdata[i]));
}

struct config *config_declare(const struct config *base, const GPtrArray *declarations)
{
    struct config *config = config_new();
    struct reading reading = {.config = config};
    config->base = config_ref(base);
    g_ptr_array_extend(config->sources, base->sources, NULL, NULL);
    struct draft draft = {&reading, settings_new(), .root = bind_properties(&reading)};
    draft_bind_declarations(&draft, base->settings, declarations);
    complete_draft(&draft, base);
    finish_draft(&draft, base);
    copy_texts(config->folders, base->folders);
    copy_texts(config->files, base->files);
    copy_texts(config->profiles, base->profiles);
    copy_texts(config->changed, base->changed);
    copy_texts(config->pending, base->pending);
    return config;
}
