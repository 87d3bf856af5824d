/*
 * A recurring call to the database. Requests made while it waits or runs merge into one more run, and a run
 * that fails is repeated. There are several threads, so a slow count never delays a claim, nor a claim the
 * lease.
 */
#pragma once

#include "base/loop.h"

enum db_thread { DB_THREAD_LEASE, DB_THREAD_WORK, DB_THREAD_WATCH, DB_THREAD_UPKEEP, DB_THREAD_COUNT };

/* A static object. Its three functions never run at the same time, so they may share variables. */
struct db_job {
    const char *name;
    enum db_thread thread;
    bool (*prepare)(void);        /* on the loop; false if there is nothing to do. May be NULL */
    bool (*work)(GError **error); /* on its thread */
    void (*done)(bool worked);    /* on the loop. May be NULL */
    int64_t rest_us;              /* the least pause after a run */
    int rest_factor;              /* and the least, as a multiple of the time that the run took */

    bool wanted;
    bool busy;
    char *problem; /* the error of its last run */
    int64_t failing_since_us;
    int64_t took_us;
    int64_t rests_until_us;
    GError *error;
    struct message start;
    struct async_work async;
    struct timer rested;
    struct timer alarm;
    struct db_job *next_known;
    bool under_way;
};

bool db_jobs_start(GError **error);
/* Waits for the runs under way, and does not call their `done`. Later requests are ignored. */
void db_jobs_stop(void);

void db_job_request(struct db_job *job);
/* In place of any earlier such call. A negative delay only withdraws that. */
void db_job_request_after(struct db_job *job, int64_t delay_ms);
