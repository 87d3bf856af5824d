#include "store_sample.h"

static void a_record_comes_back_whole_after_a_restart(void **state UNUSED)
{
    g_autoptr(stored_record) sample = sample_record();
    struct record bare = task_in(STATE_QUEUED), empty = task_in(STATE_SUCCEEDED);
    g_autoptr(GBytes) nothing = empty.payload = empty.result = g_bytes_new(NULL, 0);
    WRITE(CHANGE_INSERT, .record = sample);
    WRITE(CHANGE_INSERT, .record = &bare);
    WRITE(CHANGE_INSERT, .record = &empty);
    reopen_store();
    assert_stored_as(sample);
    assert_stored_as(&bare);
    assert_stored_as(&empty);
    assert_false(is_stored(bare.id + 1));
}

static void an_exit_code_is_kept_and_zero_is_one(void **state UNUSED)
{
    g_autoptr(stored_record) sample = sample_record();
    for (int32_t code = -1; code <= 1; code++)
        record_add_attempt(sample, &(struct attempt){9 + code, .has_exit_code = true, .exit_code = code});
    WRITE(CHANGE_INSERT, .record = sample);
    assert_stored_as(sample);
}

static void fields_of_a_newer_version_outlast_an_outcome_and_a_retry(void **state UNUSED)
{
    struct record record = task_in(STATE_QUEUED);
    g_autoptr(GBytes) unknown = record.unknown_fields = g_bytes_new_static("\xa0\x1f\x02\xa6\x1f\x0e", 6);
    WRITE(CHANGE_INSERT, .record = &record);
    for (int retried = 0; retried <= 1; retried++) {
        g_autoptr(stored_record) read = store_get(store, record.id, 0, NULL);
        record.state = read->state = retried ? STATE_QUEUED : STATE_FAILED;
        WRITE(retried ? CHANGE_REOPEN : CHANGE_UPDATE, .record = read);
        assert_stored_as(&record);
    }
}

static void heavy_parts_are_read_only_when_asked_for(void **state UNUSED)
{
    g_autoptr(stored_record) sample = sample_record();
    WRITE(CHANGE_INSERT, .record = sample);
    g_autoptr(stored_record) light = store_get(store, sample->id, 0, NULL);
    assert_true(!light->payload && !light->result && !light->attempts[1].log);

    for (size_t size = SHORT_RESULT_BYTES; size <= SHORT_RESULT_BYTES + 1; size++) {
        struct record record = task_in(STATE_SUCCEEDED);
        g_autoptr(GBytes) result = record.result = filler(size);
        WRITE(CHANGE_INSERT, .record = &record);
        g_autoptr(stored_record) shown = store_get(store, record.id, PART_SHORT_RESULT, NULL);
        assert_same_bytes(shown->result, size == SHORT_RESULT_BYTES ? result : NULL);
        assert_stored_as(&record);
    }
}

static void an_outcome_leaves_a_large_payload_where_it_is(void **state UNUSED)
{
    struct record record = task_in(STATE_QUEUED);
    g_autoptr(GBytes) payload = record.payload = filler(2 << 20);
    WRITE(CHANGE_INSERT, .record = &record);
    reopen_store();
    record.state = STATE_SUCCEEDED;
    record.payload = NULL;
    WRITE(CHANGE_UPDATE, .record = &record);
    assert_in_range(size_of_file("taskd.db-wal"), 1, 64 << 10);
    record.payload = payload;
    assert_stored_as(&record);
}

static void the_writes_of_one_turn_share_a_commit(void **state UNUSED)
{
    struct record records[100];
    struct awaited writes[G_N_ELEMENTS(records)];
    for (size_t i = 0; i < G_N_ELEMENTS(records); i++) {
        records[i] = task_in(STATE_QUEUED);
        start_write(&writes[i], ONE(CHANGE_INSERT, .record = &records[i]));
    }
    for (size_t i = 0; i < G_N_ELEMENTS(records); i++)
        assert_int_equal(await_write(&writes[i]), WRITE_DONE);
    assert_int_equal(status_now().commits, 1);
}

