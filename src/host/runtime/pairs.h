/* Settings and context fields: each name and each value in turn, followed by a NUL. */
#pragma once

#include <stddef.h>

struct pairs {
    char *bytes;
    size_t size;
};

/* The name after `name`, or the first if that is NULL; NULL at the end. */
const char *pairs_next(const struct pairs *pairs, const char *name);
const char *pairs_value(const char *name);

/* These three are taskd_setting, taskd_setting_at and taskd_setting_item. */
const char *pairs_find(const struct pairs *pairs, const char *name);
const char *pairs_at(const struct pairs *pairs, const char *prefix, size_t index, const char **rest);
const char *pairs_item(const struct pairs *pairs, const char *name, size_t index);
