/* A record with every stored field set. The format fixtures hold it, so its values never change. */
#pragma once

#include "store_rig.h"

#define SAMPLE_ID UINT64_C(198000000000000000)

static inline struct record *sample_record(void)
{
    struct record *record = g_new(struct record, 1);
    *record = (struct record){
        .id = SAMPLE_ID,
        .sequence = SAMPLE_ID + 1000 * ID_STEP,
        .type = g_intern_string("größe"),
        .executor = g_intern_string("io"),
        .owner = g_intern_string("shop"),
        .state = STATE_SCHEDULED,
        .priority = INT32_MIN,
        .submitted_at = 1798000000001,
        .due_at = 1798000000002,
        .finished_at = 1798000000003,
        .timeout_ms = 5000,
        .then = g_intern_string("mail"),
        .on_failure = g_intern_string("page"),
        .key = g_strdup("customer 7"),
        .context = g_strdup("a=1\nb=2\n"),
        .parent = SAMPLE_ID - ID_STEP,
        .after = g_array_new(FALSE, FALSE, sizeof(uint64_t)),
        .blocked = true,
        .inherits = true,
        .alone = true,
        .depth = 64,
        .attempts_used = 1,
        .interruptions = 2,
        .payload = g_bytes_new_static("a\0\xff", 3),
        .result = g_bytes_new_static("\0result", 7),
        .error = g_strdup("it broke"),
    };
    g_array_append_vals(record->after, (uint64_t[]){SAMPLE_ID - 3 * ID_STEP, SAMPLE_ID - 2 * ID_STEP}, 2);
    record_add_attempt(record, &(struct attempt){1, OUTCOME_INTERRUPTED, .started_at = 1798000000004});
    record_add_attempt(record, &(struct attempt){7, OUTCOME_FAILED, 1798000000005, 1798000000006,
                                                 g_strdup("io-1"), g_strdup("demo@3fa9c2"), g_strdup("a"),
                                                 g_strdup(""), .log = g_bytes_new_static("log\0", 4)});
    return record;
}

static inline void assert_same_bytes(GBytes *a, GBytes *b)
{
    assert_true(a && b ? g_bytes_equal(a, b) : a == b);
}

#define SAME(field) assert_true(a->field == b->field)
#define SAME_TEXT(field) assert_int_equal(g_strcmp0(a->field, b->field), 0)

static inline void assert_same_attempt(const struct attempt *a, const struct attempt *b)
{
    SAME(number), SAME(outcome), SAME(started_at), SAME(finished_at), SAME(has_exit_code), SAME(exit_code);
    SAME_TEXT(thread), SAME_TEXT(plugin), SAME_TEXT(node), SAME_TEXT(error);
    assert_same_bytes(a->log, b->log);
}

static inline void assert_same_record(const struct record *a, const struct record *b)
{
    INVARIANT(a && b);
    SAME(id), SAME(sequence), SAME(type), SAME(executor), SAME(owner), SAME(state), SAME(priority);
    SAME(submitted_at), SAME(due_at), SAME(finished_at), SAME(timeout_ms), SAME(then), SAME(on_failure);
    SAME(batch), SAME(parent), SAME(blocked), SAME(inherits), SAME(alone), SAME(depth);
    SAME(attempts_used), SAME(interruptions), SAME(attempt_count);
    SAME_TEXT(key), SAME_TEXT(context), SAME_TEXT(error);
    assert_same_bytes(a->payload, b->payload);
    assert_same_bytes(a->result, b->result);
    assert_true(!a->after == !b->after);
    if (a->after && b->after) {
        SAME(after->len);
        assert_memory_equal(a->after->data, b->after->data, a->after->len * sizeof(uint64_t));
    }
    for (uint32_t i = 0; i < MIN(a->attempt_count, b->attempt_count); i++)
        assert_same_attempt(&a->attempts[i], &b->attempts[i]);
}

static inline void assert_stored_as(const struct record *expected)
{
    g_autoptr(stored_record) stored = store_get(store, expected->id, ALL_PARTS, NULL);
    assert_same_record(stored, expected);
}
