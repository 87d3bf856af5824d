#include "config/value.h"

#include "base/error.h"
#include "config/source.h"

#include <string.h>

#define UNBOUNDED "unbounded"
#define NAME_BYTES_MAX 128

bool check_name(const char *text, GError **error)
{
    bool valid = *text && strlen(text) <= NAME_BYTES_MAX;
    for (const char *at = text; valid && *at; at = g_utf8_next_char(at)) {
        gunichar c = g_utf8_get_char(at);
        valid = g_unichar_isalnum(c) || g_unichar_ismark(c) || strchr("-_.+@:", *at);
    }
    return valid ||
           error_set(error, ERROR_INVALID,
                     "this is not a name; use up to %d letters, digits and - _ . + @ :", NAME_BYTES_MAX);
}

static char *nth_word(const struct key_spec *field, int index)
{
    return g_strndup(field->words[index], strcspn(field->words[index], "|"));
}

char *value_list_words(const struct key_spec *field, const char *quote)
{
    GString *list = g_string_new(NULL);
    const char *const *words = field->words;
    for (int i = 0; words[i]; i++) {
        if (i)
            g_string_append(list, words[i + 1] ? ", " : " or ");
        g_string_append_printf(list, "%s%.*s%s", quote, (int)strcspn(words[i], "|"), words[i], quote);
    }
    return g_string_free(list, false);
}

char *value_choose_word(const struct key_spec *field, const char *text, int *index, GError **error)
{
    g_autofree char *typed = g_strstrip(word_relax(text));
    for (int i = 0; field->words[i]; i++) {
        g_autofree char *relaxed = word_relax(field->words[i]);
        g_auto(GStrv) spellings = g_strsplit(relaxed, "|", -1);
        if (g_strv_contains((const char *const *)spellings, typed)) {
            if (index)
                *index = i;
            return nth_word(field, i);
        }
    }
    g_autofree char *list = value_list_words(field, "");
    error_set(error, ERROR_INVALID, "\"%s\" is not known; use %s", text, list);
    return NULL;
}

static bool parse_boolean(const char *text, bool *value, GError **error)
{
    const struct key_spec truth = {.words = WORDS("false|off|no|0", "true|on|yes|1")};
    int index;
    g_autofree char *word = value_choose_word(&truth, text, &index, error);
    if (word)
        *value = index;
    return word;
}

static bool parse_integer(const char *text, int64_t *value, GError **error)
{
    if (g_ascii_strcasecmp(text, UNBOUNDED) == 0) {
        *value = INT32_MAX;
        return true;
    }
    g_autoptr(GString) digits = g_string_new(NULL);
    for (const char *at = text; *at; at++)
        if (!g_ascii_isspace(*at) && (*at != '_' || at == text))
            g_string_append_c(digits, *at);
    const char *at = digits->str;
    bool negative = *at == '-';
    at += negative || *at == '+';
    size_t hex_prefix = g_ascii_strncasecmp(at, "0x", 2) == 0 ? 2 : *at == '#';
    at += hex_prefix;
    if (!*at || at[strspn(at, hex_prefix ? "0123456789abcdefABCDEF" : "0123456789")])
        return error_set(error, ERROR_INVALID, "\"%s\" is not a whole number; write one, such as 10", text);
    *value = g_ascii_strtoll(at, NULL, hex_prefix ? 16 : 10) * (negative ? -1 : 1);
    return true;
}

static char *format_amount(enum kind kind, int64_t amount)
{
    if (kind == KIND_DURATION)
        return duration_format(amount);
    return kind == KIND_SIZE ? size_format(amount) : g_strdup_printf("%" G_GINT64_FORMAT, amount);
}

static bool check_range(const struct key_spec *field, const char *text, double value, GError **error)
{
    int64_t widest = field->kind == KIND_INTEGER ? INT32_MAX : INT64_MAX;
    int64_t max = field->max ? field->max : widest;
    if (value >= (double)field->min && value <= (double)max)
        return true;
    bool small = value < (double)field->min;
    g_autofree char *limit = format_amount(field->kind, small ? field->min : max);
    return error_set(error, ERROR_INVALID, "%s is too %s; use %s or %s", text, small ? "small" : "large",
                     limit, small ? "more" : "less");
}

