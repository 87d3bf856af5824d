/*
 * Each schedule has a note, "TICK TASK SKIPPED": its last tick on the wall clock, that tick's task, and how
 * many ticks were left out so far. A tick swaps the note in the commit that inserts its task, so neither a
 * crash nor another node can double it. The next tick waits until that task is final.
 *
 * Cron runs on the wall clock and intervals on the steady one; "time" below is milliseconds on the
 * schedule's.
 */
#include "task/schedule.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "base/log.h"
#include "task/lookup.h"
#include "task/state.h"
#include "task/submit.h"

#define LOGGER "taskd.schedule"
#define TRY_AGAIN_MS 1000
/* Timers are steady, so this is how soon a step of the wall clock is noticed. */
#define LONGEST_SLEEP_MS 30000
/* A last tick less far ahead than this is waited out; nodes' clocks differ more than one machine's does. */
#define CLOCK_SLACK_MS (engine.shared ? 60000 : 5000)
#define MOST_TICKS_COUNTED 20000
/* Keeps times from before the machine booted positive. */
#define STEADY_ORIGIN_MS (INT64_C(1) << 48)

struct schedule {
    const char *type;
    const struct schedule_settings *settings; /* NULL once it has left the configuration */
    char *rhythm;                             /* its settings as text, to notice a change */
    char *note_name;
    char *success_note_name;
    char *note;     /* as last read or written */
    char *proposal; /* being written, in place of `expected` */
    char *expected;
    int64_t proposed_tick;
    int64_t tick;  /* the last one, or 0 */
    int64_t next;  /* -1: none, or not known until the last task ends */
    bool resuming; /* from a note that an earlier daemon wrote */
    bool complained;
    bool busy; /* its last task is not final */
    struct schedule_status status;
    char *last_error;
    struct timer timer;
    struct inquiry submitting;
    struct inquiry watching;
};

static GPtrArray *schedules;

static int64_t now_for(const struct schedule *schedule)
{
    return schedule->settings->cron ? clock_wall_ms() : STEADY_ORIGIN_MS + clock_steady_us() / 1000;
}

static int64_t to_wall(const struct schedule *schedule, int64_t time)
{
    return schedule->settings->cron ? time : time - now_for(schedule) + clock_wall_ms();
}

static int64_t from_wall(const struct schedule *schedule, int64_t wall_ms)
{
    return schedule->settings->cron ? wall_ms : now_for(schedule) - MAX(clock_wall_ms() - wall_ms, 0);
}

static int64_t following(const struct schedule *schedule, int64_t time)
{
    const struct schedule_settings *settings = schedule->settings;
    return settings->cron ? cron_next(settings->cron, time)
                          : time + (settings->fixed_rate_ms ?: settings->fixed_delay_ms);
}

/* The last tick from `first` on that is not after `now`. `passed` gets how many came before it. */
static int64_t latest_due(const struct schedule *schedule, int64_t first, int64_t now, uint64_t *passed)
{
    const struct schedule_settings *settings = schedule->settings;
    *passed = settings->fixed_rate_ms ? (now - first) / settings->fixed_rate_ms : 0;
    if (!settings->cron)
        return first + (int64_t)*passed * settings->fixed_rate_ms;
    for (int64_t next; (next = following(schedule, first)) >= 0 && next <= now; first = next)
        if (++*passed == MOST_TICKS_COUNTED)
            return now;
    return first;
}

static void arm(struct schedule *schedule, int64_t least_ms)
{
    timer_stop(&schedule->timer);
    if (schedule->next < 0 || engine.stopping)
        return;
    int64_t delay_ms = MAX(schedule->next - now_for(schedule), least_ms);
    timer_start(&schedule->timer,
                (schedule->settings->cron ? MIN(delay_ms, LONGEST_SLEEP_MS) : delay_ms) * 1000);
}

static void skip_due(struct schedule *schedule, int64_t now)
{
    uint64_t passed;
    schedule->next = following(schedule, schedule->settings->fixed_delay_ms
                                             ? now
                                             : latest_due(schedule, schedule->next, now, &passed));
    schedule->status.skipped += schedule->settings->fixed_delay_ms ? 1 : passed + 1;
}

static void last_task_ended(struct inquiry *inquiry, const struct answer *answer)
{
    struct schedule *schedule = CONTAINER_OF(inquiry, struct schedule, watching);
    const struct record *record = answer->record;
    schedule->busy = false;
    schedule->status.last_state = record ? record->state : STATE_SUCCEEDED;
    g_free(schedule->last_error);
    schedule->last_error = record ? g_strdup(record->error) : NULL;
    if (record && record->state == STATE_SUCCEEDED &&
        record->finished_at != schedule->status.last_success_at) {
        g_autofree char *text = g_strdup_printf("%" G_GINT64_FORMAT, record->finished_at);
        schedule->status.last_success_at = record->finished_at;
        if (!engine.stopped)
            note_write(schedule->success_note_name, text);
    }
    if (schedule->settings->fixed_delay_ms && schedule->next < 0)
        schedule->next =
            following(schedule, record && record->finished_at ? from_wall(schedule, record->finished_at)
                                                              : schedule->tick);
    if (schedule->resuming && schedule->settings->missed == MISSED_SKIP && schedule->next >= 0 &&
        schedule->next <= now_for(schedule))
        skip_due(schedule, now_for(schedule));
    schedule->resuming = false;
    arm(schedule, 0);
}

