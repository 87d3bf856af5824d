/*
 * taskd-host loads one plugin and runs its handlers. It is two processes:
 *
 *   daemon -> supervisor (supervisor.c) -> plugin process (main.c) -> whatever the plugin starts
 *
 * The supervisor runs no plugin code, so it outlives any accident. It adopts and reaps orphans. When the
 * plugin process ends, or the daemon shuts the supervisor's socket, it kills everything below it and exits.
 * In the plugin process the main thread takes orders, and one more thread serves each pool thread.
 */
#pragma once

#include <sys/types.h>

#include "host/runtime/process_tree.h"
#include "host/runtime/run.h"

/* processes.c */
/* The numbers above `after`, up to `last`. */
struct pid_range {
    pid_t after;
    pid_t last;
    bool complete; /* if not, any other number may belong to it too */
};

/* Which children to kill: those in the range or newer, started no earlier than `since`. */
struct sweep {
    struct pid_range pids;
    uint64_t since;
    pid_t spared;
};

enum { SWEEP_KILLED = 1, SWEEP_SURVIVORS = 2 /* that this user may not kill */ };

/* The numbers that the system has handed out since the last call. */
struct pid_range pids_take_new(void);
/* Kills and reaps them, and returns what it found. */
unsigned children_kill(const struct sweep *sweep);
/* The CPU time of the children reaped since the last call. Right in sum, though not for each task. */
int64_t processes_take_cpu_us(void);
/* Cheap tests that spare a search. An orphan can only have come from a child that exists or was reaped. */
bool processes_have_children(void);
bool processes_ever_started(void);
bool processes_reaped_since_last_call(void);
/*
 * For a shared host. Kills what this thread has started since `since`, with descendants, and with `all`
 * whatever else has appeared in the host since then. Returns false if orphans remain that might be this
 * thread's.
 */
bool processes_kill_strays(uint64_t since, bool all);

/* supervisor.c */
/* Returns in the plugin process only. */
void supervisor_start(void);
/* Has the supervisor run children_kill on the orphans that it has adopted. */
unsigned supervisor_kill_orphans(const struct sweep *sweep);

/* output.c */
/* Before the plugin process is forked. False, with errno, if the system refuses. */
bool output_open(void);
/* For the supervisor: what the dead plugin process had not passed on. Returns its size. */
size_t output_read_rest(char text[HOST_LAST_OUTPUT_MAX]);
/* Returns the descriptor on which to await work for output_forward, or -1. */
int output_redirect(bool wanted);
void output_forward(void);
void output_restore(void);
void output_task_begins(taskd_task *task);
/* `last_line` is for the task's log, or NULL. */
void output_task_ends(const char *last_line);

/* main.c */
void report_send(struct report_header header, const char *text);

/* threads.c */
void threads_prepare(struct module *module, bool shared);
/* Returns 0 or an errno. */
int threads_add(const struct order *order, int slot_fd);
void threads_interrupt_cancelled(void);
void threads_end(void);

/* crash.c */
void crash_catch(const char *plugin_path, const char *plugin_name);
/* exit() counts as a crash from now on. Call it again to come before handlers that a plugin has added. */
void crash_catch_exit(void);
void crash_allow_exit(void);
/* Lets this thread report the overflow of its stack. Returns what to give to crash_thread_ends. */
void *crash_thread_starts(void);
void crash_thread_ends(void *signal_stack);
/* A crash of this thread is now the fault of the slot's task, or of none. */
void crash_blame(struct slot *slot);
_Noreturn void crash_now(const char *cause);
/* Whether this is a copy of the plugin process that the plugin has forked. */
bool crash_in_fork(void);