static bool parse_amount(const struct key_spec *field, const char *text, enum bare_number bare, void *member,
                         GError **error)
{
    int64_t value = 0;
    bool parsed = field->kind == KIND_INTEGER ? parse_integer(text, &value, error)
                  : field->kind == KIND_SIZE  ? size_parse(text, &value, error)
                                              : duration_parse(text, bare, &value, error);
    if (!parsed || !check_range(field, text, (double)value, error))
        return false;
    if (field->kind == KIND_INTEGER)
        *(int *)member = (int)value;
    else
        *(int64_t *)member = value;
    return true;
}

static bool parse_number(const struct key_spec *field, const char *text, double *member, GError **error)
{
    char *end;
    double value = g_ascii_strtod(text, &end);
    if (*end || !g_ascii_isdigit(text[*text == '-' || *text == '+']))
        return error_set(error, ERROR_INVALID, "\"%s\" is not a number; write one, such as 1.5", text);
    if (!check_range(field, text, value, error))
        return false;
    *member = value;
    return true;
}

static bool parse_rate(const char *text, struct rate_limit *rate, GError **error)
{
    g_auto(GStrv) parts = g_strsplit(text, "/", 2);
    int64_t count = 0;
    int64_t window_ms = 0;
    if (parts[0] && parts[1] && parse_integer(parts[0], &count, NULL)) {
        g_autofree char *window =
            g_strconcat(g_ascii_isdigit(*g_strchug(parts[1])) ? "" : "1", parts[1], NULL);
        duration_parse(window, BARE_ONLY_ZERO, &window_ms, NULL);
    }
    if (count < 1 || count > INT32_MAX || !window_ms)
        return error_set(error, ERROR_INVALID, "\"%s\" is not a rate; write it like 10/s, 100/m or 5/10s",
                         text);
    rate->count = (int)count;
    rate->window_ms = window_ms;
    return true;
}

void value_set_list(struct settings *owner, GPtrArray *items, void *member)
{
    g_ptr_array_add(items, NULL);
    *(char ***)member = settings_own(owner, g_ptr_array_free(items, false), (GDestroyNotify)g_strfreev);
}

static bool parse_word(struct settings *owner, const struct key_spec *field, const char *text, void *member,
                       GError **error)
{
    g_autofree char *word = value_choose_word(field, text, field->kind == KIND_WORD ? member : NULL, error);
    if (word && field->kind == KIND_TEXT)
        *(char **)member = settings_copy_text(owner, word);
    return word;
}

bool value_parse(struct settings *owner, const struct key_spec *field, const char *text,
                 enum bare_number bare, void *member, GError **error)
{
    g_autofree char *trimmed = g_strstrip(g_strdup(text));
    if (field->words)
        return parse_word(owner, field, trimmed, member, error);
    switch (field->kind) {
    case KIND_INTEGER:
    case KIND_DURATION:
    case KIND_SIZE:
        return parse_amount(field, trimmed, bare, member, error);
    case KIND_NUMBER:
        return parse_number(field, trimmed, member, error);
    case KIND_BOOLEAN:
        return parse_boolean(trimmed, member, error);
    case KIND_RATE:
        return parse_rate(trimmed, member, error);
    case KIND_NAME:
        if (!check_name(trimmed, error))
            return false;
        *(const char **)member = g_intern_string(trimmed);
        return true;
    case KIND_LIST: {
        GPtrArray *items = g_ptr_array_new();
        split_list(text, items);
        value_set_list(owner, items, member);
        return true;
    }
    default: {
        size_t scheme = field->kind == KIND_PATH && g_str_has_prefix(trimmed, "file:") ? strlen("file:") : 0;
        *(char **)member = settings_copy_text(owner, field->kind == KIND_VERBATIM ? text : trimmed + scheme);
        return true;
    }
    }
}

