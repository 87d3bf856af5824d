/* How errors are grouped. tests/e2e/test_finding.py holds PostgreSQL to the same rule. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/id.h"
#include "model/cause.h"

static void numbers_and_ids_make_no_difference(void **state UNUSED)
{
    static const char *const alike[][2] = {
        {"row 7 is bad", "row 123456 is bad"},
        {"took 5ms", "took 1,200.5ms"},
        {"balance is -3", "balance is 40"},
        {"no user42", "no user7"},
        {"no order_9", "no order_1000"},
        {"10.0.0.7:5432 refused", "192.168.1.20:80 refused"},
        {"at 2027-01-02T10:00:00Z", "at 2031-12-24T23:59:59Z"},
        {"job 550e8400-e29b-41d4-a716-446655440000", "job abcdefab-cdef-abcd-efab-cdefabcdefab"},
        {"commit 3fa9c2e", "commit deadbeef"},
        {"SIGSEGV at 0x7ffd1c", "SIGSEGV at 0xff"},
        {"task 0KX3M9T2A7Q1C failed", "task 0KXZMQTBAHQRC failed"},
        {"charge ch_3MqLiJLkdIwHu7ix", "charge ch_1AbcXyzQrsTuvWpo"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(alike); i++) {
        g_autofree char *first = error_pattern(alike[i][0]), *second = error_pattern(alike[i][1]);
        assert_string_equal(first, second);
        assert_int_equal(cause_of("mail", alike[i][0]), cause_of("mail", alike[i][1]));
    }
}

static void words_and_types_do(void **state UNUSED)
{
    static const char *const unlike[][2] = {
        {"no user42", "no order42"},    {"no customer12345", "no supplier12345"},
        {"took 5ms", "took 5s"},        {"Base64Error", "Utf8Error"},
        {"HTTP500", "SMTP500"},         {"bad add", "bad fee"},
        {"größe 1", "grüße 1"},         {"first\nsecond", "first\nthird"},
        {"row 7 is bad", "row is bad"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(unlike); i++)
        assert_int_not_equal(cause_of("mail", unlike[i][0]), cause_of("mail", unlike[i][1]));
    assert_int_not_equal(cause_of("mail", "no"), cause_of("sms", "no"));
}

static void the_stored_number_stays_the_same(void **state UNUSED)
{
    assert_int_equal(cause_of("mail", "row 7 is bad"), UINT64_C(0x1fd79d78a21d79a5));
    assert_int_equal(id_parse(id_format(cause_of("", NULL), (char[ID_TEXT_SIZE]){0})), cause_of("", ""));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_and_ids_make_no_difference),
        cmocka_unit_test(words_and_types_do),
        cmocka_unit_test(the_stored_number_stays_the_same),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
