
#include "base/log.h"
#include "base/suggest.h"
#include "model/wait_reason.h"
#include "runner/registry.h"
#include "task/core/state.h"
#include "task/core/task_type.h"

#define LOGGER "taskd.task"
/* Each one compares a name with every other. */
#define SUGGESTIONS_MAX 20

static GHashTable *warned; /* the texts that still hold */

static const struct type_settings *type_at(unsigned index)
{
    return engine.settings->types->pdata[index];
}

static char *suggest(const char *name, bool or_type)
{
    if (g_hash_table_size(warned) >= SUGGESTIONS_MAX)
        return g_strdup("");
    struct suggestion suggestion = {.typed = name};
    g_autoptr(GPtrArray) handlers = plugins_handlers();
    for (unsigned i = 0; i < handlers->len; i++)
        suggestion_offer(&suggestion, handlers->pdata[i]);
    for (unsigned i = 0; or_type && i < engine.settings->types->len; i++)
        suggestion_offer(&suggestion, type_at(i)->name);
    return suggestion.best ? g_strconcat("; did you mean ", suggestion.best, "?", NULL) : g_strdup("");
}

static void check_handler(GHashTable *texts, const struct type_settings *type)
{
    if (plugins_offer(type->handler) || plugins_expect(type->handler))
        return;
    g_autofree char *hint = suggest(type->handler, false);
    g_hash_table_add(texts,
                     g_strdup_printf("taskd.tasks.%s: no plugin here offers the handler %s, so its tasks "
                                     "wait for one%s",
                                     type->name, type->handler, hint));
}

static void check_follow_up(GHashTable *texts, const char *tree, const char *owner, const char *key,
                            const char *name)
{
    if (!name || plugins_offer(name) || plugins_expect(name) ||
        settings_type(engine.settings, name) != &engine.settings->default_type)
        return;
    g_autofree char *hint = suggest(name, true);
    g_hash_table_add(texts, g_strdup_printf("taskd.%s%s.%s: there is no type %s here, so such tasks wait for "
                                            "a plugin%s",
                                            tree, owner, key, name, hint));
}

static void check_stranded(GHashTable *texts, const struct task_type *type)
{
    if (!task_type_stranded(type) || plugins_expect(type->handler))
        return;
    g_hash_table_add(texts, g_strdup_printf("tasks wait for type %s, which is gone: " TYPE_IS_GONE
                                            "; bring it back, or cancel them",
                                            type->name));
}

static void warn(UNUSED struct message *message)
{
    const char *default_on_failure = engine.settings->default_type.on_failure;
    g_autoptr(GHashTable) former = warned;
    warned = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (unsigned i = 0; i < engine.settings->types->len; i++) {
        const struct type_settings *type = type_at(i);
        check_handler(warned, type);
        check_follow_up(warned, "tasks.", type->name, "then", type->then);
        if (type->on_failure != default_on_failure)
            check_follow_up(warned, "tasks.", type->name, "on-failure", type->on_failure);
    }
    check_follow_up(warned, "task-defaults", "", "on-failure", default_on_failure);
    for (unsigned i = 0; i < engine.settings->executors->len; i++) {
        const struct executor_settings *executor = engine.settings->executors->pdata[i];
        check_follow_up(warned, "executors.", executor->name, "on-rejected", executor->on_rejected);
    }
    for (unsigned i = 0; i < task_types_all()->len; i++)
        check_stranded(warned, task_types_all()->pdata[i]);
    GHashTableIter each;
    char *text;
    for (g_hash_table_iter_init(&each, warned); g_hash_table_iter_next(&each, (void **)&text, NULL);)
        if (!former || !g_hash_table_contains(former, text))
            log_warn("%s", text);
}

void typos_warn_soon(void)
{
    static struct message message = {.deliver = warn};
    loop_later(&message);
}
