#include "schedule/state.h"

#include "model/codec.h"
#include "model/wire.h"

/* Release 0.1's state is text, which begins with a digit. */
#define STATE_VERSION 2

#define ROW(of, name, type, ...)                                                             \
    {                                                                                        \
        offsetof(struct of, name), sizeof(((struct of *)0)->name), FIELD_##type, __VA_ARGS__ \
    }

static const char *const missed_words[] = {[MISSED_ONCE] = "once", [MISSED_SKIP] = "skip", NULL};

/* clang-format off */
/* The last tag in use is 14. */
const struct field definition_fields[] = {
    ROW(definition, type, NAME, "type", "The type to run", "type", "TYPE", .tag = 1, .required = true),
    ROW(definition, expression, TEXT, "cron", "Run at each time that matches", "cron", "EXPRESSION", .tag = 2),
    ROW(definition, zone, TEXT, "zone", "The time zone of cron (default: the daemon's)", "zone", "ZONE", .tag = 3),
    ROW(definition, fixed_rate_ms, DURATION, "fixedRateMs", "The time from start to start", "fixed-rate",
        "DURATION", .tag = 4),
    ROW(definition, fixed_delay_ms, DURATION, "fixedDelayMs", "The time from end to start", "fixed-delay",
        "DURATION", .tag = 5),
    ROW(definition, initial_delay_ms, DURATION, "initialDelayMs", "The wait before the first run",
        "initial-delay", "DURATION", .tag = 6),
    ROW(definition, missed, CHOICE, "missed", "Runs missed while taskd was down: once, or skip", "missed",
        "WORD", .tag = 7, .required = true, .choices = missed_words),
    ROW(definition, executor, NAME, "executor", "Where it runs (default: its type's executor)", "executor",
        "EXECUTOR", .tag = 8),
    ROW(definition, priority, INTEGER, "priority", "Higher runs first (default: 0)", "priority", "N", .tag = 9),
    ROW(definition, timeout_ms, DURATION, "timeoutMs", "The limit for one attempt (default: its type's)",
        "timeout", "DURATION", .tag = 10),
    ROW(definition, key, TEXT, "key", "Tasks of one type and key run one at a time", "key", "KEY", .tag = 11),
    ROW(definition, group, TEXT, "group", "Its runs' tenant: a type's groups take turns", "group", "GROUP", .tag = 14),
    ROW(definition, owner, NAME, "owner", "The token that made it", .tag = 12),
    ROW(definition, restricted, FLAG, .tag = 13),
    {0},
};

/* The last tag in use is 13. */
static const struct field state_fields[] = {
    ROW(schedule_state, paused, FLAG, .tag = 1),
    ROW(schedule_state, configured, FLAG, .tag = 2),
    ROW(schedule_state, first_id, ID, .tag = 3),
    ROW(schedule_state, trigger, INTEGER, .tag = 4),
    ROW(schedule_state, initial_delay_ms, DURATION, .tag = 5),
    ROW(schedule_state, begun_at, INSTANT, .tag = 6),
    ROW(schedule_state, tick_at, INSTANT, .tag = 7),
    ROW(schedule_state, ended_at, INSTANT, .tag = 8),
    ROW(schedule_state, planned_at, INSTANT, .tag = 9),
    ROW(schedule_state, next_at, INSTANT, .tag = 10),
    ROW(schedule_state, skipped, INTEGER, .tag = 11),
    ROW(schedule_state, last_success_at, INSTANT, .tag = 12),
    ROW(schedule_state, last_failure_at, INSTANT, .tag = 13),
    {0},
};
/* clang-format on */

static void put_object(GByteArray *out, const struct field *table, const void *object)
{
    g_autoptr(GByteArray) fields = g_byte_array_sized_new(128);
    codec_put_object(fields, table, object);
    wire_put_bytes(out, fields->data, fields->len);
}

static bool get_object(struct wire *in, const struct field *table, void *object)
{
    struct wire fields = wire_get_string(in);
    return codec_get_object(fields.at, (size_t)(fields.end - fields.at), table, object) && !in->damaged;
}

/* A copy, since an array has up to twice the room that it needs, and these are kept. */
static GBytes *fitted(const GByteArray *array)
{
    return g_bytes_new(array->data, array->len);
}

GBytes *definition_encode(const struct definition *definition)
{
    g_autoptr(GByteArray) out = g_byte_array_new();
    put_object(out, definition_fields, definition);
    size_t size;
    const void *payload = g_bytes_get_data(definition->payload, &size);
    return fitted(g_byte_array_append(out, payload, (guint)size));
}

/* It is stored, so its recipe must not change. */
static uint64_t fingerprint(const struct definition *definition)
{
    g_autofree char *text =
        g_strdup_printf("%s|%s|%" G_GINT64_FORMAT "|%" G_GINT64_FORMAT, definition->expression ?: "",
                        definition->zone ?: "", definition->fixed_rate_ms, definition->fixed_delay_ms);
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
    digest[12] = '\0';
    return g_ascii_strtoull(digest, NULL, 16) + 1;
}

static void compile(struct definition *definition)
{
    definition->trigger = fingerprint(definition);
    if (definition->expression)
        definition->cron = cron_new(definition->expression, definition->zone, NULL);
}

struct definition *definition_decode(GBytes *bytes)
{
    size_t size;
    const void *data = g_bytes_get_data(bytes, &size);
    struct wire in = wire_over(data, size);
    struct definition *definition = g_new0(struct definition, 1);
    if (!get_object(&in, definition_fields, definition) || !definition->type) {
        definition_free(definition);
        return NULL;
    }
    size_t rest = (size_t)(in.end - in.at);
    definition->payload = g_bytes_new_from_bytes(bytes, size - rest, rest);
    compile(definition);
    return definition;
}

