/*
 * The input is a crontab for `taskd import-crontab`. What that prints must load as configuration, and every
 * command in it must be one that the crontab has. The times of each job must also move forward.
 */
#include <stdio.h>
#include <string.h>

#include "cli/command.h"
#include "configuration.h"
#include "cron/cron.h"
#include "cron/crontab.h"

/* Of char *: what the shell would get from each job of the input, with any user's name before it. */
static GPtrArray *commands;

/* The caller frees the result with free(). */
static char *import(const char *data, size_t size, int *status)
{
    FILE *streams[] = {stdin, stdout, stderr};
    char *printed;
    size_t printed_size;
    stdin = fmemopen((void *)data, size, "r");
    stdout = open_memstream(&printed, &printed_size);
    stderr = fopen("/dev/null", "we");
    char *arguments[] = {"--user=root", size % 4 ? NULL : "--system", NULL};
    *status = command_run(command_find("import-crontab"), arguments);
    fclose(stdin);
    fclose(stdout);
    fclose(stderr);
    stdin = streams[0];
    stdout = streams[1];
    stderr = streams[2];
    return printed;
}

static void check_times(const char *times)
{
    struct cron *cron = cron_new(times, "America/Havana", NULL);
    int64_t at = (int64_t)g_str_hash(times) * 1000, next = cron ? cron_next(cron, at) : 0;
    INVARIANT(!cron || (next > at && cron_next(cron, next - 1) == next));
    cron_free(cron);
}

static void read_jobs(const char *text)
{
    g_auto(GStrv) lines = g_strsplit_set(g_str_has_prefix(text, "\ufeff") ? text + 3 : text, "\r\n", -1);
    for (char **each = lines; *each; each++) {
        __attribute__((cleanup(crontab_line_clear))) struct crontab_line line;
        if (!crontab_line_parse(*each, &line, NULL) || line.kind != CRONTAB_JOB)
            continue;
        g_autofree char *input = NULL;
        g_ptr_array_add(commands, crontab_split_command(line.rest, &input));
        check_times(line.times);
    }
}

static gboolean ends_with(const void *whole, const void *end)
{
    return g_str_has_suffix(whole, end);
}

static void check_types(const struct draft *draft)
{
    const GPtrArray *errors = draft->reading->config->errors, *types = draft->settings->types;
    if (errors->len)
        g_error("%s", (char *)errors->pdata[0]);
    INVARIANT(types->len <= commands->len);
    for (unsigned i = 0; i < types->len; i++) {
        const struct type_settings *type = types->pdata[i];
        const char *command = NULL;
        for (unsigned n = 0; n < type->settings->len; n++) {
            const struct setting *setting = &g_array_index(type->settings, struct setting, n);
            if (g_str_has_prefix(setting->name, "command"))
                command = setting->value;
        }
        INVARIANT(type_is_scheduled(type) && command);
        INVARIANT(g_ptr_array_find_with_equal_func(commands, command, ends_with, NULL));
    }
}

int LLVMFuzzerTestOneInput(const char *data, size_t size)
{
    int status;
    char *printed = import(data, size, &status);
    g_autofree char *text = g_strndup(data, size);
    INVARIANT((status == EXIT_USAGE) == (strlen(text) < size) && g_utf8_validate(printed, -1, NULL));
    commands = g_ptr_array_new_with_free_func(g_free);
    read_jobs(text);
    load_text(read_yaml, printed, check_types);
    g_ptr_array_unref(commands);
    free(printed);
    return 0;
}
