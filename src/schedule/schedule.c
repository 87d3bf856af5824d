/*
 * Each schedule has a note in the store, which says where it stands (struct schedule_state). A tick replaces
 * the note in the commit that inserts its task, so neither a crash nor another node can double it. The next
 * tick waits until that task is final. Times are on the schedule's own clock (trigger.h).
 */
#include "schedule/schedule.h"

#include "base/error.h"
#include "base/id.h"
#include "base/log.h"
#include "schedule/trigger.h"
#include "task/core/queue.h"
#include "task/query/lookup.h"
#include "task/service/submit.h"

#define LOGGER "taskd.schedule"
#define TRY_AGAIN_MS 1000
/* Timers are steady, so this is how soon a step of the wall clock is noticed. */
#define LONGEST_SLEEP_MS 30000
/* A last tick less far ahead than this is waited out; nodes' clocks differ more than one machine's does. */
#define CLOCK_SLACK_MS (engine.durable_queue->clock_slack_ms)

/* A note is these five numbers. Its instants are on the wall clock. */
struct schedule_state {
    int64_t tick_at;  /* the last tick, or 0 */
    uint64_t task;    /* that tick's */
    uint64_t skipped; /* ticks left out so far */
    uint64_t trigger;
    int64_t first_at; /* until that trigger has had a tick, when its first is due */
};

struct schedule {
    const struct schedule_settings *settings; /* NULL once it has left the configuration */
    uint64_t trigger;                         /* their fingerprint, or 0 */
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
    struct schedule_status status;
    char *last_error;
    struct timer timer;
    struct task_request submitting;
    struct task_request watching;
};

static GPtrArray *schedules;
static GHashTable *by_type;
/* A shared store's latest, for a schedule that a reload adds here after other nodes have had it. */
static GHashTable *shared_notes;

static char *state_format_note(const struct schedule_state *state)
{
    return g_strdup_printf("%" G_GINT64_FORMAT " %" G_GUINT64_FORMAT " %" G_GUINT64_FORMAT
                           " %" G_GUINT64_FORMAT " %" G_GINT64_FORMAT,
                           state->tick_at, state->task, state->skipped, state->trigger, state->first_at);
}

static struct schedule_state state_parse_note(const char *note)
{
    char *rest;
    struct schedule_state state = {.tick_at = g_ascii_strtoll(note, &rest, 10)};
    state.task = g_ascii_strtoull(rest, &rest, 10);
    state.skipped = g_ascii_strtoull(rest, &rest, 10);
    state.trigger = g_ascii_strtoull(rest, &rest, 10);
    state.first_at = g_ascii_strtoll(rest, NULL, 10);
    return state;
}

static bool is_busy(const struct schedule *schedule)
{
    return schedule->status.last_state == STATE_RUNNING;
}

/* After the wall clock has gone back, carries on from now, except for the tick that has had its task. */
static void follow_clock_back(struct schedule *schedule, int64_t now)
{
    int64_t start = schedule->tick ? now : now + schedule->settings->initial_delay_ms;
    int64_t next = trigger_following(schedule->settings, start);
    if (schedule->next - now <= CLOCK_SLACK_MS || next >= schedule->next ||
        (schedule->tick > now && schedule->tick - now <= CLOCK_SLACK_MS))
        return;
    schedule->next = next == schedule->tick ? trigger_following(schedule->settings, next) : next;
}

static void arm(struct schedule *schedule, int64_t least_ms)
{
    timer_stop(&schedule->timer);
    if (schedule->next < 0 || engine.stopping)
        return;
    int64_t now = trigger_now(schedule->settings);
    if (schedule->settings->cron)
        follow_clock_back(schedule, now);
    int64_t delay_ms = MAX(schedule->next - now, least_ms);
    timer_start(&schedule->timer,
                (schedule->settings->cron ? MIN(delay_ms, LONGEST_SLEEP_MS) : delay_ms) * 1000);
}

static void skip_due(struct schedule *schedule, int64_t now)
{
    const struct schedule_settings *settings = schedule->settings;
    uint64_t passed;
    int64_t latest = trigger_latest_due(settings, schedule->next, now, &passed);
    schedule->status.skipped += passed + 1;
    if (settings->fixed_delay_ms && is_busy(schedule))
        schedule->next = -1;
    else
        schedule->next = trigger_following(settings, settings->fixed_delay_ms ? now : latest);
}

