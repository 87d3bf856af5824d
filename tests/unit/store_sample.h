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

static inline void assert_same_fields(const struct field *table, const void *a, const void *b)
{
    FOR_FIELDS (field, table) {
        assert_int_equal(field_is_set(field, a), field_is_set(field, b));
        if (field->type <= FIELD_NAME || !field_is_set(field, a)) {
            assert_int_equal(field_get_number(field, a), field_get_number(field, b));
        } else if (field->type == FIELD_BYTES) {
            assert_same_bytes(FIELD_AT(GBytes *, a, field), FIELD_AT(GBytes *, b, field));
        } else if (field->type == FIELD_IDS) {
            const GArray *ids = FIELD_AT(GArray *, a, field), *others = FIELD_AT(GArray *, b, field);
            assert_int_equal(ids->len, others->len);
            assert_memory_equal(ids->data, others->data, ids->len * sizeof(uint64_t));
        } else {
            assert_string_equal(FIELD_AT(char *, a, field), FIELD_AT(char *, b, field));
        }
    }
}

static inline void assert_same_record(const struct record *a, const struct record *b)
{
    INVARIANT(a && b);
    assert_same_fields(task_fields, a, b);
    assert_true(a->sequence == b->sequence && a->blocked == b->blocked &&
                a->attempts_used == b->attempts_used);
    assert_int_equal(a->attempt_count, b->attempt_count);
    for (uint32_t i = 0; i < MIN(a->attempt_count, b->attempt_count); i++)
        assert_same_fields(attempt_fields, &a->attempts[i], &b->attempts[i]);
}

static inline void assert_stored_as(const struct record *expected)
{
    g_autoptr(stored_record) stored = store_get(store, expected->id, ALL_PARTS, NULL);
    assert_same_record(stored, expected);
}
