#include "cron/crontab.h"

#include "base/error.h"

#include <string.h>

#define BLANKS " \t"
#define TIME_FIELDS 5

static const char *skip_blanks(const char *at)
{
    return at + strspn(at, BLANKS);
}

char *crontab_take_word(const char **at)
{
    size_t length = strcspn(*at, BLANKS);
    char *word = g_strndup(*at, length);
    *at = skip_blanks(*at + length);
    return word;
}

static bool is_quote(char letter)
{
    return letter == '"' || letter == '\'';
}

/* Nothing in a value is expanded, and a # in it begins no comment. */
static bool parse_value(const char *text, struct crontab_line *line, GError **error)
{
    g_autofree char *value = g_strstrip(g_strdup(text));
    const char *close = is_quote(*value) ? strchr(value + 1, *value) : NULL;
    if (is_quote(*value) && (!close || close[1]))
        return error_set(error, ERROR_INVALID,
                         "the quotes around the value of %s do not close at the line's end", line->name);
    line->value = close ? g_strndup(value + 1, (size_t)(close - value - 1)) : g_steal_pointer(&value);
    return true;
}

static void parse_job(const char *at, struct crontab_line *line)
{
    GString *times = g_string_new(NULL);
    for (int left = *at == '@' ? 1 : TIME_FIELDS; left > 0 && *at; left--) {
        g_autofree char *word = crontab_take_word(&at);
        g_string_append_printf(times, "%s%s", times->len ? " " : "", word);
    }
    *line = (struct crontab_line){CRONTAB_JOB, .times = g_string_free(times, false), .rest = g_strdup(at)};
}

bool crontab_line_parse(const char *text, struct crontab_line *line, GError **error)
{
    const char *at = skip_blanks(text);
    *line = (struct crontab_line){.kind = *at ? CRONTAB_COMMENT : CRONTAB_BLANK};
    if (!*at || *at == '#')
        return true;
    size_t length = strcspn(at, BLANKS "=");
    const char *sign = skip_blanks(at + length);
    if (*sign != '=') {
        parse_job(at, line);
        return true;
    }
    size_t quoted = length >= 2 && is_quote(*at) && at[length - 1] == *at;
    *line = (struct crontab_line){CRONTAB_VARIABLE, .name = g_strndup(at + quoted, length - 2 * quoted)};
    return parse_value(sign + 1, line, error);
}

void crontab_line_clear(struct crontab_line *line)
{
    g_free(line->name);
    g_free(line->value);
    g_free(line->times);
    g_free(line->rest);
}

/* Copies up to the next % that is not escaped. A backslash is dropped only before one of `escapable`. */
static const char *copy_part(const char *at, const char *escapable, GString *out)
{
    for (; *at && *at != '%'; at++) {
        if (*at == '\\' && at[1] && !strchr(escapable, *++at))
            g_string_append_c(out, '\\');
        g_string_append_c(out, *at);
    }
    return at;
}

char *crontab_split_command(const char *text, char **input)
{
    GString *command = g_string_new(NULL), *lines = g_string_new(NULL);
    const char *at = copy_part(text, "%\\", command);
    while (*at && at[1]) {
        at = copy_part(at + 1, "%", lines);
        g_string_append_c(lines, '\n');
    }
    *input = g_string_free(lines, lines->len == 0);
    return g_string_free(command, false);
}
