/* Every meter that taskd has, and one reading of them all. */
#pragma once

#include "metrics/meter.h"

/* Sorted by name. */
/* clang-format off */
#define METERS(X) \
    X(RUN_TIME,        "executor",                    TIMER,   "seconds", "Run time of attempts, failed ones too") \
    X(ACTIVE,          "executor.active",             GAUGE,   "threads", "Threads that run a task now") \
    X(LARGEST_ACTIVE,  "executor.active.largest",     GAUGE,   "threads", "Most threads that have been busy at once") \
    X(COMPLETED,       "executor.completed",          COUNTER, "tasks",   "Attempts that have ended") \
    X(DEFERRED,        "executor.deferred",           GAUGE,   "tasks",   "Tasks that wait for room in the queue") \
    X(WAIT_TIME,       "executor.idle",               TIMER,   "seconds", "Time that tasks waited for a thread") \
    X(PAUSED,          "executor.paused",             GAUGE,   NULL,      "1 while the executor is paused") \
    X(CORE_SIZE,       "executor.pool.core",          GAUGE,   "threads", "Core size of the pool") \
    X(LARGEST_POOL,    "executor.pool.largest",       GAUGE,   "threads", "Most threads that the pool has had") \
    X(MAX_SIZE,        "executor.pool.max",           GAUGE,   "threads", "Most threads that the pool may have") \
    X(POOL_SIZE,       "executor.pool.size",          GAUGE,   "threads", "Threads in the pool now") \
    X(QUEUE_REMAINING, "executor.queue.remaining",    GAUGE,   "tasks",   "Free places in the queue") \
    X(HEAD_WAIT,       "executor.queue.wait",         GAUGE,   "seconds", "How long the next task has waited") \
    X(QUEUED,          "executor.queued",             GAUGE,   "tasks",   "Tasks in the queue") \
    X(REJECTED,        "executor.rejected",           COUNTER, "tasks",   "Uses of the rejection policy") \
    X(SUBMITTED,       "executor.submitted",          COUNTER, "tasks",   "Tasks offered, refused ones too") \
    X(CPU_TIME,        "process.cpu.time",            COUNTER, "ns",      "CPU time of the daemon, without hosts") \
    X(CPU_USAGE,       "process.cpu.usage",           GAUGE,   NULL,      "The daemon's recent share of its cores") \
    X(MAX_FILES,       "process.files.max",           GAUGE,   "files",   "Limit on open descriptors") \
    X(OPEN_FILES,      "process.files.open",          GAUGE,   "files",   "Open descriptors") \
    X(RESIDENT,        "process.memory.rss",          GAUGE,   "bytes",   "Resident memory, without hosts") \
    X(START_TIME,      "process.start.time",          GAUGE,   "seconds", "When the daemon started, since 1970") \
    X(THREADS,         "process.threads",             GAUGE,   "threads", "Threads of the daemon") \
    X(UPTIME,          "process.uptime",              GAUGE,   "seconds", "How long the daemon has run") \
    X(CORES,           "system.cpu.count",            GAUGE,   NULL,      "Cores that the daemon may use") \
    X(MACHINE_USAGE,   "system.cpu.usage",            GAUGE,   NULL,      "Recent busy share of the processors") \
    X(LOAD_AVERAGE,    "system.load.average.1m",      GAUGE,   NULL,      "Load average over a minute") \
    X(CONFIG_PENDING,  "taskd.config.pending",        GAUGE,   "keys",    "Changed keys that wait for a restart") \
    X(CONFIG_REFUSED,  "taskd.config.refused",        GAUGE,   NULL,      "1 if the last reload was refused") \
    X(HOST_RESTARTS,   "taskd.host.restarts",         COUNTER, NULL,      "Hosts of a plugin that were replaced") \
    X(HOSTS,           "taskd.hosts",                 GAUGE,   NULL,      "Host processes of a plugin") \
    X(MEMORY_LIMIT,    "taskd.memory.max",            GAUGE,   "bytes",   "taskd.limits.memory") \
    X(MEMORY,          "taskd.memory.used",           GAUGE,   "bytes",   "Request bodies and memory-only tasks") \
    X(NODES,           "taskd.nodes",                 GAUGE,   NULL,      "Nodes of the cluster, alive or silent") \
    X(PLUGIN_FAILED,   "taskd.plugin.failed",         GAUGE,   NULL,      "1 if a plugin's file cannot be loaded") \
    X(LAST_FAILED,     "taskd.schedule.failing",      GAUGE,   NULL,      "1 if a schedule's last run did not succeed") \
    X(LAST_SUCCESS,    "taskd.schedule.last.success", GAUGE,   "seconds", "Last success, since 1970; 0 if none") \
    X(SKIPPED,         "taskd.schedule.skipped",      COUNTER, "runs",    "Runs that a schedule left out") \
    X(COMMITS,         "taskd.store.commits",         COUNTER, NULL,      "Commits to the store") \
    X(STORE_LIMIT,     "taskd.store.max",             GAUGE,   "bytes",   "taskd.store.max-size") \
    X(STORE_RECORDS,   "taskd.store.records",         GAUGE,   NULL,      "Finished tasks that are kept") \
    X(STORE_SIZE,      "taskd.store.size",            GAUGE,   "bytes",   "Size of the store") \
    X(STORE_WRITABLE,  "taskd.store.writable",        GAUGE,   NULL,      "1 while the store can be written") \
    X(TASKS,           "taskd.tasks",                 COUNTER, "tasks",   "Tasks that reached a final state") \
    X(OLDEST_AGE,      "taskd.tasks.oldest.age",      GAUGE,   "seconds", "Age of the oldest unfinished task") \
    X(UNFINISHED,      "taskd.tasks.unfinished",      GAUGE,   NULL,      "Unfinished tasks, by state") \
    X(PENDING_LIMIT,   "taskd.tasks.unfinished.max",  GAUGE,   NULL,      "taskd.limits.pending")
/* clang-format on */

#define AS_METER_ID(id, ...) METER_##id,
enum meter_id { METERS(AS_METER_ID) METER_COUNT };

extern const struct meter meters[METER_COUNT];

/* The tag that names an executor. It is the first of its series. */
#define EXECUTOR_TAG "name"

/* A copy, which any thread may read. It borrows only from the settings in force. */
struct scrape {
    GArray *series[METER_COUNT]; /* struct series */
    GPtrArray *owned;
};

struct scrape *scrape_take(void);
void scrape_free(struct scrape *scrape);
