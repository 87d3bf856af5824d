/*
 * taskd-host loads one plugin and runs its handlers. It is two processes:
 *
 *   daemon -> warden (warden.c) -> runner (main.c) -> whatever the plugin starts
 *
 * The warden runs no plugin code, so it outlives any accident. It adopts and reaps orphans, and when the
 * runner ends, or the daemon lets go of the lifeline, it kills everything below it before it exits. In the
 * runner the main thread takes orders, and each pool thread that uses the plugin has a twin (twins.c).
 */
#pragma once

#include <sys/types.h>

#include "host/runtime/run.h"

/* Returns in the runner only. */
void warden_start(void);

void report_send(struct report_header header, const char *text);

/* twins.c */
void twins_prepare(struct module *module, bool shared);
/* Returns 0 or an errno. */
int twins_add(const struct order *order, int slot_fd);
void twins_interrupt_cancelled(void);
void twins_end(void);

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
/* Whether this is a copy of the runner that the plugin has forked. */
bool crash_in_fork(void);

/* processes.c */
/* Kills and reaps every descendant of this process, which must be a subreaper. */
void processes_kill_all(void);
/* The clock by which processes are dated. */
uint64_t processes_now(void);
/* The CPU time of the children reaped since the last call. Right in sum, though not for each task. */
int64_t processes_take_cpu_us(void);
/* Whether this process has started another: ever, and since the last call. Far cheaper than a search. */
bool processes_ever_started(void);
bool processes_were_started(void);
/*
 * Kills what this thread has started since `since`, with descendants, and with `all` whatever else has
 * appeared in the host since then. Returns false if orphans remain that might be this thread's.
 */
bool processes_kill_strays(uint64_t since, bool all);
