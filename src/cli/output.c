#include "cli/output.h"

#include <math.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/log.h"

#define RESET "\033[0m"
#define ERASE_REST_OF_LINE "\033[K"
#define ERASE_REST_OF_SCREEN "\033[J"
#define GO_HOME "\033[H"
#define CUT_MARK "..."

static const char *const style_codes[] = {
    [STYLE_STRONG] = "1", [STYLE_FAINT] = "2",    [STYLE_GOOD] = "32",
    [STYLE_BUSY] = "36",  [STYLE_WARNING] = "33", [STYLE_BAD] = "31",
};

enum style style_of_state(const char *state)
{
    static const struct {
        const char *state;
        enum style style;
    } looks[] = {
        {"SUCCEEDED", STYLE_GOOD},  {"RUNNING", STYLE_BUSY},    {"WAITING", STYLE_WARNING},
        {"FAILED", STYLE_BAD},      {"TIMED_OUT", STYLE_BAD},   {"INTERRUPTED", STYLE_WARNING},
        {"CANCELLED", STYLE_FAINT}, {"DISCARDED", STYLE_FAINT},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(looks); i++)
        if (g_str_equal(looks[i].state, state))
            return looks[i].style;
    return STYLE_PLAIN;
}

page *page_new(FILE *stream)
{
    page *self = g_new(page, 1);
    struct winsize size = {0};
    bool live = ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 && g_strcmp0(g_getenv("TERM"), "dumb") != 0;
    *self = (page){
        .stream = stream,
        .text = g_string_new(NULL),
        .live = live,
        .coloured = live && !*(g_getenv("NO_COLOR") ?: ""),
        .columns = live && size.ws_col ? size.ws_col : INT_MAX,
        .rows = live && size.ws_row ? size.ws_row : INT_MAX,
    };
    return self;
}

void page_close(page *self)
{
    fputs(self->text->str, self->stream);
    fflush(self->stream);
    g_string_free(self->text, true);
    g_free(self);
}

char *text_escaped(const char *text)
{
    GString *safe = g_string_new(NULL);
    log_escape(safe, text);
    return g_string_free(safe, false);
}

char **escaped_lines(const char *text)
{
    g_autoptr(GString) plain = g_string_new(text);
    g_string_replace(plain, "\r\n", "\n", 0);
    g_string_replace(plain, "\t", "    ", 0);
    while (plain->len && plain->str[plain->len - 1] == '\n')
        g_string_truncate(plain, plain->len - 1);
    char **lines = plain->len ? g_strsplit(plain->str, "\n", -1) : g_strdupv((char *[]){(char[]){""}, NULL});
    for (char **line = lines; *line; line++) {
        g_autofree char *raw = *line;
        *line = text_escaped(raw);
    }
    return lines;
}

void page_put(page *self, enum style style, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *raw = g_strdup_vprintf(format, arguments), *text = text_escaped(raw);
    va_end(arguments);
    if (self->coloured && style != STYLE_PLAIN && *text)
        g_string_append_printf(self->text, "\033[%sm%s" RESET, style_codes[style], text);
    else
        g_string_append(self->text, text);
}

void page_put_lines(page *self, int indent, enum style style, const char *text)
{
    g_auto(GStrv) lines = escaped_lines(text);
    for (char **line = lines; *line; line++) {
        if (line != lines) {
            page_end_line(self);
            page_pad(self, indent);
        }
        page_put(self, style, "%s", *line);
    }
}

void page_pad(page *self, int columns)
{
    g_string_append_printf(self->text, "%*s", MAX(columns, 0), "");
}

void page_end_line(page *self)
{
    size_t size = self->text->len;
    while (size && self->text->str[size - 1] == ' ')
        size--;
    g_string_append_c(g_string_truncate(self->text, size), '\n');
}

/* The longest start of `text` that fits, and its width. Our own colour codes take no room. */
static const char *measure(const char *text, int columns, int *width)
{
    for (*width = 0; *text; text = g_utf8_next_char(text)) {
        if (*text == '\033') {
            text = strchr(text, 'm');
            continue;
        }
        gunichar character = g_utf8_get_char(text);
        int cells = g_unichar_iszerowidth(character) ? 0 : g_unichar_iswide(character) ? 2 : 1;
        if (cells > columns - *width)
            break;
        *width += cells;
    }
    return text;
}

int text_width(const char *text)
{
    int width;
    measure(text, INT_MAX, &width);
    return width;
}

/* Cuts escaped text to that many columns, and marks the cut. */
static void text_shorten(GString *text, int columns)
{
    int width;
    if (!*measure(text->str, columns, &width))
        return;
    const char *end = measure(text->str, columns - (int)strlen(CUT_MARK), &width);
    g_string_append(g_string_truncate(text, (size_t)(end - text->str)), CUT_MARK);
}

