/* Durations and sizes as people type them. */
#pragma once

#include "base/base.h"

/* What a number without a unit means. */
enum bare_number { BARE_ONLY_ZERO, BARE_MILLISECONDS };

bool duration_parse(const char *text, enum bare_number bare, int64_t *ms, GError **error);
bool size_parse(const char *text, int64_t *bytes, GError **error);

/* The shortest spelling that reads back the same, such as "1h30m" or "16MB". */
char *duration_format(int64_t ms);
char *size_format(int64_t bytes);
