/*
 * What the plugin prints in a host of one thread goes to the daemon's standard error and to the task's log.
 *
 * Standard output and error become a pipe, which the main thread empties as it fills. The handler's thread
 * empties it too, before each line of its log and at its end, so that the order holds and nothing reaches the
 * next task. If the plugin process dies, the supervisor hands the rest to the daemon. Redirection begins
 * after the plugin's start-up, so that the helpers which that starts do not write into the logs of tasks.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "host/host.h"
#include "host/runtime/api.h"

/* Small, since the kernel shrinks all new pipes of a user whose pipes add up to 64 MB. */
enum { PIPE_BYTES = 16 * 1024, CHUNK_BYTES = HOST_LAST_OUTPUT_MAX - PIPE_BYTES };

static struct {
    int pipe[2];
    char *chunk; /* read and not yet logged, else zeros; shared with the supervisor */
    struct stat original;
    int daemon_stderr; /* -1 unless output is redirected */
    struct taskd_api api;
    pthread_mutex_t lock; /* guards `chunk`, reading the pipe, and the clearing of `task` */
    taskd_task *_Atomic task;
} output = {.daemon_stderr = -1, .lock = PTHREAD_MUTEX_INITIALIZER};

bool output_open(void)
{
    output.chunk = mmap(NULL, CHUNK_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (output.chunk == MAP_FAILED || pipe2(output.pipe, O_CLOEXEC) < 0)
        return false;
    fcntl(output.pipe[0], F_SETPIPE_SZ, PIPE_BYTES);
    fcntl(output.pipe[0], F_SETFL, O_NONBLOCK);
    fstat(STDERR_FILENO, &output.original);
    return true;
}

size_t output_read_rest(char text[HOST_LAST_OUTPUT_MAX])
{
    size_t size = strnlen(output.chunk, CHUNK_BYTES);
    memcpy(text, output.chunk, size);
    ssize_t more = read(output.pipe[0], text + size, HOST_LAST_OUTPUT_MAX - size);
    return size + MAX(more, 0);
}

/* Leaves alone a stream that the plugin has pointed at a file of its own. */
static void repoint_streams(const struct stat *from, int to)
{
    struct stat now;
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        if (fstat(fd, &now) == 0 && now.st_dev == from->st_dev && now.st_ino == from->st_ino)
            dup2(to, fd);
}

/* Takes only what is there now, so that a thread which never stops printing holds up nobody. */
static void forward_locked(void)
{
    int waiting = 0;
    ioctl(output.pipe[0], FIONREAD, &waiting);
    for (ssize_t size; waiting > 0 && (size = read(output.pipe[0], output.chunk, CHUNK_BYTES)) > 0;) {
        for (ssize_t sent = 0, part = 0; sent < size && part >= 0; sent += part)
            part = TEMP_FAILURE_RETRY(write(output.daemon_stderr, output.chunk + sent, size - sent));
        taskd_task *task = output.task;
        if (task)
            runtime_api.log_bytes(task, output.chunk, size);
        memset(output.chunk, 0, size);
        waiting -= (int)size;
    }
}

void output_forward(void)
{
    if (crash_in_fork())
        return;
    int saved_errno = errno;
    pthread_mutex_lock(&output.lock);
    forward_locked();
    pthread_mutex_unlock(&output.lock);
    errno = saved_errno;
}

static void log_bytes_in_order(taskd_task *task, const void *bytes, size_t size)
{
    output_forward();
    runtime_api.log_bytes(task, bytes, size);
}

static void vlog_in_order(taskd_task *task, const char *format, va_list arguments)
{
    output_forward();
    runtime_api.vlog(task, format, arguments);
}

int output_redirect(bool wanted)
{
    fflush(stdout);
    if (wanted)
        output.daemon_stderr = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    if (output.daemon_stderr >= 0) {
        repoint_streams(&output.original, output.pipe[1]);
        output.api = runtime_api;
        output.api.log_bytes = log_bytes_in_order;
        output.api.vlog = vlog_in_order;
    } else {
        close(output.pipe[0]);
        output.pipe[0] = -1;
    }
    close(output.pipe[1]);
    return output.pipe[0];
}

void output_restore(void)
{
    struct stat pipe;
    if (output.daemon_stderr < 0 || fstat(output.pipe[0], &pipe) < 0)
        return;
    repoint_streams(&pipe, output.daemon_stderr);
    output_forward();
}

void output_task_begins(taskd_task *task)
{
    if (output.daemon_stderr < 0)
        return;
    task->api = &output.api;
    output.task = task;
}

void output_task_ends(const char *last_line)
{
    if (output.daemon_stderr < 0)
        return;
    if (__fpending(stdout) > 0)
        fflush(stdout);
    pthread_mutex_lock(&output.lock);
    forward_locked();
    if (last_line)
        runtime_api.log_bytes(output.task, last_line, strlen(last_line));
    output.task = NULL;
    pthread_mutex_unlock(&output.lock);
}
