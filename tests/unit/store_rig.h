/* A private store in a folder of its own, and plain ways to write to it and wait. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <glib/gstdio.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "base/log.h"
#include "store/backend.h"
#include "store/sqlite/rows.h"
#include "store/sqlite/schema.h"

#define PATIENCE_US (INT64_C(60) * G_USEC_PER_SEC)
#define CENTURY_MS (IDEMPOTENCY_MS * 365 * 100)
#define ALL_PARTS (PART_PAYLOAD | PART_RESULT | PART_LOGS)
#define STORE_TEST(name) cmocka_unit_test_setup_teardown(name, rig_set_up, rig_tear_down)

/* Pruning is not announced, so this looks again every few milliseconds. */
#define UNTIL(condition)                                                      \
    for (int64_t deadline = clock_steady_us() + PATIENCE_US; !(condition);) { \
        assert_true(clock_steady_us() < deadline);                            \
        loop_turn(5000);                                                      \
    }

static struct settings settings;
static struct store *store;

static inline void open_store(void)
{
    g_autoptr(GError) error = NULL;
    struct backend *backend = sqlite_backend_open(&settings, &error);
    if (!backend)
        fail_msg("%s", error->message);
    store = store_open_on(backend, &settings.store);
}

static inline void close_store(void)
{
    store_close(g_steal_pointer(&store));
    while (loop_turn(0))
        continue;
}

static inline void reopen_store(void)
{
    close_store();
    open_store();
}

static inline void remove_folder(const char *path)
{
    g_autoptr(GDir) folder = g_dir_open(path, 0, NULL);
    for (const char *name; (name = g_dir_read_name(folder));) {
        g_autofree char *file = g_build_filename(path, name, NULL);
        g_unlink(file);
    }
    g_rmdir(path);
}

static inline int rig_set_up(void **state UNUSED)
{
    log_set_level("ROOT", LEVEL_OFF);
    loop_open();
    id_start(0, 0);
    settings = (struct settings){.state_dir = g_dir_make_tmp("taskd-store-XXXXXX", NULL),
                                 .store = {.keep_succeeded_ms = CENTURY_MS,
                                           .keep_failed_ms = CENTURY_MS,
                                           .keep_at_most = 1000000,
                                           .max_size_bytes = INT64_C(1) << 30}};
    open_store();
    return 0;
}

static inline int rig_tear_down(void **state UNUSED)
{
    close_store();
    loop_close();
    remove_folder(settings.state_dir);
    g_free(settings.state_dir);
    return 0;
}

struct awaited {
    struct store_write write;
    bool done;
};

static inline void note_done(struct store_write *write, enum write_result result UNUSED)
{
    struct awaited *awaited = CONTAINER_OF(write, struct awaited, write);
    assert_false(awaited->done);
    awaited->done = true;
}

static inline void start_write(struct awaited *awaited, struct store_write write)
{
    *awaited = (struct awaited){.write = write};
    awaited->write.done = note_done;
    store_write(store, &awaited->write);
}

static inline enum write_result await_write(struct awaited *awaited)
{
    UNTIL(awaited->done);
    return awaited->write.result;
}

static inline enum write_result write_now(struct store_write write)
{
    struct awaited awaited;
    start_write(&awaited, write);
    return await_write(&awaited);
}

#define ONE(...) ((struct store_write){.count = 1, .changes = {{__VA_ARGS__}}})
#define TRY(...) write_now(ONE(__VA_ARGS__))
#define WRITE(...) assert_int_equal(TRY(__VA_ARGS__), WRITE_DONE)

static inline struct record task_in(enum task_state state)
{
    uint64_t id = id_take(1);
    return (struct record){.id = id,
                           .sequence = id,
                           .type = g_intern_string("echo"),
                           .executor = g_intern_string("io"),
                           .state = state,
                           .submitted_at = clock_wall_ms(),
                           .finished_at = state_is_final(state) ? clock_wall_ms() : 0};
}

static inline uint64_t add_task(enum task_state state)
{
    struct record record = task_in(state);
    WRITE(CHANGE_INSERT, .record = &record);
    return record.id;
}

/* The id of the batch. */
static inline uint64_t add_batch(struct record pattern, size_t count)
{
    g_autofree struct span *lines = g_new(struct span, count);
    for (size_t i = 0; i < count; i++)
        lines[i] = (struct span){&"0123456789"[i % 10], 1};
    pattern.batch = id_take(count + 1);
    struct batch_slice slice = {pattern, .count = count};
    WRITE(CHANGE_INSERT_BATCH, .record = &pattern, .lines = lines, .count = count,
          .slices = &(GArray){(char *)&slice, 1});
    return pattern.batch;
}

static inline void end_task(uint64_t id, enum task_state state)
{
    WRITE(CHANGE_END, .id = id, .state = state, .at = clock_wall_ms());
}

static inline bool is_stored(uint64_t id)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(stored_record) record = store_get(store, id, 0, &error);
    assert_true(record || error->code == ERROR_NOT_FOUND);
    return record != NULL;
}

static inline struct store_status status_now(void)
{
    struct store_status status;
    store_read_status(store, &status);
    return status;
}

static inline GBytes *filler(size_t size)
{
    return g_bytes_new_take(g_strnfill(size, 'x'), size);
}

static inline int64_t size_of_file(const char *name)
{
    g_autofree char *path = g_build_filename(settings.state_dir, name, NULL);
    GStatBuf status;
    return g_stat(path, &status) == 0 ? status.st_size : -1;
}

static inline void copy_file(const char *from, const char *folder, const char *name)
{
    g_autofree char *contents = NULL, *to = g_build_filename(folder, name, NULL);
    size_t size;
    assert_true(g_file_get_contents(from, &contents, &size, NULL));
    assert_true(g_file_set_contents_full(to, contents, (gssize)size, G_FILE_SET_CONTENTS_NONE, 0644, NULL));
}

/* As another program would. */
static inline struct db *open_outside(void)
{
    g_autofree char *path = schema_path(settings.state_dir);
    return db_open(path, true);
}

static inline void run_outside(const char *sql)
{
    g_autoptr(db_connection) db = open_outside();
    db_script(db, sql);
    assert_true(db_check(db, NULL));
}

static inline int64_t count_rows(const char *sql)
{
    g_autoptr(db_connection) db = open_outside();
    int64_t count = db_number(db, sql);
    assert_true(db_check(db, NULL));
    return count;
}

/* The newest `limit` records that a scan finds, in steps of that size. */
static inline GPtrArray *list_records(struct task_filter filter, size_t limit)
{
    g_autoptr(GArray) hits = g_array_new(false, false, sizeof(struct hit));
    filter_narrow(&filter);
    struct scan scan = {filter, limit, .hits = hits};
    while (!scan.ended && hits->len < limit)
        assert_true(store_scan(store, &scan, NULL));
    GPtrArray *records = record_array_new();
    for (unsigned i = 0; i < MIN(hits->len, limit); i++)
        g_ptr_array_extend_and_steal(records,
                                     store_get_many(store, &g_array_index(hits, struct hit, i).id, 1, NULL));
    return records;
}
