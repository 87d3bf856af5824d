#include "task/kind.h"

#include <pthread.h>

#include "base/error.h"
#include "plugin/registry.h"
#include "task/cluster.h"
#include "task/gates.h"
#include "task/limits.h"
#include "task/state.h"
#include "task/typos.h"

static GHashTable *by_name;
static GPtrArray *kinds;

/* Guards `in_force` and each kind's `type` and `handler`, which only the loop changes. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const struct settings *in_force;

static void follow_settings(struct kind *kind)
{
    kind->type = settings_type(in_force, kind->name);
    kind->handler = kind->type->handler ?: kind->name;
}

static void follow_plugins(struct kind *kind)
{
    kind->offered = plugins_offer(kind->handler);
    kind->known = kind->offered || kind->type != &in_force->default_type;
}

struct kind *kind_get(const char *name)
{
    struct kind *kind = g_hash_table_lookup(by_name, name);
    if (kind)
        return kind;
    kind = g_new0(struct kind, 1);
    kind->name = g_intern_string(name);
    follow_settings(kind);
    follow_plugins(kind);
    limits_configure(kind);
    g_hash_table_insert(by_name, (char *)kind->name, kind);
    g_ptr_array_add(kinds, kind);
    return kind;
}

struct kind *kind_find(const char *name, GError **error)
{
    struct kind *kind = g_hash_table_lookup(by_name, name);
    if (kind && kind->known)
        return kind;
    if (engine.shared && cluster_executor_of(name))
        return kind_get(name);
    error_set(error, ERROR_NOT_FOUND,
              "there is no type \"%s\": no plugin offers that handler and taskd.tasks does not name it; "
              "GET /types lists them",
              name);
    return NULL;
}

const char *kind_executor(const struct kind *kind)
{
    return (engine.shared && !kind->known ? cluster_executor_of(kind->name) : NULL) ?: kind->type->executor;
}

struct lane *kind_lane(struct kind *kind, const char *executor, const char *owner)
{
    struct lane *lane = kind->lanes;
    while (lane && (lane->executor != executor || lane->owner != owner))
        lane = lane->next;
    if (!lane) {
        lane = g_new(struct lane, 1);
        *lane = (struct lane){.kind = kind, .executor = executor, .owner = owner, .next = kind->lanes};
        kind->lanes = lane;
    }
    return lane;
}

const struct settings *kind_acquire(struct kind *kind, const struct type_settings **type,
                                    const char **handler)
{
    pthread_mutex_lock(&lock);
    const struct settings *settings = settings_ref(in_force);
    *type = kind->type;
    *handler = kind->handler;
    pthread_mutex_unlock(&lock);
    return settings;
}

void kinds_follow_settings(void)
{
    if (!kinds) {
        by_name = g_hash_table_new(g_str_hash, g_str_equal);
        kinds = g_ptr_array_new();
    }
    const struct settings *former = in_force;
    pthread_mutex_lock(&lock);
    in_force = settings_ref(engine.settings);
    for (unsigned i = 0; i < kinds->len; i++)
        follow_settings(kinds->pdata[i]);
    pthread_mutex_unlock(&lock);
    if (former)
        settings_unref(former);
}

static bool lacks_handler(struct job *job)
{
    return !CONTAINER_OF(job, struct task, job)->lane->kind->offered;
}

void kinds_update(void)
{
    for (unsigned i = 0; i < in_force->types->len; i++)
        kind_get(((const struct type_settings *)in_force->types->pdata[i])->name);
    g_autoptr(GPtrArray) handlers = plugins_handlers();
    for (unsigned i = 0; i < handlers->len; i++)
        kind_get(handlers->pdata[i]);

    bool any_withdrawn = false;
    for (unsigned i = 0; i < kinds->len; i++) {
        struct kind *kind = kinds->pdata[i];
        bool was_offered = kind->offered;
        follow_plugins(kind);
        any_withdrawn |= was_offered && !kind->offered && kind->lanes;
        limits_configure(kind);
        while (kind->offered && kind->without_plugin.length)
            task_advance(CONTAINER_OF(job_queue_pop(&kind->without_plugin), struct task, job));
    }
    for (unsigned i = 0; any_withdrawn && i < pools_all()->len; i++)
        gates_reconsider(pools_all()->pdata[i], lacks_handler);
    typos_warn_soon();
}

void kinds_close(void)
{
    for (unsigned i = 0; i < kinds->len; i++)
        timer_stop(&((struct kind *)kinds->pdata[i])->limits.timer);
}

void engine_each_type(void (*visit)(const struct type_stats *, void *context), void *context)
{
    for (unsigned i = 0; i < kinds->len; i++) {
        const struct kind *kind = kinds->pdata[i];
        struct type_stats stats = {.name = kind->name, .known = kind->known, .executor = kind_executor(kind)};
        stats.without_handler = kind->without_plugin.length;
        memcpy(stats.ended, kind->ended, sizeof stats.ended);
        if (kind->known || kind->lanes)
            visit(&stats, context);
    }
}
