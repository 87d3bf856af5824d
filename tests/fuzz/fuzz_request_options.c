/* The input is a request's target, such as "/tasks?type=echo&wait=5s". Every route's options read it. */
#include <string.h>

#include "api/options.h"
#include "base/error.h"
#include "http/router.h"

static bool read_submit(const char *const *values, GError **error)
{
    struct submit_request request = {0};
    bool read = options_read_submit(values, &request, error);
    const struct record *submission = &request.submission.record;
    INVARIANT(!read || (*submission->type && request.wait_ms >= 0 && request.wait_ms <= 300000 &&
                        submission->timeout_ms >= 0 && submission->delay_ms >= 0 && submission->due_at >= 0));
    for (size_t i = 0; read && submission->after && i < submission->after->len; i++)
        INVARIANT(g_array_index(submission->after, uint64_t, i));
    submit_request_clear(&request);
    return read;
}

static bool read_batch(const char *const *values, GError **error)
{
    struct submit_request request = {0};
    bool read = options_read_batch(values, &request, error);
    INVARIANT(!read || request.is_json || *request.submission.record.type);
    submit_request_clear(&request);
    return read;
}

static bool read_log(const char *const *values, GError **error)
{
    uint32_t attempt = 0;
    return options_read_positive("attempt", values[0], &attempt, error);
}

static void check_verdict(bool accepted, GError *error)
{
    INVARIANT(accepted == !error);
    INVARIANT(accepted || g_utf8_validate(error->message, -1, NULL));
    g_clear_error(&error);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct {
        const struct route_option *options;
        bool (*read)(const char *const *values, GError **error);
    } readers[] = {
        {submit_options, read_submit},
        {batch_options, read_batch},
        {log_options, read_log},
    };
    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    struct target target;
    GError *error = NULL;
    bool parsed = target_parse(&target, text, &error);
    check_verdict(parsed, g_steal_pointer(&error));
    for (size_t i = 0; parsed && i < G_N_ELEMENTS(readers); i++) {
        const char *values[ROUTE_OPTIONS_MAX];
        bool read = target_match_options(&target, readers[i].options, false, values, &error) &&
                    readers[i].read(values, &error);
        check_verdict(read, g_steal_pointer(&error));
    }
    return 0;
}
