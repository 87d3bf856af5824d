/* What a handler asks of the daemon: a child, a child's result, a change of its context, a step. */
#include "base/error.h"
#include "base/id.h"
#include "base/units.h"
#include "model/json.h"
#include "model/submission.h"
#include "runner/program/program.h"

enum { CONTEXT_TEXT_MAX = 32 * 1024 };

static const char *const step_verbs[] = {
    [STEP_RECALL] = "recall",    [STEP_CHECKPOINT] = "checkpoint", [STEP_CLAIM] = "step",
    [STEP_AWAIT_TIME] = "sleep", [STEP_AWAIT_SIGNAL] = "signal",   [STEP_AWAIT_MAP] = "map",
};

/* -1 if it is not about a step. */
static int step_operation_of(const struct program_message *message)
{
    for (int operation = 0; operation < (int)G_N_ELEMENTS(step_verbs); operation++)
        if (message_is(message, step_verbs[operation]))
            return operation;
    return -1;
}

bool is_request(const struct program_message *message)
{
    return step_operation_of(message) >= 0 || message_is(message, "submit") || message_is(message, "await") ||
           message_is(message, "context");
}

static bool reply(struct connection *connection, const char *verb, const char *fields, const void *body,
                  size_t size)
{
    GString *line = g_string_assign(connection->line, verb);
    json_write_number(line, " ", (int64_t)size);
    g_string_append(g_string_append(g_string_append(line, " {"), fields), "}\n");
    return connection_send(connection, body, size);
}

static bool reply_error(struct connection *connection, const char *fields, const char *message)
{
    return reply(connection, "error", fields, message, strlen(message));
}

static bool refuse(struct connection *connection, const GError *error)
{
#define AS_STATUS(name, status) status,
    static const unsigned statuses[] = {ERROR_CODES(AS_STATUS)};
    if (error->code == ERROR_CONFLICT && connection->channel.call->requests)
        return reply_error(connection, "\"code\":\"stopped\"", error->message);
    g_autofree char *fields = g_strdup_printf("\"code\":\"refused\",\"status\":%u",
                                              statuses[error->code] ?: statuses[ERROR_SYSTEM]);
    return reply_error(connection, fields, error->message);
}

/* A list, as `after` takes, is its items with commas between them. */
static char *option_text(const cJSON *value)
{
    if (!cJSON_IsArray(value))
        return scalar_text(value);
    g_autoptr(GString) text = g_string_new("");
    for (const cJSON *item = value->child; item; item = item->next) {
        if (!cJSON_IsString(item))
            return NULL;
        g_string_append_printf(text, "%s%s", text->len ? "," : "", item->valuestring);
    }
    return g_strdup(text->str);
}

/* `child` borrows from `texts`. */
static bool read_options(const struct program_message *message, struct record *child, GPtrArray *texts,
                         GError **error)
{
    if (!message_field(message, "type"))
        return error_set(error, ERROR_INVALID, "a child needs a type");
    if (message_field(message, "delay") && message_field(message, "at"))
        return error_set(error, ERROR_INVALID, START_GIVEN_TWICE);
    for (const cJSON *option = message->fields->child; option; option = option->next) {
        if (option != message_field(message, option->string))
            continue; /* null, or a repetition */
        if (message_is(message, "map") && g_str_equal(option->string, "name"))
            continue;
        const struct field *field = field_of_option(option->string);
        if (!field)
            return error_set(error, ERROR_INVALID, "a child has no option \"%.100s\"", option->string);
        char *text = option_text(option);
        g_ptr_array_add(texts, text);
        if (!text || !*text)
            return error_set(error, ERROR_INVALID, "the option \"%s\" needs one value that is not empty",
                             field->option);
        if (!field_parse(field, text, child, error))
            return false;
    }
    return child->timeout_ms || !message_field(message, "timeout") ||
           error_set(error, ERROR_INVALID,
                     "timeout=0 cannot lift the type's timeout; leave it out, or give a long one");
}

static void clear_options(struct record *child)
{
    FOR_FIELDS (field, task_fields)
        if (field->type == FIELD_IDS)
            g_clear_pointer(&FIELD_AT(GArray *, child, field), g_array_unref);
}

