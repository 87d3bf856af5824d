/* One event as one line: for a person, for the journal, or in a structured format. Private to the log. */
#pragma once

#include "base/log.h"

struct log_style {
    const char *format;
    const char *application_name;
};

struct log_event {
    const char *logger;
    enum log_level level;
    const char *context;
    const char *message;
};

/* Ends with the only newline in it. */
char *log_line(const struct log_style *style, const struct log_event *event);
