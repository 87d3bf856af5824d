/* A request for a task: its options, read from text by the table of fields, and its fingerprint. */
#pragma once

#include "model/batch_body.h"
#include "model/field.h"

#define OPTION_TEXT_MAX 1024
#define FINGERPRINT_SIZE 32
#define START_GIVEN_TWICE "\"delay\" and \"at\" both set the start; give only one"

/* `record` has the options as given, the context and the payload or a batch's body. Its names are not
 * interned. */
struct submission {
    struct record record;
    const char *idempotency_key;
    bool lifts_timeout;            /* timeout=0 */
    struct batch_body *json_lines; /* a batch's body, if it is in JSON. Submitting takes it over */
};

/* NULL if there is no such submit option. */
const struct field *field_of_option(const char *option);
/* Sets a field of a record from its option's text, which it borrows. The caller frees a FIELD_IDS. */
bool field_parse(const struct field *field, const char *text, void *object, GError **error);

/* Either may be NULL. */
bool ids_equal(const GArray *a, const GArray *b);
bool submission_options_equal(const struct record *a, const struct record *b);

/* All that the fingerprint covers but the body, which may be large enough to be hashed on another thread. */
GString *submission_options(const struct submission *submission, bool is_batch);
void submission_fingerprint(const GString *options, GBytes *body, uint8_t fingerprint[FINGERPRINT_SIZE]);
