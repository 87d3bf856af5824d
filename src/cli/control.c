/* The commands that change tasks or executors. Each is named after its route. */
#include "base/error.h"
#include "cli/subject.h"

/* Adds --cascade to `path`, and prints the answer. */
static client_reply *post(const struct invocation *invocation, GString *path, void (*print)(const cJSON *),
                          GError **error)
{
    client_add_query(path, "cascade", option_given(invocation, "cascade") ? "true" : NULL);
    return client_call_and_print(invocation, &(struct client_request){"POST", path->str, .no_timeout = true},
                                 print, error);
}

/* Such as /tasks/ID/cancel. */
static GString *path_of(const struct invocation *invocation, const char *collection, const char *name)
{
    return g_string_append(client_path(collection, name, "/"), invocation->command->name);
}

static void print_cancelled(const cJSON *answer)
{
    printf("Cancelled %.0f task%s.\n", field_number(answer, "count"), PLURAL(field_number(answer, "count")));
}

static void print_retried(const cJSON *answer)
{
    printf("Retried %.0f task%s.\n", field_number(answer, "count"), PLURAL(field_number(answer, "count")));
}

static int change_matching(const struct invocation *invocation, const char *batch)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GString) path = client_path("/tasks/", invocation->command->name, "");
    if (!filter_add_to_query(path, invocation, &error))
        return client_fail(error);
    client_add_query(path, "batch", batch);
    bool cancels = g_str_equal(invocation->command->name, "cancel");
    g_autoptr(client_reply) reply = post(invocation, path, cancels ? print_cancelled : print_retried, &error);
    if (!reply)
        return client_fail(error);
    const char *stopped = field_text(reply->json, "stopped");
    return *stopped ? command_fail(EXIT_FAILED, "it stopped before the last: %s", stopped) : EXIT_OK;
}

static void print_task(const cJSON *task)
{
    subject_print_line(stdout, task);
}

static int change_task(const struct invocation *invocation, const char *id)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GString) path = path_of(invocation, "/tasks/", id);
    g_autoptr(client_reply) reply = post(invocation, path, print_task, &error);
    if (reply)
        return EXIT_OK;
    g_autoptr(cJSON) batch =
        error->code == ERROR_NOT_FOUND ? subject_read(invocation->daemon, id, NULL) : NULL;
    if (subject_is_batch(batch))
        return change_matching(invocation, id);
    if (invocation->operand_count > 1)
        g_prefix_error(&error, "%s: ", id);
    return client_fail(error);
}

static int change_each(const struct invocation *invocation,
                       int (*change)(const struct invocation *, const char *))
{
    int worst = EXIT_OK;
    for (char **name = invocation->operands; *name; name++) {
        int status = change(invocation, *name);
        worst = MAX(worst, status);
    }
    return worst;
}

static int run_on_tasks(const struct invocation *invocation)
{
    bool filtered = filter_is_given(invocation);
    if (filtered == (invocation->operand_count > 0))
        return command_misused(invocation->command,
                               "say which tasks: either ids, or filters such as --type, --state and --key");
    return filtered ? change_matching(invocation, NULL) : change_each(invocation, change_task);
}

static void print_executor(const cJSON *executor)
{
    g_autoptr(page) out = page_new(stdout);
    page_paragraph(out, 0, STYLE_PLAIN, "%s %s: %.0f running, %.0f queued.",
                   field_flag(executor, "paused") ? "Paused" : "Resumed", field_text(executor, "name"),
                   field_number(executor, "active"), field_number(executor, "queued"));
}

static int change_executor(const struct invocation *invocation, const char *name)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GString) path = path_of(invocation, "/actuator/executors/", name);
    g_autoptr(client_reply) reply = post(invocation, path, print_executor, &error);
    return reply ? EXIT_OK : client_fail(error);
}

static int run_on_executors(const struct invocation *invocation)
{
    return change_each(invocation, change_executor);
}

COMMAND(cancel, .summary = "Cancel tasks, by id or by filter", .usage = "[ID...]", .max_operands = ANY_NUMBER,
        .description = "A running task is asked to stop, and stays RUNNING until its code has stopped.\n"
                       "A batch's id stands for all its unfinished tasks.",
        .examples = "taskd cancel 0KX3M9T2A7Q1C\n"
                    "taskd cancel --type resize --state queued,waiting",
        .options = OPTIONS(FILTER_OPTIONS), .is_client = true, .run = run_on_tasks)

COMMAND(retry, .summary = "Run tasks that did not succeed again, by id or by filter", .usage = "[ID...]",
        .max_operands = ANY_NUMBER,
        .description = "A task gets fresh attempts under the same id. A filter or a batch's id takes\n"
                       "the tasks that are FAILED or TIMED_OUT, unless --state names others. If a limit\n"
                       "stops it part of the way, it prints the count and why, and the exit status is 1.",
        .examples = "taskd retry 0KX3M9T2A7Q1C\n"
                    "taskd retry --type mail --state failed --cascade",
        .options = OPTIONS(FILTER_OPTIONS, {"cascade", NULL, "Also revive all that their failure cancelled"}),
        .is_client = true, .run = run_on_tasks)

COMMAND(pause, .summary = "Have executors queue their tasks and start none", .usage = "EXECUTOR...",
        .min_operands = 1, .max_operands = ANY_NUMBER,
        .description = "Running tasks finish. The pause lasts until `taskd resume`, even over a restart.",
        .examples = "taskd pause io", .is_client = true, .run = run_on_executors)

COMMAND(resume, .summary = "Let paused executors start tasks again", .usage = "EXECUTOR...",
        .min_operands = 1, .max_operands = ANY_NUMBER, .examples = "taskd resume io", .is_client = true,
        .run = run_on_executors)
