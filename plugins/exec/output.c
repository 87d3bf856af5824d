#include "output.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

struct output *output_new(taskd_task *task)
{
    struct output *output = malloc(sizeof *output);
    if (output) {
        memset(output, 0, offsetof(struct output, tail)); /* most commands touch little of the buffers */
        output->task = task;
    }
    return output;
}

bool output_overflowed(const struct output *output)
{
    return output->result_size > taskd_result_limit(output->task);
}

static void add_to_log(struct output *output, const char *bytes, size_t size)
{
    taskd_log_bytes(output->task, bytes, size);
    output->log_line_is_open = bytes[size - 1] != '\n';
}

static void add_to_result(struct output *output, const char *bytes, size_t size)
{
    output->result_size += size;
    if (!output_overflowed(output))
        taskd_write(output->task, bytes, size);

    size_t added = MIN(size, sizeof output->tail);
    size_t kept = MIN(output->tail_size, sizeof output->tail - added);
    output->tail_is_cut |= kept + added < output->tail_size + size;
    memmove(output->tail, output->tail + output->tail_size - kept, kept);
    memcpy(output->tail + kept, bytes + size - added, added);
    output->tail_size = kept + added;
}

size_t output_read(struct output *output, int stream, int fd)
{
    ssize_t size = TEMP_FAILURE_RETRY(read(fd, output->chunk, sizeof output->chunk));
    if (size <= 0)
        return 0;
    (stream == STDERR_FILENO ? add_to_log : add_to_result)(output, output->chunk, (size_t)size);
    return (size_t)size;
}

void output_drain(struct output *output, int stream, int fd)
{
    int left = 0;
    ioctl(fd, FIONREAD, &left);
    for (size_t size = 1; left > 0 && size > 0; left -= (int)size)
        size = output_read(output, stream, fd);
}

void output_note(struct output *output, const char *text, const char *detail)
{
    taskd_log(output->task, "%sexec: %s%s", output->log_line_is_open ? "\n" : "", text, detail);
    output->log_line_is_open = false;
}

void output_log_tail(struct output *output)
{
    if (output->tail_size == 0)
        return;
    size_t start = 0;
    while (output->tail_is_cut && start < 3 && (output->tail[start] & 0xc0) == 0x80)
        start++; /* the rest of a UTF-8 character */
    output_note(output, output->tail_is_cut ? "the end of " : "", "standard output:");
    add_to_log(output, output->tail + start, output->tail_size - start);
    output->tail_size = 0;
    output->tail_is_cut = false;
}
