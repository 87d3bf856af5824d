#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "cli/input.h"
#include "cli/subject.h"
#include "model/field.h"

/* Long enough for a quick task to need one request, and short enough to learn a slow one's id early. */
#define FIRST_WAIT "200ms"
#define DEFAULT_RETRY_FOR_MS (INT64_C(5) * 60 * 1000)

/* The options of a task follow these. */
static struct command_option options[64] = {
    {"wait", NULL, "Wait until it is final, and print the result"},
    {"lines", NULL, "A task for each non-empty line of standard input"},
    {"format", "FORMAT", "A batch in this format: lines or json"},
    {"retry-for", "DURATION", "How long to wait for room (default: 5m)"},
    {"idempotency-key", "KEY", "A repeat within 24 hours gives the first task back"},
    {"context", "NAME=VALUE", "Follows the task as x-context-NAME; may be repeated"},
    {"request-id", "TEXT", "Follows the task as x-request-id"},
    {"traceparent", "TEXT", "Follows the task as traceparent"},
};

__attribute__((constructor)) static void add_task_options(void)
{
    struct command_option *next = options;
    while (next->name)
        next++;
    FOR_FIELDS (each, task_fields)
        if (each->option && !g_str_equal(each->option, "type"))
            *next++ = (struct command_option){each->option, each->value, each->summary};
}

static bool is_batch(const struct invocation *invocation)
{
    return option_given(invocation, "lines") || option_given(invocation, "format");
}

static GBytes *read_payload(const struct invocation *invocation, GError **error)
{
    const char *operand = invocation->operand_count > 1 ? invocation->operands[1] : NULL;
    if (!operand && (is_batch(invocation) || !isatty(STDIN_FILENO)))
        operand = "-";
    if (g_strcmp0(operand, "-") == 0 && isatty(STDIN_FILENO))
        fputs("Reading standard input; Ctrl-D ends it.\n", stderr);
    return read_operand(operand, error);
}

/* libcurl would leave out a blank header, and send a line end as it is. */
static bool add_header(GPtrArray *headers, const char *name, const char *value, const char *option,
                       GError **error)
{
    if (!value)
        return true;
    if (!value[strspn(value, " \t")] || strpbrk(value, "\r\n"))
        return error_set(error, ERROR_INVALID, "--%s needs one line of text as its value", option);
    g_ptr_array_add(headers, g_strdup_printf("%s: %s", name, value));
    return true;
}

static bool collect_headers(const struct invocation *invocation, GPtrArray *headers, GError **error)
{
    static const char *const carried[][2] = {{"idempotency-key", "Idempotency-Key"},
                                             {"request-id", "X-Request-Id"},
                                             {"traceparent", "traceparent"}};
    for (size_t i = 0; i < G_N_ELEMENTS(carried); i++)
        if (!add_header(headers, carried[i][1], option_value(invocation, carried[i][0]), carried[i][0],
                        error))
            return false;

    g_auto(GStrv) contexts = client_read_contexts(invocation, error);
    for (char **pair = contexts; contexts && *pair; pair += 2) {
        g_autofree char *name = g_strconcat("X-Context-", pair[0], NULL);
        if (!add_header(headers, name, pair[1], "context", error))
            return false;
    }
    return contexts != NULL;
}

/* Only if the refusal certainly left nothing behind, which a proxy's 503 does not prove. */
static bool may_send_again(const client_reply *reply, const GError *refusal)
{
    bool clean =
        refusal->code == ERROR_FULL || (refusal->code == ERROR_UNAVAILABLE && field(reply->json, "detail"));
    return clean && reply->retry_after_ms && !field_flag(reply->json, "onRejected");
}