struct definition *definition_of_type(const struct type_settings *type)
{
    const struct schedule_settings *keys = &type->schedule;
    const char *payload = keys->payload ?: "";
    struct definition definition = {
        .type = type->name,
        .expression = g_strdup(keys->expression),
        .zone = g_strdup(keys->zone),
        .fixed_rate_ms = keys->fixed_rate_ms,
        .fixed_delay_ms = keys->fixed_delay_ms,
        .initial_delay_ms = keys->initial_delay_ms,
        .missed = keys->missed,
        .payload = g_bytes_new(payload, strlen(payload)),
    };
    compile(&definition);
    return g_memdup2(&definition, sizeof definition);
}

void definition_free(struct definition *definition)
{
    if (!definition)
        return;
    g_free(definition->expression);
    g_free(definition->zone);
    g_free(definition->key);
    g_free(definition->group);
    g_bytes_unref(definition->payload);
    cron_free(definition->cron);
    g_free(definition);
}

GBytes *state_encode(const struct schedule_state *state)
{
    g_autoptr(GByteArray) out = g_byte_array_sized_new(1024);
    wire_put_number(out, STATE_VERSION);
    put_object(out, state_fields, state);
    wire_put_number(out, state->run_count);
    for (const struct run_summary *run = state->runs; run < state->runs + state->run_count; run++) {
        wire_put_number(out, run->id);
        wire_put_number(out, run->state);
        wire_put_signed(out, run->scheduled_for);
        wire_put_signed(out, run->finished_at);
        wire_put_signed(out, run->duration_ms);
        wire_put_signed(out, run->seen_at);
        wire_put_bytes(out, run->error, run->error ? strlen(run->error) + 1 : 0);
    }
    return fitted(out);
}

/* Its numbers are the last tick, that tick's task, skipped ticks, the trigger, the first tick if that is
 * still to come, and the last success. */
static void decode_release_0_1(const char *data, size_t size, struct schedule_state *state)
{
    g_autofree char *text = g_strndup(data, size);
    char *rest;
    state->tick_at = g_ascii_strtoll(text, &rest, 10);
    uint64_t task = g_ascii_strtoull(rest, &rest, 10);
    state->skipped = g_ascii_strtoull(rest, &rest, 10);
    state->trigger = g_ascii_strtoull(rest, &rest, 10);
    state->next_at = g_ascii_strtoll(rest, &rest, 10);
    state->last_success_at = g_ascii_strtoll(rest, NULL, 10);
    state->initial_delay_ms = FROM_RELEASE_0_1;
    state->configured = true;
    struct run_summary *run = task ? state_add_run(state, task, state->tick_at, false) : NULL;
    if (run && state->last_success_at >= state->tick_at) {
        run->state = STATE_SUCCEEDED;
        run->finished_at = state->ended_at = state->last_success_at;
    }
}

bool state_decode(GBytes *bytes, struct schedule_state *state)
{
    size_t size;
    const char *data = g_bytes_get_data(bytes, &size);
    struct wire in = wire_over(data, size);
    memset(state, 0, sizeof *state);
    if (size && g_ascii_isdigit(*data)) {
        decode_release_0_1(data, size, state);
        return true;
    }
    if (wire_get_number(&in) != STATE_VERSION || !get_object(&in, state_fields, state))
        return false;
    state->run_count = (unsigned)wire_get_below(&in, RUNS_KEPT + 1);
    for (struct run_summary *run = state->runs; run < state->runs + state->run_count; run++) {
        run->id = wire_get_number(&in);
        run->state = (enum task_state)wire_get_below(&in, STATE_COUNT);
        run->scheduled_for = wire_get_signed(&in);
        run->finished_at = wire_get_signed(&in);
        run->duration_ms = wire_get_signed(&in);
        run->seen_at = wire_get_signed(&in);
        struct wire error = wire_get_string(&in);
        run->error = error.at != error.end && !error.end[-1] ? (const char *)error.at : NULL;
    }
    return !in.damaged;
}

struct run_summary *state_find_run(struct schedule_state *state, uint64_t id)
{
    for (unsigned i = 0; i < state->run_count; i++)
        if (state->runs[i].id == id)
            return &state->runs[i];
    return NULL;
}

struct run_summary *state_unfinished_run(struct schedule_state *state)
{
    for (unsigned i = 0; i < state->run_count; i++)
        if (!state_is_final(state->runs[i].state))
            return &state->runs[i];
    return NULL;
}

struct run_summary *state_add_run(struct schedule_state *state, uint64_t id, int64_t scheduled_for,
                                  bool retried)
{
    unsigned kept = MIN(state->run_count, RUNS_KEPT - 1), newer = 0;
    while (retried && newer < kept && state->runs[newer].id > id)
        newer++;
    struct run_summary *run = &state->runs[newer];
    memmove(run + 1, run, (kept - newer) * sizeof *run);
    state->run_count = kept + 1;
    *run = (struct run_summary){id, STATE_QUEUED, .scheduled_for = scheduled_for};
    return run;
}

void state_forget_finished_runs(struct schedule_state *state)
{
    const struct run_summary *unfinished = state_unfinished_run(state);
    if (unfinished)
        state->runs[0] = *unfinished;
    state->run_count = unfinished != NULL;
}
