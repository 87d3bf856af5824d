#include "base/units.h"

#include "base/error.h"

#include <string.h>

#define SECOND INT64_C(1000)
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)
#define LONGEST_MS (36525 * DAY)
#define LARGEST_BYTES (INT64_C(1) << 60)
#define NANOS_PER_MS 1000000
#define NANOS(ms) ((ms)*NANOS_PER_MS)

/* Amounts are counted in billionths of their unit, so that "0.1s" is exact. */
__extension__ typedef __int128 billionths;
#define BILLION 1000000000
/* Past every limit in the smallest unit, yet small enough to multiply by the largest. */
#define SATURATED ((billionths)LONGEST_MS * NANOS_PER_MS * 2)

struct unit {
    const char *names; /* each followed by a blank; the first is the one that is printed */
    int64_t size;
};

static const struct unit time_units[] = {
    {"d day days ", NANOS(DAY)},
    {"h hr hrs hour hours ", NANOS(HOUR)},
    {"m min mins minute minutes ", NANOS(MINUTE)},
    {"s sec secs second seconds ", NANOS(SECOND)},
    {"ms msec millis millisecond milliseconds ", NANOS_PER_MS},
    {"us ", 1000},
    {"ns ", 1},
    {NULL, 0},
};

static const struct unit size_units[] = {
    {"TB TiB ", INT64_C(1) << 40}, {"GB GiB ", 1 << 30}, {"MB MiB ", 1 << 20},
    {"KB KiB ", 1 << 10},          {"B byte bytes ", 1}, {NULL, 0},
};

static void skip_blanks(const char **at)
{
    while (g_unichar_isspace(g_utf8_get_char_validated(*at, -1)))
        *at = g_utf8_next_char(*at);
}

static int read_sign(const char **at)
{
    if (**at != '+' && **at != '-')
        return 1;
    return *(*at)++ == '-' ? -1 : 1;
}

/* `points` are the characters that may start a fraction. */
static bool read_amount(const char **at, const char *points, billionths *amount)
{
    if (!g_ascii_isdigit(**at))
        return false;
    billionths whole = 0;
    for (; g_ascii_isdigit(**at) || (**at == '_' && g_ascii_isdigit((*at)[1])); ++*at)
        if (**at != '_')
            whole = MIN(whole * 10 + (**at - '0'), SATURATED);
    *amount = whole * BILLION;
    if (**at && strchr(points, **at) && g_ascii_isdigit((*at)[1]))
        for (int weight = BILLION; g_ascii_isdigit(*++*at);) {
            weight /= 10;
            *amount += (billionths)(**at - '0') * weight;
        }
    return true;
}

static billionths scale(billionths amount, const struct unit *unit)
{
    return amount / BILLION * unit->size + amount % BILLION * unit->size / BILLION;
}

static const struct unit *read_unit(const char **at, const struct unit *units)
{
    size_t length = 0;
    skip_blanks(at);
    while (g_ascii_isalpha((*at)[length]))
        length++;
    for (const struct unit *unit = units; unit->names; unit++)
        for (const char *name = unit->names; *name; name = strchr(name, ' ') + 1)
            if (strcspn(name, " ") == length && g_ascii_strncasecmp(name, *at, length) == 0) {
                *at += length;
                skip_blanks(at);
                return unit;
            }
    return NULL;
}

static bool read_bare(const char *at, billionths *number)
{
    if (!read_amount(&at, "", number))
        return false;
    *number /= BILLION;
    skip_blanks(&at);
    return !*at;
}

/* "1h30m": each unit at most once, largest first. */
static bool read_parts(const char *at, billionths *nanos)
{
    const struct unit *allowed = time_units;
    do {
        billionths amount;
        const struct unit *unit = read_amount(&at, ".", &amount) ? read_unit(&at, allowed) : NULL;
        if (!unit)
            return false;
        *nanos += scale(amount, unit);
        allowed = unit + 1;
    } while (*at);
    return true;
}

