/* The tables in tests/cases. Tests run from the top of the tree. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>

#include "base/base.h"

#include <cmocka.h>

/* The rows below the header, each a list of cells. */
static inline GPtrArray *read_cases(const char *name)
{
    g_autofree char *path = g_build_filename("tests/cases", name, NULL);
    g_autofree char *text = NULL;
    assert_true(g_file_get_contents(path, &text, NULL, NULL));
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    GPtrArray *rows = g_ptr_array_new_with_free_func((GDestroyNotify)g_strfreev);
    for (char **line = lines + 1; *line && **line; line++)
        g_ptr_array_add(rows, g_strsplit(*line, "\t", -1));
    assert_true(rows->len > 0);
    return rows;
}
