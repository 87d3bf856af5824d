/*
 * The description of one member of a record or an attempt. The tables are in record.c, and all that copies,
 * parses, stores, shows or documents a task goes through them. A new member needs its row and nothing else.
 */
#pragma once

#include <string.h>

#include "base/base.h"

enum field_type {
    FIELD_FLAG,     /* bool */
    FIELD_INTEGER,  /* of 1, 4 or 8 bytes; an option takes 32 bits */
    FIELD_DURATION, /* int64_t milliseconds */
    FIELD_INSTANT,  /* int64_t milliseconds on the wall clock */
    FIELD_ID,       /* uint64_t */
    FIELD_CHOICE,   /* an enum, named by `choices` */
    FIELD_FRACTION, /* double; cannot be stored */
    FIELD_NAME,     /* const char *, interned for ever: for names from the configuration, not a client's */
    FIELD_TEXT,     /* char * */
    FIELD_PAIRS,    /* char *, in lines of "name=value" */
    FIELD_IDS,      /* GArray of uint64_t */
    FIELD_BYTES,    /* GBytes; the stores keep each in a column */
};

/* A member that is zero or NULL is not set: it is not stored or shown, and no fingerprint includes it. */
struct field {
    size_t offset;
    size_t size; /* 0 ends a table */
    enum field_type type;
    const char *json;    /* its name there, if it is shown */
    const char *summary; /* for OpenAPI and --help */
    const char *option;  /* the submit option that sets it, if there is one */
    const char *value;   /* what --help calls the option's value; NULL for a flag */
    unsigned tag;        /* if the codec stores it. A tag that has been released is never used for another */
    bool changes;        /* after submission, so it is stored again with each outcome */
    bool required;       /* in the JSON, even as zero */
    bool takes_duration; /* an instant's option may be a duration from now, which is read as its negative */
    size_t presence;     /* if zero is a value like any other: the offset of a bool that says it is set */
    const char *const *choices; /* ends with NULL */
};

extern const struct field task_fields[], attempt_fields[];

/* A bit for each row that is set or required. A table has at most 64. */
uint64_t fields_present(const struct field *table, const void *object);

#define FOR_FIELDS(each, table) for (const struct field *each = (table); each->size; each++)
#define FIELD_AT(type, object, field) (*(type *)(void *)((char *)(object) + (field)->offset))

static inline int64_t field_get_number(const struct field *field, const void *object)
{
    int64_t number;
    if (field->size < sizeof number)
        return field->size == 1 ? FIELD_AT(uint8_t, object, field) : FIELD_AT(int32_t, object, field);
    memcpy(&number, (const char *)object + field->offset, sizeof number);
    return number;
}

static inline void field_set_number(const struct field *field, void *object, int64_t number)
{
    if (field->size == 1)
        FIELD_AT(uint8_t, object, field) = field->type == FIELD_FLAG ? number != 0 : (uint8_t)number;
    else if (field->size == sizeof(int32_t))
        FIELD_AT(int32_t, object, field) = (int32_t)number;
    else
        FIELD_AT(int64_t, object, field) = number;
    if (field->presence)
        ((bool *)object)[field->presence] = true;
}

static inline bool field_is_set(const struct field *field, const void *object)
{
    return field->presence ? ((const bool *)object)[field->presence] : field_get_number(field, object) != 0;
}