/* What follows the P of PnDTnHnMn.nS. */
static bool read_iso(const char *at, billionths *nanos)
{
    bool complete = false;
    for (const struct unit *unit = time_units; unit->size >= SECOND * NANOS_PER_MS; unit++) {
        char letter = unit->names[0];
        if (letter == 'h') {
            if (g_ascii_tolower(*at) != 't')
                break;
            at++;
            complete = false;
        }
        const char *part = at;
        int sign = read_sign(&part);
        billionths amount;
        if (read_amount(&part, letter == 's' ? ".," : "", &amount) && g_ascii_tolower(*part) == letter) {
            *nanos += sign * scale(amount, unit);
            at = part + 1;
            complete = true;
        }
    }
    skip_blanks(&at);
    return complete && !*at;
}

bool duration_parse(const char *text, enum bare_number bare, int64_t *ms, GError **error)
{
    const char *at = text;
    skip_blanks(&at);
    int sign = read_sign(&at);
    billionths number;
    billionths nanos = 0;
    bool is_bare = read_bare(at, &number);
    if (is_bare)
        nanos = number * NANOS_PER_MS;
    else if (!(g_ascii_tolower(*at) == 'p' ? read_iso(at + 1, &nanos) : read_parts(at, &nanos)))
        return error_set(error, ERROR_INVALID,
                         "\"%s\" is not a duration; write it like 500ms, 30s, 5m, 1h30m or 7d", text);
    nanos *= sign;
    if (nanos < 0)
        return error_set(error, ERROR_INVALID, "\"%s\" is negative; a duration is 0 or more", text);
    if (nanos > (billionths)LONGEST_MS * NANOS_PER_MS)
        return error_set(error, ERROR_INVALID, "\"%s\" is too long; the most is 100 years (36525d)", text);
    if (is_bare && number > 0 && (bare == BARE_ONLY_ZERO || number < SECOND))
        return error_set(error, ERROR_INVALID,
                         "\"%s\" has no unit; did you mean %" G_GINT64_FORMAT "s? For milliseconds write "
                         "%" G_GINT64_FORMAT "ms",
                         text, (int64_t)number, (int64_t)number);
    /* 0 often means "no limit", so a short time must not round to it. */
    *ms = nanos ? MAX((int64_t)(nanos / NANOS_PER_MS), 1) : 0;
    return true;
}

bool size_parse(const char *text, int64_t *bytes, GError **error)
{
    const char *at = text;
    skip_blanks(&at);
    int sign = read_sign(&at);
    billionths amount;
    if (read_bare(at, &amount)) {
        if (amount)
            return error_set(error, ERROR_INVALID, "\"%s\" has no unit; add B, KB, MB or GB", text);
    } else {
        const struct unit *unit = read_amount(&at, ".", &amount) ? read_unit(&at, size_units) : NULL;
        if (!unit || *at)
            return error_set(error, ERROR_INVALID,
                             "\"%s\" is not a size; write it like 512B, 64KB, 1.5MB or 10GB", text);
        amount = amount ? MAX(scale(amount, unit), 1) : 0;
    }
    if (sign * amount < 0)
        return error_set(error, ERROR_INVALID, "\"%s\" is negative; a size is 0 or more", text);
    if (amount > LARGEST_BYTES)
        return error_set(error, ERROR_INVALID, "\"%s\" is too large; the most is 1048576TB", text);
    *bytes = (int64_t)amount;
    return true;
}

static void append_amount(GString *text, int64_t amount, const struct unit *unit)
{
    g_string_append_printf(text, "%" G_GINT64_FORMAT "%.*s", amount, (int)strcspn(unit->names, " "),
                           unit->names);
}

char *duration_format(int64_t ms)
{
    GString *text = g_string_new(ms > 0 ? "" : "0s");
    for (const struct unit *unit = time_units; ms > 0; unit++) {
        int64_t size = unit->size / NANOS_PER_MS;
        if (ms >= size)
            append_amount(text, ms / size, unit);
        ms %= size;
    }
    return g_string_free(text, false);
}

char *size_format(int64_t bytes)
{
    const struct unit *unit = size_units;
    while (unit->size > 1 && (!bytes || bytes % unit->size))
        unit++;
    GString *text = g_string_new(NULL);
    append_amount(text, bytes / unit->size, unit);
    return g_string_free(text, false);
}
