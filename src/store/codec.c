#include "store/codec.h"

#include "store/wire.h"

#define CODEC_VERSION 2
#define EXIT_CODE_KEY (1 << 2)
#define HEADING_ROOM (1 + WIRE_NUMBER_MAX)

static void put_heading(GByteArray *out, size_t count)
{
    uint8_t *at = wire_reserve(out, HEADING_ROOM);
    *at++ = CODEC_VERSION;
    wire_finish(out, wire_put_number(at, count));
}

/* Every item takes at least a byte, which bounds what damaged input can make us allocate. */
static size_t get_heading(struct wire *in)
{
    if (wire_left(in) == 0)
        return 0;
    uint64_t version = wire_get_number(in);
    if (version == 1 || version == CODEC_VERSION)
        return wire_get_below(in, wire_left(in));
    in->damaged = true;
    return 0;
}

void codec_put_attempts(GByteArray *out, const struct record *record)
{
    if (record->attempt_count == 0)
        return;
    put_heading(out, record->attempt_count);
    for (uint32_t i = 0; i < record->attempt_count; i++) {
        const struct attempt *attempt = &record->attempts[i];
        uint8_t *at = wire_reserve(out, (size_t)7 * WIRE_NUMBER_MAX + wire_text_room(attempt->thread) +
                                            wire_text_room(attempt->plugin) + wire_text_room(attempt->node) +
                                            wire_text_room(attempt->error));
        at = wire_put_number(at, attempt->number);
        at = wire_put_number(at, attempt->outcome);
        at = wire_put_number(at, (uint64_t)attempt->started_at);
        at = wire_put_signed(at, (int64_t)((uint64_t)attempt->finished_at - (uint64_t)attempt->started_at));
        at = wire_put_text(at, attempt->thread);
        at = wire_put_text(at, attempt->plugin);
        at = wire_put_text(at, attempt->node);
        at = wire_put_text(at, attempt->error);
        if (attempt->has_exit_code)
            at = wire_put_signed(wire_put_number(at, EXIT_CODE_KEY), attempt->exit_code);
        wire_finish(out, wire_put_number(at, 0));
    }
}

bool codec_get_attempts(const void *data, size_t size, struct record *record)
{
    struct wire in = wire_over(data, size);
    record->attempt_count = (uint32_t)get_heading(&in);
    record->attempts = g_new0(struct attempt, record->attempt_count);
    for (uint32_t i = 0; i < record->attempt_count; i++) {
        struct attempt *attempt = &record->attempts[i];
        attempt->number = (uint32_t)wire_get_number(&in);
        attempt->outcome = (enum outcome)wire_get_below(&in, OUTCOME_COUNT);
        attempt->started_at = (int64_t)wire_get_number(&in);
        attempt->finished_at = (int64_t)((uint64_t)attempt->started_at + (uint64_t)wire_get_signed(&in));
        attempt->thread = wire_get_text(&in);
        attempt->plugin = wire_get_text(&in);
        attempt->node = wire_get_text(&in);
        attempt->error = wire_get_text(&in);
        while (*(const uint8_t *)data > 1 && wire_get_number(&in) == EXIT_CODE_KEY) {
            attempt->has_exit_code = true;
            attempt->exit_code = (int32_t)wire_get_signed(&in);
        }
    }
    return wire_ended_well(&in);
}

static bool has_logs(const struct record *record)
{
    for (uint32_t i = 0; i < record->attempt_count; i++)
        if (record->attempts[i].log)
            return true;
    return false;
}

void codec_put_logs(GByteArray *out, const struct record *record)
{
    if (!has_logs(record))
        return;
    put_heading(out, record->attempt_count);
    for (uint32_t i = 0; i < record->attempt_count; i++) {
        size_t size = 0;
        const void *log = record->attempts[i].log ? g_bytes_get_data(record->attempts[i].log, &size) : NULL;
        wire_finish(out, wire_put_bytes(wire_reserve(out, WIRE_NUMBER_MAX + size), log, size));
    }
}

bool codec_get_logs(const void *data, size_t size, struct record *record)
{
    struct wire in = wire_over(data, size);
    size_t count = get_heading(&in);
    if (count > record->attempt_count)
        return false;
    for (size_t i = 0; i < count; i++) {
        size_t log_size;
        const void *log = wire_get_bytes(&in, &log_size);
        if (log)
            record->attempts[i].log = g_bytes_new(log, log_size);
    }
    return wire_ended_well(&in);
}

void codec_put_after(GByteArray *out, const struct record *record)
{
    if (!record->after || record->after->len == 0)
        return;
    put_heading(out, record->after->len);
    uint8_t *at = wire_reserve(out, (size_t)record->after->len * WIRE_NUMBER_MAX);
    for (guint i = 0; i < record->after->len; i++)
        at = wire_put_number(at, g_array_index(record->after, uint64_t, i));
    wire_finish(out, at);
}

bool codec_get_after(const void *data, size_t size, struct record *record)
{
    struct wire in = wire_over(data, size);
    size_t count = get_heading(&in);
    if (count > 0)
        record->after = g_array_sized_new(FALSE, FALSE, sizeof(uint64_t), (guint)count);
    for (size_t i = 0; i < count; i++) {
        uint64_t id = wire_get_number(&in);
        g_array_append_val(record->after, id);
    }
    return wire_ended_well(&in);
}
