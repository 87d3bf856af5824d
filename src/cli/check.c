#include "cli/command.h"
#include "cli/output.h"
#include "config/load.h"
#include "config/value.h"

#include <unistd.h>

#define ORIGIN_COLUMN 84

static void print_json(const GArray *values)
{
    cJSON *object = cJSON_CreateObject();
    for (unsigned i = 0; i < values->len; i++) {
        const struct config_value *value = &g_array_index(values, struct config_value, i);
        cJSON_AddItemToObject(object, value->key, value_json(value->field, value->member));
    }
    char *text = cJSON_Print(object);
    puts(text);
    cJSON_free(text);
    cJSON_Delete(object);
}

static void print_table(const struct config *config)
{
    for (unsigned i = 0; i < config->profiles->len; i++)
        printf("# active profile: %s\n", (const char *)config->profiles->pdata[i]);
    for (unsigned i = 0; i < config->values->len; i++) {
        const struct config_value *value = &g_array_index(config->values, struct config_value, i);
        g_autofree char *text = value_text(value->field, value->member);
        g_autofree char *setting = g_strconcat(value->key, " = ", text, NULL);
        g_autofree char *line = g_strdup_printf("%-*s  # %s", ORIGIN_COLUMN, setting, value->origin);
        g_autofree char *safe = text_escaped(line);
        puts(safe);
    }
}

static int run_check(const struct invocation *invocation)
{
    struct config *config = config_load(invocation->settings, environ, NULL);
    if (config->settings && invocation->json)
        print_json(config->values);
    else if (config->settings)
        print_table(config);

    /* On a terminal, what needs attention comes last. */
    int status = EXIT_OK;
    for (unsigned i = 0; i < config->warnings->len; i++)
        command_fail(EXIT_OK, "warning: %s", (const char *)config->warnings->pdata[i]);
    for (unsigned i = 0; i < config->errors->len; i++)
        status = command_fail(EXIT_USAGE, "%s", (const char *)config->errors->pdata[i]);
    config_unref(config);
    return status;
}

COMMAND(check, .summary = "Check the configuration and show each setting with its origin",
        .description = "Reads what `taskd serve` would read, and leaves the state folder alone. Secrets\n"
                       "are masked. All errors are reported together, and the exit status is then 2.",
        .examples = "taskd check\n"
                    "taskd check --config /etc/taskd --spring.profiles.active=prod --json",
        .options = OPTIONS({"json", NULL, "One flat object, with milliseconds and bytes"}),
        .takes_settings = true, .run = run_check)
