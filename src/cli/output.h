/* Text for people. All that is put on a page is escaped, so only this module can drive the terminal. */
#pragma once

#include <cjson/cJSON.h>
#include <stdio.h>

#include "base/base.h"

enum style { STYLE_PLAIN, STYLE_STRONG, STYLE_FAINT, STYLE_GOOD, STYLE_BUSY, STYLE_WARNING, STYLE_BAD };

/* For a task's state or an attempt's outcome. */
enum style style_of_state(const char *state);

typedef struct {
    FILE *stream;
    GString *text;
    bool live; /* a terminal that can redraw */
    bool coloured;
    int columns, rows; /* the terminal's; INT_MAX elsewhere */
} page;

page *page_new(FILE *stream);
/* Prints what the page still holds. */
void page_close(page *self);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(page, page_close)

void page_put(page *self, enum style style, const char *format, ...) G_GNUC_PRINTF(3, 4);
/* Text that may have several lines. The later ones are indented, so that none passes for one of ours. */
void page_put_lines(page *self, int indent, enum style style, const char *text);
#define CONTINUATION_INDENT 4
void page_pad(page *self, int columns);
void page_end_line(page *self);
/* Whole lines, all indented, broken between words to fit the terminal. */
void page_paragraph(page *self, int indent, enum style style, const char *format, ...) G_GNUC_PRINTF(4, 5);
/* On a live page, these take the place of the whole screen or of the current line, and are cut to fit. */
void page_replace_screen(page *self);
void page_replace_line(page *self);

/* With control characters escaped. */
char *text_escaped(const char *text);
/* At least one, each escaped and with blanks for tabs. */
char **escaped_lines(const char *text);
/* The columns that escaped text takes on a terminal. */
int text_width(const char *text);

struct brief {
    char text[40];
};
/* Rounded, such as "1.2s" or "3h5m". The text lasts until the end of the caller's expression. */
struct brief brief_span(double ms);
/* Such as "5s ago" or "in 2m10s"; "-" for 0. */
struct brief brief_distance(int64_t wall_ms, int64_t now_ms);
/* In this machine's zone. */
struct brief brief_time(int64_t wall_ms);

/* These print on standard output. In JSON, whatever could drive a terminal gets a \u escape. */
void output_json_text(const char *json);
void output_json(const cJSON *json);
void output_json_line(const cJSON *json);
/* Keeps newlines and tabs, and escapes other control characters and bytes that are not UTF-8. */
void output_escaped(FILE *stream, const char *bytes, size_t size);
/* Exactly, but escaped and as whole lines on a terminal. `as_line` ends the last line anywhere. */
void output_bytes(const char *bytes, size_t size, bool as_line);

/* Aligned columns. On a narrow terminal they move closer, and the last ones are cut or left out. */

typedef struct table table;

/* Headings are separated by '|'. One that starts with '>' aligns its column to the right. */
table *table_new(const char *headings);
void table_free(table *self);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(table, table_free)

/* From this width on, a terminal has room for every column. */
#define WIDE_COLUMNS 120
void table_hide(table *self, const char *heading);
/* Cuts the cells that are added to that column from now on. */
void table_limit(table *self, const char *heading, int columns);

/* Fills the next cell, row by row, with the text's first line. */
void table_add(table *self, enum style style, const char *format, ...) G_GNUC_PRINTF(3, 4);
/* Moves the rows so far to the page; the headings come before the first. Columns never narrow afterwards. */
void table_flush(table *self, page *out);
