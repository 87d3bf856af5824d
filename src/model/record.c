#include "model/record.h"

#include "model/field.h"

#define AS_NAME(name) #name,
static const char *const state_names[] = {TASK_STATES(AS_NAME) NULL};
static const char *const outcome_names[] = {OUTCOMES(AS_NAME) NULL};
static const char *const on_conflict_names[] = {"keep", "replace", NULL};
static const char *const run_if_names[] = {"succeeded", "ended", "failed", NULL};

#define MEMBER(of, name, type) offsetof(struct of, name), sizeof(((struct of *)0)->name), FIELD_##type
#define TASK(name, type, ...)                   \
    {                                           \
        MEMBER(record, name, type), __VA_ARGS__ \
    }
#define ATTEMPT(name, type, ...)                 \
    {                                            \
        MEMBER(attempt, name, type), __VA_ARGS__ \
    }

/* In the order of the JSON. The last tag in use is 25. A stored field without a tag has a column. */
/* clang-format off */
const struct field task_fields[] = {
    TASK(id, ID, .json = "id", .required = true),
    TASK(type, NAME, "type", "The type to run", "type", "TYPE", .required = true),
    TASK(executor, NAME, "executor", "Where it runs (default: its type's executor)", "executor", "EXECUTOR",
         .required = true),
    TASK(state, CHOICE, "state", .required = true, .choices = state_names),
    TASK(priority, INTEGER, "priority", "Higher runs first (default: 0)", "priority", "N", .required = true),
    TASK(submitted_at, INSTANT, "submittedAt", .required = true),
    TASK(delay_ms, DURATION, NULL, "Start no sooner than this from now", "delay", .value = "DURATION"),
    TASK(due_at, INSTANT, "dueAt", "Start no sooner than this time", "at", .value = "INSTANT"),
    TASK(expires_at, INSTANT, "expiresAt", "Discard it if it has not started by then", "expires",
         "DURATION|INSTANT", .tag = 16, .takes_duration = true),
    TASK(finished_at, INSTANT, .json = "finishedAt"),
    TASK(timeout_ms, DURATION, "timeoutMs", "The limit for one attempt (default: its type's)", "timeout",
         "DURATION", .tag = 1),
    TASK(owner, NAME, "owner", .summary = "The token that submitted it"),
    TASK(key, TEXT, "key", "Tasks of one type and key run one at a time", "key", "KEY", .tag = 7),
    TASK(holds_key, FLAG, "holdsKey", "It has failed, and its owner's later tasks of that key wait for it",
         .tag = 24, .changes = true),
    TASK(group, TEXT, "group", "Its tenant: a type's groups take turns", "group", "GROUP", .tag = 17),
    TASK(unique, TEXT, "unique", "Only one unfinished task of its type has this value", "unique", "VALUE",
         .tag = 14),
    TASK(on_conflict, CHOICE, "onConflict", "Keep the task that has that value (default), or replace it",
         "on-conflict", "keep|replace", .tag = 15, .choices = on_conflict_names),
    TASK(then, NAME, "then", "Submit this type with the result", "then", "TYPE", .tag = 5),
    TASK(on_failure, NAME, "onFailure", "Submit this type with the record if it fails", "on-failure", "TYPE",
         .tag = 6),
    TASK(batch, ID, .json = "batch"),
    TASK(parent, ID, "parent", "The task that submitted it, or that it follows", .tag = 2),
    TASK(after, IDS, "after", "Run once these tasks or batches have succeeded", "after", "ID,...", .tag = 9),
    TASK(run_if, CHOICE, "runIf", "How those must have ended (default: succeeded)", "run-if",
         "succeeded|ended|failed", .tag = 18, .choices = run_if_names),
    TASK(gather, FLAG, "gather", "Its payload is a JSON line for each of those", "gather", .tag = 19),
    TASK(schedule, TEXT, "schedule", "The schedule that it is a run of", .tag = 12),
    TASK(scheduled_for, INSTANT, "scheduledFor", "The time that this run stands for", .tag = 13),
    TASK(context, PAIRS, "context", .tag = 8),
    TASK(reason, TEXT, "reason", .summary = "What it is waiting for"),
    TASK(awaits_signal, TEXT, "awaitsSignal", .summary = "The signal that it is waiting for"),
    TASK(progress, FRACTION, "progress", "From 0 to 1", .presence = offsetof(struct record, has_progress)),
    TASK(error, TEXT, "error", .summary = "Why it did not succeed"),
    TASK(result, BYTES, "result", .summary = "If it is UTF-8 text of at most 64 KiB without a NUL"),
    TASK(payload, BYTES, .json = NULL),
    TASK(depth, INTEGER, .tag = 3),
    TASK(inherits, FLAG, .tag = 4),
    TASK(alone, FLAG, .tag = 10, .changes = true),
    TASK(interruptions, INTEGER, .tag = 11, .changes = true),
    TASK(interrupted_steps, INTEGER, .tag = 25, .changes = true),
    TASK(retries, INTEGER, .tag = 20, .changes = true),
    TASK(suspended_in, TEXT, .tag = 21, .changes = true),
    TASK(suspended_kind, INTEGER, .tag = 22, .changes = true),
    TASK(suspended_batch, ID, .tag = 23, .changes = true),
    TASK(unknown_fields, BYTES, .json = NULL),
    {0},
};

