/* Moves a command's output to the task's result and log. */
#pragma once

#include <taskd/plugin.h>

#include <stdbool.h>

struct output {
    taskd_task *task;
    size_t result_size; /* counts on past the limit */
    size_t tail_size;
    bool tail_is_cut;
    bool log_line_is_open;
    char tail[16 * 1024]; /* the end of the result, for the log of an attempt that does not succeed */
    char chunk[64 * 1024];
};

/* NULL without memory. Release it with free(). */
struct output *output_new(taskd_task *task);

/* Reads once from the pipe behind `stream`, which is STDOUT_FILENO or STDERR_FILENO. Returns the size. */
size_t output_read(struct output *output, int stream, int fd);
/* Reads what the pipe holds now. */
void output_drain(struct output *output, int stream, int fd);

bool output_overflowed(const struct output *output);

/* Logs the end of the result, so far as an earlier call has not. */
void output_log_tail(struct output *output);
/* Logs a line of exec's own. */
void output_note(struct output *output, const char *text, const char *detail);
