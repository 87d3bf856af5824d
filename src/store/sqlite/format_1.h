/*
 * Rows of format 1 have their tagged fields in two columns of packed bytes. They are converted as they are
 * read, so that the migration takes no time and no room, however large the store is.
 */
#pragma once

#include "model/record.h"
#include "model/wire.h"

static inline bool format_1_get_extras(const void *data, size_t size, struct record *record)
{
    struct wire in = wire_over(data, size);
    record->timeout_ms = (int64_t)wire_get_number(&in);
    record->parent = wire_get_number(&in);
    record->depth = (uint8_t)wire_get_number(&in);
    record->inherits = wire_get_number(&in) != 0;
    record->then = wire_get_name(&in);
    record->on_failure = wire_get_name(&in);
    record->key = wire_get_text(&in);
    record->context = wire_get_text(&in);
    return wire_ended_well(&in);
}

static inline bool format_1_get_after(const void *data, size_t size, struct record *record)
{
    struct wire in = wire_over(data, size);
    record->after = g_array_new(false, false, sizeof(uint64_t));
    for (uint64_t count = wire_get_number(&in) == 1 ? wire_get_below(&in, size) : 0; count > 0; count--)
        g_array_append_vals(record->after, &(uint64_t){wire_get_number(&in)}, 1);
    return wire_ended_well(&in);
}
