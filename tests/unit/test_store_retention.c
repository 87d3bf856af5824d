#include "store_rig.h"

#include <pthread.h>

#define HOUR_MS (INT64_C(60) * 60 * 1000)

static uint64_t add_aged(enum task_state state, int64_t age_ms)
{
    struct record record = task_in(state);
    record.finished_at -= age_ms;
    WRITE(CHANGE_INSERT, .record = &record);
    return record.id;
}

static void every_final_state_expires_and_failures_last_longer(void **state UNUSED)
{
    uint64_t unfinished = add_task(STATE_SCHEDULED), recent = add_aged(STATE_SUCCEEDED, HOUR_MS / 2);
    uint64_t failure = add_aged(STATE_FAILED, 2 * HOUR_MS);
    add_aged(STATE_SUCCEEDED, 2 * HOUR_MS);
    for (enum task_state final = STATE_FAILED; final < STATE_COUNT; final++)
        add_aged(final, 4 * HOUR_MS);
    settings.store.keep_succeeded_ms = HOUR_MS;
    settings.store.keep_failed_ms = 3 * HOUR_MS;
    store_configure(store, &settings.store);
    UNTIL(status_now().finished == 2);
    assert_true(is_stored(unfinished) && is_stored(recent) && is_stored(failure));
    assert_int_equal(count_rows("SELECT count(*) FROM tasks"), 3);
    assert_int_equal(count_rows("SELECT count(*) FROM statuses"), 2);
}

static void an_idle_store_wakes_when_a_task_expires(void **state UNUSED)
{
    settings.store.keep_succeeded_ms = 300;
    store_configure(store, &settings.store);
    int64_t before = clock_wall_ms();
    uint64_t id = add_task(STATE_SUCCEEDED);
    UNTIL(!is_stored(id));
    assert_true(clock_wall_ms() - before >= 300);
}

static void an_idle_store_with_nothing_to_expire_asks_for_no_wake_up(void **state UNUSED)
{
    add_task(STATE_SCHEDULED);
    close_store();
    settings.store.keep_succeeded_ms = settings.store.keep_failed_ms = HOUR_MS;
    struct backend *backend = sqlite_backend_open(&settings, NULL);
    backend->methods->configure(backend, &settings.store);
    int64_t again_ms = 0;
    assert_true(backend->methods->maintain(backend, false, &again_ms, NULL));
    assert_int_equal(again_ms, MAINTAIN_NEVER);
    backend->methods->close(backend);
}

static void those_that_finished_first_go_first(void **state UNUSED)
{
    uint64_t delayed = add_task(STATE_SCHEDULED);
    struct record pattern = task_in(STATE_SUCCEEDED);
    pattern.finished_at -= HOUR_MS;
    uint64_t batch = add_batch(pattern, 300);
    end_task(delayed, STATE_SUCCEEDED);
    settings.store.keep_at_most = 101;
    store_configure(store, &settings.store);
    UNTIL(status_now().finished == 101);
    assert_true(is_stored(delayed) && is_stored(batch + 201 * ID_STEP) && !is_stored(batch + 200 * ID_STEP));
}

static void failures_fill_at_most_half_and_successes_do_not_push_them_out(void **state UNUSED)
{
    settings.store.keep_at_most = 100;
    store_configure(store, &settings.store);
    uint64_t failures = add_batch(task_in(STATE_FAILED), 200);
    UNTIL(status_now().finished == 50);
    add_batch(task_in(STATE_SUCCEEDED), 500);
    UNTIL(status_now().finished == 100);
    assert_true(is_stored(failures + 151 * ID_STEP) && !is_stored(failures + 150 * ID_STEP));

    struct batch_record batch;
    assert_true(store_get_batch(store, failures, &batch, NULL));
    assert_int_equal(batch.states[STATE_FAILED], 200);
}

static void what_a_blocked_task_needs_stays_until_none_does(void **state UNUSED)
{
    struct record old = task_in(STATE_SUCCEEDED), child = task_in(STATE_WAITING);
    old.finished_at -= 48 * HOUR_MS;
    uint64_t needed[] = {add_aged(STATE_SUCCEEDED, HOUR_MS), add_batch(old, 3)}, other = add_batch(old, 3);
    g_autoptr(GArray) after = child.after = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    g_array_append_vals(after, needed, 2);
    child.blocked = true;
    uint64_t children = add_batch(child, 2);

    settings.store.keep_succeeded_ms = settings.store.keep_failed_ms = 0;
    reopen_store();
    struct batch_record batch;
    UNTIL(!store_get_batch(store, other, &batch, NULL) && status_now().finished == 1);
    end_task(children + ID_STEP, STATE_CANCELLED);
    UNTIL(!is_stored(children + ID_STEP));
    assert_true(is_stored(needed[0]) && store_get_batch(store, needed[1], &batch, NULL));

    WRITE(CHANGE_UNBLOCK, .id = children + 2 * ID_STEP);
    UNTIL(!is_stored(needed[0]) && !store_get_batch(store, needed[1], &batch, NULL));
    assert_true(store_get_batch(store, children, &batch, NULL));
}

static void expired_idempotency_keys_are_removed(void **state UNUSED)
{
    WRITE(CHANGE_ADD_IDEMPOTENCY, .idempotency = &(struct idempotency){.key = "old"});
    WRITE(CHANGE_ADD_IDEMPOTENCY, .idempotency = &(struct idempotency){.key = "new"});
    close_store();
    run_outside("UPDATE idempotency SET expires_at = 1 WHERE key = 'old'");
    open_store();
    UNTIL(count_rows("SELECT count(*) FROM idempotency") == 1);
    assert_true(store_get_idempotency(store, &(struct idempotency){.key = "new"}, NULL));
}

