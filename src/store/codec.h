/*
 * The parts of a record that both back ends keep as bytes; docs/store.md gives the format. A part that is
 * empty takes no bytes at all, and any other starts with its version.
 */
#pragma once

#include "store/record.h"

/* These append. Logs are apart from their attempts so that most reads can leave them on disk. */
void codec_put_attempts(GByteArray *out, const struct record *record);
void codec_put_logs(GByteArray *out, const struct record *record);
void codec_put_after(GByteArray *out, const struct record *record);

/* These fill in a record that lacks the part. They return false for damaged bytes; free the record then. */
bool codec_get_attempts(const void *data, size_t size, struct record *record);
/* After the attempts. */
bool codec_get_logs(const void *data, size_t size, struct record *record);
bool codec_get_after(const void *data, size_t size, struct record *record);
