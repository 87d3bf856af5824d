/* The rules for types: defaults, schedules, retries, follow-ups and retention. */
#include "config/draft.h"

#include "config/value.h"

#include <string.h>

static void warn_if_set(const struct draft *draft, const struct binding *section, const char *key,
                        const char *needs)
{
    if (is_set(section, key))
        draft_warn(draft, setter(section, key, NULL), "this has no effect; add %s, or remove it", needs);
}

static void complete_schedule(const struct draft *draft, const struct binding *section)
{
    struct type_settings *type = section->target;
    struct schedule_settings *schedule = &type->schedule;
    if (schedule->expression && g_str_equal(schedule->expression, "-"))
        schedule->expression = NULL;
    g_autoptr(GError) error = NULL;
    if (schedule->expression && !cron_check(schedule->expression, schedule->zone, &error)) {
        const char *culprit = cron_check(schedule->expression, "UTC", NULL) ? "zone" : "cron";
        draft_refuse_value(draft, setter(section, culprit, NULL), error);
    }
    if (!!schedule->expression + !!schedule->fixed_rate_ms + !!schedule->fixed_delay_ms > 1)
        draft_refuse(
            draft, setter(section, "fixed-delay", "fixed-rate", NULL),
            "a type has one schedule; keep one of cron, fixed-rate and fixed-delay, or define another type");
    if (section->broken || is_set(section, "cron"))
        return;
    warn_if_set(draft, section, "zone", "cron");
    if (!type_is_scheduled(type)) {
        warn_if_set(draft, section, "initial-delay", "fixed-rate or fixed-delay");
        warn_if_set(draft, section, "payload", "cron, fixed-rate or fixed-delay");
        warn_if_set(draft, section, "missed", "cron, fixed-rate or fixed-delay");
    }
}

/* An empty value switches off a default that the type could do without, such as on-failure. */
static bool is_own(const struct binding *section, const struct key_spec *field)
{
    const struct binding *binding = binding_find(section, field->key);
    return binding && (binding->set || (!field->fallback && !field->computed));
}

/* Gives the type each value that taskd.task-defaults sets and its own keys do not. */
static void inherit(struct binding *section, const struct binding *defaults)
{
    struct type_settings *type = section->target;
    for (const struct key_spec *field = groups[GROUP_TYPES].fields; field->key; field++)
        if (!is_own(section, field) && is_set(defaults, field->key)) {
            memcpy((char *)type + field->offset, (char *)defaults->target + field->offset, value_size(field));
            binding_child(section, field->key)->origin = binding_find(defaults, field->key)->origin;
        }
}

/* 0 for a key that is not set, 1 for one that a handler declares, 2 for one that is configured. */
static int strength(const struct binding *section, const char *key)
{
    return !is_set(section, key) ? 0 : binding_find(section, key)->source->kind == SOURCE_CODE ? 1 : 2;
}

/* Where the two delays conflict, the one from the stronger layer moves the other. */
static void complete_retry(const struct draft *draft, const struct binding *section)
{
    struct retry_settings *retry = &((struct type_settings *)section->target)->retry;
    if (retry->delay_ms <= retry->max_delay_ms)
        return;
    if (!is_set(section, "retry.delay") && !is_set(section, "retry.max-delay"))
        section = draft_single(draft, GROUP_TYPE_DEFAULTS);
    int lead = strength(section, "retry.delay") - strength(section, "retry.max-delay");
    if (lead > 0 || !is_set(section, "retry.max-delay"))
        retry->max_delay_ms = retry->delay_ms;
    else if (lead < 0)
        retry->delay_ms = retry->max_delay_ms;
    else
        draft_refuse(draft, setter(section, "retry.max-delay", NULL), "this is below retry.delay; raise it");
}

static void complete_type(const struct draft *draft, const struct binding *section)
{
    struct type_settings *type = section->target;
    complete_schedule(draft, section);
    complete_retry(draft, section);
    type->inherits_max_memory = !type->name || !is_set(section, "max-memory");
    type->has_own_period = is_set(section, "await-termination-period");
    if (!type->handler)
        type->handler = type->name;
    if (!type->executor)
        type->executor =
            g_intern_static_string(type_is_scheduled(type) ? SCHEDULER_EXECUTOR : DEFAULT_EXECUTOR);
}

static struct binding *find_type(const struct draft *draft, const char *name)
{
    return name ? binding_find(draft->root->children->pdata[GROUP_TYPES], name) : NULL;
}

/* The default on-failure type and its follow-ups do without that default, or failures would loop. */
static void exempt_from_default_on_failure(const struct draft *draft)
{
    struct type_settings *defaults = &draft->settings->default_type;
    defaults->exempt = settings_own(draft->settings, g_hash_table_new(g_str_hash, g_str_equal),
                                    (GDestroyNotify)g_hash_table_unref);
    g_autoptr(GPtrArray) pending = g_ptr_array_new();
    g_ptr_array_add(pending, (char *)defaults->on_failure);
    while (pending->len) {
        char *name = g_ptr_array_steal_index(pending, pending->len - 1);
        const struct binding *section = find_type(draft, name);
        if (!name || !g_hash_table_add(defaults->exempt, name) || !section)
            continue;
        struct type_settings *type = section->target;
        if (!is_set(section, "on-failure"))
            type->on_failure = NULL;
        g_ptr_array_add(pending, (char *)type->then);
        g_ptr_array_add(pending, (char *)type->on_failure);
    }
}

