#include "store/record.h"

#include <string.h>

#define AS_NAME(name) #name,
static const char *const state_names[] = {TASK_STATES(AS_NAME)};
static const char *const outcome_names[] = {OUTCOMES(AS_NAME)};

const char *state_name(enum task_state state)
{
    return state_names[state];
}

bool state_parse(const char *text, enum task_state *state)
{
    for (enum task_state candidate = 0; candidate < STATE_COUNT; candidate++) {
        if (g_ascii_strcasecmp(text, state_names[candidate]) == 0) {
            *state = candidate;
            return true;
        }
    }
    return false;
}

const char *outcome_name(enum outcome outcome)
{
    return outcome_names[outcome];
}

static GBytes *share(GBytes *bytes)
{
    return bytes ? g_bytes_ref(bytes) : NULL;
}

struct record *record_copy(const struct record *record)
{
    struct record *copy = g_memdup2(record, sizeof *record);
    copy->key = g_strdup(record->key);
    copy->context = g_strdup(record->context);
    copy->after = record->after ? g_array_copy(record->after) : NULL;
    copy->payload = share(record->payload);
    copy->result = share(record->result);
    copy->error = g_strdup(record->error);
    copy->reason = g_strdup(record->reason);
    copy->attempts = g_memdup2(record->attempts, record->attempt_count * sizeof(struct attempt));
    for (uint32_t i = 0; i < copy->attempt_count; i++) {
        struct attempt *attempt = &copy->attempts[i];
        attempt->thread = g_strdup(attempt->thread);
        attempt->plugin = g_strdup(attempt->plugin);
        attempt->node = g_strdup(attempt->node);
        attempt->error = g_strdup(attempt->error);
        attempt->log = share(attempt->log);
    }
    return copy;
}

static void attempt_clear(struct attempt *attempt)
{
    g_free(attempt->thread);
    g_free(attempt->plugin);
    g_free(attempt->node);
    g_free(attempt->error);
    g_bytes_unref(attempt->log);
}

void record_free(struct record *record)
{
    if (!record)
        return;
    for (uint32_t i = 0; i < record->attempt_count; i++)
        attempt_clear(&record->attempts[i]);
    g_free(record->attempts);
    g_free(record->key);
    g_free(record->context);
    if (record->after)
        g_array_unref(record->after);
    g_bytes_unref(record->payload);
    g_bytes_unref(record->result);
    g_free(record->error);
    g_free(record->reason);
    g_free(record);
}

static void free_element(void *record)
{
    record_free(record);
}

GPtrArray *record_array_new(void)
{
    return g_ptr_array_new_with_free_func(free_element);
}

void record_add_attempt(struct record *record, const struct attempt *attempt)
{
    if (record->attempt_count < ATTEMPTS_KEPT) {
        record->attempts = g_renew(struct attempt, record->attempts, ++record->attempt_count);
    } else {
        attempt_clear(&record->attempts[1]);
        memmove(&record->attempts[1], &record->attempts[2], (record->attempt_count - 2) * sizeof *attempt);
    }
    record->attempts[record->attempt_count - 1] = *attempt;
}

uint32_t record_next_attempt(const struct record *record)
{
    return record->attempt_count ? record->attempts[record->attempt_count - 1].number + 1 : 1;
}

/* What the allocator and GBytes add to each piece. */
#define TEXT_OVERHEAD 24
#define BYTES_OVERHEAD 72

static size_t text_weight(const char *text)
{
    return text ? strlen(text) + TEXT_OVERHEAD : 0;
}

static size_t bytes_weight(GBytes *bytes)
{
    return bytes ? g_bytes_get_size(bytes) + BYTES_OVERHEAD : 0;
}

size_t record_weight(const struct record *record)
{
    size_t weight = sizeof *record + text_weight(record->key) + text_weight(record->context) +
                    text_weight(record->error) + bytes_weight(record->payload) + bytes_weight(record->result);
    if (record->after)
        weight += BYTES_OVERHEAD + record->after->len * sizeof(uint64_t);
    for (uint32_t i = 0; i < record->attempt_count; i++) {
        const struct attempt *attempt = &record->attempts[i];
        weight += sizeof *attempt + text_weight(attempt->thread) + text_weight(attempt->plugin) +
                  text_weight(attempt->node) + text_weight(attempt->error) + bytes_weight(attempt->log);
    }
    return weight;
}
