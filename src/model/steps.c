#include "model/steps.h"

#include "base/error.h"
#include "base/id.h"
#include "model/codec.h"
#include "model/json.h"
#include "model/wire.h"

static const char *const kind_names[] = {"step", "sleep", "signal", "map", NULL};

#define STEP_FIELD(name, type, ...)                                                              \
    {                                                                                            \
        offsetof(struct step, name), sizeof(((struct step *)0)->name), FIELD_##type, __VA_ARGS__ \
    }

/* The last tag in use is 10. */
static const struct field step_fields[] = {
    STEP_FIELD(name, TEXT, "name", .required = true),
    STEP_FIELD(finished_at, INSTANT, "finishedAt", .tag = 1),
    STEP_FIELD(kind, CHOICE, "kind", .tag = 2, .required = true, .choices = kind_names),
    STEP_FIELD(batch, ID, "batch", .tag = 3),
    STEP_FIELD(timed_out, FLAG, "timedOut", .tag = 4),
    STEP_FIELD(deadline, INSTANT, .tag = 5),
    STEP_FIELD(position, INTEGER, .tag = 6),
    STEP_FIELD(count, INTEGER, .tag = 7),
    STEP_FIELD(children, IDS, .tag = 8),
    STEP_FIELD(last_child, ID, .tag = 9),
    STEP_FIELD(retries, INTEGER, .tag = 10),
    {0},
};

struct step *step_copy(const struct step *step)
{
    struct step *copy = g_memdup2(step, sizeof *step);
    copy->name = g_strdup(step->name);
    copy->children = step->children ? g_array_ref(step->children) : NULL;
    copy->value = step->value ? g_bytes_ref(step->value) : NULL;
    return copy;
}

void step_free(struct step *step)
{
    if (!step)
        return;
    g_free(step->name);
    g_clear_pointer(&step->children, g_array_unref);
    g_bytes_unref(step->value);
    g_free(step);
}

const char *step_kind_name(enum step_kind kind)
{
    return kind <= STEP_MAP ? kind_names[kind] : "step of a newer release";
}

bool step_check_name(const char *name, GError **error)
{
    bool fits = *name && strnlen(name, STEP_NAME_MAX + 1) <= STEP_NAME_MAX && g_utf8_validate(name, -1, NULL);
    for (const char *at = name; fits && *at; at = g_utf8_next_char(at))
        fits = !g_unichar_iscntrl(g_utf8_get_char(at));
    return fits || error_set(error, ERROR_INVALID,
                             "the name of a step or signal must be 1 to %d bytes of UTF-8 without control "
                             "characters",
                             STEP_NAME_MAX);
}

bool step_has_children(const struct step *step)
{
    return step->batch || step->children;
}

static void step_add_children(const struct step *step, GArray *ids)
{
    if (step->children)
        g_array_append_vals(ids, step->children->data, step->children->len);
    for (uint64_t i = 1; step->batch && i <= step->count; i++)
        g_array_append_vals(ids, &(uint64_t){step->batch + i * ID_STEP}, 1);
}

GArray *step_children(const struct step *step)
{
    GArray *ids = g_array_new(false, false, sizeof(uint64_t));
    step_add_children(step, ids);
    return ids;
}

GBytes *step_encode(const struct step *step)
{
    GByteArray *out = g_byte_array_sized_new(WIRE_NUMBER_MAX);
    codec_put_object(out, step_fields, step);
    return g_byte_array_free_to_bytes(out);
}

struct step *step_decode(const char *name, const void *data, size_t size)
{
    g_autoptr(owned_step) step = g_new0(struct step, 1);
    step->name = g_strdup(name);
    bool sound = name && codec_get_object(data, size, step_fields, step) && step->count <= STEP_CHILDREN_MAX;
    return sound ? g_steal_pointer(&step) : NULL;
}

void steps_clear(void *steps)
{
    g_tree_unref(((struct steps *)steps)->by_name);
}

