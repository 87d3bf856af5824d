/* Aligned columns. On a narrow terminal they move closer, and the last ones are cut or left out. */
#pragma once

#include "cli/output.h"

typedef struct table table;

/* Headings are separated by '|'. One that starts with '>' aligns its column to the right. */
table *table_new(const char *headings);
void table_free(table *self);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(table, table_free)

/* Fills the next cell, row by row. */
void table_add(table *self, enum style style, const char *format, ...) G_GNUC_PRINTF(3, 4);
/* Moves the rows so far to the page; the headings come before the first. Columns never narrow afterwards. */
void table_flush(table *self, page *out);