static void put_wrapped(page *self, int indent, enum style style, const char *rest)
{
    do {
        int width;
        const char *end = measure(rest, MAX(self->columns - indent - 1, 2), &width);
        const char *blank = *end ? memrchr(rest, ' ', (size_t)(end - rest) + 1) : NULL;
        end = blank ? blank + 1 : end;
        page_pad(self, indent);
        page_put(self, style, "%.*s", (int)(end - rest) - (blank != NULL), rest);
        page_end_line(self);
        rest = end;
    } while (*rest);
}

void page_paragraph(page *self, int indent, enum style style, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_auto(GStrv) lines = escaped_lines(text);
    for (char **line = lines; *line; line++)
        put_wrapped(self, indent + (line == lines ? 0 : CONTINUATION_INDENT), style, *line);
}

/* The last column stays free: once it is filled, terminals differ in what they erase. */
static void add_fitted(const page *self, GString *frame, const char *line)
{
    int width;
    const char *end = measure(line, self->columns - 1, &width);
    g_string_append_len(frame, line, end - line);
    g_string_append(frame, *end && self->coloured ? RESET ERASE_REST_OF_LINE : ERASE_REST_OF_LINE);
}

static void show_frame(page *self, const GString *frame)
{
    fputs(frame->str, self->stream);
    g_string_truncate(self->text, 0);
}

void page_replace_screen(page *self)
{
    g_auto(GStrv) lines = g_strsplit(self->text->str, "\n", -1);
    g_autoptr(GString) frame = g_string_new(GO_HOME);
    int count = (int)g_strv_length(lines) - 1, room = self->rows - 1;
    for (int i = 0; i < MIN(count, room); i++) {
        g_autofree char *more = g_strdup_printf("(%d more line%s)", count - i, PLURAL(count - i));
        add_fitted(self, frame, i == room - 1 && count > room ? more : lines[i]);
        g_string_append_c(frame, '\n');
    }
    show_frame(self, g_string_append(frame, ERASE_REST_OF_SCREEN));
}

void page_replace_line(page *self)
{
    g_autoptr(GString) frame = g_string_new("\r");
    add_fitted(self, frame, self->text->str);
    show_frame(self, frame);
}

struct brief brief_span(double ms)
{
    struct brief brief;
    long long seconds = llround(ms / 1000), minutes = seconds / 60, hours = minutes / 60;
    if (ms < 9.95)
        g_snprintf(brief.text, sizeof brief.text, "%.2gms", round(MAX(ms, 0) * 100) / 100);
    else if (ms < 999.5)
        g_snprintf(brief.text, sizeof brief.text, "%.0fms", ms);
    else if (!minutes)
        g_snprintf(brief.text, sizeof brief.text, "%.2gs", ms / 1000);
    else if (!hours)
        g_snprintf(brief.text, sizeof brief.text, "%lldm%llds", minutes, seconds % 60);
    else if (hours < 24)
        g_snprintf(brief.text, sizeof brief.text, "%lldh%lldm", hours, minutes % 60);
    else
        g_snprintf(brief.text, sizeof brief.text, "%lldd%lldh", hours / 24, hours % 24);
    return brief;
}

struct brief brief_distance(int64_t wall_ms, int64_t now_ms)
{
    struct brief brief = {"-"};
    struct brief span = brief_span(fabs((double)wall_ms - (double)now_ms));
    if (wall_ms)
        g_snprintf(brief.text, sizeof brief.text, wall_ms > now_ms ? "in %s" : "%s ago", span.text);
    return brief;
}

struct brief brief_time(int64_t wall_ms)
{
    struct brief brief = {"-"};
    struct tm local;
    if (wall_ms && localtime_r(&(time_t){wall_ms / 1000}, &local))
        strftime(brief.text, sizeof brief.text, "%F %T %Z", &local);
    return brief;
}

void output_json_text(const char *json)
{
    /* Above DEL the log's escapes are JSON's too, and below it JSON has none left to make. */
    g_autofree char *line = g_strdelimit(g_strchomp(g_utf8_make_valid(json, -1)), "\n\r\t", ' ');
    g_auto(GStrv) parts = g_strsplit(line, "\x7f", -1);
    g_autoptr(GString) safe = g_string_new(NULL);
    for (char **part = parts; *part; part++) {
        log_escape(safe, *part);
        g_string_append(safe, part[1] ? "\\u007f" : "");
    }
    fputs(safe->str, stdout);
}

void output_json(const cJSON *json)
{
    char *text = cJSON_PrintUnformatted(json);
    output_json_text(text ?: "null");
    cJSON_free(text);
}

void output_json_line(const cJSON *json)
{
    output_json(json);
    putchar('\n');
    fflush(stdout);
}

