#include "runner/declarations.h"

#include <unistd.h>

#include "base/work_queue.h"
#include "config/load.h"
#include "host/runtime/module.h"
#include "runner/program/message.h"

static bool out_of_date;

static void key_clear(void *data)
{
    struct setting *key = data;
    g_free(key->name);
    g_free(key->value);
}

static void declaration_free(void *data)
{
    g_array_unref(((struct declaration *)data)->keys);
    g_free(data);
}

GPtrArray *declarations_new(void)
{
    return g_ptr_array_new_with_free_func(declaration_free);
}

void declarations_add(GPtrArray *all, const char *plugin, const cJSON *handlers, bool has_command)
{
    for (const cJSON *handler = cJSON_IsObject(handlers) ? handlers->child : NULL; handler;
         handler = handler->next) {
        if (!handler_name_is_valid(handler->string) || !cJSON_IsObject(handler))
            continue;
        GArray *keys = g_array_new(false, false, sizeof(struct setting));
        g_array_set_clear_func(keys, key_clear);
        for (const cJSON *key = handler->child; key; key = key->next) {
            char *value = scalar_text(key);
            if (value)
                g_array_append_val(keys, ((struct setting){g_strdup(key->string), value}));
        }
        struct declaration declaration = {plugin, g_intern_string(handler->string), keys, has_command};
        g_ptr_array_add(all, g_memdup2(&declaration, sizeof declaration));
    }
}

static char *path_of(const struct plugin *plugin)
{
    g_autofree char *name = g_strconcat(plugin->name, ".json", NULL);
    return g_build_filename(registry.settings->state_dir, "program-handlers", name, NULL);
}

struct handlers_file {
    struct async_work async;
    char *path;
    char *text; /* NULL to delete it */
};

/* A failure only means that after a restart the handlers are unknown until the program has started. */
static void write_handlers_file(struct async_work *async)
{
    g_autofree struct handlers_file *file = CONTAINER_OF(async, struct handlers_file, async);
    g_autofree char *path = file->path;
    g_autofree char *text = file->text;
    g_autofree char *folder = g_path_get_dirname(path);
    if (!text)
        unlink(path);
    else if (g_mkdir_with_parents(folder, 0700) == 0)
        g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_CONSISTENT, 0600, NULL);
}

static void remember(struct plugin *plugin, const cJSON *handlers)
{
    static struct work_queue queue = WORK_QUEUE("taskd-handlers", 1);
    cJSON_Delete(plugin->declared);
    plugin->declared = cJSON_Duplicate(handlers, true);
    struct handlers_file *file = g_new(struct handlers_file, 1);
    *file = (struct handlers_file){
        {.work = write_handlers_file}, path_of(plugin), handlers ? cJSON_PrintUnformatted(handlers) : NULL};
    work_queue_add(&queue, &file->async);
}

static void add_those_of_others(GPtrArray *all, const struct plugin *except, bool serving)
{
    for (const struct plugin *plugin = NULL; (plugin = plugin_after(plugin));)
        if (plugin != except && (plugin->serving != NULL) == serving)
            declarations_add(all, plugin->name, plugin->declared, plugin_settings_of(plugin)->command);
}

/* What is only remembered comes last, and is left out if it no longer fits the configuration. */
static bool put_in_force(const struct plugin *admitted, bool with_remembered, GError **error)
{
    g_autoptr(GPtrArray) all = declarations_new();
    if (admitted)
        declarations_add(all, admitted->name, admitted->candidate->declared,
                         plugin_settings_of(admitted)->command);
    add_those_of_others(all, admitted, true);
    if (with_remembered)
        add_those_of_others(all, admitted, false);
    registry.declaring = true;
    const struct settings *settings = registry.hooks->declare(all, with_remembered ? NULL : error);
    registry.declaring = false;
    if (settings)
        registry_use_settings(settings);
    return settings || (with_remembered && put_in_force(admitted, false, error));
}

bool declarations_admit(struct plugin *plugin, GError **error)
{
    const cJSON *handlers = plugin->candidate->declared;
    bool same = handlers == plugin->declared || cJSON_Compare(handlers, plugin->declared, true);
    if (same && (plugin->serving || !handlers))
        return true;
    if (!put_in_force(plugin, true, error))
        return false;
    if (!same)
        remember(plugin, handlers);
    return true;
}

void declarations_recall(struct plugin *plugin)
{
    g_autofree char *path = path_of(plugin);
    g_autofree char *text = read_text_file(path, NULL);
    plugin->declared = text ? cJSON_Parse(text) : NULL;
    out_of_date |= plugin->declared != NULL;
}

void declarations_forget(struct plugin *plugin)
{
    if (!plugin->declared)
        return;
    remember(plugin, NULL);
    out_of_date = true;
}

void declarations_catch_up(void)
{
    if (out_of_date)
        put_in_force(NULL, true, NULL);
    out_of_date = false;
}
