#include "store/postgres/steps.h"

#include <inttypes.h>
#include <string.h>

#include "model/wait_reason.h"

/* Up to `data`, which it leaves open. */
static void begin_step(struct pack *pack, const struct database *database, int write, const char *kind,
                       uint64_t id, int64_t number, uint64_t other_id, const char *id_list)
{
    g_autofree char *other = other_id ? g_strdup_printf("%" PRIu64, other_id) : NULL;
    pack_begin_row(pack, database->row_types[ROW_STEP]);
    pack_int(pack, write);
    pack_text(pack, kind);
    pack_bigint(pack, (int64_t)id);
    pack_bigint(pack, number);
    pack_begin_array(pack, OID_TEXT);
    pack_text(pack, other);
    pack_text(pack, id_list);
    pack_end(pack);
    pack_begin_array(pack, OID_BYTEA);
}

static void end_step(struct pack *pack, const struct database *database)
{
    pack_end(pack);
    pack_null(pack, database->row_types[ROW_OUTCOME]);
    pack_end(pack);
}

/* As the text of an array, or NULL. */
static char *list_children(const struct step *step)
{
    if (!step_has_children(step))
        return NULL;
    g_autoptr(GArray) ids = step_children(step);
    GString *text = g_string_new("{");
    for (unsigned i = 0; i < ids->len; i++)
        g_string_append_printf(text, "%s%" PRIu64, i ? "," : "", g_array_index(ids, uint64_t, i));
    return g_string_free(g_string_append_c(text, '}'), false);
}

/* `number` is the fence, `texts` has the last child and the children, and `data` the name, head and value. */
static void pack_step(struct pack *pack, const struct database *database, int write,
                      const struct record *record, const struct step *step, bool with_children)
{
    g_autofree char *children = with_children ? list_children(step) : NULL;
    g_autoptr(GBytes) head = step_encode(step);
    begin_step(pack, database, write, "checkpoint", record->id, (int64_t)record->fence, step->last_child,
               children);
    pack_string_as_data(pack, step->name);
    pack_bytes(pack, head);
    pack_bytes(pack, step->value);
    end_step(pack, database);
}

/* A step has its children from when it is first stored. */
void pack_checkpoint(struct pack *pack, const struct database *database, int write,
                     const struct record *record, const struct step *step)
{
    pack_step(pack, database, write, record, step, !steps_find(record->steps, step->name));
}

/* `number` is the cause of the wait, or 0 once it is over; `texts` has the batch, and `data` the signal. */
void pack_suspension(struct pack *pack, const struct database *database, int write,
                     const struct record *record)
{
    begin_step(pack, database, write, "suspend", record->id,
               record_is_suspended(record) ? wait_reason_of_suspension(record).cause : 0,
               record->suspended_batch, NULL);
    pack_string_as_data(pack, record->suspended_kind == STEP_SIGNAL ? record->suspended_in : NULL);
    end_step(pack, database);
}

void pack_signal(struct pack *pack, const struct database *database, int write, uint64_t id,
                 const struct step *signal)
{
    g_autoptr(GBytes) value = signal->value ? g_bytes_ref(signal->value) : bytes_new_empty();
    begin_step(pack, database, write, "signal", id, 0, 0, NULL);
    pack_string_as_data(pack, signal->name);
    pack_bytes(pack, value);
    end_step(pack, database);
}

/* As taskd.framed writes it. */
static bool take_frame(struct span *rest, struct span *frame)
{
    int32_t size;
    if (rest->size < sizeof size)
        return false;
    memcpy(&size, rest->data, sizeof size);
    size = GINT32_FROM_BE(size);
    *frame = (struct span){size < 0 ? NULL : rest->data + sizeof size, (size_t)MAX(size, 0)};
    if (frame->size > rest->size - sizeof size)
        return false;
    *rest = (struct span){rest->data + sizeof size + frame->size, rest->size - sizeof size - frame->size};
    return true;
}

bool steps_from_cell(struct row row, int column, struct steps **steps)
{
    struct span rest = {cell_data(row, column), cell_size(row, column)}, name, head, value;
    while (rest.size) {
        if (!take_frame(&rest, &name) || !take_frame(&rest, &head) || !take_frame(&rest, &value))
            return false;
        g_autofree char *text = g_strndup(name.data, name.size);
        struct step *step = step_decode(text, head.data, head.size);
        if (!step)
            return false;
        step->value = value.data ? g_bytes_new(value.data, value.size) : NULL;
        steps_put(steps, step);
    }
    return true;
}

bool import_steps(struct link *link, const struct record *record, GError **error)
{
    const struct database *database = link->database;
    g_autoptr(GPtrArray) steps = steps_in_order(record->steps);
    g_autoptr(GPtrArray) signals = steps_in_order(record->signals);
    AUTO_PACK arguments = {0};
    pack_begin_array(&arguments, database->row_types[ROW_STEP]);
    for (unsigned i = 0; i < steps->len; i++)
        pack_step(&arguments, database, 0, record, steps->pdata[i], record->state != STATE_SUCCEEDED);
    for (unsigned i = 0; i < signals->len; i++)
        pack_signal(&arguments, database, 0, record->id, signals->pdata[i]);
    if (record->suspended_in)
        pack_suspension(&arguments, database, 0, record);
    pack_end(&arguments);
    return link_do(link, "SELECT taskd.copy_workflow($1)", &arguments, error);
}