static uint64_t submit(struct plugin_call *call, const struct program_message *message, GError **error)
{
    g_autoptr(GPtrArray) texts = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GBytes) payload = g_bytes_new(message->body, message->kept);
    struct record child = {.context = (char *)call_context(call), .payload = payload};
    uint64_t id =
        call_check_child_payload(call, message->size, error) && read_options(message, &child, texts, error)
            ? call->submit_child(call, &child, error)
            : 0;
    clear_options(&child);
    return id;
}

static bool serve_submit(struct connection *connection, const struct program_message *message)
{
    g_autoptr(GError) error = NULL;
    uint64_t id = submit(connection->channel.call, message, &error);
    if (!id)
        return refuse(connection, error);
    if (!connection->children)
        connection->children = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    g_hash_table_add(connection->children, g_memdup2(&id, sizeof id));
    char text[ID_TEXT_SIZE];
    g_autofree char *fields =
        g_strdup_printf("\"id\":\"%s\"%s", id_format(id, text),
                        connection->channel.call->found_twin ? ",\"duplicate\":true" : "");
    return reply(connection, "ok", fields, "", 0);
}

/* Tells the loop whom to wake if the worker dies. False if it has already. */
static bool set_awaiting(struct connection *connection, bool awaiting)
{
    pthread_mutex_lock(&plugin_lock);
    connection->awaits_child = awaiting && !connection->has_exited;
    bool alive = !connection->has_exited;
    pthread_mutex_unlock(&plugin_lock);
    return alive;
}

static bool serve_await(struct connection *connection, const struct program_message *message)
{
    struct plugin_call *call = connection->channel.call;
    g_autoptr(GError) error = NULL;
    struct child_await await = {id_parse(cJSON_GetStringValue(message_field(message, "id")) ?: ""),
                                AWAIT_FOREVER, .seen = false};
    if (!connection->children || !g_hash_table_contains(connection->children, &await.id))
        error_set(&error, ERROR_NOT_FOUND, "a task can await only the children of its present attempt");
    else if (message_field(message, "timeoutMs") &&
             (!message_integer(message, "timeoutMs", &await.wait_ms) || await.wait_ms < 0))
        error_set(&error, ERROR_INVALID, "timeoutMs must be a whole number, 0 or more");
    if (error)
        return refuse(connection, error);
    if (await.wait_ms > RETRY_IN_MAX_MS)
        await.wait_ms = AWAIT_FOREVER;
    if (!set_awaiting(connection, true))
        return false;
    g_autoptr(GBytes) result = call->await_child(call, &await, &error);
    set_awaiting(connection, false);

    if (result)
        return reply(connection, "ok", "", g_bytes_get_data(result, NULL) ?: "", g_bytes_get_size(result));
    if (await.seen && state_is_final(await.state)) {
        g_autofree char *fields =
            g_strdup_printf("\"code\":\"failed\",\"state\":\"%s\"", state_name(await.state));
        return reply_error(connection, fields, error->message);
    }
    if (await.seen && await.wait_ms != AWAIT_FOREVER)
        return reply_error(connection, "\"code\":\"timeout\"", "the child has not ended yet");
    if (error->code == ERROR_CONFLICT)
        return reply_error(connection, "\"code\":\"stopped\"", ASKED_TO_STOP);
    return refuse(connection, error);
}

static bool change_context(struct plugin_call *call, const struct program_message *message, GError **error)
{
    const char *name = cJSON_GetStringValue(message_field(message, "name"));
    const char *value = cJSON_GetStringValue(message_field(message, "value"));
    if (!name || !value || !*name || strchr(name, '='))
        return error_set(error, ERROR_INVALID,
                         "a field of the context needs a name without '=', and a value, both as text");
    g_autofree char *lower = g_ascii_strdown(name, -1);
    g_autofree char *added = g_strconcat(lower, "=", value, NULL);
    for (const char *at = added; *at; at++)
        if (g_ascii_iscntrl(*at))
            return error_set(error, ERROR_INVALID, "a field of the context may hold no control character");

    g_autoptr(GString) context = g_string_new("");
    g_auto(GStrv) lines = g_strsplit(call_context(call) ?: "", "\n", -1);
    for (char **line = lines; *line; line++)
        if (**line && g_ascii_strncasecmp(*line, added, strlen(name) + 1) != 0)
            g_string_append_printf(context, "%s\n", *line);
    g_string_append_printf(context, "%s\n", added);
    if (context->len > CONTEXT_TEXT_MAX)
        return error_set(error, ERROR_TOO_LARGE, "the context would be over 32KB");
    g_free(call->output.context);
    call->output.context = g_strdup(context->str);
    return true;
}

