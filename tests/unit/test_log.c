#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cjson/cJSON.h>
#include <cmocka.h>

#include "base/log_line.h"

static void escapes_only_what_is_dangerous(UNUSED void **state)
{
    g_autoptr(GString) line = g_string_new(NULL);
    log_escape(line, "é 日本\n\t\x1b[0m \xc2\x9b \xe2\x80\xa8 \xff \xe2\x80");
    assert_string_equal(line->str, "é 日本\\n\\t\\x1b[0m \\u009b \\u2028 \\xff \\xe2\\x80");
}

static void a_field_cannot_replace_the_message(UNUSED void **state)
{
    struct log_event event = {"taskd", LEVEL_WARN, "message=forged\ntrace=a=b\xff\n", "true"};
    g_autofree char *line = log_line(&(struct log_style){"logstash", NULL}, &event);
    assert_true(g_utf8_validate(line, -1, NULL));
    cJSON *json = cJSON_Parse(line);
    assert_string_equal(cJSON_GetObjectItem(json, "message")->valuestring, "true");
    assert_string_equal(cJSON_GetObjectItem(json, "context_message")->valuestring, "forged");
    assert_string_equal(cJSON_GetObjectItem(json, "trace")->valuestring, "a=b\uFFFD");
    cJSON_Delete(json);
}

static void no_line_is_long_enough_for_the_journal_to_split(UNUSED void **state)
{
    const size_t journal_line_bytes = 48 * 1024;
    g_autofree char *message = g_strnfill(100000, '\1');
    g_autoptr(GString) context = g_string_new(NULL);
    while (context->len < 100000)
        g_string_append(context, "\1=\n");
    const char *formats[] = {NULL, "ecs", "logstash", "gelf"};
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++) {
        struct log_event event = {"taskd", LEVEL_INFO, context->str, message};
        g_autofree char *line = log_line(&(struct log_style){formats[i], NULL}, &event);
        assert_in_range(strlen(line), 1, journal_line_bytes);
    }
}

static void a_level_comes_from_the_nearest_ancestor(UNUSED void **state)
{
    assert_false(log_enabled("a.b.c", LEVEL_DEBUG));
    log_set_level("a", LEVEL_DEBUG);
    assert_true(log_enabled("a.b.c", LEVEL_DEBUG));
    assert_false(log_enabled("ab", LEVEL_DEBUG));
    log_set_level("a.b", LEVEL_OFF);
    assert_false(log_enabled("a.b.c", LEVEL_ERROR));
    log_set_level("a.b", LEVEL_INHERIT);
    assert_true(log_enabled("a.b.c", LEVEL_DEBUG));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(escapes_only_what_is_dangerous),
        cmocka_unit_test(a_field_cannot_replace_the_message),
        cmocka_unit_test(no_line_is_long_enough_for_the_journal_to_split),
        cmocka_unit_test(a_level_comes_from_the_nearest_ancestor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
