/* The private store's index of keys, groups and contexts, across segments and pruning. */
#include "store_rig.h"

#include "store/sqlite/terms.h"

#define TASKS (3 * SEGMENT_ENTRIES)
#define UNFINISHED_EVERY 1000

/* One batch, whose task N has the key N and the group N % 7. Returns the first task's id. */
static uint64_t add_tasks(void)
{
    g_autofree struct span *lines = g_new(struct span, TASKS);
    g_autofree struct batch_slice *slices = g_new(struct batch_slice, TASKS);
    g_autoptr(GStringChunk) texts = g_string_chunk_new(1 << 16);
    struct record pattern = task_in(STATE_SUCCEEDED);
    pattern.batch = id_take(TASKS + 1);
    pattern.context = g_string_chunk_insert(texts, "x-context-a=1\nx-context-b=2\n");
    for (size_t i = 0; i < TASKS; i++) {
        char text[24];
        lines[i] = (struct span){"x", 1};
        slices[i] = (struct batch_slice){pattern, .first = i, .count = 1};
        g_snprintf(text, sizeof text, "%zu", i);
        slices[i].record.key = g_string_chunk_insert(texts, text);
        g_snprintf(text, sizeof text, "%zu", i % 7);
        slices[i].record.group = g_string_chunk_insert(texts, text);
        slices[i].record.state = i % UNFINISHED_EVERY ? STATE_SUCCEEDED : STATE_QUEUED;
    }
    WRITE(CHANGE_INSERT_BATCH, .record = &pattern, .lines = lines, .count = TASKS,
          .slices = &(GArray){(char *)slices, TASKS});
    return pattern.batch + ID_STEP;
}

/* Expects every `stride`th task from the one numbered `start`, in steps that end inside segments. */
static void expect(struct task_filter filter, uint64_t first_id, size_t start, size_t stride)
{
    g_autoptr(GArray) hits = g_array_new(false, false, sizeof(struct hit));
    filter_narrow(&filter);
    for (struct scan scan = {filter, 777, .hits = hits}; !scan.ended;)
        assert_true(store_scan(store, &scan, NULL));
    unsigned left = hits->len;
    for (size_t number = start; number < TASKS; number += stride) {
        assert_true(left-- > 0);
        assert_int_equal(g_array_index(hits, struct hit, left).id, first_id + number * ID_STEP);
    }
    assert_int_equal(left, 0);
}

static void terms_are_found_in_every_segment(void **state UNUSED)
{
    uint64_t first = add_tasks();
    reopen_store();
    assert_true(count_rows("SELECT count(*) FROM term_segments") >= 5);
    expect((struct task_filter){.key = "1"}, first, 1, TASKS);
    expect((struct task_filter){.key = "24575"}, first, TASKS - 1, TASKS);
    expect((struct task_filter){.group = "3"}, first, 3, 7);
    expect((struct task_filter){.contexts = {"x-context-b=2"}}, first, 0, 1);
    expect((struct task_filter){.key = "3", .group = "4"}, first, TASKS, 1);
}

static void pruning_frees_segments_and_keeps_the_survivors_findable(void **state UNUSED)
{
    uint64_t first = add_tasks();
    settings.store.keep_at_most = 0;
    store_configure(store, &settings.store);
    UNTIL(status_now().finished == 0);
    assert_in_range(count_rows("SELECT count(*) FROM term_segments"), 0, 2);
    expect((struct task_filter){.key = "1000"}, first, 1000, TASKS);
    expect((struct task_filter){.key = "1001"}, first, TASKS, 1);
    expect((struct task_filter){.group = "0"}, first, 0, (size_t)7 * UNFINISHED_EVERY);
    expect((struct task_filter){.contexts = {"x-context-a=1"}}, first, 0, UNFINISHED_EVERY);
}

static void a_plain_task_adds_no_term(void **state UNUSED)
{
    struct record traced = task_in(STATE_SUCCEEDED);
    traced.context = (char[]){"traceparent=00-1\n"};
    WRITE(CHANGE_INSERT, .record = &traced);
    add_batch(task_in(STATE_QUEUED), 100);
    assert_int_equal(count_rows("SELECT count(*) FROM recent_terms"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(terms_are_found_in_every_segment),
        STORE_TEST(pruning_frees_segments_and_keeps_the_survivors_findable),
        STORE_TEST(a_plain_task_adds_no_term),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
