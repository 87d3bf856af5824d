/* Java's .properties format, in UTF-8, with Spring's `#---` between documents. */
#include "config/source.h"

#include <string.h>

#define BLANKS " \t\f"

struct scanner {
    struct reading *reading;
    const char *path;
    const char *at;
    unsigned line;
};

static const char *skip_blanks(const char *at)
{
    return at + strspn(at, BLANKS);
}

static bool ends_line(char c)
{
    return c == '\0' || c == '\n' || c == '\r';
}

static void next_line(struct scanner *scanner)
{
    scanner->at += strcspn(scanner->at, "\r\n");
    scanner->at += *scanner->at == '\r';
    scanner->at += *scanner->at == '\n';
    scanner->line++;
}

/* Joins continued lines and leaves the other escapes. Blanks at the end of a line are never meant. */
static char *read_logical_line(struct scanner *scanner)
{
    GString *text = g_string_new(NULL);
    for (bool continued = true; continued; next_line(scanner)) {
        const char *at = skip_blanks(scanner->at);
        size_t kept = text->len;
        continued = false;
        for (; !ends_line(*at); at++) {
            if (*at == '\\' && ends_line(at[1])) {
                continued = true;
                break;
            }
            bool escaped = *at == '\\';
            if (escaped)
                g_string_append_c(text, *at++);
            g_string_append_c(text, *at);
            if (escaped || !strchr(BLANKS, *at))
                kept = text->len;
        }
        if (!continued)
            g_string_truncate(text, kept);
    }
    return g_string_free(text, false);
}

/* A run of \uXXXX is UTF-16, so that a pair of surrogates gives one character. */
static bool append_unicode(const char **at, GString *text)
{
    g_autoptr(GArray) units = g_array_new(true, false, sizeof(gunichar2));
    for (; (*at)[0] == '\\' && (*at)[1] == 'u'; *at += 6) {
        gunichar2 unit = 0;
        for (int i = 2; i < 6; i++) {
            if (!g_ascii_isxdigit((*at)[i]))
                return false;
            unit = (gunichar2)(unit << 4 | g_ascii_xdigit_value((*at)[i]));
        }
        if (!unit)
            return false;
        g_array_append_val(units, unit);
    }
    g_autofree char *utf8 = g_utf16_to_utf8((gunichar2 *)(void *)units->data, -1, NULL, NULL, NULL);
    if (utf8)
        g_string_append(text, utf8);
    return utf8;
}

/* Reads up to one of `stops`. NULL for a bad \u. */
static char *unescape(const char **at, const char *stops)
{
    static const char letters[] = "tnrf";
    g_autoptr(GString) text = g_string_new(NULL);
    while (!strchr(stops, **at)) {
        if (**at != '\\') {
            g_string_append_c(text, *(*at)++);
        } else if ((*at)[1] == 'u') {
            if (!append_unicode(at, text))
                return NULL;
        } else {
            const char *letter = strchr(letters, (*at)[1]);
            g_string_append_c(text, letter ? "\t\n\r\f"[letter - letters] : (*at)[1]);
            *at += 2;
        }
    }
    return g_string_free(g_steal_pointer(&text), false);
}

static void read_property(struct scanner *scanner, struct config_source *source)
{
    g_autofree char *origin =
        g_strdup_printf("%s:%u:%zu", scanner->path, scanner->line, strspn(scanner->at, BLANKS) + 1);
    g_autofree char *line = read_logical_line(scanner);
    if (g_str_has_suffix(line, "\\ ") || g_str_has_suffix(line, "\\\t"))
        report_warning(scanner->reading, origin, NULL,
                       "a blank follows the last backslash, so the next line is not joined; remove it, or "
                       "write \\u0020 for a blank");
    const char *at = line;
    g_autofree char *key = unescape(&at, "=:" BLANKS);
    at = skip_blanks(at);
    if (*at == '=' || *at == ':')
        at = skip_blanks(at + 1);
    g_autofree char *value = key ? unescape(&at, "") : NULL;
    if (!value)
        report_error(
            scanner->reading, origin, key,
            "\\u is not followed by the four hexadecimal digits of a character; write \\\\ for a backslash");
    else if (*key)
        source_add(scanner->reading, source, key, value, origin);
}

/* Next to a comment with the same marker, the dashes are only a part of that comment. */
static bool at_separator(const struct scanner *scanner, char marker_above)
{
    const char *at = scanner->at;
    if (*at == marker_above || !strchr("#!", *at) || strncmp(at + 1, "---", 3) != 0 ||
        !ends_line(*skip_blanks(at + 4)))
        return false;
    return at[4 + strspn(at + 4, BLANKS "\r\n")] != *at;
}

void read_properties(struct reading *reading, const char *path, const char *text, GPtrArray *documents)
{
    struct scanner scanner = {reading, path, text, 1};
    struct config_source *source = NULL;
    char marker_above = 0;
    while (*scanner.at && !reading->exhausted) {
        char first = *skip_blanks(scanner.at);
        bool comment = first == '#' || first == '!';
        if (at_separator(&scanner, marker_above))
            source = NULL;
        marker_above = comment ? first : '\0';
        if (comment || ends_line(first)) {
            next_line(&scanner);
            continue;
        }
        if (!source) {
            source = source_new(reading, SOURCE_FILE, path);
            g_ptr_array_add(documents, source);
        }
        read_property(&scanner, source);
    }
}
