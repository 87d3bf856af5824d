#include "config/source.h"
#include "runner/core/host.h"
#include "runner/registry.h"

struct offer {
    struct version *version;
    uint32_t handler;
};

/* Written by the loop under the lock, so the loop may read without it. */
static GHashTable *offers; /* interned handler name to struct offer */
/* A number for each struct type_settings in force. The registry keeps them alive, so no address is reused. */
static GHashTable *stamps;

void offers_configure(const struct settings *settings)
{
    static size_t last_stamp;
    GHashTable *fresh = g_hash_table_new(NULL, NULL);
    for (unsigned i = 0; i < settings->types->len; i++)
        g_hash_table_insert(fresh, settings->types->pdata[i], GSIZE_TO_POINTER(++last_stamp));
    pthread_mutex_lock(&plugin_lock);
    if (!offers)
        offers = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    g_clear_pointer(&stamps, g_hash_table_unref);
    stamps = fresh;
    pthread_mutex_unlock(&plugin_lock);
}

void offers_replace(const struct version *old, struct version *fresh)
{
    pthread_mutex_lock(&plugin_lock);
    for (size_t i = 0; old && old->handlers[i]; i++)
        g_hash_table_remove(offers, old->handlers[i]);
    for (uint32_t i = 0; fresh && fresh->handlers[i]; i++)
        g_hash_table_insert(offers, (void *)g_intern_string(fresh->handlers[i]),
                            g_memdup2(&(struct offer){fresh, i}, sizeof(struct offer)));
    pthread_mutex_unlock(&plugin_lock);
}

const struct version *offers_owner(const char *handler)
{
    const struct offer *offer = offers ? g_hash_table_lookup(offers, handler) : NULL;
    return offer ? offer->version : NULL;
}

struct version *offers_find_locked(const struct plugin_call *call, struct destination *destination)
{
    const struct offer *offer = g_hash_table_lookup(offers, call->handler);
    if (!offer)
        return NULL;
    *destination =
        (struct destination){.handler = offer->handler, .memory_limit = offer->version->max_memory_bytes};
    if (call->type_settings->settings->len > 0)
        destination->settings_stamp = GPOINTER_TO_SIZE(g_hash_table_lookup(stamps, call->type_settings));
    return offer->version;
}

bool plugins_offer(const char *handler)
{
    return offers_owner(handler);
}

GPtrArray *plugins_handlers(void)
{
    GPtrArray *names = g_ptr_array_new();
    GHashTableIter each;
    void *name;
    for (g_hash_table_iter_init(&each, offers); g_hash_table_iter_next(&each, &name, NULL);)
        g_ptr_array_add(names, name);
    g_ptr_array_sort(names, compare_texts);
    return names;
}