/* `record` is NULL if it has been pruned. */
static void note_outcome(struct schedule *schedule, const struct record *record)
{
    struct schedule_status *status = &schedule->status;
    status->last_state = record                                       ? record->state
                         : status->last_success_at >= status->last_at ? STATE_SUCCEEDED
                                                                      : STATE_FAILED;
    g_free(schedule->last_error);
    schedule->last_error = record ? g_strdup(record->error) : NULL;
    if (!record || record->state != STATE_SUCCEEDED || record->finished_at == status->last_success_at)
        return;
    g_autofree char *text = g_strdup_printf("%" G_GINT64_FORMAT, record->finished_at);
    status->last_success_at = record->finished_at;
    note_write(schedule->success_note_name, text);
}

static void last_task_ended(struct task_request *request, const struct task_reply *reply)
{
    struct schedule *schedule = CONTAINER_OF(request, struct schedule, watching);
    const struct schedule_settings *settings = schedule->settings;
    const struct record *record = reply->record;
    if (engine.stopped)
        return;
    note_outcome(schedule, record);
    if (!settings)
        return;
    int64_t now = trigger_now(settings);
    if (settings->fixed_delay_ms && schedule->next < 0)
        schedule->next = trigger_following(settings, record ? trigger_from_wall(settings, record->finished_at, now)
                                                           : schedule->tick ?: now);
    if (schedule->resuming && settings->missed == MISSED_SKIP && schedule->next >= 0 && schedule->next <= now)
        skip_due(schedule, now);
    schedule->resuming = false;
    arm(schedule, 0);
}

static void watch_last_task(struct schedule *schedule)
{
    task_request_abandon(&schedule->watching);
    schedule->status.last_state = STATE_RUNNING;
    schedule->watching = (struct task_request){last_task_ended, .wait_ms = WAIT_FOREVER};
    if (schedule->status.last_task)
        lookup(schedule->status.last_task, SUBJECT_TASK, &schedule->watching);
    else
        last_task_ended(&schedule->watching, &(struct task_reply){0});
}

static void begin_afresh(struct schedule *schedule)
{
    const struct schedule_settings *settings = schedule->settings;
    const struct schedule_status *status = &schedule->status;
    int64_t start = trigger_now(settings) + settings->initial_delay_ms;
    schedule->tick = 0;
    schedule->resuming = false;
    schedule->next = settings->cron ? trigger_following(settings, start) : start;
    /* So that a restart does not put the first run off, and it counts as missed if taskd is down for it. */
    if (schedule->next > trigger_now(settings) && !schedule->proposal) {
        g_autofree char *note = state_format_note(
            &(struct schedule_state){status->last_at, status->last_task, status->skipped, schedule->trigger,
                                     trigger_to_wall(settings, schedule->next)});
        note_write_first(schedule->note_name, note);
    }
    arm(schedule, 0);
}

/* A changed interval counts from the last run. A changed expression has missed nothing. */
static void plan(struct schedule *schedule, const struct schedule_state *state, bool own)
{
    const struct schedule_settings *settings = schedule->settings;
    bool same = state->trigger == schedule->trigger;
    int64_t now = trigger_now(settings);
    if (!same && (settings->cron || state->first_at)) {
        begin_afresh(schedule);
        return;
    }
    if (state->first_at) {
        schedule->tick = 0;
        schedule->next = trigger_from_wall(settings, state->first_at, now + settings->initial_delay_ms);
    } else {
        schedule->tick =
            own && same ? schedule->proposed_tick : trigger_from_wall(settings, state->tick_at, now);
        schedule->next = settings->fixed_delay_ms ? -1 : trigger_following(settings, schedule->tick);
    }
    arm(schedule, 0);
}

static void take_note(struct schedule *schedule, const char *note, bool own)
{
    struct schedule_state state = state_parse_note(note);
    g_free(schedule->note);
    schedule->note = g_strdup(note);
    schedule->status.last_at = state.tick_at;
    schedule->status.last_task = state.task;
    schedule->status.skipped = state.skipped;
    if (schedule->settings)
        plan(schedule, &state, own);
    watch_last_task(schedule);
}

static void tick_stored(struct task_request *request, const struct task_reply *reply)
{
    struct schedule *schedule = CONTAINER_OF(request, struct schedule, submitting);
    g_autofree char *proposal = g_steal_pointer(&schedule->proposal);
    g_clear_pointer(&schedule->expected, g_free);
    bool complained = schedule->complained;
    schedule->complained = reply->error && reply->error->code != ERROR_CONFLICT;
    if (schedule->complained && !complained)
        log_warn("the schedule of %s is held up: %s", schedule->status.type, reply->error->message);
    /* After a conflict, the other node's note arrives by itself. */
    if (!reply->error)
        take_note(schedule, proposal, true);
    else if (schedule->settings)
        arm(schedule, schedule->next <= trigger_now(schedule->settings) ? TRY_AGAIN_MS : 0);
}

