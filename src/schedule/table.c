/* The table of schedules, and how it follows the store and the configuration. */
#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "schedule/internal.h"
#include "task/core/state.h"

#define LOGGER "taskd.schedule"

struct schedule_table schedules;

static void on_timer(struct timer *timer)
{
    schedule_step_soon(CONTAINER_OF(timer, struct schedule, timer));
}

static void on_refreshed(struct message *message)
{
    struct schedule *schedule = CONTAINER_OF(message, struct schedule, refreshed);
    schedule->busy = false;
    schedule_step_soon(schedule);
}

struct schedule *schedule_find(const char *name)
{
    return g_tree_lookup(schedules.by_name, name);
}

struct schedule *schedule_find_or_add(const char *name)
{
    struct schedule *schedule = schedule_find(name);
    if (schedule)
        return schedule;
    schedule = g_new(struct schedule, 1);
    *schedule = (struct schedule){g_strdup(name), .timer.fire = on_timer, .refreshed.deliver = on_refreshed};
    g_tree_insert(schedules.by_name, schedule->name, schedule);
    return schedule;
}

void schedule_free(struct schedule *schedule)
{
    g_tree_remove(schedules.by_name, schedule->name);
    g_free(schedule->name);
    g_free(schedule->problem);
    g_free(schedule);
}

void schedules_each(const char *after, bool (*visit)(struct schedule *, void *context), void *context)
{
    GTreeNode *node =
        after ? g_tree_upper_bound(schedules.by_name, after) : g_tree_node_first(schedules.by_name);
    while (node && visit(g_tree_node_value(node), context))
        node = g_tree_node_next(node);
}

static void set_made(struct schedule *schedule, struct definition *made)
{
    schedules.made_count += (made != NULL) - (schedule->made != NULL);
    schedules.payload_bytes -= schedule->made ? g_bytes_get_size(schedule->made->payload) : 0;
    schedules.payload_bytes += made ? g_bytes_get_size(made->payload) : 0;
    definition_free(schedule->made);
    schedule->made = made;
}

bool schedule_adopt(struct schedule *schedule, const struct stored_schedule *stored, int64_t steps_ms)
{
    struct schedule_state state;
    struct definition *made = NULL;
    if ((stored->state && !state_decode(stored->state, &state)) ||
        (stored->definition && !(made = definition_decode(stored->definition))))
        return false;
    if (made || !stored->state)
        set_made(schedule, made);
    g_bytes_unref(schedule->state);
    schedule->state = stored->state ? g_bytes_ref(stored->state) : NULL;
    schedule->version = stored->version;
    schedule->clock_steps_ms = steps_ms;
    schedule->unstored = false;
    schedule->failures = 0;
    schedule->retry_at_us = 0;
    g_clear_pointer(&schedule->problem, g_free);
    if (!stored->state)
        schedule->written_us = clock_steady_us();
    schedule_step_soon(schedule);
    return true;
}

bool schedules_load(const GPtrArray *stored, GError **error)
{
    schedules.by_name = g_tree_new((GCompareFunc)strcmp);
    schedules.configured = g_ptr_array_new();
    for (unsigned i = 0; i < stored->len; i++) {
        const struct stored_schedule *row = stored->pdata[i];
        struct schedule *schedule = schedule_find_or_add(row->name);
        schedule->asserting = schedule->left = schedule->resuming = true;
        if (!schedule_adopt(schedule, row, 0))
            return error_set(
                error, ERROR_UNAVAILABLE,
                "the stored schedule %s is damaged, or from a newer taskd; restore a backup, or upgrade",
                row->name);
    }
    return true;
}

static bool is_unchanged_since(const struct schedule *schedule, int64_t asked_us)
{
    return !schedule->busy && schedule->written_us < asked_us;
}

static bool drop_unseen(struct schedule *schedule, void *asked_us)
{
    if (!schedule->seen && schedule->state && is_unchanged_since(schedule, *(int64_t *)asked_us))
        schedule_adopt(schedule, &(struct stored_schedule){.version = schedule->version},
                       schedules.clock_steps_ms);
    schedule->seen = false;
    return true;
}

void schedules_follow(const GPtrArray *stored, bool whole, int64_t asked_us)
{
    schedules_read_clock();
    for (unsigned i = 0; i < stored->len; i++) {
        const struct stored_schedule *row = stored->pdata[i];
        struct schedule *schedule = schedule_find_or_add(row->name);
        schedule->seen = whole;
        bool supersedes = row->version > schedule->version ||
                          (row->version < schedule->version && is_unchanged_since(schedule, asked_us));
        if (supersedes && !schedule_adopt(schedule, row, schedules.clock_steps_ms))
            log_warn("the stored schedule %s is damaged, or from a newer taskd, so this node leaves it alone",
                     row->name);
    }
    if (whole)
        schedules_each(NULL, drop_unseen, &asked_us);
}

static bool check_owner(struct schedule *schedule, UNUSED void *context)
{
    if (schedule->made && !definition_is_allowed(schedule->made, NULL))
        schedule->asserting = true;
    if (schedule->asserting || (schedule->made && !schedule->timer.source))
        schedule_step_soon(schedule);
    return true;
}

static void configure_type(const struct type_settings *type)
{
    struct schedule *schedule = schedule_find_or_add(type->name);
    if (schedule->made && !schedule->configured)
        log_warn("the schedule %s of the configuration hides the one of that name that was made at run time",
                 type->name);
    schedule->arrived |= !schedule->configured;
    schedule->asserting = true;
    schedule->left = false;
    schedule->retry_at_us = 0;
    definition_free(schedule->configured);
    schedule->configured = definition_of_type(type);
    g_ptr_array_add(schedules.configured, schedule);
}

void schedules_configure(void)
{
    const struct settings *settings = engine.settings;
    for (unsigned i = 0; i < schedules.configured->len; i++) {
        struct schedule *schedule = schedules.configured->pdata[i];
        if (!type_is_scheduled(settings_type(settings, schedule->name))) {
            g_clear_pointer(&schedule->configured, definition_free);
            schedule->asserting = schedule->left = true;
        }
    }
    g_ptr_array_set_size(schedules.configured, 0);
    for (unsigned i = 0; i < settings->types->len; i++)
        if (type_is_scheduled(settings->types->pdata[i]))
            configure_type(settings->types->pdata[i]);
    schedules.phase = MAX(schedules.phase, SCHEDULES_RUNNING);
    schedules_each(NULL, check_owner, NULL);
}
