#include "api/options.h"

#include <string.h>

#include "base/error.h"
#include "base/id.h"
#include "base/units.h"
#include "http/router.h"

#define WAIT_MAX_MS (INT64_C(5) * 60 * 1000)
#define UNKNOWN_NAMES_MAX 1000

#define WAIT_OPTION                                                                                   \
    {                                                                                                 \
        "wait", OPTION_DURATION, .summary = "Answer once it is final, or after this long: 5m at most" \
    }

/* `wait`, and then the fields that have an option, in the order of their table. */
struct route_option submit_options[ROUTE_OPTIONS_MAX + 1] = {WAIT_OPTION};
static const struct field *submit_fields[ROUTE_OPTIONS_MAX + 1];
/* The same, and then `format`. */
struct route_option batch_options[ROUTE_OPTIONS_MAX + 1] = {WAIT_OPTION};
static size_t format_index;

struct route_option option_of_field(const struct field *field)
{
    static const enum option_kind kinds[FIELD_BYTES] = {[FIELD_INTEGER] = OPTION_INTEGER,
                                                        [FIELD_DURATION] = OPTION_DURATION,
                                                        [FIELD_INSTANT] = OPTION_INSTANT};
    return (struct route_option){field->option, field->takes_duration ? 0 : kinds[field->type],
                                 field->summary, .required = g_str_equal(field->option, "type")};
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

enum { BY_TYPE, BY_STATE, BY_EXECUTOR, BY_BATCH, FILTER_COUNT, LIMIT = FILTER_COUNT, CURSOR, LIST_COUNT };
#define FILTER_OPTIONS                                                                    \
    [BY_TYPE] = {"type", .summary = "Only tasks of this type"},                           \
    [BY_STATE] = {"state", .summary = "Only tasks in these states, separated by commas"}, \
    [BY_EXECUTOR] = {"executor", .summary = "Only tasks of this executor"},               \
    [BY_BATCH] = {"batch", .summary = "Only tasks of this batch"}

const struct route_option filter_options[FILTER_COUNT + 1] = {FILTER_OPTIONS};
const struct route_option list_options[LIST_COUNT + 1] = {
    FILTER_OPTIONS,
    [LIMIT] = {"limit", OPTION_INTEGER, .summary = "The most tasks on this page, up to 1000"},
    [CURSOR] = {"cursor", .summary = "The `next` of the page before"},
};

bool options_read_positive(const char *name, const char *value, uint32_t *number, GError **error)
{
    guint64 read = *number;
    /* A plus sign that was not escaped arrives as a blank. */
    bool valid = !value || g_ascii_string_to_unsigned(value + (*value == ' ' || *value == '+'), 10, 1,
                                                      INT32_MAX, &read, NULL);
    *number = (uint32_t)read;
    return valid ||
           error_set(error, ERROR_INVALID, "%s=%s: give a whole number from 1 to %d", name, value, INT32_MAX);
}

static bool check_given(const struct route_option *options, const char *const *values, GError **error)
{
    for (size_t i = 0; options[i].name; i++)
        if (values[i] && !*values[i])
            return error_set(error, ERROR_INVALID, "the option \"%s\" is empty; give it a value",
                             options[i].name);
    return true;
}

bool options_read_wait(const char *const *values, int64_t *wait_ms, GError **error)
{
    static const struct field wait = {0, sizeof *wait_ms, FIELD_DURATION, .option = "wait"};
    *wait_ms = 0;
    return (!values[0] || field_parse(&wait, values[0], wait_ms, error)) &&
           (*wait_ms <= WAIT_MAX_MS ||
            error_set(error, ERROR_INVALID, "wait=%s: the most is 5m; ask again when it is up", values[0]));
}

static bool is_given(const char *const *values, const char *name)
{
    size_t i = 0;
    while (!g_str_equal(submit_options[i].name, name))
        i++;
    return values[i];
}

bool options_read_submit(const char *const *values, struct submit_request *request, GError **error)
{
    if (is_given(values, "delay") && is_given(values, "at"))
        return error_set(error, ERROR_INVALID, START_GIVEN_TWICE);
    if (!check_given(submit_options, values, error) || !options_read_wait(values, &request->wait_ms, error))
        return false;
    for (size_t i = 1; submit_fields[i]; i++)
        if (values[i] && !field_parse(submit_fields[i], values[i], &request->submission.record, error))
            return false;
    request->submission.lifts_timeout = !request->submission.record.timeout_ms && is_given(values, "timeout");
    return true;
}

bool options_read_batch(const char *const *values, struct submit_request *request, GError **error)
{
    const char *format = values[format_index] ?: "lines";
    request->is_json = g_ascii_strcasecmp(format, "json") == 0;
    if (!request->is_json && g_ascii_strcasecmp(format, "lines") != 0)
        return error_set(error, ERROR_INVALID, "format=%s: choose among lines, json", format);
    if (!request->is_json && !is_given(values, "type"))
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

bool options_read_log(const char *const *values, uint32_t *attempt, GError **error)
{
    *attempt = 0;
    return options_read_positive("attempt", values[0], attempt, error);
}

/* A filter's names are interned, which is for ever, so callers may add only so many that taskd has not met.
 */
static bool read_name(const char *option, const char *value, const char **name, GError **error)
{
    static unsigned unknown_count;
    if (!value)
        return true;
    if (!field_parse(&(struct field){.type = FIELD_NAME, .option = option}, value, name, error))
        return false;
    if (!g_quark_try_string(value)) {
        if (unknown_count == UNKNOWN_NAMES_MAX)
            return error_set(error, ERROR_NOT_FOUND, "there is no %s named %s; check the name", option,
                             value);
        unknown_count++;
    }
    *name = g_intern_string(value);
    return true;
}

static bool read_states(const char *value, unsigned *states, GError **error)
{
#define AS_LISTED(name) " " #name
    if (!value)
        return true;
    g_auto(GStrv) items = g_strsplit(value, ",", -1);
    for (char **item = items; *item; item++) {
        enum task_state state;
        if (!state_parse(g_strstrip(*item), &state))
            return error_set(error, ERROR_INVALID, "state=%s: choose among" TASK_STATES(AS_LISTED), value);
        *states |= 1U << state;
    }
    return true;
}

static bool read_id(const char *name, const char *value, uint64_t *id, GError **error)
{
    if (value)
        *id = id_parse(value);
    return !value || *id ||
           error_set(error, ERROR_INVALID, "%s=%s: give it exactly as taskd gave it", name, value);
}

static bool read_filter(const char *const *values, struct task_filter *filter, GError **error)
{
    *filter = (struct task_filter){0};
    return read_name("type", values[BY_TYPE], &filter->type, error) &&
           read_name("executor", values[BY_EXECUTOR], &filter->executor, error) &&
           read_states(values[BY_STATE], &filter->states, error) &&
           read_id("batch", values[BY_BATCH], &filter->batch, error);
}

bool options_read_list(const char *const *values, struct task_filter *filter, size_t *limit, GError **error)
{
    const char *given[LIST_COUNT];
    for (size_t i = 0; i < LIST_COUNT; i++)
        given[i] = values[i] && *values[i] ? values[i] : NULL;
    uint32_t wanted = LISTING_MAX;
    if (!read_filter(given, filter, error) || !read_id("cursor", given[CURSOR], &filter->before, error) ||
        !options_read_positive("limit", given[LIMIT], &wanted, error))
        return false;
    *limit = (size_t)MIN(wanted, LISTING_MAX);
    return true;
}

bool options_read_filter(const char *const *values, struct task_filter *filter, GError **error)
{
    if (!check_given(filter_options, values, error) || !read_filter(values, filter, error))
        return false;
    return filter->type || filter->executor || filter->states || filter->batch ||
           error_set(error, ERROR_INVALID,
                     "say which tasks, with at least one of type, state, executor and batch");
}