static void finished_tasks_give_way_before_a_full_store_refuses(void **state UNUSED)
{
    settings.store.max_size_bytes = 4 << 20;
    store_configure(store, &settings.store);
    g_autoptr(GBytes) payload = filler(50000);
    struct record record;
    for (int i = 0; i < 200; i++) {
        record = task_in(STATE_SUCCEEDED);
        record.payload = payload;
        WRITE(CHANGE_INSERT, .record = &record);
        assert_true(is_stored(record.id));
    }
    assert_in_range(status_now().finished, 50, 80);

    int queued = -1;
    do {
        record = task_in(STATE_QUEUED);
        record.payload = payload;
        assert_true(++queued < 100);
    } while (TRY(CHANGE_INSERT, .record = &record) == WRITE_DONE);
    assert_int_equal(TRY(CHANGE_INSERT, .record = &record), WRITE_FULL);
    assert_true(queued > 60 && status_now().finished <= 1 && !status_now().problem);
    assert_true(size_of_file("taskd.db") + size_of_file("taskd.db-wal") <= settings.store.max_size_bytes);

    struct store_write follow_up = ONE(CHANGE_INSERT, .record = &record);
    follow_up.must_persist = true;
    assert_int_equal(write_now(follow_up), WRITE_DONE);
}

static int count_secrets(void)
{
    g_autoptr(GHashTable) found = g_hash_table_new(NULL, NULL);
    for (const char *const *name = (const char *const[]){"taskd.db", "taskd.db-wal", NULL}; *name; name++) {
        g_autofree char *path = g_build_filename(settings.state_dir, *name, NULL), *bytes = NULL;
        size_t size = 0;
        g_file_get_contents(path, &bytes, &size, NULL);
        for (char *at = bytes; size && (at = memmem(at, bytes + size - at, "<erase me>", 10)); at++)
            g_hash_table_add(found, at);
    }
    return (int)g_hash_table_size(found);
}

/* Rows that grow, and neighbours that go, make SQLite move rows within and between pages. */
static void rows_that_have_moved_leave_no_copy_when_erased(void **state UNUSED)
{
    static struct record records[3000];
    static struct awaited writes[G_N_ELEMENTS(records)];
    g_autoptr(GRand) dice = g_rand_new_with_seed(1);
    const enum change_kind steps[] = {CHANGE_INSERT, CHANGE_UPDATE, CHANGE_UPDATE, CHANGE_UPDATE,
                                      CHANGE_ERASE};
    for (size_t step = 0; step < G_N_ELEMENTS(steps); step++) {
        size_t count = 0;
        for (size_t n = 0; n < G_N_ELEMENTS(records); n++) {
            size_t i = step ? n * 1237 % G_N_ELEMENTS(records) : n;
            struct record *record = &records[i];
            *record = step ? *record : task_in(STATE_QUEUED);
            g_free(record->error);
            record->error = step == 4 ? NULL
                                      : g_strdup_printf("%s%*s", i % 2 ? "<erase me>" : "",
                                                        g_rand_int_range(dice, 0, 900), "");
            record->state = step == 3 ? STATE_FAILED : STATE_QUEUED;
            record->finished_at = clock_wall_ms();
            if (step < 4 || i % 2)
                start_write(&writes[count++], ONE(steps[step], .id = record->id, .record = record));
        }
        while (count > 0)
            assert_int_equal(await_write(&writes[--count]), WRITE_DONE);
    }
    UNTIL(size_of_file("taskd.db-wal") == 0);
    assert_int_equal(count_secrets(), 0);
}

static _Atomic bool reading;

static void *list_all_the_time(void *context UNUSED)
{
    while (reading)
        g_ptr_array_unref(list_records((struct task_filter){0}, 200));
    return NULL;
}

static void the_file_and_its_log_level_off_under_constant_listing(void **state UNUSED)
{
    settings.store.keep_at_most = 2000;
    settings.store.max_size_bytes = 16 << 20;
    store_configure(store, &settings.store);
    add_task(STATE_SCHEDULED);
    reading = true;
    pthread_t reader;
    pthread_create(&reader, NULL, list_all_the_time, NULL);
    int64_t largest = 0;
    for (int i = 0; i < 500; i++) {
        add_batch(task_in(STATE_SUCCEEDED), 200);
        largest = MAX(largest, size_of_file("taskd.db") + size_of_file("taskd.db-wal"));
    }
    reading = false;
    pthread_join(reader, NULL);
    assert_in_range(size_of_file("taskd.db"), 1, 1 << 20);
    assert_in_range(largest, 1, settings.store.max_size_bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(every_final_state_expires_and_failures_last_longer),
        STORE_TEST(an_idle_store_wakes_when_a_task_expires),
        STORE_TEST(an_idle_store_with_nothing_to_expire_asks_for_no_wake_up),
        STORE_TEST(those_that_finished_first_go_first),
        STORE_TEST(failures_fill_at_most_half_and_successes_do_not_push_them_out),
        STORE_TEST(what_a_blocked_task_needs_stays_until_none_does),
        STORE_TEST(expired_idempotency_keys_are_removed),
        STORE_TEST(finished_tasks_give_way_before_a_full_store_refuses),
        STORE_TEST(rows_that_have_moved_leave_no_copy_when_erased),
        STORE_TEST(the_file_and_its_log_level_off_under_constant_listing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