size_t value_size(const struct key_spec *field)
{
    static const size_t sizes[KIND_MAP + 1] = {
        [KIND_INTEGER] = sizeof(int),  [KIND_NUMBER] = sizeof(double),
        [KIND_BOOLEAN] = sizeof(bool), [KIND_DURATION] = sizeof(int64_t),
        [KIND_SIZE] = sizeof(int64_t), [KIND_RATE] = sizeof(struct rate_limit),
        [KIND_WORD] = sizeof(int),
    };
    return sizes[field->kind] ?: sizeof(void *);
}

bool value_is_blank(const struct key_spec *field, const void *member)
{
    static const struct rate_limit zeros; /* the widest kind */
    return field->kind != KIND_BOOLEAN && memcmp(member, &zeros, value_size(field)) == 0;
}

/* A password may hold any character unescaped, so this masks all that could be part of one. */
static char *mask_url(const char *url)
{
    const char *scheme_end = strstr(url, "://");
    if (!scheme_end)
        return g_strdup(CONFIG_MASK);
    g_autofree char *lower = g_ascii_strdown(url, -1);
    const char *query = strchr(url, '?');
    const char *colon = strchr(scheme_end + 1, ':');
    const char *at = strrchr(url, '@');
    bool in_user = colon && at && colon < at;
    bool in_query = query && (strstr(lower + (query - url), "pass") || strchr(query, '%'));
    if (in_user && in_query && query < at)
        return g_strdup_printf("%.*s" CONFIG_MASK, (int)(MIN(colon, query) + 1 - url), url);
    GString *masked = g_string_new_len(url, in_query ? query + 1 - url : -1);
    if (in_query)
        g_string_append(masked, CONFIG_MASK);
    if (in_user)
        g_string_insert(g_string_erase(masked, colon + 1 - url, at - colon - 1), colon + 1 - url,
                        CONFIG_MASK);
    return g_string_free(masked, false);
}

char *value_text(const struct key_spec *field, const void *member)
{
    if (field->secret)
        return g_strdup(CONFIG_MASK);
    switch (field->kind) {
    case KIND_INTEGER:
        return *(const int *)member == INT32_MAX ? g_strdup(UNBOUNDED)
                                                 : format_amount(field->kind, *(const int *)member);
    case KIND_DURATION:
    case KIND_SIZE:
        return format_amount(field->kind, *(const int64_t *)member);
    case KIND_NUMBER: {
        char number[G_ASCII_DTOSTR_BUF_SIZE];
        return g_strdup(g_ascii_formatd(number, sizeof number, "%g", *(const double *)member));
    }
    case KIND_BOOLEAN:
        return g_strdup(*(const bool *)member ? "true" : "false");
    case KIND_RATE: {
        const struct rate_limit *rate = member;
        g_autofree char *window = duration_format(rate->window_ms);
        bool one_unit = window[0] == '1' && !strpbrk(window + 1, "0123456789");
        return g_strdup_printf("%d/%s", rate->count, window + one_unit);
    }
    case KIND_WORD:
        return nth_word(field, *(const int *)member);
    case KIND_LIST:
        return g_strjoinv(",", *(char **const *)member);
    case KIND_URL:
        return mask_url(*(char *const *)member);
    default:
        return g_strdup(*(char *const *)member);
    }
}

cJSON *value_json(const struct key_spec *field, const void *member)
{
    switch (field->kind) {
    case KIND_INTEGER:
        return cJSON_CreateNumber(*(const int *)member);
    case KIND_DURATION:
    case KIND_SIZE:
        return cJSON_CreateNumber((double)*(const int64_t *)member);
    case KIND_NUMBER:
        return cJSON_CreateNumber(*(const double *)member);
    case KIND_BOOLEAN:
        return cJSON_CreateBool(*(const bool *)member);
    case KIND_LIST: {
        char **items = *(char **const *)member;
        return cJSON_CreateStringArray((const char *const *)items, (int)g_strv_length(items));
    }
    default: {
        g_autofree char *text = value_text(field, member);
        return cJSON_CreateString(text);
    }
    }
}
