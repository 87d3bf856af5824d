#include "cli/table.h"

#define GAP 2
#define LAST_COLUMN_MIN 12
#define COLUMNS_ALWAYS_SHOWN 3

struct cell {
    GString *text;
    enum style style;
};

struct column {
    int width;
    bool to_right;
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
        table_add(self, STYLE_STRONG, "%s", names[i] + self->columns[i].to_right);
    }
    return self;
}

void table_free(table *self)
{
    g_array_unref(self->cells);
    g_free(self->columns);
    g_free(self);
}

void table_add(table *self, enum style style, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    struct cell cell = {text_escaped(format, arguments), style};
    va_end(arguments);
    struct column *column = &self->columns[self->cells->len % self->column_count];
    column->width = MAX(column->width, text_width(cell.text->str));
    g_array_append_val(self->cells, cell);
}

/* Figures are shown whole or not at all; text at the end of a row can be cut. */
static int min_width(const table *self, unsigned count, int gap)
{
    int width = -gap;
    for (unsigned i = 0; i < count; i++) {
        const struct column *column = &self->columns[i];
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
