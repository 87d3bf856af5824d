#include "store_sample.h"

#include <errno.h>

#include "../fixtures/disk/faults.h"

#define FOR_GOOD (INT64_MAX / 2)

/* `count` calls fail, from the `nth` after now. */
static void break_disk(struct disk_call *call, int error, int64_t nth, int64_t count)
{
    call->error = error;
    call->fail_first = call->calls + nth;
    call->fail_last = call->fail_first + count - 1;
}

static void mend_disk(void)
{
    disk_faults->write.fail_last = disk_faults->flush.fail_last = 0;
    UNTIL(!status_now().problem);
}

/* Whether a daemon started on the files as they are now would find the task. */
static bool survives_a_crash(uint64_t id)
{
    g_autofree char *folder = g_dir_make_tmp("taskd-crash-XXXXXX", NULL);
    for (const char *const *name = (const char *const[]){"taskd.db-wal", "taskd.db", NULL}; *name; name++) {
        g_autofree char *path = g_build_filename(settings.state_dir, *name, NULL);
        copy_file(path, folder, *name);
    }
    struct db *db = schema_open(folder, schema_steps, NULL);
    assert_non_null(db);
    bool found = db_number(db, "SELECT 1 FROM tasks WHERE id = ?", NUMBER(id));
    db_close(db);
    remove_folder(folder);
    return found;
}

/* On the back end alone, so that no probe tidies the log before it is looked at. */
static void fail_each_call_in_turn(struct disk_call *call, int error)
{
    uint64_t earlier = add_task(STATE_QUEUED);
    close_store();
    enum write_result result = WRITE_FAILED;
    int failures = 0;
    for (int round = 0; result != WRITE_DONE || round % 2; round++) {
        struct backend *backend = sqlite_backend_open(&settings, NULL);
        backend->methods->configure(backend, &settings.store);
        struct record record = task_in(STATE_QUEUED);
        struct store_write write = ONE(CHANGE_INSERT, .record = &record);
        /* Every other round the log is not empty. */
        if (round % 2 == 0) {
            assert_true(backend->methods->commit(backend, &write, NULL));
            earlier = record.id;
            record = task_in(STATE_QUEUED);
        }
        break_disk(call, error, 1 + round / 2, 1);
        bool committed = backend->methods->commit(backend, &write, NULL);
        call->fail_last = 0;
        result = write.result;
        failures += !committed;
        assert_int_equal(result, committed ? WRITE_DONE : WRITE_FAILED);
        assert_int_equal(survives_a_crash(record.id), committed);
        assert_true(survives_a_crash(earlier));
        backend->methods->close(backend);
    }
    assert_true(failures >= 3);
}

static void a_write_refused_after_a_failed_flush_never_comes_back(void **state UNUSED)
{
    fail_each_call_in_turn(&disk_faults->flush, EIO);
}

static void a_write_refused_for_lack_of_space_never_comes_back(void **state UNUSED)
{
    fail_each_call_in_turn(&disk_faults->write, ENOSPC);
}

static void a_write_is_unsettled_if_nothing_can_be_flushed(void **state UNUSED)
{
    add_task(STATE_QUEUED);
    break_disk(&disk_faults->flush, EIO, 1, FOR_GOOD);
    struct record first = task_in(STATE_QUEUED), second = task_in(STATE_QUEUED);
    assert_int_equal(TRY(CHANGE_INSERT, .record = &first), WRITE_UNSETTLED);
    assert_non_null(strstr(status_now().problem, g_strerror(EIO)));
    assert_int_equal(TRY(CHANGE_INSERT, .record = &second), WRITE_FAILED);
    mend_disk();
    assert_false(is_stored(first.id) || is_stored(second.id));
}

static void a_migration_that_is_cut_short_leaves_a_store_that_opens(void **state UNUSED)
{
    close_store();
    struct disk_call *calls[] = {&disk_faults->write, &disk_faults->flush};
    for (size_t i = 0; i < G_N_ELEMENTS(calls); i++) {
        int nth = 0;
        for (bool migrated = false; !migrated;) {
            copy_file("tests/fixtures/store-version-1.db", settings.state_dir, "taskd.db");
            break_disk(calls[i], EIO, ++nth, FOR_GOOD);
            struct db *db = schema_open(settings.state_dir, schema_steps, NULL);
            migrated = db != NULL;
            db_close(db);
            calls[i]->fail_last = 0;
            open_store();
            assert_true(is_stored(SAMPLE_ID) && count_rows("SELECT key_bytes FROM totals") > 0);
            close_store();
        }
        assert_true(nth > 1);
    }
}

static int changes_seen;

static void count_change(void)
{
    changes_seen++;
}