static void closing_commits_what_is_left_without_calling_back(void **state UNUSED)
{
    struct record record = task_in(STATE_QUEUED);
    struct awaited write;
    start_write(&write, ONE(CHANGE_INSERT, .record = &record));
    reopen_store();
    assert_false(write.done);
    assert_true(is_stored(record.id));
}

static void a_repeated_key_conflicts_and_stores_nothing_until_it_expires(void **state UNUSED)
{
    struct record first = task_in(STATE_QUEUED), second = task_in(STATE_QUEUED);
    struct idempotency key = {"order 1", first.id, {1, 2, 3}}, found = {.key = "order 1"};
    struct store_write write = {
        .count = 2,
        .changes = {{CHANGE_ADD_IDEMPOTENCY, .idempotency = &key}, {CHANGE_INSERT, .record = &first}}};
    assert_int_equal(write_now(write), WRITE_DONE);
    write.changes[1].record = &second;
    key.id = second.id;
    assert_int_equal(write_now(write), WRITE_CONFLICT);
    assert_false(is_stored(second.id));

    end_task(first.id, STATE_CANCELLED);
    WRITE(CHANGE_ERASE, .id = first.id);
    assert_true(store_get_idempotency(store, &found, NULL));
    assert_int_equal(found.id, first.id);
    assert_memory_equal(found.fingerprint, key.fingerprint, FINGERPRINT_SIZE);

    run_outside("UPDATE idempotency SET expires_at = expires_at - 24 * 60 * 60 * 1000");
    assert_false(store_get_idempotency(store, &found, NULL));
    assert_int_equal(write_now(write), WRITE_DONE);
}

static void notes_and_schedules_are_kept_by_name(void **state UNUSED)
{
    g_autoptr(GBytes) first = g_bytes_new_static("1", 1), second = g_bytes_new_static("2", 1);
    WRITE(CHANGE_SCHEDULE, .schedule = &(struct stored_schedule){"kept", 1, 0, first, first});
    WRITE(CHANGE_SCHEDULE, .schedule = &(struct stored_schedule){"deleted", 2, 0, first, first});
    WRITE(CHANGE_SCHEDULE, .schedule = &(struct stored_schedule){"kept", 3, 1, NULL, second});
    WRITE(CHANGE_SCHEDULE, .schedule = &(struct stored_schedule){"deleted", 4, 2, NULL, NULL});
    g_autoptr(GPtrArray) schedules = store_get_schedules(store, &(uint64_t){0}, &(bool){0}, NULL);
    assert_int_equal(schedules->len, 1);
    const struct stored_schedule *kept = schedules->pdata[0];
    assert_int_equal(kept->version, 3);
    assert_true(g_bytes_equal(kept->definition, first) && g_bytes_equal(kept->state, second));

    WRITE(CHANGE_SET_METADATA, .name = "tick", .text = "1");
    WRITE(CHANGE_SET_METADATA, .name = "tick", .text = "2");
    WRITE(CHANGE_SET_METADATA, .name = "pause", .text = "");
    WRITE(CHANGE_SET_METADATA, .name = "pause");
    g_autoptr(GHashTable) notes = store_get_metadata(store, NULL);
    assert_int_equal(g_hash_table_size(notes), 1);
    assert_string_equal(g_hash_table_lookup(notes, "tick"), "2");
}

