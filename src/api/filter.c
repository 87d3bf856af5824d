#include "api/filter.h"

#include <string.h>

#include "api/options.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "base/units.h"

#define UNKNOWN_NAMES_MAX 1000
#define CONTEXT_OPTION "context."

const struct route_option filter_options[] = {FILTER_ROUTE_OPTIONS, {0}};
const struct route_option list_options[] = {
    FILTER_ROUTE_OPTIONS,
    {"limit", OPTION_INTEGER, .summary = "The most tasks on a page, up to 1000"},
    {"cursor", .summary = "The `next` of the page before"},
    {"preview", .summary = "`true` adds the start of each payload, for callers who may read payloads"},
    {0},
};
const struct route_option failure_options[] = {
    FILTER_ROUTE_OPTIONS,
    {"limit", OPTION_INTEGER, .summary = "The most entries, up to 1000 (default: 100)"},
    {0},
};

static bool read_text(struct target_pair pair, const char **text, GError **error)
{
    return options_parse(pair.name, pair.value, FIELD_TEXT, text, error);
}

/* Names are interned, which is for ever, so callers may add only so many that taskd has not met. */
static bool read_name(struct target_pair pair, const char **name, GError **error)
{
    static unsigned unknown_count;
    if (!read_text(pair, name, error))
        return false;
    if (!g_quark_try_string(pair.value)) {
        if (unknown_count == UNKNOWN_NAMES_MAX)
            return error_set(error, ERROR_NOT_FOUND, "there is no %s named %s; check the name", pair.name,
                             pair.value);
        unknown_count++;
    }
    *name = g_intern_string(pair.value);
    return true;
}

static bool read_states(const char *value, unsigned *states, GError **error)
{
#define AS_LISTED(name) " " #name
    g_auto(GStrv) items = g_strsplit(value, ",", -1);
    for (char **item = items; *item; item++) {
        enum task_state state;
        if (!state_parse(g_strstrip(*item), &state))
            return error_set(error, ERROR_INVALID, "state=%s: choose among" TASK_STATES(AS_LISTED), value);
        *states |= 1U << state;
    }
    return true;
}

static bool read_id(struct target_pair pair, uint64_t *id, GError **error)
{
    *id = id_parse(pair.value);
    return *id ||
           error_set(error, ERROR_INVALID, "%s=%s: give it exactly as taskd gave it", pair.name, pair.value);
}

static bool read_time(struct target_pair pair, int64_t *wall_ms, GError **error)
{
    int64_t ago_ms;
    if (duration_parse(pair.value, BARE_ONLY_ZERO, &ago_ms, NULL))
        *wall_ms = clock_wall_ms() - ago_ms;
    else if (!options_parse(pair.name, pair.value, FIELD_INSTANT, wall_ms, NULL))
        return error_set(error, ERROR_INVALID,
                         "%s=%s: give how long ago, as in 15m, or an instant with an offset, as in "
                         "2027-01-02T10:00:00Z",
                         pair.name, pair.value);
    *wall_ms = MAX(*wall_ms, 1); /* 0 would be no bound */
    return true;
}

static bool read_context(struct target_pair pair, struct search_request *request, GError **error)
{
    const char *name = pair.name + strlen(CONTEXT_OPTION);
    if (!*name || !g_str_is_ascii(name) || strpbrk(name, "=\r\n") || strpbrk(pair.value, "\r\n"))
        return error_set(error, ERROR_INVALID,
                         "%s: write context.NAME=VALUE on one line, for the header X-Context-NAME",
                         pair.name);
    size_t count = 0, room = sizeof request->context_lines - request->context_length;
    while (count < FILTER_CONTEXTS_MAX && request->filter.contexts[count])
        count++;
    char *line = request->context_lines + request->context_length;
    g_autofree char *lower = g_ascii_strdown(name, -1);
    size_t size = (size_t)g_snprintf(line, room, CONTEXT_PREFIX "%s=%s", lower, pair.value) + 1;
    if (count == FILTER_CONTEXTS_MAX || size > room)
        return error_set(error, ERROR_INVALID, "give at most %d context filters, of %zu bytes together",
                         FILTER_CONTEXTS_MAX, sizeof request->context_lines);
    request->filter.contexts[count] = line;
    request->context_length += size;
    return true;
}

/* The router has refused the options that the route does not take. Others of the route's are passed over. */
static bool read_option(struct target_pair pair, struct search_request *request, GError **error)
{
    struct task_filter *filter = &request->filter;
#define IS(word) g_str_equal(pair.name, word)
    return IS("type")       ? read_name(pair, &filter->type, error)
           : IS("executor") ? read_name(pair, &filter->executor, error)
           : IS("state")    ? read_states(pair.value, &filter->states, error)
           : IS("batch")    ? read_id(pair, &filter->batch, error)
           : IS("parent")   ? read_id(pair, &filter->parent, error)
           : IS("cause")    ? read_id(pair, &filter->cause, error)
           : IS("cursor")   ? read_id(pair, &filter->before, error)
           : IS("key")      ? read_text(pair, &filter->key, error)
           : IS("group")    ? read_text(pair, &filter->group, error)
           : IS("schedule") ? read_text(pair, &filter->schedule, error)
           : IS("error")    ? read_text(pair, &filter->error, error)
           : IS("since")    ? read_time(pair, &filter->since, error)
           : IS("until")    ? read_time(pair, &filter->until, error)
           : IS("preview")  ? options_read_flag(pair.name, pair.value, &request->preview, error)
           : IS("limit")    ? options_read_positive(pair.name, pair.value, &request->limit, error)
                         : !g_str_has_prefix(pair.name, CONTEXT_OPTION) || read_context(pair, request, error);
}

bool search_request_read(const struct target *target, struct search_request *request, GError **error)
{
    for (size_t i = 0; i < target->pair_count; i++)
        if (*target->pairs[i].value && !read_option(target->pairs[i], request, error))
            return false;
    request->limit = MIN(request->limit, LISTING_MAX);
    return true;
}

bool search_request_read_strictly(const struct target *target, struct search_request *request, GError **error)
{
    for (size_t i = 0; i < target->pair_count; i++)
        if (!options_check_filled(target->pairs[i].name, target->pairs[i].value, error))
            return false;
    if (!search_request_read(target, request, error))
        return false;
    const struct task_filter *filter = &request->filter;
    return filter->type || filter->executor || filter->states || filter->batch || filter->cause ||
           filter_needs_record(filter) ||
           error_set(error, ERROR_INVALID,
                     "say which tasks, with at least one filter, such as type, state, batch or key");
}
