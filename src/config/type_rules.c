/* Schedules, retries and follow-ups. Whether a handler exists is known only once the plugins are loaded. */
#include "config/draft.h"

static void compile_cron(const struct draft *draft, const struct binding *named)
{
    struct schedule_settings *schedule = &((struct type_settings *)named->target)->schedule;
    g_autoptr(GError) error = NULL;
    schedule->cron = settings_own(draft->settings, cron_new(schedule->expression, schedule->zone, &error),
                                  (GDestroyNotify)cron_free);
    if (!error)
        return;
    struct cron *without_zone = cron_new(schedule->expression, "UTC", NULL);
    draft_refuse_value(draft, blame(named, without_zone ? "zone" : "cron", NULL), error);
    cron_free(without_zone);
}

static void warn_if_set(const struct draft *draft, const struct binding *named, const char *key,
                        const char *needs)
{
    const struct config_property *property = blame(named, key, NULL);
    if (is_set(named, key))
        report_warning(draft->reading, property->origin, property->key,
                       "this has no effect; add %s, or remove it", needs);
}

static void complete_schedule(const struct draft *draft, const struct binding *named)
{
    struct type_settings *type = named->target;
    struct schedule_settings *schedule = &type->schedule;
    if (schedule->expression && g_str_equal(schedule->expression, "-"))
        schedule->expression = NULL;
    if (schedule->expression)
        compile_cron(draft, named);
    if (!!schedule->expression + !!schedule->fixed_rate_ms + !!schedule->fixed_delay_ms > 1)
        draft_refuse(
            draft, blame(named, "fixed-delay", "fixed-rate", NULL),
            "a type has one schedule; keep one of cron, fixed-rate and fixed-delay, or define another type");
    if (named->broken || is_set(named, "cron"))
        return;
    warn_if_set(draft, named, "zone", "cron");
    if (!type_is_scheduled(type)) {
        warn_if_set(draft, named, "initial-delay", "fixed-rate or fixed-delay");
        warn_if_set(draft, named, "payload", "cron, fixed-rate or fixed-delay");
    }
}

static void complete_type(const struct draft *draft, const struct binding *named)
{
    struct type_settings *type = named->target;
    complete_schedule(draft, named);
    if (!type->handler)
        type->handler = type->name;
    if (!type->executor)
        type->executor =
            g_intern_static_string(type_is_scheduled(type) ? SCHEDULER_EXECUTOR : DEFAULT_EXECUTOR);
    if (!is_set(named, "retry.max-delay"))
        type->retry.max_delay_ms = MAX(type->retry.max_delay_ms, type->retry.delay_ms);
    else if (!is_set(named, "retry.delay"))
        type->retry.delay_ms = MIN(type->retry.max_delay_ms, type->retry.delay_ms);
    else if (type->retry.max_delay_ms < type->retry.delay_ms)
        draft_refuse(draft, blame(named, "retry.max-delay", NULL), "this is below retry.delay; raise it");
}

struct walk {
    const struct draft *draft;
    GHashTable *depths; /* binding to its place on `path`, from 1; to 0 once all that follows it is checked */
    GPtrArray *path;
};

static void refuse_loop(const struct walk *walk, const struct binding *named, const char *key, unsigned from)
{
    g_autoptr(GString) loop = g_string_new(NULL);
    for (unsigned i = from; i < walk->path->len && loop->len < MOST_KEY_BYTES; i++)
        g_string_append_printf(loop, "%s -> ", ((struct binding *)walk->path->pdata[i])->name);
    draft_refuse(walk->draft, blame(named, key, NULL), "this makes a loop, %s%s; remove one link", loop->str,
                 ((struct binding *)walk->path->pdata[from])->name);
}

/* Recurses no deeper than there are types. */
static void find_loops(struct walk *walk, struct binding *named)
{
    if (g_hash_table_contains(walk->depths, named))
        return;
    g_ptr_array_add(walk->path, named);
    g_hash_table_insert(walk->depths, named, GUINT_TO_POINTER(walk->path->len));
    const struct type_settings *type = named->target;
    for (int failed = 0; failed <= 1; failed++) {
        const char *name = failed ? type->on_failure : type->then;
        struct binding *next =
            name ? binding_find(walk->draft->root->children->pdata[GROUP_TYPES], name) : NULL;
        unsigned depth = GPOINTER_TO_UINT(g_hash_table_lookup(walk->depths, next));
        if (depth)
            refuse_loop(walk, named, failed ? "on-failure" : "then", depth - 1);
        else if (next)
            find_loops(walk, next);
    }
    g_hash_table_insert(walk->depths, named, NULL);
    g_ptr_array_remove_index(walk->path, walk->path->len - 1);
}

void draft_complete_types(struct draft *draft)
{
    draft->settings->default_type.executor = g_intern_static_string(DEFAULT_EXECUTOR);
    g_autoptr(GHashTable) depths = g_hash_table_new(NULL, NULL);
    g_autoptr(GPtrArray) path = g_ptr_array_new();
    struct walk walk = {draft, depths, path};
    const GPtrArray *names = draft_names(draft, GROUP_TYPES);
    for (unsigned i = 0; i < names->len; i++) {
        complete_type(draft, names->pdata[i]);
        find_loops(&walk, names->pdata[i]);
    }
}