static void unblocking_hands_over_the_payload_and_frees_the_parent(void **state UNUSED)
{
    uint64_t parent = add_task(STATE_SUCCEEDED);
    struct record child = task_in(STATE_WAITING);
    g_autoptr(GArray) after = child.after = g_array_new(FALSE, FALSE, sizeof parent);
    g_array_append_val(after, parent);
    child.blocked = child.inherits = true;
    WRITE(CHANGE_INSERT, .record = &child);
    assert_int_equal(TRY(CHANGE_ERASE, .id = parent), WRITE_CONFLICT);

    g_autoptr(GBytes) payload = child.payload = filler(10);
    WRITE(CHANGE_UNBLOCK, .id = child.id, .payload = payload);
    child.blocked = false;
    assert_stored_as(&child);
    WRITE(CHANGE_ERASE, .id = parent);
}

/* Random changes, beside a plain array that says what the store should then hold. */

#define MODEL_TASKS 6000

static struct modelled {
    struct record record;
    bool erased;
} model[MODEL_TASKS];
static size_t model_count;
static GRand *dice;
static GArray *recovered;

static int roll(size_t sides)
{
    return g_rand_int_range(dice, 0, (int)sides);
}

static const char *some_name(bool or_none)
{
    static const char *const names[] = {"a", "b", "ab", NULL};
    const char *name = names[roll(or_none ? 4 : 3)];
    return name ? g_intern_string(name) : NULL;
}

static enum task_state some_final_state(void)
{
    return STATE_SUCCEEDED + roll(STATE_COUNT - STATE_SUCCEEDED);
}

static void add_some(void)
{
    struct record record = task_in(roll(8) ? STATE_QUEUED : some_final_state());
    record.type = some_name(false), record.executor = some_name(false), record.owner = some_name(true);
    if (roll(12)) {
        WRITE(CHANGE_INSERT, .record = &record);
        model[model_count++] = (struct modelled){.record = record};
        return;
    }
    size_t count = 1 + roll(150);
    record.batch = add_batch(record, count);
    for (size_t i = 1; i <= count; i++) {
        record.id = record.sequence = record.batch + i * ID_STEP;
        model[model_count++] = (struct modelled){.record = record};
    }
}

/* Starts a change to the task, and returns the result that it should have. */
static enum write_result change_one(struct modelled *task, struct awaited *write)
{
    struct record *record = &task->record;
    bool final = state_is_final(record->state), open = !final && !task->erased;
    int choice = roll(8);
    if (choice == 0) {
        bool allowed = final && !task->erased;
        task->erased |= allowed;
        start_write(write, ONE(CHANGE_ERASE, .id = record->id));
        return allowed ? WRITE_DONE : WRITE_CONFLICT;
    }
    if (choice < 3) {
        bool allowed = record->state > STATE_SUCCEEDED && !task->erased;
        if (allowed)
            record->state = STATE_QUEUED, record->sequence = id_take(1), record->finished_at = 0;
        start_write(write, ONE(CHANGE_REOPEN, .record = record));
        return allowed ? WRITE_DONE : WRITE_CONFLICT;
    }
    enum task_state next = choice == 3 ? STATE_SCHEDULED : some_final_state();
    int64_t at = choice == 3 ? 0 : clock_wall_ms() - roll(5000);
    if (open)
        record->state = next, record->finished_at = at;
    if (open && choice < 6)
        record->executor = some_name(false);
    start_write(write, choice < 6 ? ONE(CHANGE_UPDATE, .record = record)
                                  : ONE(CHANGE_END, .id = record->id, .state = next, .at = at));
    return WRITE_DONE;
}

static void change_some(void)
{
    struct awaited writes[40];
    enum write_result expected[G_N_ELEMENTS(writes)];
    size_t count = 0;
    for (size_t i = roll(model_count); i < model_count && count < G_N_ELEMENTS(writes);
         i += 1 + roll(60), count++)
        expected[count] = change_one(&model[i], &writes[count]);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(await_write(&writes[i]), expected[i]);
}

