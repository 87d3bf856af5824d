#include "processes.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ANCESTORS_MAX 4096

/* Fields of /proc/PID/stat, counted from 1. */
enum { FIELD_STATE = 3, FIELD_PARENT, FIELD_GROUP, FIELD_SESSION, FIELD_STARTED = 22 };

/* False if the process is gone. */
static bool read_process(pid_t pid, struct process *process)
{
    char text[512];
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    long fd = syscall(SYS_openat, AT_FDCWD, text, O_RDONLY);
    if (fd < 0)
        return false;
    long size = syscall(SYS_read, fd, text, sizeof text - 1);
    syscall(SYS_close, fd);
    text[size > 0 ? size : 0] = '\0';

    /* "pid (name) state parent ...", where the name may hold anything. */
    const char *name = strchr(text, '(');
    const char *gap = strrchr(text, ')');
    if (!name || !gap)
        return false;
    *process = (struct process){.pid = pid};
    for (size_t i = 0; ++name < gap && i < sizeof process->name - 1; i++)
        process->name[i] = *name >= ' ' && *name <= '~' ? *name : '?';
    const char *fields[FIELD_STARTED + 1];
    for (int field = FIELD_STATE; field <= FIELD_STARTED; field++) {
        gap = strchr(gap + 1, ' ');
        if (!gap)
            return false;
        fields[field] = gap + 1;
    }
    process->state = *fields[FIELD_STATE];
    process->parent = (pid_t)strtol(fields[FIELD_PARENT], NULL, 10);
    process->group = (pid_t)strtol(fields[FIELD_GROUP], NULL, 10);
    process->session = (pid_t)strtol(fields[FIELD_SESSION], NULL, 10);
    process->started = strtoull(fields[FIELD_STARTED], NULL, 10);
    return true;
}

/* A process older than the ancestor ends the search, so most cost one read. */
static bool descends_from(struct process process, const struct process *ancestor)
{
    for (int depth = 0; depth < ANCESTORS_MAX && process.started >= ancestor->started; depth++) {
        if (process.parent == ancestor->pid)
            return true;
        if (!read_process(process.parent, &process))
            break;
    }
    return false;
}

void processes_each_descendant(pid_t ancestor, void (*visit)(const struct process *, void *context),
                               void *context)
{
    struct process root;
    if (!read_process(ancestor, &root))
        return;
    long folder = syscall(SYS_openat, AT_FDCWD, "/proc", O_RDONLY | O_DIRECTORY);
    _Alignas(struct dirent64) char entries[4096];
    for (long size; (size = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0;) {
        for (long at = 0; at < size;) {
            const struct dirent64 *entry = (const void *)(entries + at);
            at += entry->d_reclen;
            pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
            struct process process;
            if (pid > 0 && read_process(pid, &process) && descends_from(process, &root))
                visit(&process, context);
        }
    }
    syscall(SYS_close, folder);
}
