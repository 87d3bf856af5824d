#include "store/postgres/rows.h"

#include <string.h>

#include "base/id.h"
#include "base/log.h"
#include "model/codec.h"
#include "model/wait_reason.h"
#include "store/postgres/steps.h"

#define LOGGER "taskd.store"

/* Packs NULL for no bytes, and empties the array. */
static size_t pack_blob(struct pack *pack, GByteArray *blob)
{
    size_t size = blob->len;
    if (size)
        pack_data(pack, blob->data, size);
    else
        pack_null(pack, OID_BYTEA);
    blob->len = 0;
    return size;
}

size_t pack_fields(struct pack *pack, const struct record *record)
{
    struct record rest = *record;
    rest.parent = rest.depth = rest.inherits = 0;
    rest.context = NULL;
    rest.after = NULL;
    g_autoptr(GByteArray) blob = g_byte_array_new();
    codec_put_fields(blob, &rest, FIELDS_SUBMITTED);
    return pack_blob(pack, blob);
}

static void pack_status(struct pack *pack, const struct record *record)
{
    pack_optional_bigint(pack, record->due_at);
    pack_text(pack, record->executor);
    pack_int(pack, (int32_t)record->state);
    pack_optional_bigint(pack, record->finished_at);
    pack_int(pack, (int32_t)record->attempts_used);
    pack_text(pack, record->error);
    g_autoptr(GByteArray) blob = g_byte_array_new();
    codec_put_attempts(blob, record);
    pack_blob(pack, blob);
    codec_put_logs(blob, record);
    pack_blob(pack, blob);
    pack_bytes(pack, record->result);
    codec_put_fields(blob, record, FIELDS_STATUS);
    pack_blob(pack, blob);
    pack_bool(pack, record->holds_key);
}

/* The columns from `group_id` to `gather`. */
static void pack_flow(struct pack *pack, const struct record *record)
{
    pack_group(pack, record->group);
    pack_digest(pack, record->unique);
    pack_bool(pack, record->on_conflict == CONFLICT_REPLACE);
    pack_optional_bigint(pack, record_expiry(record));
    if (record->run_if)
        pack_int(pack, (int32_t)record->run_if);
    else
        pack_null(pack, OID_INT);
    pack_bool(pack, record->gather);
}

/* A batch of one slice has that slice's fields in its own row. */
static void pack_slice(struct pack *pack, const struct database *database, struct record_extras part)
{
    const struct batch_slice *slice = part.slice;
    const struct record *record = &slice->record;
    pack_begin_row(pack, database->row_types[ROW_SLICE]);
    pack_int(pack, (int32_t)(MAX(slice->first, part.start) - part.start + 1));
    pack_int(pack, (int32_t)(MIN(slice->first + slice->count, part.end) - part.start));
    pack_int(pack, record->priority);
    pack_optional_bigint(pack, record->due_at);
    pack_bool(pack, record->inherits);
    pack_text(pack, record->type);
    pack_text(pack, record->executor);
    pack_digest(pack, record->key);
    pack_ids(pack, record->after);
    pack_fields(pack, part.batch->slices->len > 1 ? record : &(struct record){0});
    pack_flow(pack, record);
    pack_end(pack);
}

static void pack_members(struct pack *pack, const struct database *database, struct record_extras part)
{
    if (!part.batch) {
        pack_null(pack, OID_BYTEAS);
        pack_null(pack, database->row_types[ROW_SLICE_ARRAY]);
        return;
    }
    pack_begin_array(pack, OID_BYTEA);
    for (size_t i = part.start; i < part.end; i++)
        pack_data(pack, part.batch->lines[i].data, part.batch->lines[i].size);
    pack_end(pack);
    pack_begin_typed_array(pack, database->row_types[ROW_SLICE_ARRAY], database->row_types[ROW_SLICE]);
    for (size_t line = part.start; line < part.end;
         line = part.slice->first + part.slice->count, part.slice++)
        pack_slice(pack, database, part);
    pack_end(pack);
}

