/* The input is a request's target, such as "/tasks?key=a&since=1h", then a newline and a task's error. */
#include <string.h>

#include "api/filter.h"

static bool accepts(const struct target *target, const struct route_option *options,
                    bool (*read)(const struct target *, struct search_request *, GError **),
                    struct search_request *request)
{
    const char *values[ROUTE_OPTIONS_MAX];
    g_autoptr(GError) error = NULL;
    *request = (struct search_request){0};
    bool accepted =
        target_match_options(target, options, false, values, &error) && read(target, request, &error);
    INVARIANT(accepted == !error);
    INVARIANT(accepted || g_utf8_validate(error->message, -1, NULL));
    return accepted;
}

static size_t count_conditions(const struct task_filter *filter)
{
    size_t count = !!filter->type + !!filter->executor + !!filter->batch + !!filter->states +
                   !!filter->cause + !!filter->key + !!filter->group + !!filter->schedule + !!filter->parent +
                   !!filter->error + !!filter->since + !!filter->until;
    for (size_t i = 0; i < FILTER_CONTEXTS_MAX; i++)
        count += filter->contexts[i] != NULL;
    return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    char *error = text;
    strsep(&error, "\n");
    struct record failed = {.type = "t", .state = STATE_FAILED, .error = error, .context = error};
    g_autofree char *pattern = error_pattern(error ?: "");
    INVARIANT(!strpbrk(pattern, G_CSET_DIGITS) && strlen(pattern) <= strlen(error ?: ""));

    struct target target;
    struct search_request request;
    if (!target_parse(&target, text, NULL))
        return 0;
    if (accepts(&target, list_options, search_request_read, &request)) {
        INVARIANT(request.limit <= LISTING_MAX && request.filter.states <= ALL_STATES);
        filter_narrow(&request.filter);
        filter_matches(&request.filter, &failed);
    }
    /* Each option of a cancel or a retry narrows it. */
    if (accepts(&target, filter_options, search_request_read_strictly, &request))
        INVARIANT(target.pair_count > 0 && count_conditions(&request.filter) == target.pair_count);
    return 0;
}
