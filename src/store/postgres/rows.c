#include "store/postgres/rows.h"

#include <string.h>

#include "base/id.h"
#include "base/log.h"
#include "store/codec.h"

#define LOGGER "taskd.store"

static void pack_encoded(struct pack *pack, const struct record *record,
                         void (*encode)(GByteArray *, const struct record *))
{
    g_autoptr(GByteArray) bytes = record->attempt_count > 0 ? g_byte_array_new() : NULL;
    if (bytes)
        encode(bytes, record);
    if (bytes && bytes->len > 0)
        pack_data(pack, bytes->data, bytes->len);
    else
        pack_null(pack, OID_BYTEA);
}

static void pack_what_attempts_change(struct pack *pack, const struct record *record)
{
    pack_text(pack, record->executor);
    pack_int(pack, (int32_t)record->state);
    pack_optional_bigint(pack, record->finished_at);
    pack_optional_int(pack, (int32_t)record->attempts_used);
    pack_optional_int(pack, (int32_t)record->interruptions);
    pack_bool(pack, record->alone);
    pack_text(pack, record->error);
    pack_encoded(pack, record, codec_put_attempts);
    pack_encoded(pack, record, codec_put_logs);
    pack_bytes(pack, record->result);
}

void pack_record(struct pack *pack, const struct database *database, const struct record *record,
                 const struct span *line, bool counted)
{
    pack_begin_row(pack, database->row_types[ROW_RECORD]);
    pack_bigint(pack, (int64_t)record->id);
    pack_bigint(pack, record->submitted_at);
    pack_optional_bigint(pack, record->due_at);
    pack_optional_bigint(pack, record->timeout_ms);
    pack_optional_bigint(pack, (int64_t)record->batch);
    pack_optional_bigint(pack, (int64_t)record->parent);
    pack_int(pack, record->priority);
    pack_int(pack, record->depth);
    pack_bool(pack, record->blocked && record->after && record->after->len > 0);
    pack_bool(pack, record->inherits);
    pack_text(pack, record->type);
    pack_text(pack, record->owner);
    pack_text(pack, record->then);
    pack_text(pack, record->on_failure);
    pack_string_as_data(pack, record->key);
    pack_string_as_data(pack, record->context);
    pack_ids(pack, record->after);
    if (line)
        pack_data(pack, line->data, line->size);
    else
        pack_bytes(pack, record->payload);
    pack_what_attempts_change(pack, record);
    pack_null(pack, OID_TEXT);
    pack_bool(pack, counted);
    pack_end(pack);
}

void pack_outcome(struct pack *pack, const struct database *database, int write, const struct record *record)
{
    pack_begin_row(pack, database->row_types[ROW_OUTCOME]);
    pack_int(pack, write);
    pack_bigint(pack, (int64_t)record->id);
    pack_bigint(pack, (int64_t)record->fence);
    pack_optional_bigint(pack, record->due_at);
    pack_what_attempts_change(pack, record);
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

static void read_attempts(struct record *record, struct row row, const struct record_columns *at)
{
    struct record *history = g_new0(struct record, 1);
    if (codec_get_attempts(cell_data(row, at->attempts), cell_size(row, at->attempts), history) &&
        codec_get_logs(cell_data(row, at->logs), cell_size(row, at->logs), history)) {
        record->attempts = g_steal_pointer(&history->attempts);
        record->attempt_count = history->attempt_count;
        history->attempt_count = 0;
    } else {
        char id[ID_TEXT_SIZE];
        log_error("the stored attempts of task %s are damaged, and are left out", id_format(record->id, id));
    }
    record_free(history);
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
        .timeout_ms = cell_number(row, at->timeout_ms),
        .then = g_intern_string(cell_data(row, at->on_success)),
        .on_failure = g_intern_string(cell_data(row, at->on_failure)),
        .key = g_strdup(cell_data(row, at->key)),
        .context = g_strdup(cell_data(row, at->context)),
        .batch = (uint64_t)cell_number(row, at->batch),
        .parent = (uint64_t)cell_number(row, at->parent),
        .after = cell_numbers(row, at->after),
        .blocked = cell_number(row, at->blocked),
        .inherits = cell_number(row, at->inherits),
        .alone = cell_number(row, at->alone),
        .depth = (uint8_t)cell_number(row, at->depth),
        .attempts_used = (uint32_t)cell_number(row, at->attempts_used),
        .interruptions = (uint32_t)cell_number(row, at->interruptions),
        .payload = cell_bytes(row, at->payload),
        .result = cell_bytes(row, at->result),
        .error = g_strdup(cell_data(row, at->error)),
        .reason = g_strdup(cell_data(row, at->reason)),
        .has_progress = !cell_is_null(row, at->progress),
        .progress = (double)cell_number(row, at->progress) / PROGRESS_SCALE,
        .fence = (uint64_t)cell_number(row, at->fence),
    };
    record->sequence = record->id;
    if (!cell_is_null(row, at->attempts))
        read_attempts(record, row, at);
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
