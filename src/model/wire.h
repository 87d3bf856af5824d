/* Numbers and strings as the codec writes them. */
#pragma once

#include <string.h>

#include "base/base.h"

#define WIRE_NUMBER_MAX 10

/* Seven bits a byte, lowest first; the top bit says that more follow. */
static inline void wire_put_number(GByteArray *out, uint64_t number)
{
    uint8_t bytes[WIRE_NUMBER_MAX], *at = bytes;
    for (; number >= 0x80; number >>= 7)
        *at++ = (uint8_t)(number | 0x80);
    *at++ = (uint8_t)number;
    g_byte_array_append(out, bytes, (guint)(at - bytes));
}

/* The sign goes into the lowest bit, so that small negative numbers stay short. */
static inline void wire_put_signed(GByteArray *out, int64_t number)
{
    wire_put_number(out, ((uint64_t)number << 1) ^ (uint64_t)(number >> 63));
}

/* The size plus one, then the bytes. 0 stands for NULL. */
static inline void wire_put_bytes(GByteArray *out, const void *data, size_t size)
{
    wire_put_number(out, data ? size + 1 : 0);
    if (size)
        g_byte_array_append(out, data, (guint)size);
}

static inline void wire_put_text(GByteArray *out, const char *text)
{
    wire_put_bytes(out, text, text ? strlen(text) : 0);
}

/* A read that fails gives zero, skips to the end and sets `damaged`, so that a caller checks only once. */
struct wire {
    const uint8_t *at;
    const uint8_t *end;
    bool damaged;
};

static inline struct wire wire_over(const void *data, size_t size)
{
    return (struct wire){.at = data, .end = size ? (const uint8_t *)data + size : data};
}

static inline bool wire_ended_well(const struct wire *in)
{
    return !in->damaged && in->at == in->end;
}

static inline uint64_t wire_fail(struct wire *in)
{
    *in = (struct wire){in->end, in->end, .damaged = true};
    return 0;
}

static inline uint64_t wire_get_number(struct wire *in)
{
    uint64_t number = 0;
    for (unsigned shift = 0; shift < 64 && in->at != in->end; shift += 7) {
        number |= (uint64_t)(*in->at & 0x7f) << shift;
        if (*in->at++ < 0x80)
            return number;
    }
    return wire_fail(in);
}

static inline uint64_t wire_get_below(struct wire *in, uint64_t limit)
{
    uint64_t number = wire_get_number(in);
    return number < limit ? number : wire_fail(in);
}

static inline int64_t wire_get_signed(struct wire *in)
{
    uint64_t number = wire_get_number(in);
    return (int64_t)((number >> 1) ^ (0 - (number & 1)));
}

/* A part of the input, whose `at` is NULL if the string is. */
static inline struct wire wire_get_string(struct wire *in)
{
    uint64_t length = wire_get_number(in);
    if (length > (uint64_t)(in->end - in->at) + 1)
        length = wire_fail(in);
    if (length == 0)
        return (struct wire){0};
    in->at += length - 1;
    return wire_over(in->at - (length - 1), length - 1);
}

static inline char *wire_get_text(struct wire *in)
{
    struct wire text = wire_get_string(in);
    return g_strndup((const char *)text.at, (size_t)(text.end - text.at));
}

static inline const char *wire_get_name(struct wire *in)
{
    g_autofree char *text = wire_get_text(in);
    return g_intern_string(text);
}
