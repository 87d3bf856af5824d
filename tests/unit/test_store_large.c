/* Large values, large batches and floods of writes. */
#include "store_sample.h"

#define LARGE_BYTES (1 << 20)

static int64_t count_blobs(void)
{
    return count_rows("SELECT count(*) FROM blobs");
}

static struct record dependent_of(GArray *after)
{
    struct record record = task_in(STATE_WAITING);
    record.after = after;
    record.blocked = record.inherits = true;
    return record;
}

static GArray *only(uint64_t id)
{
    return g_array_append_val(g_array_new(false, false, sizeof id), id);
}

static void keep_nothing(void)
{
    settings.store.keep_succeeded_ms = settings.store.keep_failed_ms = 0;
    store_configure(store, &settings.store);
}

static void a_result_is_stored_once_and_stays_while_any_task_has_it(void **state UNUSED)
{
    g_autoptr(GBytes) result = filler(LARGE_BYTES);
    struct record parent = task_in(STATE_QUEUED), follow_up = task_in(STATE_QUEUED);
    WRITE(CHANGE_INSERT, .record = &parent);
    parent.state = STATE_SUCCEEDED;
    parent.result = follow_up.payload = result;
    assert_int_equal(write_now((struct store_write){.count = 2,
                                                    .changes = {{CHANGE_UPDATE, .record = &parent},
                                                                {CHANGE_INSERT, .record = &follow_up}}}),
                     WRITE_DONE);
    g_autoptr(GArray) after = only(parent.id);
    uint64_t readers[10] = {follow_up.id};
    for (size_t i = 1; i < G_N_ELEMENTS(readers); i++) {
        struct record dependent = dependent_of(after);
        WRITE(CHANGE_INSERT, .record = &dependent);
        WRITE(CHANGE_UNBLOCK, .id = readers[i] = dependent.id);
    }
    reopen_store();
    assert_in_range(size_of_file("taskd.db"), LARGE_BYTES, LARGE_BYTES * 5 / 4);

    WRITE(CHANGE_ERASE, .id = parent.id);
    keep_nothing();
    g_autoptr(stored_record) first = store_get(store, readers[0], PART_PAYLOAD, NULL);
    assert_same_bytes(first->payload, result);
    for (size_t i = 0; i < G_N_ELEMENTS(readers); i++) {
        assert_int_equal(count_blobs(), 1);
        g_autoptr(stored_record) record = store_get(store, readers[i], PART_PAYLOAD, NULL);
        assert_ptr_equal(g_bytes_get_data(record->payload, NULL), g_bytes_get_data(first->payload, NULL));
        WRITE(CHANGE_END, .id = readers[i], .state = STATE_CANCELLED, .at = 1);
        UNTIL(!is_stored(readers[i]));
    }
    assert_int_equal(count_blobs() + count_rows("SELECT count(*) FROM blob_users"), 0);
}

static void a_result_that_is_inherited_from_a_row_or_from_memory_is_copied_once(void **state UNUSED)
{
    g_autoptr(GBytes) result = filler(10000);
    for (int stored = 0; stored <= 1; stored++) {
        struct record parent = task_in(STATE_SUCCEEDED);
        parent.result = result;
        if (stored)
            WRITE(CHANGE_INSERT, .record = &parent);
        g_autoptr(GArray) after = only(parent.id);
        for (int i = 0; i < 3; i++) {
            struct record dependent = dependent_of(after);
            WRITE(CHANGE_INSERT, .record = &dependent);
            WRITE(CHANGE_UNBLOCK, .id = dependent.id, .payload = stored ? NULL : result);
            dependent.blocked = false;
            dependent.payload = result;
            assert_stored_as(&dependent);
        }
        assert_int_equal(count_blobs(), 1 + stored);
    }
}

static void the_tasks_of_a_batch_share_a_long_context(void **state UNUSED)
{
    struct record pattern = task_in(STATE_SUCCEEDED);
    g_autofree char *context = pattern.context = g_strnfill(4000, 'c');
    uint64_t batch = add_batch(pattern, 40000);
    assert_in_range(status_now().size_bytes, 1, 40000 * 200);
    g_autoptr(stored_record) last = store_get(store, batch + 40000 * ID_STEP, 0, NULL);
    assert_string_equal(last->context, context);
    keep_nothing();
    UNTIL(status_now().finished == 0);
    assert_int_equal(count_blobs(), 0);
}

#define LINES 100

