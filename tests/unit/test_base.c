#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "base/clock.h"
#include "base/id.h"
#include "base/sorted_set.h"

enum { RANGE = 5000 };

static int compare_numbers(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

static bool collect(void *item, void *context)
{
    g_ptr_array_add(context, item);
    return true;
}

static void sorted_set_agrees_with_an_array(UNUSED void **state)
{
    static int numbers[RANGE];
    static bool present[RANGE];
    struct sorted_set set = {.compare = compare_numbers};
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int round = 0; round < 40; round++) {
        double fullness = round % 2 ? 0.02 : 0.9;
        for (int step = 0; step < 2 * RANGE; step++) {
            int n = round % 8 < 2 ? step / 2 : g_rand_int_range(random, 0, RANGE);
            numbers[n] = n;
            assert_ptr_equal(sorted_set_find(&set, &n), present[n] ? &numbers[n] : NULL);
            bool wanted = g_rand_double(random) < fullness;
            if (wanted && !present[n])
                sorted_set_add(&set, &numbers[n]);
            if (!wanted && present[n])
                sorted_set_remove(&set, &numbers[n]);
            present[n] = wanted;
        }
        int bound = g_rand_int_range(random, 0, RANGE + 1);
        g_autoptr(GPtrArray) below = g_ptr_array_new();
        sorted_set_descend(&set, &bound, collect, below);
        unsigned count = 0;
        for (int n = bound - 1; n >= 0; n--)
            if (present[n])
                assert_ptr_equal(g_ptr_array_index(below, count++), &numbers[n]);
        assert_int_equal(count, below->len);
        if (count)
            assert_ptr_equal(sorted_set_first(&set), g_ptr_array_index(below, count - 1));
    }
    sorted_set_clear(&set);
}

static void ids_rise_and_read_back(UNUSED void **state)
{
    uint64_t future = id_take(1) + (UINT64_C(1) << 50);
    id_start(7, future);
    uint64_t first = id_take(1000), next = id_take(1);
    assert_true(first > future);
    assert_int_equal(next, first + 1000 * ID_STEP);
    assert_int_equal(first % ID_STEP, 7);
    char text[ID_TEXT_SIZE];
    assert_int_equal(id_parse(id_format(first, text)), first);
    const char *const bad[] = {"", "0", "ZZZZZZZZZZZZZ", "000000000000U", "00000000000001"};
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
        assert_int_equal(id_parse(bad[i]), 0);
}

static void instants_read_back(UNUSED void **state)
{
    int64_t ms;
    char text[INSTANT_TEXT_SIZE];
    assert_true(instant_parse("2027-01-02T11:00:00.007+01:00", &ms, NULL));
    assert_string_equal(instant_format(ms, text), "2027-01-02T10:00:00.007Z");
    assert_string_equal(instant_format(ms + 1993, text), "2027-01-02T10:00:02.000Z");
    assert_false(instant_parse("2027-01-02T10:00:00", &ms, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sorted_set_agrees_with_an_array),
        cmocka_unit_test(ids_rise_and_read_back),
        cmocka_unit_test(instants_read_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