static void take_note(struct schedule *schedule, const char *note, bool own)
{
    char *rest = NULL;
    int64_t wall_tick = g_ascii_strtoll(note, &rest, 10);
    uint64_t task = g_ascii_strtoull(rest, &rest, 10);
    schedule->status.skipped = g_ascii_strtoull(rest, NULL, 10);
    schedule->status.last_task = task;
    schedule->status.last_at = task ? wall_tick : 0;
    g_free(schedule->note);
    schedule->note = g_strdup(note);
    schedule->tick = own ? schedule->proposed_tick : from_wall(schedule, wall_tick);
    schedule->next = schedule->settings->fixed_delay_ms ? -1 : following(schedule, schedule->tick);

    inquiry_abandon(&schedule->watching);
    schedule->busy = true;
    schedule->status.last_state = STATE_RUNNING;
    schedule->watching = (struct inquiry){last_task_ended, .wait_ms = WAIT_FOREVER};
    arm(schedule, 0);
    if (task)
        lookup(task, SUBJECT_TASK, &schedule->watching);
    else
        last_task_ended(&schedule->watching, &(struct answer){0});
}

static void tick_stored(struct inquiry *inquiry, const struct answer *answer)
{
    struct schedule *schedule = CONTAINER_OF(inquiry, struct schedule, submitting);
    g_autofree char *proposal = g_steal_pointer(&schedule->proposal);
    g_clear_pointer(&schedule->expected, g_free);
    bool complained = schedule->complained;
    schedule->complained = answer->error && answer->error->code != ERROR_CONFLICT;
    if (!schedule->settings)
        return;
    if (!answer->error) {
        take_note(schedule, proposal, true);
        return;
    }
    if (schedule->complained && !complained)
        log_warn("the schedule of %s is held up: %s", schedule->type, answer->error->message);
    /* After a conflict, the other node's note arrives by itself. */
    arm(schedule, schedule->next <= now_for(schedule) ? TRY_AGAIN_MS : 0);
}

static void submit(struct schedule *schedule, int64_t now)
{
    uint64_t passed, id = id_take(1);
    schedule->proposed_tick = latest_due(schedule, schedule->next, now, &passed);
    schedule->expected = g_strdup(schedule->note);
    schedule->proposal =
        g_strdup_printf("%" G_GINT64_FORMAT " %" G_GUINT64_FORMAT " %" G_GUINT64_FORMAT,
                        to_wall(schedule, schedule->proposed_tick), id, schedule->status.skipped + passed);
    /* On one machine nobody races, and a write with an unknown outcome must not leave the note unknown. */
    struct change claim = {engine.shared ? CHANGE_SWAP_NOTE : CHANGE_NOTE, .name = schedule->note_name,
                           .text = schedule->proposal, .expected = schedule->expected};
    const char *text = schedule->settings->payload ?: "";
    g_autoptr(GBytes) payload = g_bytes_new(text, strlen(text));
    schedule->submitting = (struct inquiry){.answered = tick_stored};
    submit_tick(&(struct submission){.type = schedule->type, .payload = payload}, id, &claim,
                &schedule->submitting);
}

/* After the wall clock has gone back, carries on from now, except for the tick that has already had its task.
 */
static void follow_clock_back(struct schedule *schedule, int64_t now)
{
    int64_t next = following(schedule, now);
    if (schedule->next - now <= CLOCK_SLACK_MS || next >= schedule->next ||
        (schedule->tick > now && schedule->tick - now <= CLOCK_SLACK_MS))
        return;
    schedule->next = next == schedule->tick ? following(schedule, next) : next;
}

static void wake_up(struct timer *timer)
{
    struct schedule *schedule = CONTAINER_OF(timer, struct schedule, timer);
    int64_t now = now_for(schedule);
    if (schedule->proposal)
        return;
    if (now >= schedule->next && !schedule->busy) {
        submit(schedule, now);
        return;
    }
    if (now >= schedule->next && schedule->resuming) {
        /* Whether the missed run is due depends on the last task, which is being looked up. */
        arm(schedule, TRY_AGAIN_MS);
        return;
    }
    if (now >= schedule->next)
        skip_due(schedule, now);
    else if (schedule->settings->cron)
        follow_clock_back(schedule, now);
    arm(schedule, 0);
}

