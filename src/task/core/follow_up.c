#include "task/core/follow_up.h"

#include "base/clock.h"
#include "base/id.h"
#include "base/log.h"
#include "task/core/dispatch.h"

#define LOGGER "taskd.task"

struct follow_up follow_up_prepare(struct record *record, struct store_write *write)
{
    if (!record)
        return (struct follow_up){0};
    record->id = record->sequence = id_take(1);
    record->submitted_at = clock_wall_ms();
    record->executor = task_type_executor(task_type_get(record->type));
    const struct pool *pool = pool_find(record->executor);
    bool durable = !pool || pool->settings.durable;
    if (durable)
        write_add(write, CHANGE_INSERT)->record = record;
    return (struct follow_up){record, durable};
}

void follow_up_start(struct follow_up *follow_up)
{
    if (follow_up->record)
        QUEUE_CALL(queue_for(follow_up->durable), adopt, follow_up->record, follow_up->durable);
    follow_up_drop(follow_up);
}

void follow_up_drop(struct follow_up *follow_up)
{
    g_clear_pointer(&follow_up->record, record_free);
}

struct lone_follow_up {
    struct store_write write;
    struct follow_up follow_up;
};

static void stored(struct store_write *write, enum write_result result)
{
    static bool warned;
    g_autofree struct lone_follow_up *lone = CONTAINER_OF(write, struct lone_follow_up, write);
    if (result != WRITE_DONE && !warned) {
        g_autoptr(GError) error = write_error(result);
        log_warn("refused tasks are not being handed to %s: %s", lone->follow_up.record->type,
                 error->message);
    }
    warned = result != WRITE_DONE;
    (warned ? follow_up_drop : follow_up_start)(&lone->follow_up);
    engine.async_pending--;
}

void follow_up_submit(struct record *record)
{
    struct lone_follow_up *lone = g_new0(struct lone_follow_up, 1);
    lone->follow_up = follow_up_prepare(record, &lone->write);
    engine.async_pending++;
    write_or_skip(&lone->write, stored);
}
