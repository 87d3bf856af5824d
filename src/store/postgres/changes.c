#include "store/postgres/changes.h"

#include "base/clock.h"
#include "base/id.h"

/* As taskd.step. */
struct step {
    const char *kind;
    uint64_t id;
    int32_t number;
    int64_t at;
    const char *name;
    const char *text;
    const char *other;
    const struct idempotency *idempotency;
    const struct record *outcome;
};

static int current_write(const struct group *group)
{
    return (int)group->writes->len - 1;
}

static void add_step(struct group *group, struct step step)
{
    const struct database *database = &group->postgres->database;
    struct pack *pack = &group->steps;
    group->entangled = true;
    pack_begin_row(pack, database->row_types[ROW_STEP]);
    pack_int(pack, current_write(group));
    pack_text(pack, step.kind);
    pack_bigint(pack, (int64_t)step.id);
    pack_int(pack, step.number);
    pack_bigint(pack, step.at);
    pack_text(pack, step.name);
    pack_text(pack, step.text);
    pack_text(pack, step.other);
    pack_string_as_data(pack, step.idempotency ? step.idempotency->key : NULL);
    pack_data(pack, step.idempotency ? step.idempotency->fingerprint : NULL,
              step.idempotency ? FINGERPRINT_SIZE : 0);
    if (step.outcome)
        pack_outcome(pack, database, current_write(group), step.outcome);
    else
        pack_null(pack, database->row_types[ROW_OUTCOME]);
    pack_end(pack);
}

static void add_record(struct group *group, const struct record *record, const struct span *line, bool judged)
{
    group->entangled |= record->key || record->blocked;
    pack_record(&group->records, &group->postgres->database, record, line, judged);
    pack_int(&group->record_writes, current_write(group));
}

static void add_batch(struct group *group, const struct change *change)
{
    struct record member = *change->record;
    add_step(group,
             (struct step){"batch", member.batch, .number = (int32_t)change->count, .name = member.owner});
    for (size_t i = 0; i < change->count; i++) {
        member.id = member.batch + (i + 1) * ID_STEP;
        add_record(group, &member, &change->lines[i], false);
    }
}

static void add_judgement(struct group *group, const struct record *record)
{
    struct postgres *postgres = group->postgres;
    pthread_mutex_lock(&postgres->lock);
    for (guint i = 0; i < postgres->queues->len; i++) {
        const struct pool_offer *queue = &g_array_index(postgres->queues, struct pool_offer, i);
        if (queue->name == record->executor)
            add_step(group, (struct step){queue->policy == POLICY_DISCARD_OLDEST ? "evict" : "admit",
                                          .number = queue->capacity, .name = queue->name,
                                          .text = record->type, .other = queue->on_rejected});
    }
    pthread_mutex_unlock(&postgres->lock);
}

static void add_outcome(struct group *group, const struct record *record)
{
    group->entangled |= record->key || record->batch;
    pack_outcome(&group->outcomes, &group->postgres->database, current_write(group), record);
}

static void add_change(struct group *group, const struct store_write *write, const struct change *change)
{
    switch (change->kind) {
    case CHANGE_INSERT:
        if (write->judged)
            add_judgement(group, change->record);
        add_record(group, change->record, NULL, write->judged);
        break;
    case CHANGE_INSERT_BATCH:
        add_batch(group, change);
        break;
    case CHANGE_UPDATE:
        add_outcome(group, change->record);
        break;
    case CHANGE_END:
        add_step(group, (struct step){"end", change->id, .number = (int32_t)change->state,
                                      .text = change->text, .other = write->count == 1 ? "alone" : NULL});
        break;
    case CHANGE_UNBLOCK: /* the database does that by itself */
        break;
    case CHANGE_REOPEN:
        add_step(group, (struct step){"reopen", .outcome = change->record});
        break;
    case CHANGE_ERASE:
        add_step(group, (struct step){"erase", .id = change->id});
        break;
    case CHANGE_REMEMBER:
        add_step(group,
                 (struct step){"remember", change->idempotency->id, .at = clock_wall_ms() + IDEMPOTENCY_MS,
                               .idempotency = change->idempotency});
        break;
    case CHANGE_NOTE:
        add_step(group, (struct step){"note", .name = change->name, .text = change->text});
        break;
    case CHANGE_SWAP_NOTE:
        add_step(group, (struct step){"swap", .name = change->name, .text = change->text,
                                      .other = change->expected});
        break;
    }
}

void group_begin(struct group *group, struct postgres *postgres)
{
    *group = (struct group){.postgres = postgres, .writes = g_ptr_array_new()};
    pack_begin_array(&group->outcomes, postgres->database.row_types[ROW_OUTCOME]);
    pack_begin_array(&group->steps, postgres->database.row_types[ROW_STEP]);
    pack_begin_array(&group->records, postgres->database.row_types[ROW_RECORD]);
    pack_begin_array(&group->record_writes, OID_INT);
}

void group_add(struct group *group, struct store_write *write)
{
    g_ptr_array_add(group->writes, write);
    group->growth = growth_with(group->growth, write);
    for (unsigned i = 0; i < write->count; i++)
        add_change(group, write, &write->changes[i]);
}

size_t group_size(const struct group *group)
{
    return group->outcomes.size + group->steps.size + group->records.size;
}

void group_pack(struct group *group, struct pack *arguments)
{
    struct pack *arrays[] = {&group->outcomes, &group->steps, &group->records, &group->record_writes};
    for (size_t i = 0; i < G_N_ELEMENTS(arrays); i++) {
        pack_end(arrays[i]);
        pack_append(arguments, arrays[i]);
    }
}

static struct backlog change_growth(const struct change *change)
{
    int64_t tasks = 0;
    switch (change->kind) {
    case CHANGE_INSERT:
    case CHANGE_REOPEN:
        tasks = !state_is_final(change->record->state);
        break;
    case CHANGE_UPDATE:
        tasks = -state_is_final(change->record->state);
        break;
    case CHANGE_INSERT_BATCH: {
        const struct span *last = &change->lines[change->count - 1];
        tasks = (int64_t)change->count;
        return (struct backlog){tasks, tasks * ROW_BYTES + (last->data + last->size - change->lines->data)};
    }
    case CHANGE_END:
        return (struct backlog){-1, -ROW_BYTES};
    default:
        return (struct backlog){0};
    }
    GBytes *payload = change->record->payload;
    return (struct backlog){tasks, tasks * (ROW_BYTES + (payload ? (int64_t)g_bytes_get_size(payload) : 0))};
}

struct backlog growth_with(struct backlog growth, const struct store_write *write)
{
    for (unsigned i = 0; i < write->count; i++) {
        struct backlog more = change_growth(&write->changes[i]);
        growth.tasks += more.tasks;
        growth.bytes += more.bytes;
    }
    return growth;
}