void pack_record(struct pack *pack, const struct database *database, const struct record *record,
                 struct record_extras extras)
{
    pack_begin_row(pack, database->row_types[ROW_RECORD]);
    pack_int(pack, extras.write);
    pack_bigint(pack, (int64_t)record->id);
    pack_bigint(pack, record->submitted_at);
    pack_optional_bigint(pack, (int64_t)record->batch);
    pack_optional_bigint(pack, (int64_t)record->parent);
    pack_int(pack, record->priority);
    pack_int(pack, record->depth);
    pack_bool(pack, record->blocked && record->after && record->after->len > 0);
    pack_bool(pack, record->inherits);
    pack_text(pack, record->type);
    pack_text(pack, record->owner);
    pack_digest(pack, record->key);
    pack_string_as_data(pack, record->context);
    pack_ids(pack, record->after);
    pack_bytes(pack, extras.payload_from ? NULL : record->payload);
    pack_optional_bigint(pack, (int64_t)extras.payload_from);
    size_t carried = pack_fields(pack, record) + (record->context ? strlen(record->context) : 0);
    size_t shared = extras.payload_from ? g_bytes_get_size(record->payload) : extras.batch ? carried : 0;
    if (shared)
        pack_int(pack, (int32_t)shared);
    else
        pack_null(pack, OID_INT);
    pack_bool(pack, extras.counted);
    pack_flow(pack, record);
    pack_members(pack, database, extras);
    pack_status(pack, record);
    pack_end(pack);
}

void pack_outcome(struct pack *pack, const struct database *database, int write, const struct record *record)
{
    pack_begin_row(pack, database->row_types[ROW_OUTCOME]);
    pack_int(pack, write);
    pack_bigint(pack, (int64_t)record->id);
    pack_bigint(pack, (int64_t)record->fence);
    pack_status(pack, record);
    pack_end(pack);
}

void record_columns_find(struct record_columns *columns, const PGresult *result)
{
#define AS_LOOKUP(name) columns->name = PQfnumber(result, #name);
    RECORD_COLUMNS(AS_LOOKUP)
}

static GBytes *cell_bytes(struct row row, int column)
{
    return cell_is_null(row, column) ? NULL : g_bytes_new(cell_data(row, column), cell_size(row, column));
}

static void read_blobs(struct record *record, struct row row, const struct record_columns *at)
{
    char id[ID_TEXT_SIZE];
    if (!codec_get_fields(cell_data(row, at->fields), cell_size(row, at->fields), record) ||
        !codec_get_fields(cell_data(row, at->status_fields), cell_size(row, at->status_fields), record))
        log_error("some stored options of task %s are damaged, and are left out", id_format(record->id, id));
    if (!steps_from_cell(row, at->steps, &record->steps))
        log_error("some stored steps of task %s are damaged, and are left out", id_format(record->id, id));
    if (cell_is_null(row, at->attempts))
        return;
    struct record *history = g_new0(struct record, 1);
    if (codec_get_attempts(cell_data(row, at->attempts), cell_size(row, at->attempts), history) &&
        codec_get_logs(cell_data(row, at->logs), cell_size(row, at->logs), history)) {
        record->attempts = g_steal_pointer(&history->attempts);
        record->attempt_count = history->attempt_count;
        history->attempt_count = 0;
    } else {
        log_error("the stored attempts of task %s are damaged, and are left out", id_format(record->id, id));
    }
    record_free(history);
}

static char *describe_wait(const struct record *record, struct row row, const struct record_columns *at)
{
    g_autoptr(GArray) given = cell_numbers(row, at->wait_numbers);
    int64_t numbers[2] = {0};
    for (guint i = 0; given && i < MIN(given->len, G_N_ELEMENTS(numbers)); i++)
        numbers[i] = g_array_index(given, int64_t, i);
    struct wait_reason reason = {(enum wait_cause)cell_number(row, at->wait),
                                 (uint64_t)numbers[0],
                                 record->due_at,
                                 record->executor,
                                 {(int)numbers[0], numbers[1]}};
    if ((reason.cause >= WAIT_TYPE && reason.cause <= WAIT_RATE) || reason.cause == WAIT_GROUP_CONCURRENCY ||
        reason.cause == WAIT_GROUP_RATE)
        reason.name = (reason.cause == WAIT_HANDLER ? cell_data(row, at->handler) : NULL) ?: record->type;
    if (reason.cause >= WAIT_SLEEP && reason.cause <= WAIT_CHILDREN && record->suspended_in)
        reason = wait_reason_of_suspension(record);
    return wait_reason_text(&reason);
}

