#include "model/batch_body.h"

#include "base/error.h"
#include "base/id.h"
#include "model/json_line.h"

#define UTF8_BOM "\xEF\xBB\xBF"

bool payload_check_size(size_t size, size_t limit, GError **error)
{
    return size <= limit ||
           error_set(error, ERROR_TOO_LARGE,
                     "a payload of %zu bytes is over the limit of %zu; raise taskd.limits.payload-size", size,
                     limit);
}

static bool skip_byte_order_mark(struct span *text, GError **error)
{
    if (text->size >= 2 && (!memcmp(text->data, "\xFF\xFE", 2) || !memcmp(text->data, "\xFE\xFF", 2)))
        return error_set(error, ERROR_INVALID,
                         "the body starts with a UTF-16 byte order mark; save it as UTF-8");
    if (text->size >= strlen(UTF8_BOM) && !memcmp(text->data, UTF8_BOM, strlen(UTF8_BOM)))
        *text = (struct span){text->data + strlen(UTF8_BOM), text->size - strlen(UTF8_BOM)};
    return true;
}

struct reader {
    struct batch_body *body;
    struct batch_limits limits;
    size_t line_number;
    struct batch_slice defaults;
    char *decoded_end;
};

static bool add_payload(struct reader *reader, struct span payload, GError **error)
{
    g_array_append_val(reader->body->payloads, payload);
    return payload_check_size(payload.size, reader->limits.payload_bytes, error);
}

/* `add` gets each line that is not empty, without its end. */
static bool read_each_line(struct reader *reader, bool (*add)(struct reader *, struct span, GError **),
                           GError **error)
{
    struct span text;
    text.data = g_bytes_get_data(reader->body->defaults->payload, &text.size) ?: "";
    if (!skip_byte_order_mark(&text, error))
        return false;
    const char *at = text.data, *end = at + text.size, *first_return = memchr(at, '\r', text.size);
    if (first_return && first_return + 1 < end && !memchr(at, '\n', text.size))
        return error_set(error, ERROR_INVALID,
                         "the lines of the body end in CR alone; save it with LF or CRLF");

    for (reader->line_number = 1; at < end; reader->line_number++) {
        const char *stop = memchr(at, '\n', end - at) ?: end;
        struct span line = {at, stop - at - (stop > at && stop[-1] == '\r')};
        if (line.size && !add(reader, line, error)) {
            g_prefix_error(error, "line %zu: ", reader->line_number);
            return false;
        }
        if (reader->body->payloads->len > reader->limits.tasks)
            return error_set(error, ERROR_TOO_LARGE,
                             "the batch has more than %zu line%s; split it, or raise taskd.limits.batch-size",
                             reader->limits.tasks, PLURAL(reader->limits.tasks));
        at = stop + (stop < end);
    }
    return reader->body->payloads->len ||
           error_set(error, ERROR_INVALID, "the batch is empty; send one %s on each line of the body",
                     add == add_payload ? "payload" : "JSON object");
}

static struct reader reader_new(const struct submission *submission, struct batch_limits limits)
{
    struct batch_body *body = g_new(struct batch_body, 1);
    *body = (struct batch_body){g_array_new(false, false, sizeof(struct span)),
                                g_array_new(false, false, sizeof(struct batch_slice)),
                                .defaults = record_copy(&submission->record)};
    struct reader reader = {body, limits,
                            .defaults = {*body->defaults, .lifts_timeout = submission->lifts_timeout}};
    reader.defaults.record.payload = NULL;
    return reader;
}

struct batch_body *batch_body_read_lines(const struct submission *submission, struct batch_limits limits,
                                         GError **error)
{
    struct reader reader = reader_new(submission, limits);
    struct batch_body *body = reader.body;
    if (!read_each_line(&reader, add_payload, error)) {
        batch_body_free(body);
        return NULL;
    }
    reader.defaults.count = body->payloads->len;
    g_array_append_val(body->slices, reader.defaults);
    body->parents = body->defaults->after ? g_array_ref(body->defaults->after) : NULL;
    return body;
}

