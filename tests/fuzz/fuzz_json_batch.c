/* The input is the body of POST /batches?format=json&type=echo. cJSON, which is laxer, checks the payloads.
 */
#include <cjson/cJSON.h>

#include "model/submission.h"

static const struct batch_limits limits = {.tasks = 20, .payload_bytes = 200};

static void check_payload(const char *line, struct span payload)
{
    cJSON *object = cJSON_ParseWithOpts(line, NULL, true);
    INVARIANT(cJSON_IsObject(object));
    const char *text = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(object, "payload"));
    const char *base64 = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(object, "payloadBase64"));
    if (base64) {
        size_t size;
        g_autofree unsigned char *bytes = g_base64_decode(base64, &size);
        INVARIANT(!text && size == payload.size && !memcmp(bytes, payload.data, size));
    } else {
        g_autofree char *up_to_nul = g_strndup(payload.data, payload.size);
        INVARIANT(g_str_equal(up_to_nul, text ?: ""));
    }
    cJSON_Delete(object);
}

static void check_body(const struct batch_body *body, char **lines)
{
    size_t count = 0;
    FOR_SLICES (slice, body->slices) {
        const struct record *record = &slice->record;
        INVARIANT(slice->first == count && slice->count > 0);
        INVARIANT(*record->type && g_utf8_validate(record->key ?: "", -1, NULL));
        INVARIANT(!(record->delay_ms && record->due_at) && (!record->after || body->parents));
        check_payload(lines[slice->line_number - 1], g_array_index(body->payloads, struct span, count));
        count += slice->count;
    }
    INVARIANT(count == body->payloads->len && count >= 1 && count <= limits.tasks);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(GBytes) bytes = g_bytes_new(data, size);
    g_autoptr(GError) error = NULL;
    struct submission submission = {.record = {.type = "echo", .payload = bytes}};
    struct batch_body *body = batch_body_read_json(&submission, limits, &error);
    INVARIANT(body ? !error : g_utf8_validate(error->message, -1, NULL));
    if (body) {
        g_autofree char *text = g_strndup((const char *)data, size);
        g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
        check_body(body, lines);
    }
    batch_body_free(body);
    return 0;
}