static void submit(struct schedule *schedule, int64_t now)
{
    const struct schedule_settings *settings = schedule->settings;
    uint64_t passed, id = id_take(1);
    schedule->proposed_tick = trigger_latest_due(settings, schedule->next, now, &passed);
    schedule->expected = g_strdup(schedule->note);
    schedule->proposal = state_format_note(
        &(struct schedule_state){trigger_to_wall(settings, schedule->proposed_tick), id,
                                 schedule->status.skipped + passed, .trigger = schedule->trigger});
    /* On one machine nobody races, and a write with an unknown outcome must not leave the note unknown. */
    struct change claim = {engine.durable_queue->metadata_change, .name = schedule->note_name,
                           .text = schedule->proposal, .expected = schedule->expected};
    const char *text = settings->payload ?: "";
    g_autoptr(GBytes) payload = g_bytes_new(text, strlen(text));
    schedule->submitting = (struct task_request){.replied = tick_stored};
    submit_tick(&(struct submission){.record = {.type = schedule->status.type, .payload = payload}}, id,
                &claim, &schedule->submitting);
}

static void wake_up(struct timer *timer)
{
    struct schedule *schedule = CONTAINER_OF(timer, struct schedule, timer);
    int64_t now = trigger_now(schedule->settings);
    if (schedule->proposal)
        return;
    if (now < schedule->next) {
        arm(schedule, 0);
    } else if (!is_busy(schedule)) {
        submit(schedule, now);
    } else if (!schedule->resuming) {
        /* While resuming, a missed run waits for the last task's end. */
        skip_due(schedule, now);
        arm(schedule, 0);
    }
}

/* Never freed, since a write may still refer to it; a type that comes back uses it again. */
static struct schedule *schedule_for(const char *type)
{
    struct schedule *schedule = g_hash_table_lookup(by_type, type);
    if (schedule)
        return schedule;
    schedule = g_new0(struct schedule, 1);
    g_hash_table_insert(by_type, (char *)type, schedule);
    schedule->status.type = type;
    schedule->note_name = g_strconcat("schedule/", type, NULL);
    schedule->success_note_name = g_strconcat("success/", type, NULL);
    schedule->timer.fire = wake_up;
    g_ptr_array_add(schedules, schedule);
    return schedule;
}

/* It goes on watching its last task, so that it does not overlap that if it comes back. */
static void retire(struct schedule *schedule)
{
    timer_stop(&schedule->timer);
    schedule->settings = NULL;
    schedule->trigger = 0;
    QUEUE_CALL(engine.durable_queue, forget_metadata, schedule->note_name);
}

static void follow_type(const struct type_settings *type, GHashTable *notes)
{
    struct schedule *schedule = schedule_for(type->name);
    uint64_t former = schedule->trigger;
    schedule->settings = &type->schedule;
    schedule->trigger = trigger_fingerprint(&type->schedule);
    const char *note = former || !notes ? NULL : g_hash_table_lookup(notes, schedule->note_name);
    if (note) {
        const char *success = g_hash_table_lookup(notes, schedule->success_note_name);
        schedule->status.last_success_at = success ? g_ascii_strtoll(success, NULL, 10) : 0;
        schedule->resuming = true;
        take_note(schedule, note, false);
    } else if (former != schedule->trigger) {
        begin_afresh(schedule);
    }
}

static void configure(GHashTable *notes)
{
    for (unsigned i = 0; i < schedules->len; i++) {
        struct schedule *schedule = schedules->pdata[i];
        if (schedule->settings && !type_is_scheduled(settings_type(engine.settings, schedule->status.type)))
            retire(schedule);
    }
    for (unsigned i = 0; i < engine.settings->types->len; i++)
        if (type_is_scheduled(engine.settings->types->pdata[i]))
            follow_type(engine.settings->types->pdata[i], notes);
}

void schedules_start(GHashTable *notes)
{
    schedules = g_ptr_array_new();
    by_type = g_hash_table_new(NULL, NULL);
    configure(notes);
}

void schedules_configure(void)
{
    configure(shared_notes);
}

void schedules_follow_notes(GHashTable *notes)
{
    g_clear_pointer(&shared_notes, g_hash_table_unref);
    shared_notes = g_hash_table_ref(notes);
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
        status.next_at = schedule->next < 0 ? 0 : trigger_to_wall(schedule->settings, schedule->next);
        status.last_error = schedule->last_error;
        visit(&status, context);
    }
}
