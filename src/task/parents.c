#include "task/parents.h"

#include "base/error.h"
#include "base/id.h"
#include "task/gates.h"
#include "task/lookup.h"
#include "task/outcome.h"
#include "task/state.h"
#include "task/stopping.h"

#define ASK_AGAIN_US 1000000

struct parent {
    struct inquiry inquiry;
    struct timer again;
    struct ties *ties;
    uint64_t id;
    bool succeeded;
};

/* One wait for each parent. The tasks of a batch share it, and so go on in their order. */
struct ties {
    GArray *task_ids; /* some may have left since */
    unsigned tasks;   /* those that have not */
    uint64_t batch;
    bool asked;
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
static struct ties *newest; /* NULL once its verdict is out */
static unsigned verdicts_due;

static void ties_free(struct ties *ties)
{
    if (newest == ties)
        newest = NULL;
    for (unsigned i = 0; i < ties->count; i++) {
        inquiry_abandon(&ties->parents[i].inquiry);
        timer_stop(&ties->parents[i].again);
    }
    g_array_unref(ties->task_ids);
    g_bytes_unref(ties->payload);
    g_free(ties->failure);
    g_free(ties);
}

static bool is_decided(const struct ties *ties)
{
    return ties->failure || !ties->open;
}

void parents_forget(struct task *task)
{
    struct ties *ties = g_hash_table_lookup(ties_of, task);
    g_hash_table_remove(ties_of, task);
    if (--ties->tasks == 0 && !is_decided(ties))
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
        *unblocking =
            (struct unblocking){{.done = unblocked, .insists = true, .deferrable = true}, task, payload};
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
    for (unsigned i = 0; i < ties->task_ids->len; i++) {
        struct task *task = table_find(g_array_index(ties->task_ids, uint64_t, i));
        if (!task || g_hash_table_lookup(ties_of, task) != ties)
            continue;
        task_withdraw(task);
        if (ties->failure)
            task_end(task, STATE_CANCELLED, ties->failure);
        else
            unblock(task, ties->payload ? g_bytes_ref(ties->payload) : NULL);
    }
    ties_free(ties);
    verdicts_due--;
    stopping_check();
}

bool parents_are_deciding(void)
{
    return verdicts_due;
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
    ties->open--;
    if (!is_decided(ties))
        return;
    verdicts_due++;
    loop_later(&ties->verdict);
}

/* The store gives a durable task its stored parent's result by itself, so that is not read here. */
static struct ties *ties_new(const struct record *record, bool durable)
{
    unsigned count = record->after->len;
    struct ties *ties = g_malloc0(sizeof *ties + count * sizeof(struct parent));
    ties->task_ids = g_array_new(false, false, sizeof(uint64_t));
    ties->batch = record->batch;
    ties->verdict.deliver = give_verdict;
    ties->inherits = record->inherits;
    ties->open = ties->count = count;
    for (unsigned i = 0; i < count; i++)
        ties->parents[i] = (struct parent){
            .inquiry = {parent_ended, .wait_ms = WAIT_FOREVER,
                        .parts = record->inherits && !durable ? PART_RESULT : 0},
            .again.fire = ask,
            .ties = ties,
            .id = g_array_index(record->after, uint64_t, i),
        };
    return ties;
}

void parents_note(struct task *task, const struct record *record)
{
    if (!task->blocked)
        return;
    if (!newest || !record->batch || newest->batch != record->batch)
        newest = ties_new(record, task->durable);
    g_array_append_val(newest->task_ids, task->id);
    newest->tasks++;
    if (!ties_of)
        ties_of = g_hash_table_new(NULL, NULL);
    g_hash_table_insert(ties_of, task, newest);
}

void parents_await(struct task *task)
{
    struct ties *ties = g_hash_table_lookup(ties_of, task);
    if (ties->asked)
        return;
    ties->asked = true;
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
