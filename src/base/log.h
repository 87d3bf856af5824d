/* Named loggers with inherited levels. Any thread. Control characters in a message are escaped. */
#pragma once

#include "base/base.h"

enum log_level { LEVEL_INHERIT, LEVEL_TRACE, LEVEL_DEBUG, LEVEL_INFO, LEVEL_WARN, LEVEL_ERROR, LEVEL_OFF };

bool log_enabled(const char *logger, enum log_level level);
/* `context` is NULL or lines of "name=value", shown as fields. */
void log_write(const char *logger, enum log_level level, const char *context, const char *format, ...)
    G_GNUC_PRINTF(4, 5);

/* A file that uses these defines LOGGER, such as "taskd.store". */
#define log_debug(...) log_write(LOGGER, LEVEL_DEBUG, NULL, __VA_ARGS__)
#define log_info(...) log_write(LOGGER, LEVEL_INFO, NULL, __VA_ARGS__)
#define log_warn(...) log_write(LOGGER, LEVEL_WARN, NULL, __VA_ARGS__)
#define log_error(...) log_write(LOGGER, LEVEL_ERROR, NULL, __VA_ARGS__)

/* What another process has printed, as it is. */
void log_pass_on(const char *bytes, size_t size);

/* From here on, a reader that stalls holds up no caller. Call log_flush before the process ends. */
void log_detach(void);
void log_flush(void);

const char *log_level_name(enum log_level level);
bool log_level_parse(const char *text, enum log_level *level);
/* The root logger is "ROOT". */
void log_set_level(const char *logger, enum log_level level);
/* Visits every logger that has been used or configured, in order of name. `visit` must not log. */
void log_each_logger(void (*visit)(const char *logger, enum log_level configured, enum log_level effective,
                                   void *context),
                     void *context);

/* NULL for plain lines, or one of Spring's structured formats: "ecs", "logstash" or "gelf". */
void log_set_format(const char *format, const char *application_name);

/* Appends `text`, with what could end the line or drive a terminal written as \n, \x1b or \u202e. */
void log_escape(GString *line, const char *text);
