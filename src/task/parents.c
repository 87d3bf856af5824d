#include "task/parents.h"

#include "base/error.h"
#include "base/id.h"
#include "task/gates.h"
#include "task/lookup.h"
#include "task/outcome.h"
#include "task/state.h"

#define ASK_AGAIN_US 1000000

struct parent {
    struct inquiry inquiry;
    struct timer again;
    struct ties *ties;
    uint64_t id;
    bool succeeded;
};

struct ties {
    struct task *task; /* NULL once forgotten */
    /* Verdicts go through the loop, so that the end of a long chain does not recurse. */
    struct message verdict;
    GBytes *payload;
    char *failure;
    bool inherits;
    unsigned open;
    unsigned count;
    struct parent parents[];
};

struct unblocking {
    struct store_write write;
    struct task *task;
    GBytes *payload;
};

static GHashTable *ties_of; /* by task */

static void ties_free(struct ties *ties)
{
    g_bytes_unref(ties->payload);
    g_free(ties->failure);
    g_free(ties);
}

void parents_forget(struct task *task)
{
    struct ties *ties = g_hash_table_lookup(ties_of, task);
    g_hash_table_remove(ties_of, task);
    for (unsigned i = 0; i < ties->count; i++) {
        inquiry_abandon(&ties->parents[i].inquiry);
        timer_stop(&ties->parents[i].again);
    }
    ties->task = NULL;
    if (!ties->verdict.pending)
        ties_free(ties);
}

static void unblocked(struct store_write *write, UNUSED enum write_result result)
{
    g_autofree struct unblocking *unblocking = CONTAINER_OF(write, struct unblocking, write);
    g_bytes_unref(unblocking->payload);
    task_advance(unblocking->task);
}

static void unblock(struct task *task, GBytes *payload)
{
    task->blocked = false;
    if (task->durable) {
        struct unblocking *unblocking = g_new(struct unblocking, 1);
        *unblocking = (struct unblocking){{.done = unblocked, .insists = true}, task, payload};
        struct change *change = write_add(&unblocking->write, CHANGE_UNBLOCK);
        change->id = task->id;
        change->payload = payload;
        store_write(engine.store, &unblocking->write);
        return;
    }
    struct record *record = task_take_record(task);
    record->blocked = false;
    if (payload) {
        g_bytes_unref(record->payload);
        record->payload = payload;
    }
    task_keep_record(task, record);
    task_advance(task);
}

static void give_verdict(struct message *message)
{
    struct ties *ties = CONTAINER_OF(message, struct ties, verdict);
    struct task *task = ties->task;
    if (!task) {
        ties_free(ties);
        return;
    }
    g_autofree char *failure = g_steal_pointer(&ties->failure);
    GBytes *payload = g_steal_pointer(&ties->payload);
    task_withdraw(task);
    if (failure)
        task_end(task, STATE_CANCELLED, failure);
    else
        unblock(task, payload);
}

static char *describe_failure(uint64_t parent, const struct answer *answer)
{
    char id[ID_TEXT_SIZE];
    id_format(parent, id);
    if (answer->error)
        return g_strdup_printf("it was to run after %s, which is no longer known", id);
    if (answer->batch && answer->batch->states[STATE_SUCCEEDED] < answer->batch->total)
        return g_strdup_printf("it was to run after batch %s, in which %u tasks did not succeed", id,
                               answer->batch->total - answer->batch->states[STATE_SUCCEEDED]);
    if (answer->record && answer->record->state != STATE_SUCCEEDED)
        return g_strdup_printf("it was to run after task %s, which is %s", id,
                               state_name(answer->record->state));
    return NULL;
}

static void ask(struct timer *timer)
{
    struct parent *parent = CONTAINER_OF(timer, struct parent, again);
    lookup(parent->id, SUBJECT_EITHER, &parent->inquiry);
}

static void parent_ended(struct inquiry *inquiry, const struct answer *answer)
{
    struct parent *parent = CONTAINER_OF(inquiry, struct parent, inquiry);
    struct ties *ties = parent->ties;
    if (engine.stopped || ties->failure)
        return;
    if (answer->error ? answer->error->code != ERROR_NOT_FOUND : !answer_is_final(answer)) {
        timer_start(&parent->again, ASK_AGAIN_US);
        return;
    }
    ties->failure = describe_failure(parent->id, answer);
    parent->succeeded = !ties->failure;
    if (parent->succeeded && ties->inherits && answer->record && answer->record->result)
        ties->payload = g_bytes_ref(answer->record->result);
    if (ties->failure || --ties->open == 0)
        loop_later(&ties->verdict);
}

void parents_note(struct task *task, const struct record *record)
{
    if (!task->blocked)
        return;
    unsigned count = record->after->len;
    struct ties *ties = g_malloc0(sizeof *ties + count * sizeof(struct parent));
    ties->task = task;
    ties->verdict.deliver = give_verdict;
    ties->inherits = record->inherits;
    ties->open = ties->count = count;
    for (unsigned i = 0; i < count; i++)
        ties->parents[i] = (struct parent){
            .inquiry = {parent_ended, .wait_ms = WAIT_FOREVER, .parts = record->inherits ? PART_RESULT : 0},
            .again.fire = ask,
            .ties = ties,
            .id = g_array_index(record->after, uint64_t, i),
        };
    if (!ties_of)
        ties_of = g_hash_table_new(NULL, NULL);
    g_hash_table_insert(ties_of, task, ties);
}

void parents_await(struct task *task)
{
    struct ties *ties = g_hash_table_lookup(ties_of, task);
    for (unsigned i = 0; i < ties->count; i++)
        ask(&ties->parents[i].again);
}

uint64_t parents_first_open(const struct task *task)
{
    const struct ties *ties = g_hash_table_lookup(ties_of, task);
    unsigned i = 0;
    while (i + 1 < ties->count && ties->parents[i].succeeded)
        i++;
    return ties->parents[i].id;
}
