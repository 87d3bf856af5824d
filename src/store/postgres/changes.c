#include "store/postgres/changes.h"

#include "base/clock.h"
#include "base/id.h"
#include "store/postgres/steps.h"

/* As taskd.step, whose `data` gets the digest of `key`, then the fingerprint, a schedule's state and
 * definition, or the batch's fields and context. */
struct write_step {
    const char *kind;
    uint64_t id;
    int64_t number;
    const char *texts[4];
    const char *key;
    const uint8_t *fingerprint;
    const struct record *batch;
    const struct stored_schedule *schedule;
    const struct record *outcome;
    GBytes *gathered;
};

static int current_write(const struct group *group)
{
    return (int)group->writes->len - 1;
}

static void add_step(struct group *group, struct write_step step)
{
    const struct database *database = &group->postgres->database;
    struct pack *pack = &group->steps;
    group->exclusive = true;
    pack_begin_row(pack, database->row_types[ROW_STEP]);
    pack_int(pack, current_write(group));
    pack_text(pack, step.kind);
    pack_bigint(pack, (int64_t)step.id);
    pack_bigint(pack, step.number);
    pack_begin_array(pack, OID_TEXT);
    for (size_t i = 0; i < G_N_ELEMENTS(step.texts); i++)
        pack_text(pack, step.texts[i]);
    pack_end(pack);
    pack_begin_array(pack, OID_BYTEA);
    pack_digest(pack, step.key);
    if (step.fingerprint)
        pack_data(pack, step.fingerprint, FINGERPRINT_SIZE);
    if (step.gathered)
        pack_bytes(pack, step.gathered);
    if (step.schedule) {
        pack_bytes(pack, step.schedule->state);
        pack_bytes(pack, step.schedule->definition);
    }
    if (step.batch) {
        pack_fields(pack, step.batch);
        pack_string_as_data(pack, step.batch->context);
    }
    pack_end(pack);
    if (step.outcome)
        pack_outcome(pack, database, current_write(group), step.outcome);
    else
        pack_null(pack, database->row_types[ROW_OUTCOME]);
    pack_end(pack);
}

static void add_insert(struct group *group, const struct store_write *write, const struct record *record)
{
    const struct queue_bound *bound = write->check_capacity ? write->bound : NULL;
    if (bound)
        add_step(group,
                 (struct write_step){bound->evicts ? "evict" : "admit",
                                     record->id,
                                     bound->capacity,
                                     {record->executor, record->type, bound->heir, bound->heir_executor},
                                     .key = record->key});
    struct record_extras extras = {current_write(group),
                                   .counted = write->check_capacity && (bound || !record->key)};
    const struct record *cause = write->changes[0].kind == CHANGE_UPDATE ? write->changes[0].record : NULL;
    if (cause && cause->result == record->payload && g_bytes_get_size(record->payload) > MAX_COPIED)
        extras.payload_from = cause->id;
    group->exclusive |=
        record->key || record->unique || record->blocked || record_is_expired(record, record->submitted_at);
    pack_record(&group->records, &group->postgres->database, record, extras);
}

/* What all its tasks have in common. */
static struct record batch_pattern(const struct change *batch)
{
    const struct record *first = batch->record;
    return batch->slices->len == 1 ? *first
                                   : (struct record){.owner = first->owner,
                                                     .submitted_at = first->submitted_at,
                                                     .context = first->context,
                                                     .batch = first->batch};
}

size_t pack_parts(struct pack *pack, const struct database *database, int write, const struct change *batch,
                  size_t line, size_t bytes)
{
    struct record part = batch_pattern(batch);
    const struct batch_slice *slice = &g_array_index(batch->slices, struct batch_slice, 0);
    size_t full = pack->size + bytes;
    do {
        while (slice->first + slice->count <= line)
            slice++;
        size_t end = MIN(batch->count, line + STEP);
        part.id = part.batch + (line + 1) * ID_STEP;
        pack_record(pack, database, &part,
                    (struct record_extras){write, .batch = batch, .start = line, .slice = slice, .end = end});
        line = end;
    } while (line < batch->count && pack->size < full);
    return line;
}

/* With its first part. The others have been staged. */
static void add_batch(struct group *group, const struct change *batch)
{
    struct record common = batch_pattern(batch);
    add_step(group, (struct write_step){
                        "batch", common.batch, (int64_t)batch->count, {common.owner}, .batch = &common});
    pack_parts(&group->records, &group->postgres->database, current_write(group), batch, 0, 0);
}

static void add_gathered(struct group *group, const struct change *change)
{
    g_autoptr(GString) ids = g_string_new("{");
    for (unsigned i = 0; i < change->ids->len; i++)
        g_string_append_printf(ids, "%s%" G_GUINT64_FORMAT, i ? "," : "",
                               g_array_index(change->ids, uint64_t, i));
    g_string_append_c(ids, '}');
    add_step(group, (struct write_step){"gathered", change->source, .texts = {ids->str},
                                        .gathered = change->payload});
}

