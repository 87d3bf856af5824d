#include "task/core/task_type.h"

#include <pthread.h>

#include "base/error.h"
#include "runner/registry.h"
#include "task/core/state.h"

static GHashTable *by_name;
static GPtrArray *types;

/* Guards `in_force` and each type's `settings` and `handler`, which only the loop changes. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const struct settings *in_force;

static void follow_settings(struct task_type *type)
{
    type->settings = settings_type(in_force, type->name);
    type->handler = type->settings->handler ?: type->name;
}

static void follow_plugins(struct task_type *type)
{
    type->offered = plugins_offer(type->handler);
    type->known = type->offered || type->settings != &in_force->default_type;
}

struct task_type *task_type_get(const char *name)
{
    struct task_type *type = g_hash_table_lookup(by_name, name);
    if (type)
        return type;
    type = g_new0(struct task_type, 1);
    type->name = g_intern_string(name);
    follow_settings(type);
    follow_plugins(type);
    g_hash_table_insert(by_name, (char *)type->name, type);
    g_ptr_array_add(types, type);
    return type;
}

struct task_type *task_type_find(const char *name, GError **error)
{
    struct task_type *type = g_hash_table_lookup(by_name, name);
    if (type && (type->known || type->remote_executor))
        return type;
    const char *starting = plugins_find_unheard();
    if (starting)
        error_set(error, ERROR_UNAVAILABLE,
                  "there is no type \"%s\" yet, but the plugin %s is still starting; try again", name,
                  starting);
    else
        error_set(error, ERROR_NOT_FOUND,
                  "there is no type \"%s\": no plugin offers that handler and taskd.tasks does not name it; "
                  "GET /types lists them",
                  name);
    return NULL;
}

const char *task_type_executor(const struct task_type *type)
{
    return !type->known && type->remote_executor ? type->remote_executor : type->settings->executor;
}

uint64_t task_type_stranded(const struct task_type *type)
{
    return type->known ? 0 : type->without_handler.length + type->remote_without_handler;
}

struct task_class *task_class_get(struct task_type *type, const char *executor, const char *owner)
{
    struct task_class *class = type->classes;
    while (class && (class->executor != executor || class->owner != owner))
        class = class->next;
    if (!class) {
        class = g_new(struct task_class, 1);
        *class =
            (struct task_class){.type = type, .executor = executor, .owner = owner, .next = type->classes};
        type->classes = class;
    }
    return class;
}

const struct settings *task_type_acquire(struct task_type *type, const struct type_settings **settings,
                                         const char **handler)
{
    pthread_mutex_lock(&lock);
    const struct settings *all = settings_ref(in_force);
    *settings = type->settings;
    *handler = type->handler;
    pthread_mutex_unlock(&lock);
    return all;
}

void task_types_follow_settings(void)
{
    if (!types) {
        by_name = g_hash_table_new(g_str_hash, g_str_equal);
        types = g_ptr_array_new();
    }
    const struct settings *former = in_force;
    pthread_mutex_lock(&lock);
    in_force = settings_ref(engine.settings);
    for (unsigned i = 0; i < types->len; i++)
        follow_settings(types->pdata[i]);
    pthread_mutex_unlock(&lock);
    if (former)
        settings_unref(former);
}

bool task_types_follow_plugins(void)
{
    for (unsigned i = 0; i < in_force->types->len; i++)
        task_type_get(((const struct type_settings *)in_force->types->pdata[i])->name);
    g_autoptr(GPtrArray) handlers = plugins_handlers();
    for (unsigned i = 0; i < handlers->len; i++)
        task_type_get(handlers->pdata[i]);

    bool any_lost = false;
    for (unsigned i = 0; i < types->len; i++) {
        struct task_type *type = types->pdata[i];
        bool was_offered = type->offered;
        follow_plugins(type);
        any_lost |= was_offered && !type->offered && type->classes;
    }
    return any_lost;
}

const GPtrArray *task_types_all(void)
{
    return types;
}
