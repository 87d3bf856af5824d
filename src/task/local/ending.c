/* The end of a task that does not run: it is cancelled or discarded. */
#include "base/clock.h"
#include "task/local/gates.h"

struct ending {
    struct store_write write;
    struct change end;
    struct task *task;
    struct follow_up follow_up;
};

static struct change end_of(struct task *task, enum task_state state, const char *error)
{
    return (struct change){CHANGE_END, state, task->id, .text = error, .at = clock_wall_ms()};
}

struct change *local_add_end(struct task *task, enum task_state state, const char *error,
                             struct store_write *write)
{
    struct change *change = write_add(write, CHANGE_END);
    *change = end_of(task, state, error);
    return change;
}

void local_ended(struct task *task, const struct change *end)
{
    struct record *record = task_take_record(task);
    if (record)
        record_end(record, end->state, end->text, end->at);
    task_finish(task, end->state, record);
}

static void end_stored(struct store_write *write, UNUSED enum write_result result)
{
    g_autofree struct ending *ending = CONTAINER_OF(write, struct ending, write);
    follow_up_start(&ending->follow_up);
    local_ended(ending->task, &ending->end);
    g_free((char *)ending->end.text);
}

void local_end(struct task *task, enum task_state state, const char *error, struct record *follow_up)
{
    struct ending *ending = g_new(struct ending, 1);
    *ending = (struct ending){
        {.insists = true, .deferrable = task->blocked}, end_of(task, state, g_strdup(error)), .task = task};
    if (task->stage != STAGE_STORING)
        task_transition(task, STAGE_STORING);
    if (task->durable)
        *write_add(&ending->write, CHANGE_END) = ending->end;
    ending->follow_up = follow_up_prepare(follow_up, &ending->write);
    write_or_skip(&ending->write, end_stored);
}