struct walk {
    const struct draft *draft;
    GHashTable *depths; /* binding to its place on `path`, from 1; to 0 once all that follows it is checked */
    GPtrArray *path;
};

static void refuse_loop(const struct walk *walk, const struct binding *section, const char *key,
                        unsigned from)
{
    g_autoptr(GString) loop = g_string_new(NULL);
    for (unsigned i = from; i < walk->path->len && loop->len < CONFIG_KEY_MAX; i++)
        g_string_append_printf(loop, "%s -> ", ((struct binding *)walk->path->pdata[i])->name);
    draft_refuse(walk->draft, setter(section, key, NULL), "this makes a loop, %s%s; remove one link",
                 loop->str, ((struct binding *)walk->path->pdata[from])->name);
}

/* Recurses no deeper than there are types. */
static void find_loops(struct walk *walk, struct binding *section)
{
    if (g_hash_table_contains(walk->depths, section))
        return;
    g_ptr_array_add(walk->path, section);
    g_hash_table_insert(walk->depths, section, GUINT_TO_POINTER(walk->path->len));
    const struct type_settings *type = section->target;
    for (int failed = 0; failed <= 1; failed++) {
        struct binding *next = find_type(walk->draft, failed ? type->on_failure : type->then);
        unsigned depth = GPOINTER_TO_UINT(g_hash_table_lookup(walk->depths, next));
        if (depth)
            refuse_loop(walk, section, failed ? "on-failure" : "then", depth - 1);
        else if (next)
            find_loops(walk, next);
    }
    g_hash_table_insert(walk->depths, section, NULL);
    g_ptr_array_remove_index(walk->path, walk->path->len - 1);
}

/* The stores' threads keep the table beyond these settings, so each distinct one is interned. */
static GHashTable *intern_keeps(GHashTable *keeps, const char *spelling)
{
    static GData *known;
    if (!g_datalist_get_data(&known, spelling))
        g_datalist_set_data(&known, spelling, g_hash_table_ref(keeps));
    return g_datalist_get_data(&known, spelling);
}

static void complete_retention(const struct binding *section, const struct store_settings *store)
{
    struct type_settings *type = section->target;
    if (!is_set(section, "keep-succeeded"))
        type->keep_succeeded_ms = store->keep_succeeded_ms;
    if (!is_set(section, "keep-failed"))
        type->keep_failed_ms = store->keep_failed_ms;
}

static void gather_retention(const struct draft *draft)
{
    struct store_settings *store = &draft->settings->store;
    complete_retention(draft_single(draft, GROUP_TYPE_DEFAULTS), store);
    store->keep_succeeded_ms = draft->settings->default_type.keep_succeeded_ms;
    store->keep_failed_ms = draft->settings->default_type.keep_failed_ms;

    g_autoptr(GHashTable) keeps = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    g_autoptr(GString) spelling = g_string_new(NULL);
    const GPtrArray *names = draft_names(draft, GROUP_TYPES);
    for (unsigned i = 0; i < names->len; i++) {
        const struct type_settings *type = ((struct binding *)names->pdata[i])->target;
        complete_retention(names->pdata[i], store);
        struct keep keep = {type->keep_succeeded_ms, type->keep_failed_ms};
        if (keep.succeeded_ms == store->keep_succeeded_ms && keep.failed_ms == store->keep_failed_ms)
            continue;
        g_hash_table_insert(keeps, (char *)type->name, g_memdup2(&keep, sizeof keep));
        g_string_append_printf(spelling, "%s %" G_GINT64_FORMAT " %" G_GINT64_FORMAT "\n", type->name,
                               keep.succeeded_ms, keep.failed_ms);
    }
    store->keep_by_type = spelling->len ? intern_keeps(keeps, spelling->str) : NULL;
}

void draft_complete_types(struct draft *draft)
{
    const struct binding *defaults = draft_single(draft, GROUP_TYPE_DEFAULTS);
    const GPtrArray *names = draft_names(draft, GROUP_TYPES);
    for (unsigned i = 0; i < names->len; i++) {
        inherit(names->pdata[i], defaults);
        complete_type(draft, names->pdata[i]);
    }
    complete_type(draft, defaults);
    gather_retention(draft);

    exempt_from_default_on_failure(draft);
    g_autoptr(GHashTable) depths = g_hash_table_new(NULL, NULL);
    g_autoptr(GPtrArray) path = g_ptr_array_new();
    struct walk walk = {draft, depths, path};
    for (unsigned i = 0; i < names->len; i++)
        find_loops(&walk, names->pdata[i]);
}
