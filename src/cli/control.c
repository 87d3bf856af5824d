/* The commands that change tasks or executors. Each is named after its route. */
#include "base/error.h"
#include "cli/subject.h"

static void add_cascade(GString *path, const struct invocation *invocation)
{
    client_add_query(path, "cascade", option_given(invocation, "cascade") ? "true" : NULL);
}

/* Such as POST /tasks/ID/cancel. */
static client_reply *post_to_one(client *daemon, const struct invocation *invocation, const char *collection,
                                 const char *name, GError **error)
{
    g_autoptr(GString) path = g_string_append(client_path(collection, name, "/"), invocation->command->name);
    add_cascade(path, invocation);
    return client_call(daemon, &(struct client_request){"POST", path->str, .no_timeout = true}, error);
}

static int change_matching(client *daemon, const struct invocation *invocation, const char *batch)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GString) path = client_path("/tasks/", invocation->command->name, "");
    if (!filter_add_to_query(path, invocation, &error))
        return client_fail(error);
    client_add_query(path, "batch", batch);
    add_cascade(path, invocation);
    g_autoptr(client_reply) reply =
        client_call(daemon, &(struct client_request){"POST", path->str, .no_timeout = true}, &error);
    if (!reply)
        return client_fail(error);
    double count = field_number(reply->json, "count");
    if (option_given(invocation, "json"))
        client_reply_print(reply);
    else
        printf("%s %.0f task%s.\n",
               g_str_equal(invocation->command->name, "cancel") ? "Cancelled" : "Retried", count,
               PLURAL(count));
    if (*field_text(reply->json, "stopped"))
        return command_fail(EXIT_FAILED, "it stopped before the last: %s",
                            field_text(reply->json, "stopped"));
    return EXIT_OK;
}

static int change_task(client *daemon, const struct invocation *invocation, const char *id)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(client_reply) reply = post_to_one(daemon, invocation, "/tasks/", id, &error);
    if (!reply) {
        g_autoptr(cJSON) batch = error->code == ERROR_NOT_FOUND ? subject_read(daemon, id, NULL) : NULL;
        if (subject_is_batch(batch))
            return change_matching(daemon, invocation, id);
        if (invocation->operand_count > 1)
            g_prefix_error(&error, "%s: ", id);
        return client_fail(error);
    }
    if (option_given(invocation, "json"))
        client_reply_print(reply);
    else
        subject_print_line(stdout, reply->json);
    return EXIT_OK;
}

static int change_each(const struct invocation *invocation,
                       int (*change)(client *, const struct invocation *, const char *))
{
    g_autoptr(client) daemon = client_new(invocation);
    int worst = EXIT_OK;
    for (char **name = invocation->operands; *name; name++) {
        int status = change(daemon, invocation, *name);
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
    if (!filtered)
        return change_each(invocation, change_task);
    g_autoptr(client) daemon = client_new(invocation);
    return change_matching(daemon, invocation, NULL);
}

static int change_executor(client *daemon, const struct invocation *invocation, const char *name)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(client_reply) reply = post_to_one(daemon, invocation, "/actuator/executors/", name, &error);
    if (!reply)
        return client_fail(error);
    g_autoptr(page) out = page_new(stdout);
    if (option_given(invocation, "json"))
        client_reply_print(reply);
    else
        page_paragraph(out, 0, STYLE_PLAIN, "%s %s: %.0f running, %.0f queued.",
                       field_flag(reply->json, "paused") ? "Paused" : "Resumed",
                       field_text(reply->json, "name"), field_number(reply->json, "active"),
                       field_number(reply->json, "queued"));
    return EXIT_OK;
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
        .options = OPTIONS(FILTER_OPTIONS), .shared_options = client_options, .run = run_on_tasks)

COMMAND(retry, .summary = "Run tasks that did not succeed again, by id or by filter", .usage = "[ID...]",
        .max_operands = ANY_NUMBER,
        .description = "A task gets fresh attempts under the same id. A filter or a batch's id takes\n"
                       "the tasks that are FAILED or TIMED_OUT, unless --state names others. If a limit\n"
                       "stops it part of the way, it prints the count and why, and the exit status is 1.",
        .examples = "taskd retry 0KX3M9T2A7Q1C\n"
                    "taskd retry --type mail --state failed --cascade",
        .options = OPTIONS(FILTER_OPTIONS, {"cascade", NULL, "Also revive all that their failure cancelled"}),
        .shared_options = client_options, .run = run_on_tasks)

COMMAND(pause, .summary = "Have executors queue their tasks and start none", .usage = "EXECUTOR...",
        .min_operands = 1, .max_operands = ANY_NUMBER,
        .description = "Running tasks finish. The pause lasts until `taskd resume`, even over a restart.",
        .examples = "taskd pause io", .shared_options = client_options, .run = run_on_executors)

COMMAND(resume, .summary = "Let paused executors start tasks again", .usage = "EXECUTOR...",
        .min_operands = 1, .max_operands = ANY_NUMBER, .examples = "taskd resume io",
        .shared_options = client_options, .run = run_on_executors)