void output_escaped(FILE *stream, const char *bytes, size_t size)
{
    g_autoptr(GString) copy = g_string_new_len(bytes, (gssize)size);
    g_autoptr(GString) safe = g_string_sized_new(size);
    for (char *rest = copy->str, *end = rest + size; rest < end;) {
        char *stop = rest + strcspn(rest, "\n\t");
        char kept = *stop;
        *stop = '\0';
        if (kept == '\n' && stop > rest && stop[-1] == '\r')
            stop[-1] = '\0';
        log_escape(safe, rest);
        if (stop < end)
            g_string_append(safe, kept == '\n' ? "\n" : kept ? "\t" : "\\x00");
        rest = stop + 1;
    }
    fputs(safe->str, stream);
}

void output_bytes(const char *bytes, size_t size, bool as_line)
{
    bool to_terminal = isatty(STDOUT_FILENO);
    if (to_terminal)
        output_escaped(stdout, bytes, size);
    else
        fwrite(bytes, 1, size, stdout);
    if (size ? (as_line || to_terminal) && bytes[size - 1] != '\n' : as_line)
        putchar('\n');
}

/* Tables. */

#define GAP 2
#define LAST_COLUMN_MIN 12
#define COLUMNS_ALWAYS_SHOWN 3

struct cell {
    GString *text;
    enum style style;
};

struct column {
    char *heading;
    int width;
    int limit; /* 0 for none */
    bool to_right;
    bool hidden;
};

struct table {
    struct column *columns;
    unsigned column_count;
    GArray *cells;
};

static void clear_cell(void *cell)
{
    g_string_free(((struct cell *)cell)->text, true);
}

table *table_new(const char *headings)
{
    g_auto(GStrv) names = g_strsplit(headings, "|", -1);
    table *self = g_new(table, 1);
    self->column_count = g_strv_length(names);
    self->columns = g_new0(struct column, self->column_count);
    self->cells = g_array_new(false, false, sizeof(struct cell));
    g_array_set_clear_func(self->cells, clear_cell);
    for (unsigned i = 0; i < self->column_count; i++) {
        self->columns[i].to_right = names[i][0] == '>';
        self->columns[i].heading = g_strdup(names[i] + self->columns[i].to_right);
        table_add(self, STYLE_STRONG, "%s", self->columns[i].heading);
    }
    return self;
}

void table_free(table *self)
{
    g_array_unref(self->cells);
    for (unsigned i = 0; i < self->column_count; i++)
        g_free(self->columns[i].heading);
    g_free(self->columns);
    g_free(self);
}

static struct column *column_named(const table *self, const char *heading)
{
    struct column *column = self->columns;
    while (!g_str_equal(column->heading, heading))
        INVARIANT(++column < self->columns + self->column_count);
    return column;
}

void table_hide(table *self, const char *heading)
{
    column_named(self, heading)->hidden = true;
}

void table_limit(table *self, const char *heading, int columns)
{
    column_named(self, heading)->limit = columns;
}

void table_add(table *self, enum style style, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_auto(GStrv) lines = escaped_lines(text);
    struct cell cell = {g_string_append(g_string_new(lines[0]), lines[1] ? " " CUT_MARK : ""), style};
    struct column *column = &self->columns[self->cells->len % self->column_count];
    if (column->limit)
        text_shorten(cell.text, column->limit);
    column->width = MAX(column->width, text_width(cell.text->str));
    g_array_append_val(self->cells, cell);
}

/* Figures are shown whole or not at all; text at the end of a row can be cut. */
static int min_width(const table *self, unsigned count, int gap)
{
    int width = -gap;
    for (unsigned i = 0; i < count; i++) {
        const struct column *column = &self->columns[i];
        if (column->hidden)
            continue;
        width +=
            gap + (i == count - 1 && !column->to_right ? MIN(column->width, LAST_COLUMN_MIN) : column->width);
    }
    return width;
}

static void put_row(const table *self, struct cell *cells, unsigned count, int gap, page *out)
{
    int used = 0;
    for (unsigned i = 0; i < count; i++) {
        const struct column *column = &self->columns[i];
        bool is_last = i == count - 1;
        if (column->hidden)
            continue;
        if (is_last)
            text_shorten(cells[i].text, MAX(out->columns - used - 1, LAST_COLUMN_MIN));
        int spare = column->width - text_width(cells[i].text->str);
        page_pad(out, column->to_right ? spare : 0);
        page_put(out, cells[i].style, "%s", cells[i].text->str);
        if (!is_last)
            page_pad(out, (column->to_right ? 0 : spare) + gap);
        used += column->width + gap;
    }
    page_end_line(out);
}

void table_flush(table *self, page *out)
{
    INVARIANT(self->cells->len % self->column_count == 0);
    unsigned count = self->column_count;
    int gap = min_width(self, count, GAP) < out->columns ? GAP : 1;
    while (count > COLUMNS_ALWAYS_SHOWN && min_width(self, count, gap) >= out->columns)
        count--;
    for (unsigned i = 0; i < self->cells->len; i += self->column_count)
        put_row(self, &g_array_index(self->cells, struct cell, i), count, gap, out);
    g_array_set_size(self->cells, 0);
}
