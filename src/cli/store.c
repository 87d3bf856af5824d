#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/output.h"
#include "config/load.h"
#include "daemon/state_dir.h"
#include "store/backend.h"

#define DEFAULT_STATE_DIR "data"
/* Where the packaged service keeps its state. Its unit, not its configuration, says so. */
#define SERVICE_STATE_DIR "/var/lib/taskd"

static void print_json(const char *state_dir, const char *name, cJSON *value)
{
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "stateDir", state_dir);
    cJSON_AddItemToObject(json, name, value);
    output_json_line(json);
    cJSON_Delete(json);
}

static int back_up(const char *state_dir, const char *file, bool as_json)
{
    g_autoptr(GError) error = NULL;
    if (!sqlite_backup(state_dir, file, &error))
        return command_fail(EXIT_FAILED, "%s", error->message);
    if (as_json)
        print_json(state_dir, "file", cJSON_CreateString(file));
    else
        printf("Copied the store in %s to %s\n", state_dir, file);
    return EXIT_OK;
}

static int copy(const char *state_dir, const char *url, bool as_json)
{
    g_autoptr(GError) error = NULL;
    if (!state_dir_claim(state_dir, &error))
        return command_fail(EXIT_FAILED, "only a stopped store can be copied: %s", error->message);
    uint64_t count = 0;
    if (!postgres_import(url, state_dir, &count, &error))
        return command_fail(EXIT_FAILED, "%s", error->message);
    if (as_json)
        print_json(state_dir, "count", cJSON_CreateNumber((double)count));
    else
        printf("Copied %" PRIu64 " task%s from %s. Set taskd.store.url to that database, then start taskd.\n",
               count, PLURAL(count), state_dir);
    return EXIT_OK;
}

/* A refused configuration has no settings, but it still shows what was written. NULL if the key was not. */
static const char *written(const struct config *config, const char *key)
{
    const struct config_property *property = config_find(config, key);
    return property && *property->value ? property->value : NULL;
}

static const char *find_state_dir(const struct config *config)
{
    const char *named = written(config, "taskd.state-dir") ?: written(config, "STATE_DIRECTORY");
    const char *folder = config->settings ? config->settings->state_dir : named ?: DEFAULT_STATE_DIR;
    return !named && !sqlite_exists(folder) && sqlite_exists(SERVICE_STATE_DIR) ? SERVICE_STATE_DIR : folder;
}

static int run_with(const struct config *config, const struct invocation *invocation, bool backs_up)
{
    if (config->errors->len && option_given(invocation, "config") && !config->files->len)
        return command_fail(EXIT_USAGE, "%s", (const char *)config->errors->pdata[0]);
    /* Not fatal: the file may only lack a variable that the service has. */
    for (unsigned i = 0; i < config->errors->len; i++)
        command_fail(EXIT_OK, "warning: %s", (const char *)config->errors->pdata[i]);
    if (backs_up && (config->settings ? config->settings->store.url : written(config, "taskd.store.url")))
        return command_fail(EXIT_USAGE,
                            "taskd.store.url is set, so the tasks are in PostgreSQL; back them up "
                            "with pg_dump --schema=taskd");
    const char *state_dir = find_state_dir(config);
    if (!sqlite_exists(state_dir))
        return command_fail(EXIT_FAILED,
                            "%s holds no store that %s may read; name the daemon's folder with "
                            "--taskd.state-dir=FOLDER, and run this as its user or as root",
                            state_dir, g_get_user_name());
    return (backs_up ? back_up : copy)(state_dir, invocation->operands[1], invocation->json);
}

static int run_store(const struct invocation *invocation)
{
    bool backs_up = g_str_equal(invocation->operands[0], "backup");
    if (!backs_up && !g_str_equal(invocation->operands[0], "copy"))
        return command_misused(invocation->command, "the first word after store must be backup or copy");
    struct config *config = config_load(invocation->settings, environ, NULL);
    int status = run_with(config, invocation, backs_up);
    config_unref(config);
    return status;
}

COMMAND(store, .summary = "Back up the store, or move it to PostgreSQL", .usage = "backup FILE | copy URL",
        .description = "backup writes a consistent, compact copy, also while the daemon runs. To restore\n"
                       "it, stop taskd and make it taskd.db in an empty state folder.\n"
                       "\n"
                       "copy puts all that a stopped store holds into an empty PostgreSQL database. It\n"
                       "copies everything or nothing, and leaves the store as it was.\n"
                       "\n"
                       "Both take the state folder from the configuration, even one with errors, and\n"
                       "otherwise look in ./data and " SERVICE_STATE_DIR ".",
        .examples = "taskd store backup /var/backups/taskd.db\n"
                    "taskd store copy postgresql://taskd@db.example.com/taskd",
        .options = OPTIONS({"json", NULL, "Print JSON, for scripts"}), .min_operands = 2, .max_operands = 2,
        .takes_settings = true, .run = run_store)
