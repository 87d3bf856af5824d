/* Numbers and byte strings as the store writes them. */
#pragma once

#include <string.h>

#include "base/base.h"

#define WIRE_NUMBER_MAX 10

/* Makes the array `size` bytes longer. Calling GLib for each small field would cost more than the field. */
static inline uint8_t *wire_reserve(GByteArray *out, size_t size)
{
    size_t start = out->len;
    g_byte_array_set_size(out, (guint)(start + size));
    return out->data + start;
}

/* Gives back what was reserved beyond `end`. */
static inline void wire_finish(GByteArray *out, const uint8_t *end)
{
    out->len = (guint)(end - out->data);
}

/* Seven bits a byte, lowest first; the top bit says that more follow. */
static inline uint8_t *wire_put_number(uint8_t *at, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        *at++ = (uint8_t)(number | 0x80);
    *at++ = (uint8_t)number;
    return at;
}

/* The sign goes into the lowest bit, so that small negative numbers stay short. */
static inline uint8_t *wire_put_signed(uint8_t *at, int64_t number)
{
    return wire_put_number(at, ((uint64_t)number << 1) ^ (uint64_t)(number >> 63));
}

/* The size plus one, then the bytes. 0 stands for NULL. */
static inline uint8_t *wire_put_bytes(uint8_t *at, const void *data, size_t size)
{
    if (!data)
        return wire_put_number(at, 0);
    return mempcpy(wire_put_number(at, size + 1), data, size);
}

static inline uint8_t *wire_put_text(uint8_t *at, const char *text)
{
    return wire_put_bytes(at, text, text ? strlen(text) : 0);
}

/* The most that wire_put_text takes. */
static inline size_t wire_text_room(const char *text)
{
    return WIRE_NUMBER_MAX + (text ? strlen(text) : 0);
}

/* Past the end it gives zeros and is marked as damaged, so that a caller checks once, at the end. */
struct wire {
    const uint8_t *at;
    const uint8_t *end;
    bool damaged;
};

static inline struct wire wire_over(const void *data, size_t size)
{
    return (struct wire){.at = data, .end = size ? (const uint8_t *)data + size : data};
}

static inline size_t wire_left(const struct wire *in)
{
    return (size_t)(in->end - in->at);
}

static inline bool wire_ended_well(const struct wire *in)
{
    return !in->damaged && in->at == in->end;
}

static inline uint64_t wire_get_number(struct wire *in)
{
    uint64_t number = 0;
    for (unsigned shift = 0; shift < 64 && in->at != in->end; shift += 7) {
        uint8_t byte = *in->at++;
        number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return number;
    }
    in->damaged = true;
    return 0;
}

static inline uint64_t wire_get_below(struct wire *in, uint64_t limit)
{
    uint64_t number = wire_get_number(in);
    if (number < limit)
        return number;
    in->damaged = true;
    return 0;
}

static inline int64_t wire_get_signed(struct wire *in)
{
    uint64_t number = wire_get_number(in);
    return (int64_t)((number >> 1) ^ (0 - (number & 1)));
}

/* Points into the input. */
static inline const void *wire_get_bytes(struct wire *in, size_t *size)
{
    uint64_t length = wire_get_number(in);
    *size = 0;
    if (length == 0)
        return NULL;
    if (length - 1 > wire_left(in)) {
        in->damaged = true;
        return NULL;
    }
    *size = length - 1;
    in->at += *size;
    return in->at - *size;
}

static inline char *wire_get_text(struct wire *in)
{
    size_t size;
    const char *text = wire_get_bytes(in, &size);
    return g_strndup(text, size);
}
