#include "api/options.h"

#include <string.h>

#include "base/error.h"
#include "base/id.h"
#include "base/units.h"
#include "http/router.h"

#define WAIT_MAX_MS (INT64_C(5) * 60 * 1000)

#define WAIT_OPTION                                                                                   \
    {                                                                                                 \
        "wait", OPTION_DURATION, .summary = "Answer once it is final, or after this long: 5m at most" \
    }

/* `wait`, and then the fields that have an option, in the order of their table. */
struct route_option submit_options[ROUTE_OPTIONS_MAX + 1] = {WAIT_OPTION};
static const struct field *submit_fields[ROUTE_OPTIONS_MAX + 1];
/* The same, and then `format`. */
struct route_option batch_options[ROUTE_OPTIONS_MAX + 1] = {WAIT_OPTION};
static size_t type_index, delay_index, at_index, timeout_index, format_index;

struct route_option option_of_field(const struct field *field)
{
    static const enum option_kind kinds[FIELD_BYTES] = {[FIELD_INTEGER] = OPTION_INTEGER,
                                                        [FIELD_DURATION] = OPTION_DURATION,
                                                        [FIELD_INSTANT] = OPTION_INSTANT};
    return (struct route_option){field->option, field->takes_duration ? 0 : kinds[field->type],
                                 field->summary, .required = g_str_equal(field->option, "type")};
}

static size_t index_of(const char *name)
{
    size_t i = 0;
    while (!g_str_equal(submit_options[i].name, name))
        i++;
    return i;
}

__attribute__((constructor)) static void list_submit_options(void)
{
    size_t count = 0;
    FOR_FIELDS (field, task_fields) {
        if (!field->option)
            continue;
        INVARIANT(++count + 1 < ROUTE_OPTIONS_MAX);
        submit_fields[count] = field;
        submit_options[count] = batch_options[count] = option_of_field(field);
        batch_options[count].required = false;
    }
    type_index = index_of("type");
    delay_index = index_of("delay");
    at_index = index_of("at");
    timeout_index = index_of("timeout");
    format_index = count + 1;
    batch_options[format_index] = (struct route_option){
        "format", .summary =
                      "`lines` (default): each line is a payload, and `type` is required. `json`: each is "
                      "an object with `payload` or `payloadBase64`, and any of the task's options"};
}

const struct route_option submit_headers[] = {
    {"Idempotency-Key", .summary = "A repeat within 24 hours gives the first answer back"},
    {"traceparent", .summary = "Follows the task into its log lines, its handler and its children"},
    {"tracestate", .summary = "Follows the task in the same way"},
    {"baggage", .summary = "Follows the task in the same way"},
    {"X-Request-Id", .summary = "Follows the task in the same way, as does any X-Context-* header"},
    {0},
};

const struct route_option wait_options[] = {WAIT_OPTION, {0}};
const struct route_option log_options[] = {
    {"attempt", OPTION_INTEGER, .summary = "Only this attempt's log, counting from 1"},
    {0},
};

#define CASCADE_OPTION                                                             \
    {                                                                              \
        "cascade", .summary = "`true` also revives all that the failure cancelled" \
    }

const struct route_option retry_options[] = {CASCADE_OPTION, {0}};
const struct route_option bulk_retry_options[] = {FILTER_ROUTE_OPTIONS, CASCADE_OPTION, {0}};

bool options_read_positive(const char *name, const char *text, uint32_t *number, GError **error)
{
    guint64 read = *number;
    /* A plus sign that was not escaped arrives as a blank. */
    bool valid = !text || g_ascii_string_to_unsigned(text + (*text == ' ' || *text == '+'), 10, 1, INT32_MAX,
                                                     &read, NULL);
    *number = (uint32_t)read;
    return valid ||
           error_set(error, ERROR_INVALID, "%s=%s: give a whole number from 1 to %d", name, text, INT32_MAX);
}

bool options_check_filled(const char *name, const char *text, GError **error)
{
    return !text || *text ||
           error_set(error, ERROR_INVALID, "the option \"%s\" is empty; give it a value", name);
}

bool options_read_flag(const char *name, const char *text, bool *flag, GError **error)
{
    return !text || options_parse(name, text, FIELD_FLAG, flag, error);
}

bool options_read_wait(const char *text, int64_t *wait_ms, GError **error)
{
    return (!text || options_parse("wait", text, FIELD_DURATION, wait_ms, error)) &&
           (*wait_ms <= WAIT_MAX_MS ||
            error_set(error, ERROR_INVALID, "wait=%s: the most is 5m; ask again when it is up", text));
}

bool options_read_submit(const char *const *values, struct submit_request *request, GError **error)
{
    if (values[delay_index] && values[at_index])
        return error_set(error, ERROR_INVALID, START_GIVEN_TWICE);
    for (size_t i = 0; submit_options[i].name; i++)
        if (!options_check_filled(submit_options[i].name, values[i], error))
            return false;
    if (!options_read_wait(values[0], &request->wait_ms, error))
        return false;
    for (size_t i = 1; submit_fields[i]; i++)
        if (values[i] && !field_parse(submit_fields[i], values[i], &request->submission.record, error))
            return false;
    request->submission.lifts_timeout = !request->submission.record.timeout_ms && values[timeout_index];
    return true;
}

bool options_read_batch(const char *const *values, struct submit_request *request, GError **error)
{
    const char *format = values[format_index] ?: "lines";
    request->is_json = g_ascii_strcasecmp(format, "json") == 0;
    if (!request->is_json && g_ascii_strcasecmp(format, "lines") != 0)
        return error_set(error, ERROR_INVALID, "format=%s: choose among lines, json", format);
    if (!request->is_json && !values[type_index])
        return error_set(error, ERROR_INVALID,
                         "the option \"type\" is missing; add ?type=... to the URL, or ?format=json if each "
                         "line names its own");
    return options_read_submit(values, request, error);
}

void submit_request_clear(struct submit_request *request)
{
    for (size_t i = 1; submit_fields[i]; i++)
        if (submit_fields[i]->type == FIELD_IDS)
            g_clear_pointer(&FIELD_AT(GArray *, &request->submission.record, submit_fields[i]),
                            g_array_unref);
}
