/*
 * The input's first byte picks one of the things that the stores keep as bytes, and the rest is those bytes.
 * Whatever decodes must encode to bytes that decode to the same, and encode to themselves.
 */
#include <inttypes.h>

#include "model/codec.h"
#include "model/json.h"
#include "schedule/state.h"

/* Decodes and encodes; NULL for damaged bytes. `shown` gets the decoded value in a form of its own. */
typedef GBytes *recoder(GBytes *bytes, GString *shown);

static void show_fields(GString *shown, const struct field *table, const void *object)
{
    FOR_FIELDS (field, table) {
        if (!field->tag || !field_is_set(field, object))
            continue;
        g_string_append_printf(shown, "\n%u:", field->tag);
        if (field->type < FIELD_NAME) {
            json_write_number(shown, "", field_get_number(field, object));
        } else if (field->type == FIELD_IDS) {
            const GArray *ids = FIELD_AT(GArray *, object, field);
            g_string_append_len(shown, ids->data, (gssize)(ids->len * sizeof(uint64_t)));
        } else {
            g_string_append(shown, FIELD_AT(const char *, object, field));
        }
    }
}

static struct record *new_record(void)
{
    return g_memdup2(&(struct record){.id = 1, .type = "echo", .executor = "io"}, sizeof(struct record));
}

static void show_record(GString *shown, const struct record *original)
{
    g_autoptr(stored_record) record = record_copy(original);
    record_write_json(shown, record, true);
    show_fields(shown, task_fields, record);
    for (uint32_t i = 0; i < record->attempt_count; i++) {
        GBytes *log = record->attempts[i].log;
        show_fields(shown, attempt_fields, &record->attempts[i]);
        json_write_number(shown, "\nlog:", log ? (int64_t)g_bytes_hash(log) : -1);
    }
}

static GBytes *recode_fields(GBytes *bytes, GString *shown)
{
    g_autoptr(stored_record) record = new_record();
    if (!codec_get_fields(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), record))
        return NULL;
    show_record(shown, record);
    GByteArray *out = g_byte_array_new();
    codec_put_fields(out, record, FIELDS_SUBMITTED | FIELDS_STATUS);
    return g_byte_array_free_to_bytes(out);
}

static GBytes *recode_attempts(GBytes *bytes, GString *shown)
{
    g_autoptr(stored_record) record = new_record();
    if (!codec_get_attempts(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), record))
        return NULL;
    show_record(shown, record);
    GByteArray *out = g_byte_array_new();
    codec_put_attempts(out, record);
    return g_byte_array_free_to_bytes(out);
}

static GBytes *recode_logs(GBytes *bytes, GString *shown)
{
    g_autoptr(stored_record) record = new_record();
    for (uint32_t number = 1; number <= 3; number++)
        record_add_attempt(record, &(struct attempt){.number = number});
    if (!codec_get_logs(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), record))
        return NULL;
    show_record(shown, record);
    GByteArray *out = g_byte_array_new();
    codec_put_logs(out, record);
    return g_byte_array_free_to_bytes(out);
}

static GBytes *recode_step(GBytes *bytes, GString *shown)
{
    struct step *step = step_decode("name", g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));
    if (!step)
        return NULL;
    struct steps *steps = NULL;
    steps_put(&steps, step);
    steps_write_json(shown, steps);
    g_autoptr(GArray) children = steps_children(steps);
    g_string_append_len(shown, children->data, (gssize)(children->len * sizeof(uint64_t)));
    g_string_append_printf(shown, "%" PRId64 " %u %" PRIu64 " %u", step->deadline, step->position,
                           step->last_child, step->retries);
    GBytes *out = step_encode(step);
    steps_unref(steps);
    return out;
}

/* Damage only cuts these short. A missing error becomes the state's name, so errors are not compared. */
static GBytes *recode_outcomes(GBytes *bytes, GString *shown)
{
    g_autoptr(GPtrArray) records = outcomes_decode(bytes);
    for (unsigned i = 0; i < records->len; i++) {
        const struct record *child = records->pdata[i];
        g_string_append_printf(shown, "%" PRIu64 " %d %u\n", child->id, child->state,
                               child->result ? g_bytes_hash(child->result) : 0);
    }
    return outcomes_encode(records);
}

static GBytes *recode_definition(GBytes *bytes, GString *shown)
{
    struct definition *definition = definition_decode(bytes);
    if (!definition)
        return NULL;
    show_fields(shown, definition_fields, definition);
    json_write_number(shown, "\npayload:", g_bytes_hash(definition->payload));
    GBytes *out = definition_encode(definition);
    definition_free(definition);
    return out;
}

static GBytes *recode_schedule_state(GBytes *bytes, GString *shown)
{
    struct schedule_state state;
    if (!state_decode(bytes, &state))
        return NULL;
    g_string_append_printf(shown, "%d %" PRId64 " %" PRId64, state.paused, state.tick_at, state.next_at);
    for (const struct run_summary *run = state.runs; run < state.runs + state.run_count; run++)
        g_string_append_printf(shown, "\n%" PRIu64 " %d %" PRId64 " %s", run->id, run->state,
                               run->finished_at, run->error ?: "");
    return state_encode(&state);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static recoder *const recoders[] = {recode_fields,   recode_attempts,   recode_logs,          recode_step,
                                        recode_outcomes, recode_definition, recode_schedule_state};
    if (!size)
        return 0;
    recoder *recode = recoders[*data % G_N_ELEMENTS(recoders)];
    g_autoptr(GString) shown = g_string_new(NULL), shown_again = g_string_new(NULL);
    g_autoptr(GBytes) input = g_bytes_new(data + 1, size - 1);
    g_autoptr(GBytes) first = recode(input, shown);
    if (first) {
        g_autoptr(GBytes) second = recode(first, shown_again);
        INVARIANT(second && g_bytes_equal(first, second) && g_string_equal(shown, shown_again));
    }
    return 0;
}
