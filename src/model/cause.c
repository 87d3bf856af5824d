#include "model/cause.h"

#include <string.h>

static size_t word_length(const char *text)
{
    size_t length = 0;
    while (g_ascii_isalnum(text[length]))
        length++;
    return length;
}

static bool is_id(const char *word, size_t length)
{
    size_t digit_runs = 0, lower = 0, hex = 0, prefix = length > 2 && g_str_has_prefix(word, "0x") ? 2 : 0;
    for (size_t i = 0; i < length; i++) {
        digit_runs += g_ascii_isdigit(word[i]) && (i == 0 || !g_ascii_isdigit(word[i - 1]));
        lower += g_ascii_islower(word[i]);
        hex += g_ascii_isxdigit(word[i]);
    }
    /* A part of a UUID or of a digest may happen to have no digit. */
    if (hex == length - prefix / 2)
        return digit_runs || length == 4 || length >= 8;
    return digit_runs > 1 || (g_ascii_isdigit(*word) && length >= (lower ? 12 : 8));
}

/* Takes in a minus sign, and joins the parts of 1.5, 10:30 or a UUID. */
static void put_placeholder(GString *pattern)
{
    const char *end = pattern->str + pattern->len;
    if (pattern->len >= 2 && end[-2] == '#' && strchr(".,:-", end[-1]))
        g_string_truncate(pattern, pattern->len - 2);
    else if (pattern->len >= 1 && end[-1] == '-')
        g_string_truncate(pattern, pattern->len - 1);
    g_string_append_c(pattern, '#');
}

char *error_pattern(const char *error)
{
    GString *pattern = g_string_sized_new(strlen(error));
    for (size_t length; *error; error += length) {
        length = word_length(error);
        if (length && is_id(error, length)) {
            put_placeholder(pattern);
            continue;
        }
        length = MAX(length, 1);
        for (size_t i = 0; i < length; i++)
            if (!g_ascii_isdigit(error[i]) && error[i] != '#')
                g_string_append_c(pattern, error[i] == '_' ? ' ' : error[i]);
            else if (i == 0 || !g_ascii_isdigit(error[i - 1]))
                put_placeholder(pattern);
    }
    return g_string_free(pattern, false);
}

uint64_t cause_of(const char *type, const char *error)
{
    g_autofree char *pattern = error_pattern(error ?: "");
    g_autoptr(GChecksum) hash = g_checksum_new(G_CHECKSUM_SHA256);
    g_checksum_update(hash, (const guchar *)type, -1);
    g_checksum_update(hash, (const guchar *)"\n", 1);
    g_checksum_update(hash, (const guchar *)pattern, -1);
    uint64_t digest[4];
    g_checksum_get_digest(hash, (guint8 *)digest, &(gsize){sizeof digest});
    return GUINT64_FROM_BE(digest[0]) >> 4 | UINT64_C(1) << 60;
}

uint64_t record_cause(const struct record *record)
{
    return FAILED_STATES & 1U << record->state ? cause_of(record->type, record->error) : 0;
}
