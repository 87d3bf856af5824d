#include "model/follow_up.h"

#include "model/json.h"

static struct record *follow_up_new(const struct record *cause, const char *type, GBytes *payload)
{
    if (!type)
        return NULL;
    struct record *record = g_new(struct record, 1);
    *record = (struct record){
        .type = type,
        .owner = cause->owner,
        .parent = cause->id,
        .state = STATE_QUEUED,
        .priority = cause->priority,
        .context = g_strdup(cause->context),
        .payload = payload ? g_bytes_ref(payload) : bytes_new_empty(),
    };
    return record;
}

struct record *follow_up_of_outcome(const struct record *cause, const struct type_settings *settings)
{
    if (cause->state == STATE_SUCCEEDED)
        return follow_up_new(cause, cause->then ?: settings->then, cause->result);
    const char *on_failure = cause->on_failure ?: type_on_failure(settings, cause->type);
    if ((cause->state != STATE_FAILED && cause->state != STATE_TIMED_OUT) || !on_failure)
        return NULL;
    GString *json = g_string_new(NULL);
    record_write_json(json, cause, false);
    g_autoptr(GBytes) payload = g_string_free_to_bytes(json);
    return follow_up_new(cause, on_failure, payload);
}

struct record *follow_up_of_rejection(const struct record *cause, const char *type)
{
    return follow_up_new(cause, type, cause->payload);
}
