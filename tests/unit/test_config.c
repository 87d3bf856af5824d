/* What the daemon needs from a load beyond what `taskd check` shows, and the manual's tables. */
#include "cases.h"
#include "config/load.h"
#include "config/value.h"

#include <glib/gstdio.h>
#include <string.h>

#define PAGE "docs/configuration.md"

static char *folder;
static char *file;

static struct config *load(const char *yaml, const struct config *running, char *variable)
{
    if (yaml)
        assert_true(g_file_set_contents(file, yaml, -1, NULL));
    else
        g_remove(file);
    g_autofree char *argument = g_strconcat("--config=", folder, NULL);
    return config_load((char *[]){argument, NULL}, (char *[]){variable, NULL}, running);
}

static void expect_list(const GPtrArray *list, const char *expected)
{
    g_autoptr(GString) joined = g_string_new(NULL);
    for (unsigned i = 0; i < list->len; i++)
        g_string_append_printf(joined, "%s%s", i ? " " : "", (const char *)list->pdata[i]);
    assert_string_equal(joined->str, expected);
}

static void a_reload_names_what_changed_and_keeps_what_needs_a_restart(UNUSED void **state)
{
    struct config *first = load("spring.task.execution.pool: {core-size: 2, keep-alive: 5s}\n"
                                "taskd.tasks.a.settings.x: ${X}\ntaskd.tasks.a.timeout: 1s",
                                NULL, "X=1");
    const char *next =
        "spring.task.execution.pool: {core-size: 3, keep-alive: 5s}\n"
        "taskd: {tasks.a.settings.x: '${X}', executors.io: {}, state-dir: other}\nserver.port: 1";
    expect_list(first->errors, "");
    struct config *second = load(next, first, "X=2");
    expect_list(second->errors, "");
    config_unref(first);
    expect_list(second->changed, "spring.task.execution.pool.core-size taskd.executors.io "
                                 "taskd.tasks.a.settings.x taskd.tasks.a.timeout");
    struct config *third = load(next, second, "X=2");
    config_unref(second);
    expect_list(third->changed, "");
    expect_list(third->pending, "taskd.state-dir server.port");

    const struct settings *settings = settings_ref(third->settings);
    config_unref(third);
    assert_string_equal(settings->state_dir, "data");
    assert_int_equal(settings->server.port, 8080);
    assert_int_equal(settings_executor(settings, DEFAULT_EXECUTOR)->options.core_size, 3);
    assert_ptr_equal(settings_type(settings, "unknown")->executor, g_intern_string(DEFAULT_EXECUTOR));
    settings_unref(settings);
}

static void an_emptied_or_vanished_file_is_noticed(UNUSED void **state)
{
    struct config *running = load("info.a: b", NULL, NULL);
    const char *texts[] = {" \n", NULL, "# only a comment", "{"};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        struct config *next = load(texts[i], running, NULL);
        g_autofree char *errors = config_error_text(next);
        assert_int_equal(strstr(errors, "pools.yml: the file is empty or gone") != NULL, i < 2);
        expect_list(next->folders, folder);
        config_unref(next);
    }
    config_unref(running);
}

static void a_property_is_shown_only_if_no_secret_reads_it(UNUSED void **state)
{
    struct config *config = load("size: 3\nboth: b\nunread: c\ninfo.x: ${both}\n"
                                 "taskd.tasks.a: {concurrency: '${size}', settings.key: '${both}'}",
                                 NULL, NULL);
    const struct config_source *source = config->sources->pdata[2];
    assert_string_equal(config_property_shown(source_find(source, "size")), "3");
    const char *masked[] = {"both", "unread", "taskd.tasks.a.settings.key"};
    for (size_t i = 0; i < G_N_ELEMENTS(masked); i++)
        assert_string_equal(config_property_shown(source_find(source, masked[i])), CONFIG_MASK);
    config_unref(config);
}

static void settings_keep_their_spelling_and_order(UNUSED void **state)
{
    struct config *config = load("taskd.tasks.a.settings:\n  command: [cd, ~, 010, on, '\\${x}', 'a,b']\n"
                                 "  env: {http_proxy: a, HTTP_PROXY: b, Api_Key: c}",
                                 NULL, "TASKD_TASKS_A_SETTINGS_ENV_API_KEY=d");
    const GArray *settings = settings_type(config->settings, "a")->settings;
    g_autoptr(GPtrArray) lines = g_ptr_array_new_with_free_func(g_free);
    for (unsigned i = 0; i < settings->len; i++) {
        const struct setting *setting = &g_array_index(settings, struct setting, i);
        g_ptr_array_add(lines, g_strconcat(setting->name, "=", setting->value, NULL));
    }
    expect_list(lines,
                "command[0]=cd command[1]=~ command[2]=010 command[3]=on command[4]=${x} command[5]=a,b "
                "env.http_proxy=a env.HTTP_PROXY=b env.Api_Key=d");
    config_unref(config);
}

static void append_row(GString *page, const struct key_spec *field)
{
    g_string_append_printf(page, "| `%s%s` | ", field->key, field->kind == KIND_MAP ? ".*" : "");
    if (field->fallback && *field->fallback)
        g_string_append_printf(page, "`%s`", field->fallback);
    else if (field->computed)
        g_string_append(page, field->computed);
    g_string_append_printf(page, " | %s", field->help);
    if (field->words) {
        g_autofree char *words = value_list_words(field, "`");
        g_string_append_printf(page, " One of %s.", words);
    }
    g_string_append(page, field->own_only ? " Not in `task-defaults`." : "");
    g_string_append(page, field->needs_restart ? " Needs a restart. |\n" : " |\n");
}

/* With TASKD_UPDATE_DOCS set, this rewrites the tables instead. */
static void the_manual_lists_every_key(UNUSED void **state)
{
    g_autofree char *text = NULL;
    assert_true(g_file_get_contents(PAGE, &text, NULL, NULL));
    const char *marker = strstr(text, "<!-- Generated");
    assert_non_null(marker);
    g_autoptr(GString) page = g_string_new_len(text, marker - text + (long)strcspn(marker, "\n") + 1);
    for (const struct group *group = groups; group < groups + GROUP_COUNT; group++) {
        if (group == &groups[GROUP_TYPE_DEFAULTS])
            continue;
        if (*group->prefix)
            g_string_append_printf(page, "\n### `%.*s<%s>.*`\n", (int)strlen(group->prefix) - 1,
                                   group->prefix, group->noun);
        else
            g_string_append(page, "\n### Other keys\n");
        g_string_append(page, "\n| Key | Default | Meaning |\n|---|---|---|\n");
        for (const struct key_spec *field = group->fields; field->key; field++)
            append_row(page, field);
    }
    if (g_getenv("TASKD_UPDATE_DOCS"))
        assert_true(g_file_set_contents(PAGE, page->str, -1, NULL));
    else if (!g_str_equal(page->str, text))
        fail_msg(PAGE " is stale; run this test with TASKD_UPDATE_DOCS=1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reload_names_what_changed_and_keeps_what_needs_a_restart),
        cmocka_unit_test(an_emptied_or_vanished_file_is_noticed),
        cmocka_unit_test(a_property_is_shown_only_if_no_secret_reads_it),
        cmocka_unit_test(settings_keep_their_spelling_and_order),
        cmocka_unit_test(the_manual_lists_every_key),
    };
    folder = g_dir_make_tmp("taskd-config-XXXXXX", NULL);
    file = g_build_filename(folder, "pools.yml", NULL);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    g_remove(file);
    g_rmdir(folder);
    return failures;
}
