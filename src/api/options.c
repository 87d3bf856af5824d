#include "api/options.h"

#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "base/units.h"

#define WAIT_MAX_MS (INT64_C(5) * 60 * 1000)
#define TEXT_MAX_BYTES 1024
#define UNKNOWN_NAMES_MAX 1000

#define WAIT_OPTION                                                                                   \
    {                                                                                                 \
        "wait", OPTION_DURATION, .summary = "Answer once it is final, or after this long: 5m at most" \
    }

enum { TYPE, WAIT, EXECUTOR, PRIORITY, TIMEOUT, DELAY, AT, THEN, ON_FAILURE, KEY, AFTER, SUBMIT_COUNT };
const struct route_option submit_options[SUBMIT_COUNT + 1] = {
    [TYPE] = {"type", OPTION_TEXT, "The type to run", .required = true},
    [WAIT] = WAIT_OPTION,
    [EXECUTOR] = {"executor", .summary = "In place of the type's executor"},
    [PRIORITY] = {"priority", OPTION_INTEGER, .summary = "Higher runs first; 0 by default"},
    [TIMEOUT] = {"timeout", OPTION_DURATION, .summary = "The limit for one attempt, in place of the type's"},
    [DELAY] = {"delay", OPTION_DURATION, .summary = "Start no sooner than this from now"},
    [AT] = {"at", OPTION_INSTANT, .summary = "Start no sooner than this instant"},
    [THEN] = {"then", .summary = "A type to submit with the result"},
    [ON_FAILURE] = {"on-failure", .summary = "A type to submit with the record, once it has failed for good"},
    [KEY] = {"key", .summary = "Tasks of one type and key run one at a time, in order"},
    [AFTER] = {"after", .summary = "Ids of tasks or batches that must succeed first, separated by commas"},
};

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

/* Always false. */
static bool blame(const char *name, const char *value, GError **error)
{
    g_prefix_error(error, "%s=%s: ", name, value);
    return false;
}

static bool read_duration(const char *name, const char *value, int64_t *ms, GError **error)
{
    return !value || duration_parse(value, BARE_ONLY_ZERO, ms, error) || blame(name, value, error);
}

static bool read_integer(const char *name, const char *value, int32_t least, int32_t *number, GError **error)
{
    gint64 read;
    if (!value)
        return true;
    /* A plus sign that was not escaped arrives as a blank. */
    if (!g_ascii_string_to_signed(value + (*value == ' '), 10, least, INT32_MAX, &read, NULL))
        return error_set(error, ERROR_INVALID, "%s=%s: give a whole number from %d to %d", name, value, least,
                         INT32_MAX);
    *number = (int32_t)read;
    return true;
}

static bool read_instant(const char *name, const char *value, int64_t *wall_ms, GError **error)
{
    if (!value)
        return true;
    g_autofree char *text = g_strdup(value);
    char *blank = strrchr(text, ' ');
    if (blank && memchr(text, ':', (size_t)(blank - text)))
        *blank = '+'; /* the offset's sign, not escaped */
    return instant_parse(text, wall_ms, error) || blame(name, value, error);
}

static bool read_wait(const char *value, int64_t *wait_ms, GError **error)
{
    if (!read_duration("wait", value, wait_ms, error))
        return false;
    return *wait_ms <= WAIT_MAX_MS ||
           error_set(error, ERROR_INVALID, "wait=%s: the most is 5m; ask again when it is up", value);
}

static bool read_after(const char *value, struct submit_request *request, GError **error)
{
    if (!value)
        return true;
    request->after = g_array_new(false, false, sizeof(uint64_t));
    g_auto(GStrv) items = g_strsplit(value, ",", -1);
    for (char **item = items; *item; item++) {
        if (!*g_strstrip(*item))
            return error_set(error, ERROR_INVALID, "after=%s: an id is empty; write after=ID,ID", value);
        uint64_t id = id_parse(*item);
        if (!id)
            return error_set(error, ERROR_NOT_FOUND, "after: there is no task or batch %s; check the id",
                             *item);
        g_array_append_val(request->after, id);
    }
    request->submission.after = &g_array_index(request->after, uint64_t, 0);
    request->submission.after_count = request->after->len;
    return true;
}

static bool check_given(const struct route_option *options, const char *const *values, GError **error)
{
    for (size_t i = 0; options[i].name; i++)
        if (values[i] && !*values[i])
            return error_set(error, ERROR_INVALID, "the option \"%s\" is empty; give it a value",
                             options[i].name);
    return true;
}

static bool check_length(const char *name, const char *value, GError **error)
{
    return !value || strlen(value) <= TEXT_MAX_BYTES ||
           error_set(error, ERROR_INVALID, "the option \"%s\" is longer than %d bytes; shorten it", name,
                     TEXT_MAX_BYTES);
}

bool options_read_submit(const char *const *values, struct submit_request *request, GError **error)
{
    struct submission *submission = &request->submission;
    submission->type = values[TYPE];
    submission->executor = values[EXECUTOR];
    submission->then = values[THEN];
    submission->on_failure = values[ON_FAILURE];
    submission->key = values[KEY];
    if (values[DELAY] && values[AT])
        return error_set(error, ERROR_INVALID, "\"delay\" and \"at\" both set the start; give only one");
    if (!check_given(submit_options, values, error) || !check_length("key", values[KEY], error) ||
        !read_wait(values[WAIT], &request->wait_ms, error) ||
        !read_integer("priority", values[PRIORITY], INT32_MIN, &submission->priority, error) ||
        !read_duration("timeout", values[TIMEOUT], &submission->timeout_ms, error) ||
        !read_duration("delay", values[DELAY], &submission->delay_ms, error) ||
        !read_instant("at", values[AT], &submission->at, error) || !read_after(values[AFTER], request, error))
        return false;
    request->lifts_timeout = values[TIMEOUT] && !submission->timeout_ms;
    return true;
}

void submit_request_clear(struct submit_request *request)
{
    g_clear_pointer(&request->after, g_array_unref);
}

bool options_read_wait(const char *const *values, int64_t *wait_ms, GError **error)
{
    *wait_ms = 0;
    return read_wait(values[0], wait_ms, error);
}

bool options_read_log(const char *const *values, uint32_t *attempt, GError **error)
{
    int32_t number = 0;
    bool read = read_integer("attempt", values[0], 1, &number, error);
    *attempt = (uint32_t)number;
    return read;
}

/* A filter's names are interned, which is for ever, so callers may add only so many that taskd has not met.
 */
static bool read_name(const char *option, const char *value, const char **name, GError **error)
{
    static unsigned unknown_count;
    if (!value)
        return true;
    if (!check_length(option, value, error))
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
    int32_t wanted = LISTING_MAX;
    if (!read_filter(given, filter, error) || !read_id("cursor", given[CURSOR], &filter->before, error) ||
        !read_integer("limit", given[LIMIT], 1, &wanted, error))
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
