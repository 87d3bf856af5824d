/* Names in the configuration that no plugin answers to. They are no errors, since the file may come later. */
#include "base/log.h"
#include "base/suggest.h"
#include "plugin/plugin.h"
#include "plugin/registry.h"

enum { WARNINGS_MOST = 20 };

static char *guess(const char *typed, const GPtrArray *known)
{
    struct suggestion suggestion = {.typed = typed};
    for (unsigned i = 0; i < known->len; i++)
        suggestion_offer(&suggestion, known->pdata[i]);
    return suggestion.best ? g_strdup_printf("; did you mean %s?", suggestion.best) : g_strdup("");
}

static void warn_of_handlers(const GPtrArray *types)
{
    g_autoptr(GPtrArray) handlers = plugins_handlers();
    for (unsigned i = 0, warned = 0; i < types->len && warned < WARNINGS_MOST; i++) {
        const struct type_settings *type = types->pdata[i];
        if (plugins_offer(type->handler))
            continue;
        g_autofree char *hint = guess(type->handler, handlers);
        log_warn("tasks of type %s will wait, since no plugin offers the handler %s%s", type->name,
                 type->handler, hint);
        warned++;
    }
}

static void warn_of_plugins(const GPtrArray *configured)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (GTreeNode *node = g_tree_node_first(registry.plugins); node; node = g_tree_node_next(node))
        g_ptr_array_add(names, g_tree_node_key(node));
    for (unsigned i = 0, warned = 0; i < configured->len && warned < WARNINGS_MOST; i++) {
        const char *name = ((const struct plugin_settings *)configured->pdata[i])->name;
        if (g_tree_lookup(registry.plugins, name))
            continue;
        g_autofree char *hint = guess(name, names);
        log_warn("taskd.plugins.%s has no effect until a plugin folder holds %s.so%s", name, name, hint);
        warned++;
    }
}

void warn_of_unmatched_names(void)
{
    const struct settings *settings = registry.settings;
    for (char **folder = settings->plugin_dirs; folder && *folder; folder++)
        if (!g_str_equal(*folder, "plugins") && !g_file_test(*folder, G_FILE_TEST_IS_DIR))
            log_warn("taskd.plugin-dirs names %s, which is no folder; it is watched in case it becomes one",
                     *folder);
    warn_of_plugins(settings->plugins);
    warn_of_handlers(settings->types);
}