static bool should_list(const struct modelled *task, const struct task_filter *filter)
{
    const struct record *record = &task->record;
    return !task->erased && state_is_final(record->state) &&
           (!filter->type || filter->type == record->type) &&
           (!filter->executor || filter->executor == record->executor) &&
           (!filter->owner || filter->owner == record->owner) &&
           (!filter->batch || filter->batch == record->batch) &&
           (!filter->states || (filter->states >> record->state & 1)) &&
           (!filter->before || record->id < filter->before);
}

static void check_batch(uint64_t id)
{
    struct batch_record batch, expected = {0};
    assert_true(store_get_batch(store, id, &batch, NULL));
    for (size_t i = 0; i < model_count; i++) {
        const struct record *record = &model[i].record;
        expected.total += record->batch == id;
        expected.states[record->state] += record->batch == id && state_is_final(record->state);
    }
    assert_int_equal(batch.total, expected.total);
    assert_memory_equal(batch.states, expected.states, sizeof batch.states);
}

static void check_a_listing(void)
{
    struct task_filter filter = {
        .type = roll(2) ? NULL : some_name(false),
        .executor = roll(2) ? NULL : some_name(false),
        .owner = roll(2) ? NULL : some_name(false),
        .batch = roll(3) ? 0 : model[roll(model_count)].record.batch,
        .states = roll(2) ? 0 : roll(1 << STATE_COUNT),
        .before = roll(2) ? 0 : model[roll(model_count)].record.id,
    };
    size_t limit = 1 + roll(100), listed = 0;
    g_autoptr(GPtrArray) records = list_records(filter, limit);
    for (size_t i = model_count; i-- > 0 && listed < limit;) {
        if (should_list(&model[i], &filter)) {
            assert_true(listed < records->len);
            assert_same_record(records->pdata[listed++], &model[i].record);
        }
    }
    assert_int_equal(records->len, listed);
    if (filter.batch)
        check_batch(filter.batch);
}

static void note_recovered_task(const struct record *record)
{
    g_array_append_val(recovered, record->sequence);
}

static int by_number(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

static void check_recovery(void)
{
    g_autoptr(GArray) expected = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    g_autoptr(GArray) found = recovered = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    struct store_recovery recovery = {.task = note_recovered_task};
    assert_true(store_recover(store, &recovery, NULL));
    uint64_t finished = 0;
    for (size_t i = 0; i < model_count; i++) {
        assert_true(model[i].record.sequence <= recovery.last_id);
        if (!state_is_final(model[i].record.state))
            g_array_append_val(expected, model[i].record.sequence);
        else
            finished += !model[i].erased;
    }
    g_array_sort(expected, by_number);
    assert_int_equal(found->len, expected->len);
    assert_memory_equal(found->data, expected->data, found->len * sizeof(uint64_t));
    assert_int_equal(status_now().finished, finished);
}

static void listings_recovery_and_counts_agree_with_a_plain_model(void **state UNUSED)
{
    g_autoptr(GRand) seeded = dice = g_rand_new_with_seed(4);
    for (int round = 1; round <= 400; round++) {
        add_some();
        change_some();
        check_a_listing();
        if (round % 50 == 0) {
            reopen_store();
            check_recovery();
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(a_record_comes_back_whole_after_a_restart),
        STORE_TEST(an_exit_code_is_kept_and_zero_is_one),
        STORE_TEST(fields_of_a_newer_version_outlast_an_outcome_and_a_retry),
        STORE_TEST(heavy_parts_are_read_only_when_asked_for),
        STORE_TEST(an_outcome_leaves_a_large_payload_where_it_is),
        STORE_TEST(the_writes_of_one_turn_share_a_commit),
        STORE_TEST(closing_commits_what_is_left_without_calling_back),
        STORE_TEST(a_repeated_key_conflicts_and_stores_nothing_until_it_expires),
        STORE_TEST(notes_and_schedules_are_kept_by_name),
        STORE_TEST(unblocking_hands_over_the_payload_and_frees_the_parent),
        STORE_TEST(listings_recovery_and_counts_agree_with_a_plain_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
