/* Runs a command under a process that adopts its orphans, and exits only when no descendant is left. */
#pragma once

#include "command.h"

#include <pthread.h>
#include <sys/resource.h>
#include <sys/types.h>

enum {
    /* After the command's standard three: */
    REAPER_CONTROL_FD = 3, /* a SOCK_SEQPACKET socket to the owner */
    /* The writing end of standard input, or -1 if all is written. The reaper holds it so that the owner's
     * death does not look like the end of the payload. */
    REAPER_INPUT_FD,
    REAPER_FDS
};

/* One byte from the owner. If the socket closes, the owner is gone and everything is killed at once. */
enum reaper_order { ORDER_NONE, ORDER_CLOSE_INPUT, ORDER_STOP, ORDER_KILL };

struct process_names {
    unsigned count;
    char text[160]; /* "xz (pid 7), tee (pid 8) and 2 more" */
};

/* A packet to the owner, about processes that keep the reaper waiting. */
struct reaper_report {
    enum { REPORT_BACKGROUND, REPORT_SURVIVORS /* of SIGKILL */ } kind;
    struct process_names names;
};

struct reaper {
    taskd_task *task;
    const struct command *command;
    int fds[REAPER_FDS];
    int64_t grace_ms; /* from SIGTERM to SIGKILL */

    /* For the owner to read once it has joined `thread`. */
    const char *failed_to; /* NULL if the command started */
    int error;
    bool finished; /* false if the reaper was killed */
    bool exited;
    int status;
    bool cut_short;              /* a stop came before all of its processes had ended */
    int background_exit_code;    /* of a background process that failed after the command's exit, or 0 */
    struct process_names killed; /* daemons, or what a failed command left */
    struct rusage usage;         /* of all its processes */

    pthread_t thread;
    pid_t pid;
    pid_t command_pid;
    pid_t group; /* the command's; 0 once it is empty, since its number may then be reused */
    int child_signals;
    bool owner_is_gone;
};

/* Returns 0 or an errno value. Join `thread` once the control socket reads as closed. */
int reaper_start(struct reaper *reaper);
