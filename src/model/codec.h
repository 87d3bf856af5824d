/*
 * The parts of a record that both stores keep as bytes; docs/store.md gives the format. Tagged fields that
 * this version does not know are kept with the record and written back, so a newer node's survive this one.
 */
#pragma once

#include "model/field.h"
#include "model/record.h"

enum field_group {
    FIELDS_SUBMITTED = 1, /* never change */
    FIELDS_STATUS = 2,    /* rewritten by each outcome and retry */
};

/* These append, and an empty part takes no bytes. Logs are apart so that most reads can leave them on disk.
 */
void codec_put_fields(GByteArray *out, const struct record *record, enum field_group groups);
void codec_put_attempts(GByteArray *out, const struct record *record);
void codec_put_logs(GByteArray *out, const struct record *record);

/* The tagged fields of any other object, by its table. Those that the table lacks are dropped. */
void codec_put_object(GByteArray *out, const struct field *table, const void *object);
bool codec_get_object(const void *data, size_t size, const struct field *table, void *object);

/* These return false for damaged bytes. Fields that the bytes lack stay as they are; logs need attempts. */
bool codec_get_fields(const void *data, size_t size, struct record *record);
bool codec_get_attempts(const void *data, size_t size, struct record *record);
bool codec_get_logs(const void *data, size_t size, struct record *record);