static client_reply *send_until_accepted(client *daemon, const struct client_request *request,
                                         int64_t retry_for_ms, GError **error)
{
    int64_t deadline_us = clock_steady_us() + retry_for_ms * 1000;
    for (bool told = false;; told = true) {
        g_autoptr(GError) refusal = NULL;
        g_autoptr(client_reply) reply = client_send(daemon, request, error);
        if (!reply || client_reply_check(reply, &refusal))
            return g_steal_pointer(&reply);
        if (!may_send_again(reply, refusal) ||
            clock_steady_us() + reply->retry_after_ms * 1000 > deadline_us) {
            g_propagate_error(error, g_steal_pointer(&refusal));
            return NULL;
        }
        g_autoptr(page) notes = page_new(stderr);
        if (!told)
            page_paragraph(notes, 0, STYLE_WARNING, "taskd: %s; trying again in %s, for up to %s",
                           refusal->message, brief_span((double)reply->retry_after_ms).text,
                           brief_span((double)retry_for_ms).text);
        g_clear_pointer(&notes, page_close);
        g_usleep((gulong)reply->retry_after_ms * 1000);
    }
}

static cJSON *send_submission(const struct invocation *invocation, int64_t retry_for_ms, GError **error)
{
    g_autoptr(GPtrArray) headers = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GBytes) payload =
        collect_headers(invocation, headers, error) ? read_payload(invocation, error) : NULL;
    if (!payload)
        return NULL;
    g_ptr_array_add(headers, NULL);
    g_autoptr(GString) path = g_string_new(is_batch(invocation) ? "/batches" : "/tasks");
    client_add_query(path, "type", invocation->operands[0]);
    client_add_query(path, "wait", option_given(invocation, "wait") ? FIRST_WAIT : NULL);
    client_add_query(path, "format", option_value(invocation, "format"));
    FOR_FIELDS (each, task_fields)
        if (each->option && option_given(invocation, each->option))
            client_add_query(path, each->option,
                             each->value ? option_value(invocation, each->option) : "true");
    /* No time-out, since caller-runs holds the submitter while the task runs. */
    struct client_request request = {"POST", path->str, payload, (const char *const *)headers->pdata,
                                     .no_timeout = true};
    g_autoptr(client_reply) reply = send_until_accepted(invocation->daemon, &request, retry_for_ms, error);
    if (reply && !*field_text(reply->json, "id")) {
        error_set(error, ERROR_CONFLICT, "the answer has no task id; check the address");
        return NULL;
    }
    return reply ? g_steal_pointer(&reply->json) : NULL;
}

static int print_result(client *daemon, const cJSON *task, bool as_line)
{
    if (!subject_succeeded(task)) {
        output_bytes("", 0, as_line);
        print_log_to_stderr(daemon, task);
        g_autoptr(GError) failure =
            g_error_new(TASKD_ERROR, ERROR_CONFLICT, "task %s %s%s%s", field_text(task, "id"),
                        field_text(task, "state"), *subject_note(task) ? ": " : "", subject_note(task));
        return client_fail(failure);
    }
    if (field(task, "result")) {
        output_bytes(field_text(task, "result"), strlen(field_text(task, "result")), as_line);
        return EXIT_OK;
    }
    g_autoptr(GError) error = NULL;
    g_autoptr(GString) path = client_path("/tasks/", field_text(task, "id"), "/result");
    g_autoptr(client_reply) reply = client_get(daemon, path->str, &error);
    output_bytes(reply ? reply->body->str : "", reply ? reply->body->len : 0, as_line);
    return reply ? EXIT_OK : client_fail(error);
}

/* A task without a result leaves an empty line, so that output and input stay side by side. */
static int print_results(client *daemon, const cJSON *ids)
{
    int status = EXIT_OK;
    const cJSON *id;
    cJSON_ArrayForEach (id, ids) {
        g_autoptr(GError) error = NULL;
        g_autoptr(cJSON) task = subject_read(daemon, cJSON_GetStringValue(id) ?: "", &error);
        if (!task)
            return client_fail(error);
        if (print_result(daemon, task, true) != EXIT_OK)
            status = EXIT_FAILED;
    }
    return status;
}

static int print_outcome(const struct invocation *invocation, const cJSON *subject)
{
    if (invocation->json && !subject_succeeded(subject))
        print_log_to_stderr(invocation->daemon, subject);
    if (invocation->json)
        output_json_line(subject);
    else if (!option_given(invocation, "wait"))
        subject_print_line(stdout, subject);
    else if (subject_is_batch(subject))
        return print_results(invocation->daemon, field(subject, "tasks"));
    else
        return print_result(invocation->daemon, subject, false);
    return subject_succeeded(subject) ? EXIT_OK : EXIT_FAILED;
}