static void writes_that_must_persist_are_stored_later_and_in_order(void **state UNUSED)
{
    store_watch(store, count_change);
    struct record record = task_in(STATE_QUEUED), done = record, refused = task_in(STATE_QUEUED);
    done.state = STATE_SUCCEEDED;
    struct store_write insert = ONE(CHANGE_INSERT, .record = &record),
                       finish = ONE(CHANGE_UPDATE, .record = &done);
    insert.must_persist = finish.must_persist = true;

    break_disk(&disk_faults->write, ENOSPC, 1, FOR_GOOD);
    struct awaited inserting, finishing;
    start_write(&inserting, insert);
    UNTIL(status_now().problem);
    assert_non_null(strstr(status_now().problem, "disk is full"));
    assert_int_equal(size_of_file("ballast"), -1);
    start_write(&finishing, finish);
    assert_int_equal(TRY(CHANGE_INSERT, .record = &refused), WRITE_FAILED);
    int64_t writes = disk_faults->write.calls;
    UNTIL(disk_faults->write.calls > writes + 2);
    assert_false(inserting.done || finishing.done);

    mend_disk();
    assert_int_equal(await_write(&inserting), WRITE_DONE);
    assert_int_equal(await_write(&finishing), WRITE_DONE);
    assert_int_equal(changes_seen, 2);
    assert_int_equal(status_now().finished, 1);
    assert_false(is_stored(refused.id));
    assert_true(size_of_file("ballast") > 0);
}

static void an_outside_lock_is_a_problem_only_while_it_lasts(void **state UNUSED)
{
    uint64_t id = add_task(STATE_QUEUED);
    g_autoptr(db_connection) outsider = open_outside();
    db_script(outsider, "BEGIN IMMEDIATE");
    assert_int_equal(TRY(CHANGE_END, .id = id, .state = STATE_CANCELLED), WRITE_FAILED);
    assert_non_null(strstr(status_now().problem, "locked"));
    assert_true(is_stored(id));
    db_roll_back(outsider);
    UNTIL(!status_now().problem);
    end_task(id, STATE_CANCELLED);
}

static void an_outside_reader_stops_no_commit_and_the_log_shrinks_after_it(void **state UNUSED)
{
    settings.store.max_size_bytes = 8 << 20;
    store_configure(store, &settings.store);
    g_autoptr(db_connection) outsider = open_outside();
    db_script(outsider, "BEGIN; SELECT * FROM totals");
    while (size_of_file("taskd.db-wal") < 2 << 20)
        add_task(STATE_SUCCEEDED);
    db_roll_back(outsider);
    for (int i = 0; i < 20; i++)
        add_task(STATE_SUCCEEDED);
    assert_in_range(size_of_file("taskd.db-wal"), 0, 1 << 20);
}

static void commits_can_be_read_without_power_safe_overwrite(void **state UNUSED)
{
    close_store();
    g_autoptr(db_connection) writer = open_outside();
    sqlite3_file_control(writer->handle, "main", SQLITE_FCNTL_POWERSAFE_OVERWRITE, &(int){0});
    db_script(writer, "PRAGMA synchronous = FULL");
    g_autoptr(db_connection) reader = db_open(writer->path, false);
    for (int probes = 1; probes <= 30; probes++) {
        db_run(writer, "UPDATE totals SET probes = ?", NUMBER(probes));
        assert_int_equal(db_number(reader, "SELECT probes FROM totals"), probes);
    }
}

static void a_lone_submitter_shares_its_flush_with_the_last_outcome(void **state UNUSED)
{
    const int tasks = 20;
    disk_faults->flush.delay_us = 15000;
    for (int i = 0; i < tasks; i++) {
        struct store_write outcome =
            ONE(CHANGE_SET_METADATA, .name = "outcome", .text = i % 2 ? "odd" : "even");
        outcome.must_persist = true;
        struct awaited awaited;
        start_write(&awaited, outcome);
        loop_turn(0);
        g_usleep(2000);
        add_task(STATE_QUEUED);
        assert_true(awaited.done);
    }
    disk_faults->flush.delay_us = 0;
    assert_in_range(status_now().commits, tasks, 2 * tasks - 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(a_write_refused_after_a_failed_flush_never_comes_back),
        STORE_TEST(a_write_refused_for_lack_of_space_never_comes_back),
        STORE_TEST(a_write_is_unsettled_if_nothing_can_be_flushed),
        STORE_TEST(a_migration_that_is_cut_short_leaves_a_store_that_opens),
        STORE_TEST(writes_that_must_persist_are_stored_later_and_in_order),
        STORE_TEST(an_outside_lock_is_a_problem_only_while_it_lasts),
        STORE_TEST(an_outside_reader_stops_no_commit_and_the_log_shrinks_after_it),
        STORE_TEST(commits_can_be_read_without_power_safe_overwrite),
        STORE_TEST(a_lone_submitter_shares_its_flush_with_the_last_outcome),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