static struct store_write large_batch(struct record *pattern)
{
    static char text[100000];
    static struct span lines[LINES];
    for (size_t i = 0; i < LINES; i++)
        lines[i] = (struct span){text + i, sizeof text - i};
    *pattern = task_in(STATE_QUEUED);
    pattern->batch = id_take(LINES + 1);
    static struct batch_slice slice;
    static const GArray slices = {(char *)&slice, 1};
    slice = (struct batch_slice){*pattern, .count = LINES};
    return ONE(CHANGE_INSERT_BATCH, .record = pattern, .lines = lines, .count = LINES, .slices = &slices);
}

static struct awaited *first_done;

static void note_first(struct store_write *write, enum write_result result)
{
    first_done = first_done ?: CONTAINER_OF(write, struct awaited, write);
    note_done(write, result);
}

static void a_small_write_passes_a_large_batch(void **state UNUSED)
{
    struct record pattern, small = task_in(STATE_QUEUED);
    struct awaited batch, other;
    start_write(&batch, large_batch(&pattern));
    start_write(&other, ONE(CHANGE_INSERT, .record = &small));
    batch.write.done = other.write.done = note_first;
    assert_int_equal(await_write(&batch), WRITE_DONE);
    assert_ptr_equal(first_done, &other);
    reopen_store();
    for (size_t i = 0; i < LINES; i++) {
        g_autoptr(stored_record) record =
            store_get(store, pattern.batch + (i + 1) * ID_STEP, PART_PAYLOAD, NULL);
        assert_int_equal(g_bytes_get_size(record->payload), 100000 - i);
    }
}

static void refuse_task(const struct record *record UNUSED)
{
    fail();
}

static void a_batch_that_is_never_completed_is_not_seen_and_leaves_nothing(void **state UNUSED)
{
    close_store();
    struct backend *backend = sqlite_backend_open(&settings, NULL);
    backend->methods->configure(backend, &settings.store);
    struct record pattern;
    for (int conflicts = 1; conflicts >= 0; conflicts--) {
        struct store_write write = large_batch(&pattern);
        assert_true(backend->methods->commit(backend, &write, NULL) && write.result == WRITE_PARTIAL);
        assert_null(backend->methods->get(backend, pattern.batch + ID_STEP, 0, NULL));
        assert_true(backend->methods->recover(backend, &(struct store_recovery){.task = refuse_task}, NULL));
        if (conflicts) {
            g_autoptr(GArray) absent = only(ID_STEP);
            write.needs = absent;
            assert_true(backend->methods->commit(backend, &write, NULL) && write.result == WRITE_CONFLICT);
        }
        assert_int_equal(count_blobs() == 0, conflicts);
    }
    backend->methods->close(backend);
    open_store();
    UNTIL(count_rows("SELECT count(*) FROM tasks") + count_blobs() == 0);
}

static GPtrArray *finish_order;

static void note_order(struct store_write *write, enum write_result result)
{
    g_ptr_array_add(finish_order, write);
    note_done(write, result);
}

static void deferrable_writes_keep_their_order_and_let_others_pass(void **state UNUSED)
{
    static struct awaited writes[1001];
    const size_t last = G_N_ELEMENTS(writes) - 1;
    g_autoptr(GPtrArray) order = finish_order = g_ptr_array_new();
    uint64_t batch = add_batch(task_in(STATE_QUEUED), last + 1);
    for (size_t i = 0; i <= last; i++) {
        start_write(&writes[i], ONE(CHANGE_END, .id = batch + (i + 1) * ID_STEP, .state = STATE_CANCELLED));
        writes[i].write.deferrable = i < last;
        writes[i].write.done = note_order;
    }
    UNTIL(order->len == last + 1);
    guint place;
    assert_true(g_ptr_array_find(order, &writes[last], &place) && place < 100);
    g_ptr_array_remove_index(order, place);
    for (size_t i = 0; i < last; i++)
        assert_true(order->pdata[i] == &writes[i] && writes[i].write.result == WRITE_DONE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(a_result_is_stored_once_and_stays_while_any_task_has_it),
        STORE_TEST(a_result_that_is_inherited_from_a_row_or_from_memory_is_copied_once),
        STORE_TEST(the_tasks_of_a_batch_share_a_long_context),
        STORE_TEST(a_small_write_passes_a_large_batch),
        STORE_TEST(a_batch_that_is_never_completed_is_not_seen_and_leaves_nothing),
        STORE_TEST(deferrable_writes_keep_their_order_and_let_others_pass),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
