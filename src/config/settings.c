#include "config/value.h"

#include <stdatomic.h>

struct owned {
    void *memory;
    GDestroyNotify destroy;
};

struct shared_settings {
    struct settings settings;
    atomic_int references;
    GArray *owned;
    GHashTable *executors;
    GHashTable *types;
    GHashTable *plugins;
    GHashTable *tokens;
};

static struct shared_settings *shared(const struct settings *settings)
{
    return CONTAINER_OF(settings, struct shared_settings, settings);
}

struct settings *settings_new(void)
{
    struct shared_settings *created = g_new0(struct shared_settings, 1);
    created->references = 1;
    created->owned = g_array_new(false, false, sizeof(struct owned));
    return &created->settings;
}

void *settings_own(struct settings *settings, void *memory, GDestroyNotify destroy)
{
    struct owned owned = {memory, destroy};
    if (memory)
        g_array_append_val(shared(settings)->owned, owned);
    return memory;
}

char *settings_copy_text(struct settings *settings, const char *text)
{
    return settings_own(settings, g_strdup(text), g_free);
}

static GHashTable *index_by_name(struct settings *settings, const GPtrArray *list)
{
    GHashTable *index = g_hash_table_new(g_str_hash, g_str_equal);
    for (unsigned i = 0; i < list->len; i++)
        g_hash_table_insert(index, *(char **)list->pdata[i], list->pdata[i]);
    return settings_own(settings, index, (GDestroyNotify)g_hash_table_unref);
}

void settings_index(struct settings *settings)
{
    shared(settings)->executors = index_by_name(settings, settings->executors);
    shared(settings)->types = index_by_name(settings, settings->types);
    shared(settings)->plugins = index_by_name(settings, settings->plugins);
    shared(settings)->tokens = index_by_name(settings, settings->tokens);
}

const struct settings *settings_ref(const struct settings *settings)
{
    atomic_fetch_add_explicit(&shared(settings)->references, 1, memory_order_relaxed);
    return settings;
}

void settings_unref(const struct settings *settings)
{
    if (!settings || atomic_fetch_sub(&shared(settings)->references, 1) > 1)
        return;
    GArray *all = shared(settings)->owned;
    for (unsigned i = 0; i < all->len; i++) {
        const struct owned *owned = &g_array_index(all, struct owned, i);
        owned->destroy(owned->memory);
    }
    g_array_unref(all);
    g_free(shared(settings));
}

const struct executor_settings *settings_executor(const struct settings *settings, const char *name)
{
    return g_hash_table_lookup(shared(settings)->executors, name);
}

const struct type_settings *settings_type(const struct settings *settings, const char *name)
{
    return g_hash_table_lookup(shared(settings)->types, name) ?: &settings->default_type;
}

const struct plugin_settings *settings_plugin(const struct settings *settings, const char *name)
{
    return g_hash_table_lookup(shared(settings)->plugins, name) ?: &settings->default_plugin;
}

enum endpoint_access settings_endpoint_access(const struct settings *settings, const char *id)
{
    const struct management_settings *management = &settings->management;
    enum endpoint_access access = g_str_equal(id, "shutdown") ? ENDPOINT_NONE : management->default_access;
    for (unsigned i = 0; i < management->endpoints->len; i++) {
        const struct endpoint_settings *endpoint = management->endpoints->pdata[i];
        if (g_ascii_strcasecmp(endpoint->name, id) == 0)
            access = endpoint->access;
    }
    return MIN(access, management->max_access);
}

bool settings_may_submit(const struct settings *settings, const char *name, enum token_role least,
                         const char *type)
{
    const struct token_settings *token = name ? g_hash_table_lookup(shared(settings)->tokens, name) : NULL;
    return token && token->role >= least &&
           (!token->types || g_strv_contains((const char *const *)token->types, type));
}