static void read_duration(const struct program_message *message, const char *name, int64_t *ms,
                          GError **error)
{
    const char *text = cJSON_GetStringValue(message_field(message, name));
    if (!text)
        error_set(error, ERROR_INVALID, "\"%s\" must be text with a unit, such as 2s", name);
    else if (!duration_parse(text, BARE_ONLY_ZERO, ms, error))
        g_prefix_error(error, "its %s: ", name);
}

static enum step_answer perform_step(struct plugin_call *call, const struct program_message *message,
                                     struct step_request *request, GError **error)
{
    g_autoptr(GBytes) body = g_bytes_new(message->body, message->kept);
    if (request->operation == STEP_AWAIT_TIME)
        read_duration(message, "duration", &request->ms, error);
    if (request->operation == STEP_AWAIT_SIGNAL && message_field(message, "timeout"))
        read_duration(message, "timeout", &request->ms, error);
    if (request->operation != STEP_AWAIT_MAP)
        return call_perform_step(call, request, body, message->size, error);

    g_autoptr(GPtrArray) texts = g_ptr_array_new_with_free_func(g_free);
    struct record options = {.context = (char *)call_context(call)};
    request->options = read_options(message, &options, texts, error) ? &options : NULL;
    enum step_answer answer = call_perform_step(call, request, body, message->size, error);
    request->options = NULL;
    clear_options(&options);
    return answer;
}

static bool serve_step(struct connection *connection, const struct program_message *message)
{
    g_autoptr(GError) error = NULL;
    /* The rules refuse an empty name, and so one that was cut short at a NUL. */
    const char *name = message->has_nul ? NULL : cJSON_GetStringValue(message_field(message, "name"));
    struct step_request request = {step_operation_of(message), name ?: "", .ms = AWAIT_FOREVER};
    enum step_answer answer = perform_step(connection->channel.call, message, &request, &error);
    g_autoptr(GBytes) found = request.found;
    g_autoptr(GPtrArray) outcomes = request.outcomes;
    if (error)
        return refuse(connection, error);
    if (answer == STEP_SUSPENDED)
        return reply_error(connection, "\"code\":\"suspended\"", "the task is suspended");
    if (answer == STEP_TIMED_OUT)
        return reply_error(connection, "\"code\":\"timeout\"", "the signal did not come in time");
    if (found)
        return reply(connection, "ok", "\"found\":true", g_bytes_get_data(found, NULL) ?: "",
                     g_bytes_get_size(found));
    if (!outcomes)
        return reply(connection, "ok", "", "", 0);
    g_autoptr(GString) lines = g_string_new("");
    for (unsigned i = 0; i < outcomes->len; i++)
        outcome_write_json(lines, outcomes->pdata[i]);
    return reply(connection, "ok", "", lines->str, lines->len);
}

bool request_serve(struct connection *connection, const struct program_message *message)
{
    if (step_operation_of(message) >= 0)
        return serve_step(connection, message);
    g_autoptr(GError) error = NULL;
    if (message->has_nul)
        error_set(&error, ERROR_INVALID,
                  "no option or field may hold the character U+0000 or half of a surrogate pair");
    else if (message_is(message, "submit"))
        return serve_submit(connection, message);
    else if (message_is(message, "await"))
        return serve_await(connection, message);
    else
        change_context(connection->channel.call, message, &error);
    return error ? refuse(connection, error) : reply(connection, "ok", "", "", 0);
}
