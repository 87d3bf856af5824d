#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/command.h"
#include "config/load.h"
#include "daemon/state_dir.h"
#include "store/backend.h"

/* Where the packaged service keeps its state. Its unit, not its configuration, says so. */
#define SERVICE_STATE_DIR "/var/lib/taskd"

static int back_up(const char *state_dir, const char *file)
{
    g_autoptr(GError) error = NULL;
    if (!sqlite_backup(state_dir, file, &error))
        return command_fail(EXIT_FAILED, "%s", error->message);
    printf("Copied the store in %s to %s\n", state_dir, file);
    return EXIT_OK;
}

static int copy(const char *state_dir, const char *url)
{
    g_autoptr(GError) error = NULL;
    if (!state_dir_claim(state_dir, &error))
        return command_fail(EXIT_FAILED, "only a stopped store can be copied: %s", error->message);
    uint64_t count = 0;
    if (!postgres_import(url, state_dir, &count, &error))
        return command_fail(EXIT_FAILED, "%s", error->message);
    printf("Copied %" PRIu64 " tasks from %s. Set taskd.store.url to that database, then start taskd.\n",
           count, state_dir);
    return EXIT_OK;
}

static bool is_default(const struct config *config, const char *key)
{
    for (unsigned i = 0; i < config->values->len; i++) {
        const struct config_value *value = config->values->pdata[i];
        if (g_str_equal(value->key, key))
            return g_str_equal(value->origin, "default");
    }
    return false;
}

static const char *find_state_dir(const struct config *config)
{
    const char *configured = config->settings->state_dir;
    if (!sqlite_exists(configured) && is_default(config, "taskd.state-dir") &&
        sqlite_exists(SERVICE_STATE_DIR))
        return SERVICE_STATE_DIR;
    return configured;
}

static int run_with(const struct config *config, bool backs_up, const char *target)
{
    if (!config->settings) {
        g_autofree char *errors = config_error_text(config);
        return command_fail(EXIT_USAGE, "%s", errors);
    }
    if (backs_up && config->settings->store.url)
        return command_fail(EXIT_USAGE,
                            "taskd.store.url is set, so the tasks are in PostgreSQL; back them up "
                            "with pg_dump --schema=taskd");
    const char *state_dir = find_state_dir(config);
    if (!sqlite_exists(state_dir))
        return command_fail(EXIT_FAILED,
                            "%s holds no store that %s may read; name the daemon's folder with "
                            "--taskd.state-dir=FOLDER, and run this as its user or as root",
                            state_dir, g_get_user_name());
    return backs_up ? back_up(state_dir, target) : copy(state_dir, target);
}

static int run_store(const struct invocation *invocation)
{
    bool backs_up = g_str_equal(invocation->operands[0], "backup");
    if (!backs_up && !g_str_equal(invocation->operands[0], "copy"))
        return command_misused(invocation->command, "the first word after store must be backup or copy");
    struct config *config = config_load(invocation->settings, environ, NULL);
    int status = run_with(config, backs_up, invocation->operands[1]);
    config_free(config);
    return status;
}

COMMAND(store, .summary = "Back up the store, or move it to PostgreSQL", .usage = "backup FILE | copy URL",
        .description = "backup writes a consistent, compact copy, also while the daemon runs. To restore\n"
                       "it, stop taskd and make it taskd.db in an empty state folder.\n"
                       "\n"
                       "copy puts all that a stopped store holds into an empty PostgreSQL database. It\n"
                       "copies everything or nothing, and leaves the store as it was.",
        .examples = "taskd store backup /var/backups/taskd.db\n"
                    "taskd store copy postgresql://taskd@db.example.com/taskd",
        .min_operands = 2, .max_operands = 2, .takes_settings = true, .run = run_store)