static void add_change(struct group *group, const struct store_write *write, const struct change *change)
{
    switch (change->kind) {
    case CHANGE_INSERT:
        add_insert(group, write, change->record);
        break;
    case CHANGE_INSERT_BATCH:
        add_batch(group, change);
        break;
    case CHANGE_UPDATE:
        group->exclusive |= change->record->key || change->record->unique || change->record->batch;
        pack_outcome(&group->outcomes, &group->postgres->database, current_write(group), change->record);
        if (state_is_final(change->record->state))
            group->exclusive |= change->record->steps && change->record->steps->has_children;
        else if (change->record->suspended_in)
            pack_suspension(&group->steps, &group->postgres->database, current_write(group), change->record);
        break;
    case CHANGE_STEP:
        pack_checkpoint(&group->steps, &group->postgres->database, current_write(group), change->record,
                        change->step);
        break;
    case CHANGE_SIGNAL:
        group->exclusive = true;
        pack_signal(&group->steps, &group->postgres->database, current_write(group), change->id,
                    change->step);
        break;
    case CHANGE_END:
        add_step(group, (struct write_step){
                            write->count == 1 || change->state == STATE_FAILED ? "end or conflict" : "end",
                            change->id, change->state, .texts = {change->text}});
        break;
    case CHANGE_UNBLOCK: /* the database does that by itself, unless the tasks gather */
        if (change->ids)
            add_gathered(group, change);
        break;
    case CHANGE_REOPEN:
        add_step(group, (struct write_step){"reopen", .outcome = change->record});
        break;
    case CHANGE_RELEASE_KEY:
        add_step(group, (struct write_step){"release", .id = change->id});
        break;
    case CHANGE_ERASE:
        add_step(group, (struct write_step){"erase", .id = change->id});
        break;
    case CHANGE_ADD_IDEMPOTENCY:
        add_step(group, (struct write_step){"remember", change->idempotency->id,
                                            clock_wall_ms() + IDEMPOTENCY_MS, .key = change->idempotency->key,
                                            .fingerprint = change->idempotency->fingerprint});
        break;
    case CHANGE_SET_METADATA:
        add_step(group, (struct write_step){"note", .texts = {change->name, change->text}});
        break;
    case CHANGE_SCHEDULE:
        add_step(group, (struct write_step){"schedule",
                                            change->schedule->version,
                                            (int64_t)change->schedule->replaces,
                                            {change->schedule->name},
                                            .schedule = change->schedule});
        break;
    }
}

const struct change *write_batch(const struct store_write *write)
{
    const struct change *last = write->count ? &write->changes[write->count - 1] : NULL;
    return last && last->kind == CHANGE_INSERT_BATCH ? last : NULL;
}

void group_begin(struct group *group, struct postgres *postgres)
{
    *group = (struct group){.postgres = postgres, .writes = g_ptr_array_new()};
    pack_begin_array(&group->outcomes, postgres->database.row_types[ROW_OUTCOME]);
    pack_begin_array(&group->steps, postgres->database.row_types[ROW_STEP]);
    pack_begin_array(&group->records, postgres->database.row_types[ROW_RECORD]);
}

void group_add(struct group *group, struct store_write *write)
{
    const struct change *batch = write_batch(write);
    g_ptr_array_add(group->writes, write);
    group->rows += batch ? MIN(batch->count, STEP) : 1;
    group->growth = growth_with(group->growth, write);
    if (batch && write->result == WRITE_PARTIAL)
        add_step(group, (struct write_step){"expand", batch->record->batch, .number = (int64_t)batch->count});
    else
        for (unsigned i = 0; i < write->count; i++)
            add_change(group, write, &write->changes[i]);
}

size_t group_size(const struct group *group)
{
    return group->outcomes.size + group->steps.size + group->records.size;
}

void group_pack(struct group *group, struct pack *arguments)
{
    struct pack *arrays[] = {&group->outcomes, &group->steps, &group->records};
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
        return (struct backlog){tasks, tasks * TASK_BYTES + (last->data + last->size - change->lines->data)};
    }
    case CHANGE_END:
        return (struct backlog){-1, -TASK_BYTES};
    default:
        return (struct backlog){0};
    }
    GBytes *payload = change->record->payload;
    return (struct backlog){tasks, tasks * (TASK_BYTES + (payload ? (int64_t)g_bytes_get_size(payload) : 0))};
}

struct backlog growth_with(struct backlog growth, const struct store_write *write)
{
    for (unsigned i = 0; i < write->count && write->result != WRITE_PARTIAL; i++) {
        struct backlog more = change_growth(&write->changes[i]);
        growth.tasks += more.tasks;
        growth.bytes += more.bytes;
    }
    return growth;
}
