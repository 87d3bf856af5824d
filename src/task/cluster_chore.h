/*
 * A recurring errand to the database. Requests made while it waits or runs merge into one more run, and a run
 * that fails is repeated. There are several threads, so a slow count never delays a claim, nor a claim the
 * lease.
 */
#pragma once

#include "base/loop.h"

enum chore_thread { CHORES_LEASE, CHORES_WORK, CHORES_NEWS, CHORES_UPKEEP, CHORES_COUNT };

/* A static object. Its three functions never run at the same time, so they may share variables. */
struct chore {
    const char *name;
    enum chore_thread thread;
    bool (*prepare)(void);        /* on the loop; false if there is nothing to do. May be NULL */
    bool (*work)(GError **error); /* on its thread */
    void (*done)(bool worked);    /* on the loop. May be NULL */
    int64_t rest_us;              /* the least pause after a run */
    int rest_factor;              /* and the least, as a multiple of the time that the run took */

    bool wanted;
    bool busy;
    bool failing;
    int64_t took_us;
    int64_t rests_until_us;
    GError *error;
    struct message start;
    struct message back;
    struct timer rested;
    struct timer alarm;
    struct chore *next_known;
    bool under_way;
};

void chores_start(void);
/* Waits for the runs under way, and does not call their `done`. Later requests are ignored. */
void chores_stop(void);

void chore_request(struct chore *chore);
/* In place of any earlier such call. A negative delay only withdraws that. */
void chore_request_after(struct chore *chore, int64_t delay_ms);
