#include "runner/core/step_input.h"

#include "base/error.h"
#include "base/units.h"
#include "runner/core/host.h"

static bool split_payloads(const struct plugin_call *call, GBytes *body, GPtrArray *payloads, GError **error)
{
    size_t total;
    const char *bytes = g_bytes_get_data(body, &total);
    for (size_t at = 0; at < total;) {
        size_t size = 0, start = at;
        while (at < total && g_ascii_isdigit(bytes[at]) && size <= total)
            size = size * 10 + (size_t)(bytes[at++] - '0');
        if (at == start || at == total || bytes[at++] != '\n' || size > total - at)
            return error_set(error, ERROR_INVALID, "each payload must follow a line with its size");
        if (!call_check_child_payload(call, size, error))
            return false;
        if (payloads->len == STEP_CHILDREN_MAX)
            return error_set(error, ERROR_TOO_LARGE, "it has over %d items; give each child several",
                             STEP_CHILDREN_MAX);
        g_ptr_array_add(payloads, g_bytes_new(bytes + at, size));
        at += size;
    }
    return true;
}

static bool check_size(const struct plugin_call *call, bool is_map, size_t size, GError **error)
{
    int64_t most = is_map ? 4 * call->limits->payload_bytes : call->limits->result_bytes;
    if (size <= (size_t)most)
        return true;
    g_autofree char *limit = size_format(most);
    return error_set(error, ERROR_TOO_LARGE, "its %s over %s; send less, or raise taskd.limits.%s-size",
                     is_map ? "payloads together are" : "value is", limit, is_map ? "payload" : "result");
}

enum step_answer call_perform_step(struct plugin_call *call, struct step_request *request, GBytes *body,
                                   size_t size, GError **error)
{
    bool is_map = request->operation == STEP_AWAIT_MAP;
    g_autoptr(GPtrArray) payloads =
        is_map ? g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref) : NULL;
    request->value = body;
    request->payloads = payloads;
    if (!*error && check_size(call, is_map, size, error) &&
        (!is_map || split_payloads(call, body, payloads, error)))
        return plugin_call_step(call, request, error);
    if (step_check_name(request->name, NULL))
        g_prefix_error(error, "step \"%s\": ", request->name);
    call->steps.misuse = call->steps.misuse ?: g_strdup((*error)->message);
    return STEP_MISUSED;
}
