/* A request for a task: its options, read from text by the table of fields, and its fingerprint. */
#pragma once

#include "model/field.h"
#include "model/record.h"

#define OPTION_TEXT_MAX 1024
#define FINGERPRINT_SIZE 32

/* `record` has the options as given, the context and the payload or a batch's body. Its names are not
 * interned. */
struct submission {
    struct record record;
    const char *idempotency_key;
};

/* Sets a field of a record from its option's text, which it borrows. The caller frees a FIELD_IDS. */
bool field_parse(const struct field *field, const char *text, void *object, GError **error);

/* All that the fingerprint covers but the body, which may be large enough to be hashed on another thread. */
GString *submission_options(const struct submission *submission, bool is_batch);
void submission_fingerprint(const GString *options, GBytes *body, uint8_t fingerprint[FINGERPRINT_SIZE]);