struct batch_body *batch_body_of_payloads(const struct record *options, const GPtrArray *payloads)
{
    struct reader reader = reader_new(&(struct submission){.record = *options}, (struct batch_limits){0});
    struct batch_body *body = reader.body;
    GString *all = g_string_new(NULL);
    for (unsigned i = 0; i < payloads->len; i++)
        g_string_append_len(all, g_bytes_get_data(payloads->pdata[i], NULL),
                            (gssize)g_bytes_get_size(payloads->pdata[i]));
    struct span span = {all->str, 0};
    for (unsigned i = 0; i < payloads->len; i++) {
        span = (struct span){span.data + span.size, g_bytes_get_size(payloads->pdata[i])};
        g_array_append_val(body->payloads, span);
    }
    g_bytes_unref(body->defaults->payload);
    body->defaults->payload = g_string_free_to_bytes(all);
    reader.defaults.count = payloads->len;
    g_array_append_val(body->slices, reader.defaults);
    return body;
}

/* Each id here costs the daemon a wait of its own, so there may be as many as there may be tasks. */
static bool add_parents(struct reader *reader, const GArray *ids, GError **error)
{
    struct batch_body *body = reader->body;
    body->parents = body->parents ?: g_array_new(false, false, sizeof(uint64_t));
    g_array_append_vals(body->parents, ids->data, ids->len);
    return body->slices->len == 1 || body->parents->len <= reader->limits.tasks ||
           error_set(
               error, ERROR_TOO_LARGE,
               "the lines' \"after\" come to more than %zu ids; put lines with the same \"after\" next to "
               "each other, split the batch, or raise taskd.limits.batch-size",
               reader->limits.tasks);
}

static bool add_object(struct reader *reader, struct span line, GError **error)
{
    if (json_line_is_blank(line))
        return true;
    struct batch_body *body = reader->body;
    struct batch_slice slice = reader->defaults;
    struct span payload;
    if (!json_line_read(line, &slice, &payload, &reader->decoded_end, body->id_lists, error) ||
        !add_payload(reader, payload, error))
        return false;
    struct record *record = &slice.record;
    record->inherits = record->after && record->after->len == 1 && !payload.size && !record->gather;

    struct batch_slice *last =
        body->slices->len ? &g_array_index(body->slices, struct batch_slice, body->slices->len - 1) : NULL;
    bool same_parents =
        last && last->record.inherits == record->inherits && ids_equal(last->record.after, record->after);
    if (same_parents && last->lifts_timeout == slice.lifts_timeout &&
        submission_options_equal(&last->record, record)) {
        last->count++;
        return true;
    }
    if (same_parents)
        record->after = last->record.after;
    slice.first = body->payloads->len - 1;
    slice.count = 1;
    slice.line_number = reader->line_number;
    g_array_append_val(body->slices, slice);
    return same_parents || !record->after || add_parents(reader, record->after, error);
}

struct batch_body *batch_body_read_json(const struct submission *submission, struct batch_limits limits,
                                        GError **error)
{
    struct reader reader = reader_new(submission, limits);
    struct batch_body *body = reader.body;
    body->decoded = reader.decoded_end = g_malloc(g_bytes_get_size(body->defaults->payload) + 1);
    body->id_lists = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
    if (!read_each_line(&reader, add_object, error)) {
        batch_body_free(body);
        return NULL;
    }
    if (body->parents)
        ids_sort_unique(body->parents, id_compare);
    return body;
}

void batch_body_free(struct batch_body *body)
{
    if (!body)
        return;
    g_array_unref(body->payloads);
    g_array_unref(body->slices);
    g_clear_pointer(&body->parents, g_array_unref);
    g_clear_pointer(&body->id_lists, g_ptr_array_unref);
    record_free(body->defaults);
    g_free(body->decoded);
    g_free(body);
}

size_t batch_body_find_parent(const struct batch_body *body, uint64_t id)
{
    const GArray *searched = NULL;
    FOR_SLICES (slice, body->slices) {
        const GArray *after = slice->record.after;
        for (unsigned i = 0; after && after != searched && i < after->len; i++)
            if (g_array_index(after, uint64_t, i) == id)
                return slice->line_number;
        searched = after;
    }
    return 0;
}