size_t step_value_size(const struct step *step)
{
    return step && step->value ? g_bytes_get_size(step->value) : 0;
}

void steps_put(struct steps **steps, struct step *step)
{
    if (!*steps) {
        *steps = g_atomic_rc_box_new0(struct steps);
        (*steps)->by_name = text_tree_new(NULL, (GDestroyNotify)step_free);
    }
    struct steps *set = *steps;
    set->bytes = set->bytes - step_value_size(steps_find(set, step->name)) + step_value_size(step);
    set->last_position = MAX(set->last_position, step->position);
    set->last_child = MAX(set->last_child, step->last_child);
    set->has_children |= step_has_children(step);
    g_tree_replace(set->by_name, step->name, step);
}

const struct step *steps_find(const struct steps *steps, const char *name)
{
    return steps ? g_tree_lookup(steps->by_name, name) : NULL;
}

size_t steps_count(const struct steps *steps)
{
    return steps ? (size_t)g_tree_nnodes(steps->by_name) : 0;
}

static int compare_positions(const void *a, const void *b)
{
    return COMPARE((*(struct step *const *)a)->position, (*(struct step *const *)b)->position);
}

GPtrArray *steps_in_order(const struct steps *steps)
{
    GPtrArray *list = g_ptr_array_sized_new(steps_count(steps));
    for (GTreeNode *node = steps ? g_tree_node_first(steps->by_name) : NULL; node;
         node = g_tree_node_next(node))
        g_ptr_array_add(list, g_tree_node_value(node));
    g_ptr_array_sort(list, compare_positions);
    return list;
}

GArray *steps_children(const struct steps *steps)
{
    GArray *ids = g_array_new(false, false, sizeof(uint64_t));
    g_autoptr(GPtrArray) list = steps_in_order(steps && steps->has_children ? steps : NULL);
    for (unsigned i = 0; i < list->len; i++)
        step_add_children(list->pdata[i], ids);
    return ids;
}

void steps_write_json(GString *out, const struct steps *steps)
{
    g_autoptr(GPtrArray) list = steps_in_order(steps);
    size_t start = out->len;
    for (unsigned i = 0; i < list->len; i++) {
        const struct step *step = list->pdata[i];
        if (!step->finished_at)
            continue;
        g_string_append(out, out->len == start ? ",\"steps\":[" : ",");
        object_write_json(out, step_fields, step);
        g_string_append_c(out, '}');
    }
    if (out->len > start)
        g_string_append_c(out, ']');
}

GBytes *outcomes_encode(const GPtrArray *records)
{
    GByteArray *out = g_byte_array_sized_new(WIRE_NUMBER_MAX);
    for (unsigned i = 0; i < records->len; i++) {
        const struct record *child = records->pdata[i];
        size_t size = 0;
        const void *result = child->result ? g_bytes_get_data(child->result, &size) : NULL;
        wire_put_number(out, child->id);
        wire_put_number(out, child->state);
        if (child->state == STATE_SUCCEEDED)
            wire_put_bytes(out, result ?: "", size);
        else
            wire_put_text(out, child->error ?: state_name(child->state));
    }
    return g_byte_array_free_to_bytes(out);
}

GPtrArray *outcomes_decode(GBytes *value)
{
    GPtrArray *records = record_array_new();
    struct wire in = wire_over(g_bytes_get_data(value, NULL), g_bytes_get_size(value));
    while (in.at != in.end) {
        struct record *child = g_new0(struct record, 1);
        child->id = wire_get_number(&in);
        child->state = (enum task_state)wire_get_below(&in, STATE_COUNT);
        if (child->state == STATE_SUCCEEDED) {
            struct wire result = wire_get_string(&in);
            child->result = g_bytes_new(result.at, (size_t)(result.end - result.at));
        } else {
            child->error = wire_get_text(&in);
        }
        g_ptr_array_add(records, child);
    }
    return records;
}