static void begin_afresh(struct schedule *schedule)
{
    const struct schedule_settings *settings = schedule->settings;
    int64_t start = now_for(schedule) + settings->initial_delay_ms;
    schedule->next = settings->cron ? following(schedule, start) : start;
    /* So that even its first firing counts as missed if taskd is down for it. */
    if (settings->cron && !schedule->proposal) {
        g_autofree char *note =
            g_strdup_printf("%" G_GINT64_FORMAT " %" G_GUINT64_FORMAT " %" G_GUINT64_FORMAT, start,
                            schedule->busy ? schedule->status.last_task : 0, schedule->status.skipped);
        (engine.shared ? note_write_if_absent : note_write)(schedule->note_name, note);
    }
    arm(schedule, 0);
}

static char *describe_rhythm(const struct schedule_settings *settings)
{
    return g_strdup_printf("%s|%s|%" G_GINT64_FORMAT "|%" G_GINT64_FORMAT, settings->expression ?: "",
                           settings->zone ?: "", settings->fixed_rate_ms, settings->fixed_delay_ms);
}

static bool is_scheduled(const struct schedule_settings *settings)
{
    return settings->cron || settings->fixed_rate_ms || settings->fixed_delay_ms;
}

/* Never freed, since a write may still refer to it; a type that comes back uses it again. */
static struct schedule *schedule_for(const char *type)
{
    for (unsigned i = 0; i < schedules->len; i++)
        if (((struct schedule *)schedules->pdata[i])->type == type)
            return schedules->pdata[i];
    struct schedule *schedule = g_new0(struct schedule, 1);
    schedule->type = schedule->status.type = type;
    schedule->note_name = g_strconcat("schedule/", type, NULL);
    schedule->success_note_name = g_strconcat("success/", type, NULL);
    schedule->timer.fire = wake_up;
    g_ptr_array_add(schedules, schedule);
    return schedule;
}

static void retire(struct schedule *schedule)
{
    timer_stop(&schedule->timer);
    inquiry_abandon(&schedule->watching);
    schedule->settings = NULL;
    schedule->busy = schedule->resuming = false;
    g_clear_pointer(&schedule->rhythm, g_free);
    if (!engine.shared)
        note_write(schedule->note_name, NULL);
}

static void configure(GHashTable *notes)
{
    for (unsigned i = 0; i < schedules->len; i++) {
        struct schedule *schedule = schedules->pdata[i];
        if (schedule->settings && !is_scheduled(&settings_type(engine.settings, schedule->type)->schedule))
            retire(schedule);
    }
    for (unsigned i = 0; i < engine.settings->types->len; i++) {
        const struct type_settings *type = engine.settings->types->pdata[i];
        if (!is_scheduled(&type->schedule))
            continue;
        struct schedule *schedule = schedule_for(type->name);
        g_autofree char *former = schedule->rhythm;
        schedule->settings = &type->schedule;
        schedule->rhythm = describe_rhythm(&type->schedule);
        const char *note = former || !notes ? NULL : g_hash_table_lookup(notes, schedule->note_name);
        if (note) {
            const char *success = g_hash_table_lookup(notes, schedule->success_note_name);
            schedule->status.last_success_at = success ? g_ascii_strtoll(success, NULL, 10) : 0;
            schedule->resuming = true;
            take_note(schedule, note, false);
            if (type->schedule.cron)
                follow_clock_back(schedule, now_for(schedule));
            arm(schedule, 0);
        } else if (g_strcmp0(former, schedule->rhythm) != 0) {
            begin_afresh(schedule);
        }
    }
}

/* A shared store's latest, for a schedule that a reload adds here after other nodes have had it. */
static GHashTable *shared_notes;

static void keep_notes(GHashTable *notes)
{
    GHashTableIter each;
    void *name, *text;
    if (!shared_notes)
        shared_notes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    g_hash_table_remove_all(shared_notes);
    for (g_hash_table_iter_init(&each, notes); g_hash_table_iter_next(&each, &name, &text);)
        g_hash_table_insert(shared_notes, g_strdup(name), g_strdup(text));
}

void schedules_start(GHashTable *notes)
{
    schedules = g_ptr_array_new();
    if (engine.shared)
        keep_notes(notes);
    configure(notes);
}

void schedules_configure(void)
{
    configure(shared_notes);
}

void schedules_follow_notes(GHashTable *notes)
{
    keep_notes(notes);
    for (unsigned i = 0; schedules && i < schedules->len; i++) {
        struct schedule *schedule = schedules->pdata[i];
        const char *note = g_hash_table_lookup(notes, schedule->note_name);
        if (schedule->settings && note && g_strcmp0(note, schedule->note) != 0)
            take_note(schedule, note, false);
    }
}

void schedules_stop(void)
{
    for (unsigned i = 0; i < schedules->len; i++)
        timer_stop(&((struct schedule *)schedules->pdata[i])->timer);
}

void schedules_each(void (*visit)(const struct schedule_status *, void *context), void *context)
{
    for (unsigned i = 0; i < schedules->len; i++) {
        const struct schedule *schedule = schedules->pdata[i];
        if (!schedule->settings)
            continue;
        struct schedule_status status = schedule->status;
        status.settings = schedule->settings;
        status.next_at = schedule->next < 0 ? 0 : to_wall(schedule, schedule->next);
        status.last_error = schedule->last_error;
        visit(&status, context);
    }
}