/* The last tag in use is 3. The codec keeps the fields without one by their position. */
const struct field attempt_fields[] = {
    ATTEMPT(number, INTEGER, "number", .required = true),
    ATTEMPT(thread, TEXT, .json = "thread"),
    ATTEMPT(plugin, TEXT, .json = "plugin"),
    ATTEMPT(node, TEXT, .json = "node"),
    ATTEMPT(started_at, INSTANT, .json = "startedAt"),
    ATTEMPT(finished_at, INSTANT, .json = "finishedAt"),
    ATTEMPT(outcome, CHOICE, "outcome", .required = true, .choices = outcome_names),
    ATTEMPT(error, TEXT, .json = "error"),
    ATTEMPT(exit_code, INTEGER, "exitCode", "The exit status of its command", .tag = 1,
            .presence = offsetof(struct attempt, has_exit_code)),
    ATTEMPT(cpu_ms, INTEGER, "cpuMs", "The CPU time of its processes, where that is known", .tag = 2,
            .presence = offsetof(struct attempt, has_cpu)),
    ATTEMPT(peak_memory_bytes, INTEGER, "peakMemoryBytes", "Its most resident memory, where that is known", .tag = 3),
    ATTEMPT(log, BYTES, .json = NULL),
    ATTEMPT(unknown_fields, BYTES, .json = NULL),
    {0},
};
/* clang-format on */

G_STATIC_ASSERT(G_N_ELEMENTS(task_fields) <= 64); /* sets of fields have a bit for each */

static inline __attribute__((always_inline)) uint64_t find_present(const struct field *table, size_t count,
                                                                   const void *object)
{
    uint64_t present = 0;
#pragma GCC unroll 64
    for (size_t n = 0; n < count; n++)
        present |= (uint64_t)(table[n].required || field_is_set(&table[n], object)) << n;
    return present;
}

/* Every task is shown and stored, and sets few of its fields. Unrolled, the search reads no table. */
uint64_t fields_present(const struct field *table, const void *object)
{
    if (table == task_fields)
        return find_present(task_fields, G_N_ELEMENTS(task_fields) - 1, object);
    if (table == attempt_fields)
        return find_present(attempt_fields, G_N_ELEMENTS(attempt_fields) - 1, object);
    uint64_t present = 0;
    FOR_FIELDS (field, table)
        present |= find_present(field, 1, object) << (field - table);
    return present;
}

const char *state_name(enum task_state state)
{
    return state_names[state];
}

bool state_parse(const char *text, enum task_state *state)
{
    for (*state = 0; *state < STATE_COUNT; ++*state)
        if (g_ascii_strcasecmp(text, state_names[*state]) == 0)
            return true;
    return false;
}

const char *outcome_name(enum outcome outcome)
{
    return outcome_names[outcome];
}

/* Every task is copied, weighed and freed several times. Unrolled, this compiles to the members' own code. */
#define FOR_OWNED(table, object, action)                                          \
    _Pragma("GCC unroll 64") for (size_t n = 0; n < G_N_ELEMENTS(table);          \
                                  n++) if ((table)[n].type >= FIELD_TEXT &&       \
                                           FIELD_AT(void *, object, &(table)[n])) \
        action((table)[n].type, &FIELD_AT(void *, object, &(table)[n]))

