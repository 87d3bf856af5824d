#include "cli/status.h"

#include <signal.h>
#include <unistd.h>

#include "base/error.h"
#include "cli/client.h"

#define DEFAULT_INTERVAL_MS 1000
#define INTERVAL_MIN_MS 100

static const struct {
    const char *name;
    const char *path;
    bool unwrapped; /* the answer has a member of that name, and only that is wanted */
} parts[] = {
    {"schedules", "/actuator/scheduledtasks", false},
    {"plugins", "/actuator/plugins", true},
    {"nodes", "/actuator/nodes", true},
};

static cJSON *gather(client *daemon, GError **error)
{
    g_autoptr(client_reply) status = client_get(daemon, "/actuator/executors", error);
    if (status && !cJSON_IsArray(field(status->json, "executors"))) {
        error_set(error, ERROR_CONFLICT, "the answer lists no executors; check the address");
        return NULL;
    }
    cJSON *health = status ? client_read_health(daemon, error) : NULL;
    if (!health)
        return NULL;
    cJSON_AddItemToObject(status->json, "health", health);
    for (size_t i = 0; i < G_N_ELEMENTS(parts); i++) {
        g_autoptr(GError) failure = NULL;
        g_autoptr(client_reply) part = client_get(daemon, parts[i].path, &failure);
        if (part) {
            cJSON_AddItemToObject(status->json, parts[i].name,
                                  parts[i].unwrapped
                                      ? cJSON_DetachItemFromObjectCaseSensitive(part->json, parts[i].name)
                                      : g_steal_pointer(&part->json));
        } else if (failure->code != ERROR_NOT_FOUND) { /* else it is not exposed to this caller */
            g_propagate_error(error, g_steal_pointer(&failure));
            return NULL;
        }
    }
    return g_steal_pointer(&status->json);
}

static void print_status(const struct invocation *invocation, const cJSON *status, const cJSON *earlier)
{
    g_autoptr(page) out = page_new(stdout);
    if (option_given(invocation, "json")) {
        output_json_line(status);
        return;
    }
    status_put(out, status, earlier);
    if (option_given(invocation, "watch") && out->live)
        page_replace_screen(out);
    else if (option_given(invocation, "watch"))
        page_end_line(out);
}

static void print_unreachable(const struct invocation *invocation, const GError *error)
{
    g_autoptr(page) out = page_new(stdout);
    if (!out->live || option_given(invocation, "json")) {
        client_fail(error);
        return;
    }
    page_paragraph(out, 0, STYLE_BAD, "taskd: %s; trying again", error->message);
    page_replace_screen(out);
}

/* Nothing needs undoing: the terminal's modes are never changed, and the last frame is meant to stay. */
static void on_interrupt(UNUSED int signal)
{
    _exit(EXIT_OK);
}

static int run_status(const struct invocation *invocation)
{
    g_autoptr(GError) error = NULL;
    bool watching = option_given(invocation, "watch");
    int64_t interval_ms = DEFAULT_INTERVAL_MS;
    if (!option_duration(invocation, "interval", &interval_ms))
        return EXIT_USAGE;
    if (option_given(invocation, "interval") && (!watching || interval_ms < INTERVAL_MIN_MS))
        return command_misused(invocation->command, "--interval goes with --watch, and is %dms at least",
                               INTERVAL_MIN_MS);

    g_autoptr(client) daemon = client_new(invocation);
    g_autoptr(cJSON) status = gather(daemon, &error);
    if (!status)
        return client_fail(error);
    if (watching)
        signal(SIGINT, on_interrupt);
    print_status(invocation, status, NULL);
    while (watching && !ferror(stdout)) {
        g_usleep((gulong)interval_ms * 1000);
        g_autoptr(cJSON) earlier = status;
        g_clear_error(&error);
        status = gather(daemon, &error);
        if (status)
            print_status(invocation, status, earlier);
        else
            print_unreachable(invocation, error);
    }
    return g_str_equal(field_text(status, "health.status"), "UP") ? EXIT_OK : EXIT_FAILED;
}

COMMAND(status, .summary = "Show what the daemon is doing, and what needs attention",
        .description = "Health, unfinished tasks, executors with sizing advice, schedules, the nodes of\n"
                       "a cluster, failed plugins, missing handlers and a refused reload. The exit\n"
                       "status is 1 unless the daemon's health is UP.\n"
                       "\n"
                       "THREADS is the number now and the most allowed. WAIT and RUN are the 95th\n"
                       "percentiles of the last two to three minutes. DONE counts attempts; --watch\n"
                       "shows them by the second.",
        .examples = "taskd status --watch\n"
                    "taskd status --json | jq .unfinished",
        .options = OPTIONS({"watch", NULL, "Keep it up to date until Ctrl-C"},
                           {"interval", "DURATION", "The time between updates (default: 1s)"}),
        .shared_options = client_options, .run = run_status)
