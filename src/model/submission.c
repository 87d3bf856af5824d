#include "model/submission.h"

#include <gnutls/crypto.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "base/units.h"
#include "model/codec.h"

/* Options up to this tag are older than the table, and have their fixed places in a fingerprint. */
#define LAST_FIXED_TAG 11

static bool parse_ids(const char *option, const char *text, GArray **ids, GError **error)
{
    *ids = g_array_new(false, false, sizeof(uint64_t));
    g_auto(GStrv) items = g_strsplit(text, ",", -1);
    for (char **item = items; *item; item++) {
        uint64_t id = id_parse(g_strstrip(*item));
        if (!**item)
            return error_set(error, ERROR_INVALID, "%s=%s: an id is empty; write %s=ID,ID", option, text,
                             option);
        if (!id)
            return error_set(error, ERROR_NOT_FOUND, "%s: there is no task or batch %s; check the id", option,
                             *item);
        g_array_append_val(*ids, id);
    }
    return true;
}

/* No duration starts like 2030-01-31 or 20300131T. */
static bool looks_like_instant(const char *text)
{
    size_t digits = strspn(text, G_CSET_DIGITS);
    return (digits == 4 && text[4] == '-') || (digits == 8 && text[8] == 'T');
}

static bool parse_duration_from_now(const char *given, int64_t *negative_ms, GError **error)
{
    int64_t ms;
    if (!duration_parse(given, BARE_ONLY_ZERO, &ms, NULL) || ms <= 0)
        return error_set(
            error, ERROR_INVALID,
            "give a duration above zero, such as 10m, or an instant, such as 2030-01-31T18:00:00Z");
    *negative_ms = -ms;
    return true;
}

/* In a query, a plus sign that was not escaped arrives as a blank. */
static bool parse_number(const struct field *field, const char *given, int64_t *number, GError **error)
{
    if (field->type == FIELD_DURATION)
        return duration_parse(given, BARE_ONLY_ZERO, number, error);
    if (field->type == FIELD_INTEGER)
        return g_ascii_string_to_signed(given + (*given == ' '), 10, INT32_MIN, INT32_MAX, number, NULL) ||
               error_set(error, ERROR_INVALID, "give a whole number from %d to %d", INT32_MIN, INT32_MAX);
    if (field->takes_duration && !looks_like_instant(given))
        return parse_duration_from_now(given, number, error);
    if (field->type == FIELD_INSTANT) {
        g_autofree char *text = g_strdup(given);
        char *blank = strrchr(text, ' ');
        if (blank && memchr(text, ':', (size_t)(blank - text)))
            *blank = '+';
        if (!instant_parse(text, number, error))
            return false;
        *number = field->takes_duration ? MAX(*number, 1) : *number;
        return true;
    }
    INVARIANT(field->type == FIELD_CHOICE || field->type == FIELD_FLAG);
    const char *const *choices = field->choices ?: (const char *const[]){"false", "true", NULL};
    for (*number = 0; choices[*number]; ++*number)
        if (g_ascii_strcasecmp(given, choices[*number]) == 0)
            return true;
    g_autofree char *listed = g_strjoinv(", ", (char **)choices);
    return error_set(error, ERROR_INVALID, "choose among %s", listed);
}

const struct field *field_of_option(const char *option)
{
    FOR_FIELDS (field, task_fields)
        if (g_strcmp0(field->option, option) == 0)
            return field;
    return NULL;
}

bool field_parse(const struct field *field, const char *text, void *object, GError **error)
{
    int64_t number = 0;
    if (field->type == FIELD_IDS)
        return parse_ids(field->option, text, &FIELD_AT(GArray *, object, field), error);
    if (field->type >= FIELD_NAME) {
        FIELD_AT(const char *, object, field) = text;
        return strlen(text) <= OPTION_TEXT_MAX ||
               error_set(error, ERROR_INVALID, "the option \"%s\" is longer than %d bytes; shorten it",
                         field->option, OPTION_TEXT_MAX);
    }
    if (!parse_number(field, text, &number, error)) {
        g_prefix_error(error, "%s=%s: ", field->option, text);
        return false;
    }
    field_set_number(field, object, number);
    return true;
}

bool ids_equal(const GArray *a, const GArray *b)
{
    return a == b || (a && b && a->len == b->len && !memcmp(a->data, b->data, a->len * sizeof(uint64_t)));
}

static bool field_equal(const struct field *field, const struct record *a, const struct record *b)
{
    if (field->type == FIELD_IDS)
        return ids_equal(FIELD_AT(GArray *, a, field), FIELD_AT(GArray *, b, field));
    if (field->type >= FIELD_NAME)
        return g_strcmp0(FIELD_AT(char *, a, field), FIELD_AT(char *, b, field)) == 0;
    return field_get_number(field, a) == field_get_number(field, b) &&
           field_is_set(field, a) == field_is_set(field, b);
}

bool submission_options_equal(const struct record *a, const struct record *b)
{
    FOR_FIELDS (field, task_fields)
        if (field->option && !field_equal(field, a, b))
            return false;
    return true;
}

/* Stored fingerprints must keep matching, so an option that is not given adds nothing to this text. */
GString *submission_options(const struct submission *submission, bool is_batch)
{
    const struct record *record = &submission->record;
    struct record newer = {0};
    FOR_FIELDS (field, task_fields)
        if (field->option && field->tag > LAST_FIXED_TAG)
            memcpy(&FIELD_AT(char, &newer, field), &FIELD_AT(char, record, field), field->size);
    g_autoptr(GByteArray) encoded = g_byte_array_new();
    codec_put_fields(encoded, &newer, FIELDS_SUBMITTED | FIELDS_STATUS);

    GString *text = g_string_new_len((const char *)encoded->data, encoded->len);
    g_string_append_printf(text, "%d %s %s %s %d %" G_GINT64_FORMAT " %" G_GINT64_FORMAT " %" G_GINT64_FORMAT,
                           submission->json_lines ? 2 : is_batch, record->type ?: "", record->then ?: "",
                           record->on_failure ?: "", record->priority, record->timeout_ms, record->delay_ms,
                           record->due_at);
    for (unsigned i = 0; record->after && i < record->after->len; i++)
        g_string_append_printf(text, " %" G_GUINT64_FORMAT, g_array_index(record->after, uint64_t, i));
    g_string_append_printf(text, "\n%s\n%s", record->executor ?: "", record->key ?: "");
    return text;
}

void submission_fingerprint(const GString *options, GBytes *body, uint8_t fingerprint[FINGERPRINT_SIZE])
{
    /* Several times as fast as GLib's. */
    gnutls_hash_hd_t hash;
    INVARIANT(gnutls_hash_init(&hash, GNUTLS_DIG_SHA256) == GNUTLS_E_SUCCESS);
    gnutls_hash(hash, options->str, options->len + 1);
    gnutls_hash(hash, g_bytes_get_data(body, NULL), g_bytes_get_size(body));
    gnutls_hash_deinit(hash, fingerprint);
}
