/* Handlers to try taskd with, and to measure it by. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <nettle/base16.h>
#include <nettle/sha2.h>
#include <taskd/plugin.h>

static int noop(taskd_task *task)
{
    (void)task;
    return TASKD_OK;
}

static int echo(taskd_task *task)
{
    size_t size;
    const char *payload = taskd_payload(task, &size);
    return taskd_write(task, payload, size);
}

static int read_milliseconds(taskd_task *task, int64_t *ms)
{
    size_t size;
    const char *text = taskd_payload(task, &size);
    char *end;
    errno = 0;
    *ms = strtoll(text, &end, 10);
    if (end == text || end + strspn(end, " \t\r\n") != text + size || *ms < 0 || errno)
        return taskd_give_up(task, "the payload must be a whole number of milliseconds, such as 250");
    return TASKD_OK;
}

static int sleep_for(taskd_task *task)
{
    int64_t ms;
    int status = read_milliseconds(task, &ms);
    /* A long sleep goes in steps, to show its progress. */
    int64_t step = ms / 100 > 1000 ? ms / 100 : 1000;
    for (int64_t left = ms; status == TASKD_OK && left > 0; left -= step) {
        if (ms > step)
            taskd_progress(task, 1 - (double)left / (double)ms);
        if (taskd_sleep(task, left < step ? left : step) != TASKD_OK)
            return taskd_fail(task, "asked to stop");
    }
    if (status == TASKD_OK && ms > step)
        taskd_progress(task, 1);
    return status;
}

static double steady_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static int spin_for(taskd_task *task)
{
    int64_t ms;
    int status = read_milliseconds(task, &ms);
    double start = steady_ms();
    while (status == TASKD_OK && steady_ms() - start < (double)ms)
        if (taskd_cancelled(task))
            return taskd_fail(task, "asked to stop");
    return status;
}

static int fail(taskd_task *task)
{
    const char *message = taskd_payload(task, NULL);
    return taskd_fail(task, "%s", *message ? message : "failed on purpose");
}

static int sha256(taskd_task *task)
{
    size_t size;
    const char *payload = taskd_payload(task, &size);
    struct sha256_ctx state;
    uint8_t digest[SHA256_DIGEST_SIZE];
    char hex[BASE16_ENCODE_LENGTH(SHA256_DIGEST_SIZE)];
    sha256_init(&state);
    sha256_update(&state, size, (const uint8_t *)payload);
    sha256_digest(&state, sizeof digest, digest);
    base16_encode_update(hex, sizeof digest, digest);
    return taskd_write(task, hex, sizeof hex);
}

TASKD_PLUGIN(plugin)
{
    taskd_register(plugin, "noop", noop);
    taskd_register(plugin, "echo", echo);
    taskd_register(plugin, "sleep", sleep_for);
    taskd_register(plugin, "spin", spin_for);
    taskd_register(plugin, "fail", fail);
    taskd_register(plugin, "sha256", sha256);
    return TASKD_OK;
}