static inline void duplicate(enum field_type type, void **value)
{
    *value = type == FIELD_BYTES ? (void *)g_bytes_ref(*value)
             : type == FIELD_IDS ? (void *)g_array_copy(*value)
                                 : g_strdup(*value);
}

static inline void release(enum field_type type, void **value)
{
    if (type == FIELD_BYTES)
        g_bytes_unref(*value);
    else if (type == FIELD_IDS)
        g_array_unref(*value);
    else
        g_free(*value);
}

/* With what the allocator and GLib add. */
static inline size_t weigh(enum field_type type, void **value)
{
    return type == FIELD_BYTES ? g_bytes_get_size(*value) + 72
           : type == FIELD_IDS ? ((GArray *)*value)->len * sizeof(uint64_t) + 72
                               : strlen(*value) + 24;
}

struct record *record_copy(const struct record *record)
{
    struct record *copy = g_memdup2(record, sizeof *record);
    FOR_OWNED(task_fields, copy, duplicate);
    steps_ref(copy->steps);
    steps_ref(copy->signals);
    copy->attempts = g_memdup2(record->attempts, record->attempt_count * sizeof(struct attempt));
    for (uint32_t i = 0; i < copy->attempt_count; i++)
        FOR_OWNED(attempt_fields, &copy->attempts[i], duplicate);
    return copy;
}

void record_free(struct record *record)
{
    if (!record)
        return;
    for (uint32_t i = 0; i < record->attempt_count; i++)
        FOR_OWNED(attempt_fields, &record->attempts[i], release);
    FOR_OWNED(task_fields, record, release);
    steps_unref(record->steps);
    steps_unref(record->signals);
    g_free(record->attempts);
    g_free(record);
}

size_t record_weight(const struct record *record)
{
    size_t weight = sizeof *record + record->attempt_count * sizeof(struct attempt);
    FOR_OWNED(task_fields, record, weight += weigh);
    for (uint32_t i = 0; i < record->attempt_count; i++)
        FOR_OWNED(attempt_fields, &record->attempts[i], weight += weigh);
    return weight + steps_weight(record->steps) + steps_weight(record->signals);
}

GPtrArray *record_array_new(void)
{
    return g_ptr_array_new_with_free_func((GDestroyNotify)record_free);
}

/* The log of a resumed attempt already begins with what it wrote before. */
static void continue_attempt(struct attempt *earlier, struct attempt later)
{
    later.started_at = earlier->started_at;
    later.has_cpu |= earlier->has_cpu;
    later.cpu_ms += earlier->cpu_ms;
    later.peak_memory_bytes = MAX(later.peak_memory_bytes, earlier->peak_memory_bytes);
    later.log = later.log ?: g_steal_pointer(&earlier->log);
    FOR_OWNED(attempt_fields, earlier, release);
    *earlier = later;
}

void record_add_attempt(struct record *record, const struct attempt *attempt)
{
    struct attempt *last = record_last_attempt(record);
    if (last && last->outcome == OUTCOME_SUSPENDED && last->number == attempt->number) {
        continue_attempt(last, *attempt);
        return;
    }
    if (!last || record->attempt_count < ATTEMPTS_KEPT) {
        record->attempts = g_renew(struct attempt, record->attempts, ++record->attempt_count);
    } else {
        FOR_OWNED(attempt_fields, &record->attempts[1], release);
        memmove(&record->attempts[1], &record->attempts[2], (record->attempt_count - 2) * sizeof *attempt);
    }
    record->attempts[record->attempt_count - 1] = *attempt;
}

void record_end(struct record *record, enum task_state state, const char *error, int64_t at)
{
    record->state = state;
    record->finished_at = at;
    g_free(record->error);
    record->error = g_strdup(error);
}

void record_clear_suspension(struct record *record)
{
    g_clear_pointer(&record->suspended_in, g_free);
    record->suspended_kind = STEP_PLAIN;
    record->suspended_batch = 0;
}

uint32_t record_next_attempt(const struct record *record)
{
    const struct attempt *last = record_last_attempt(record);
    return !last ? 1 : last->number + !(record->suspended_in && last->outcome == OUTCOME_SUSPENDED);
}