static int print_acceptance(const struct invocation *invocation, const cJSON *subject)
{
    if (invocation->json) {
        output_json_line(subject);
    } else {
        g_autoptr(page) out = page_new(stdout);
        page_paragraph(out, 0, STYLE_PLAIN, "%s", field_text(subject, "id"));
    }
    /* Discarded, run by the caller, or the repeat of an earlier request. */
    if (!subject_is_final(subject) || subject_succeeded(subject))
        return EXIT_OK;
    subject_print_line(stderr, subject);
    return EXIT_FAILED;
}

static int run_submit(const struct invocation *invocation)
{
    if (!invocation->operand_count && !option_given(invocation, "format"))
        return command_misused(invocation->command, "submit needs %s", invocation->command->usage);
    if (is_batch(invocation) && invocation->operand_count > 1 && !g_str_equal(invocation->operands[1], "-"))
        return command_misused(invocation->command, "%s reads standard input, so it takes no PAYLOAD",
                               option_given(invocation, "lines") ? "--lines" : "--format");
    int64_t retry_for_ms = DEFAULT_RETRY_FOR_MS;
    if (!option_duration(invocation, "retry-for", &retry_for_ms))
        return EXIT_USAGE;
    g_autoptr(GError) error = NULL;
    g_autoptr(cJSON) subject = send_submission(invocation, retry_for_ms, &error);
    if (!subject)
        return client_fail(error);

    if (field_flag(subject, "duplicate") && !invocation->json)
        command_fail(EXIT_OK, "task %s has that unique value and is unfinished, so no new one was made",
                     field_text(subject, "id"));
    bool watched = is_batch(invocation) && isatty(STDOUT_FILENO) && !invocation->json;
    if (!option_given(invocation, "wait") && !watched)
        return print_acceptance(invocation, subject);
    if (field_flag(subject, "pruned"))
        return command_fail(EXIT_FAILED, "that key's first submission, %s, has finished and been pruned",
                            field_text(subject, "id"));
    if (is_batch(invocation) && isatty(STDERR_FILENO) && !subject_is_final(subject))
        command_fail(EXIT_OK, "batch %s is accepted; it goes on if you press Ctrl-C",
                     field_text(subject, "id"));

    /* Only the first answer lists a batch's tasks. */
    g_autoptr(cJSON) ids = cJSON_DetachItemFromObjectCaseSensitive(subject, "tasks");
    if (!subject_await(invocation->daemon, &subject, NO_DEADLINE, &error))
        return client_fail(error);
    if (ids)
        cJSON_AddItemToObject(subject, "tasks", g_steal_pointer(&ids));
    return print_outcome(invocation, subject);
}

COMMAND(submit, .summary = "Submit a task, or a batch of them", .usage = "TYPE [PAYLOAD]", .max_operands = 2,
        .description = "Prints the task's id. Without PAYLOAD the payload is standard input, or empty if\n"
                       "that is a terminal; a PAYLOAD of - always reads it.\n"
                       "\n"
                       "--wait prints the result instead, however long the task takes: the exact bytes,\n"
                       "except that a terminal gets control characters escaped. If the task does not\n"
                       "succeed, its log goes to standard error and the exit status is 1. Ctrl-C ends\n"
                       "the wait and leaves the task alone.\n"
                       "\n"
                       "--lines prints the batch's id or, on a terminal, follows it with a progress bar.\n"
                       "With --wait it prints the results in the order of the input, each ending a line.\n"
                       "\n"
                       "--format json is a batch too. Each line is a JSON object with \"payload\" or\n"
                       "\"payloadBase64\", and its own \"type\", \"key\", \"delay\" or other options. TYPE,\n"
                       "which may then be left out, and the options given here are the defaults.",
        .examples = "taskd submit echo hello --wait\n"
                    "taskd submit sha256 --wait < photo.jpg\n"
                    "taskd submit backup --delay 10m --priority 5\n"
                    "taskd submit report --at 18:30\n"
                    "find \"$PWD/photos\" -name '*.jpg' | taskd submit resize --lines\n"
                    "taskd submit --format json < tasks.jsonl",
        .options = options, .is_client = true, .run = run_submit)
