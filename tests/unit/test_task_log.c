#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "runner/core/task_log.h"

static void check_against_the_whole(GBytes *log, const GString *whole, size_t limit)
{
    size_t size;
    const char *bytes = g_bytes_get_data(log, &size);
    g_autofree char *text = g_strndup(bytes, size);
    assert_true(size <= limit);
    if (whole->len <= limit) {
        assert_string_equal(text, whole->str);
        return;
    }
    const char *note = strstr(text, "\n[... ");
    const char *tail = strstr(text, "...]\n") + strlen("...]\n");
    size_t left_out = strtoul(note + strlen("\n[... "), NULL, 10);
    assert_memory_equal(text, whole->str, note - text);
    assert_string_equal(tail, whole->str + (note - text) + left_out);
    assert_true(size + 64 >= limit);
    assert_true(g_utf8_validate(text, -1, NULL));
}

static void keeps_start_and_end_however_it_is_written(UNUSED void **state)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int round = 0; round < 300; round++) {
        struct task_log log = {.limit = g_rand_int_range(random, 65, 600)};
        g_autoptr(GString) whole = g_string_new("");
        for (int writes = 0; writes < 12; writes++) {
            size_t before = whole->len;
            for (int count = g_rand_int_range(random, 1, 2 << writes % 10); count > 0; count--)
                g_string_append_unichar(whole, g_rand_boolean(random) ? g_rand_int_range(random, 'a', 'z')
                                                                      : 0x1f600);
            g_autoptr(GBytes) read = task_log_read(&log, whole->str + before, whole->len - before);
            check_against_the_whole(read, whole, log.limit);
            task_log_append(&log, whole->str + before, whole->len - before);
            assert_true(log.kept->len <= 2 * log.limit + 1);
        }
        task_log_clear(&log);
    }
}

static void a_limit_too_small_for_the_note_does_without(UNUSED void **state)
{
    struct task_log log = {.limit = 6};
    task_log_append(&log, "abcdefghijklmnopqrstuvwxyz", 26);
    g_autoptr(GBytes) read = task_log_read(&log, "", 0);
    assert_int_equal(g_bytes_get_size(read), 6);
    assert_memory_equal(g_bytes_get_data(read, NULL), "abcxyz", 6);
    task_log_clear(&log);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keeps_start_and_end_however_it_is_written),
        cmocka_unit_test(a_limit_too_small_for_the_note_does_without),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