static void read_lost_attempts(struct record *record, const char *text, struct attempt *last)
{
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    for (char **line = lines; *line && **line; line++) {
        struct attempt attempt = {.number = record_next_attempt(record)};
        char *rest;
        attempt.started_at = g_ascii_strtoll(*line, &rest, 10);
        attempt.finished_at = g_ascii_strtoll(rest, &rest, 10);
        attempt.node = g_strdup(strsep(&rest, "\t") + 1);
        attempt.error =
            rest ? g_strdup(rest) : g_strdup_printf("node %s ended or lost its lease", attempt.node);
        attempt.outcome = rest ? OUTCOME_FAILED : OUTCOME_INTERRUPTED;
        if (last && (!line[1] || !*line[1])) {
            *last = attempt;
        } else {
            record_add_attempt(record, &attempt);
            ++*(rest ? &record->attempts_used : &record->interruptions);
        }
    }
}

struct record *record_from_row(struct row row, const struct record_columns *at, struct attempt *last_lost)
{
    struct record *record = g_new(struct record, 1);
    *record = (struct record){
        .id = (uint64_t)cell_number(row, at->id),
        .type = g_intern_string(cell_data(row, at->type)),
        .executor = g_intern_string(cell_data(row, at->executor)),
        .owner = g_intern_string(cell_data(row, at->owner)),
        .state = (enum task_state)cell_number(row, at->state),
        .priority = (int32_t)cell_number(row, at->priority),
        .submitted_at = cell_number(row, at->submitted_at),
        .due_at = cell_number(row, at->due_at),
        .finished_at = cell_number(row, at->finished_at),
        .context = g_strdup(cell_data(row, at->context)),
        .batch = (uint64_t)cell_number(row, at->batch),
        .parent = (uint64_t)cell_number(row, at->parent),
        .after = cell_numbers(row, at->after),
        .blocked = cell_number(row, at->blocked),
        .inherits = cell_number(row, at->inherits),
        .depth = (uint8_t)cell_number(row, at->depth),
        .attempts_used = (uint32_t)cell_number(row, at->attempts_used),
        .payload = cell_bytes(row, at->payload),
        .result = cell_bytes(row, at->result),
        .error = g_strdup(cell_data(row, at->error)),
        .cancelling = cell_number(row, at->cancelling),
        .has_progress = !cell_is_null(row, at->progress),
        .progress = (double)cell_number(row, at->progress) / PROGRESS_SCALE,
        .fence = (uint64_t)cell_number(row, at->fence),
    };
    record->sequence = record->id;
    read_blobs(record, row, at);
    record->holds_key = cell_number(row, at->holds_key); /* a release changes only the column */
    if (at->expires_at >= 0 && cell_is_null(row, at->expires_at) && record_expiry(record))
        record->sequence++; /* the mark of a retry by hand, which lifts the expiry */
    if (cell_number(row, at->wait))
        record->reason = describe_wait(record, row, at);
    if (cell_number(row, at->wait) == WAIT_SIGNAL)
        record->awaits_signal = g_strdup(record->suspended_in);
    if (!cell_is_null(row, at->lost))
        read_lost_attempts(record, cell_data(row, at->lost), last_lost);
    if (!cell_is_null(row, at->holder))
        record_add_attempt(record, &(struct attempt){.number = record_next_attempt(record),
                                                     .outcome = OUTCOME_RUNNING,
                                                     .started_at = cell_number(row, at->claimed_at),
                                                     .thread = g_strdup(cell_data(row, at->thread)),
                                                     .plugin = g_strdup(cell_data(row, at->plugin)),
                                                     .node = g_strdup(cell_data(row, at->holder))});
    return record;
}
