#include "task/follow_up.h"

#include "base/clock.h"
#include "base/id.h"
#include "base/log.h"
#include "model/json.h"
#include "task/gates.h"
#include "task/state.h"

#define LOGGER "taskd.task"

static struct record *follow_up_new(const struct record *cause, const char *type, GBytes *payload)
{
    struct record *record = g_new(struct record, 1);
    uint64_t id = id_take(1);
    *record = (struct record){
        .id = id,
        .sequence = id,
        .type = type,
        .executor = kind_executor(kind_get(type)),
        .owner = cause->owner,
        .state = STATE_QUEUED,
        .priority = cause->priority,
        .submitted_at = clock_wall_ms(),
        .context = g_strdup(cause->context),
        .payload = payload ? g_bytes_ref(payload) : bytes_new_empty(),
    };
    return record;
}

struct record *follow_up_of_outcome(const struct record *cause, const struct type_settings *settings)
{
    const char *then = cause->then ?: settings->then,
               *on_failure = cause->on_failure ?: type_on_failure(settings, cause->type);
    if (cause->state == STATE_SUCCEEDED && then)
        return follow_up_new(cause, then, cause->result);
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

bool follow_up_join_write(const struct record *follow_up, struct store_write *write)
{
    const struct pool *pool = pool_find(follow_up->executor);
    if (pool && !pool->settings.durable)
        return false;
    write_add(write, CHANGE_INSERT)->record = follow_up;
    return true;
}

void follow_up_start(struct record *follow_up, bool durable)
{
    if (durable && engine.shared)
        record_free(follow_up);
    else
        task_adopt(follow_up, durable);
}

static void stored(struct store_write *write, enum write_result result)
{
    static bool warned;
    struct record *follow_up = (struct record *)write->changes[0].record;
    if (result == WRITE_DONE) {
        follow_up_start(follow_up, true);
    } else {
        g_autoptr(GError) error = write_error(result);
        if (!warned)
            log_warn("refused tasks are not being handed to %s: %s", follow_up->type, error->message);
        record_free(follow_up);
    }
    warned = result != WRITE_DONE;
    g_free(write);
    engine_errand_done();
}

void follow_up_submit(struct record *follow_up)
{
    struct store_write write = {.done = stored};
    if (follow_up_join_write(follow_up, &write)) {
        engine.errands++;
        store_write(engine.store, g_memdup2(&write, sizeof write));
    } else {
        follow_up_start(follow_up, false);
    }
}
