/*
 * The rules of durable steps, for every kind of plugin. A runner only carries a handler's requests to
 * call_perform_step and the answers back. Whoever runs the handler gives it a step_keeper, and asks
 * plugin_call_settle_steps how the run has ended.
 *
 * Every request names a step. All but RECALL and CHECKPOINT claim that name for this run.
 *
 *   STEP_RECALL      VALUE, or NONE if nothing is stored. Any number of times.
 *   STEP_CHECKPOINT  Stores `value`, replacing any earlier one. DONE once it is flushed.
 *   STEP_CLAIM       As RECALL. An SDK's step is CLAIM and, after NONE, the function and CHECKPOINT. Tasks
 *                    that are submitted between the two are the step's children.
 *   STEP_AWAIT_TIME  Fixes a deadline, `ms` from now, when first asked. DONE once that has passed, or else
 *                    SUSPENDED.
 *   STEP_AWAIT_SIGNAL  VALUE once the signal of that name has come, TIMED_OUT, or SUSPENDED. `ms` is as
 *                    above, or AWAIT_FOREVER; with 0 it never suspends. The first two answers are stored, so
 *                    every later run gets the same.
 *   STEP_AWAIT_MAP   Makes a child for each of `payloads`, once. DONE with `outcomes` when all have ended,
 *                    however they did, or else SUSPENDED.
 *
 * After SUSPENDED the handler should return, and whatever it returns, the run ends as a suspension. Every
 * further request gets SUSPENDED too, except CHECKPOINT, so that a step that was under way is not lost.
 *
 * MISUSED comes with an error: a bad name, one that is claimed twice or stored as another kind of step, a map
 * whose length has changed or whose options are wrong, or a limit in model/steps.h. Whatever the handler
 * returns, the task fails for good with that error, and every further request but CHECKPOINT gets it too.
 *
 * REFUSED comes with an error that may pass, such as a full queue or a request to stop. Nothing was stored,
 * the name is not claimed, and the handler decides what follows.
 */
#pragma once

#include "model/record.h"
#include "model/steps.h"

struct plugin_call;

enum step_operation {
    STEP_RECALL,
    STEP_CHECKPOINT,
    STEP_CLAIM,
    STEP_AWAIT_TIME,
    STEP_AWAIT_SIGNAL,
    STEP_AWAIT_MAP,
};

enum step_answer {
    STEP_DONE,
    STEP_VALUE,
    STEP_NONE,
    STEP_TIMED_OUT,
    STEP_SUSPENDED,
    STEP_MISUSED,
    STEP_REFUSED,
};

struct step_request {
    enum step_operation operation;
    const char *name;
    GBytes *value;                /* CHECKPOINT's; NULL is empty */
    int64_t ms;                   /* AWAIT_TIME's and AWAIT_SIGNAL's; less than 0 counts as 0 */
    const struct record *options; /* AWAIT_MAP's, as for `submit_child`, without a payload */
    const GPtrArray *payloads;    /* AWAIT_MAP's: GBytes */

    /* Out, and the caller's to unref. */
    GBytes *found;       /* with VALUE */
    GPtrArray *outcomes; /* struct record, in order: id, state, and a result if it succeeded, else an error */
};

/* Where steps are kept. All of these block the pool thread. */
struct step_keeper {
    /*
     * Flushes a copy of the step, and puts that among `stored`. The run's children with ids above
     * `children_after` become the step's.
     */
    bool (*store)(struct plugin_call *, const struct step *, uint64_t children_after, GError **);
    /* The same, together with a batch of `payloads`, whose id it gives the copy. */
    bool (*store_map)(struct plugin_call *, const struct step *, const struct step_request *, GError **);
    /* NULL without an error if it has not come. */
    GBytes *(*find_signal)(struct plugin_call *, const char *name, GError **);
    /* A map's children with their results. NULL without an error unless all have ended. */
    GPtrArray *(*collect)(struct plugin_call *, const struct step *, GError **);
    /* Retries those of the step's children that have ended without success. */
    bool (*revive)(struct plugin_call *, const struct step *, GError **);
};

struct call_steps {
    /* The caller sets these. A keeper's ERROR_INVALID or ERROR_TOO_LARGE is a misuse. */
    const struct step_keeper *keeper;
    struct steps **stored;
    uint32_t retries;       /* by hand */
    uint64_t last_child;    /* the latest that `submit_child` has made */
    const char *woken_in;   /* with the next, or NULL: the step whose wait another clock has ended */
    int64_t clock_slack_ms; /* how far that clock may be ahead of this one */

    /* The rest is the rules'. */
    GTree *claimed;          /* each name, with `last_child` as it was then */
    struct step *suspension; /* the step that the task waits in, without its value; or NULL */
    char *misuse;
};

/*
 * On the call's pool thread, one at a time. RECALL and CLAIM do not block, unless children are revived.
 * `body` is a checkpoint's value, or a map's payloads, each after a line with its size. `size` is the body's
 * before any of it was dropped. If `*error` is set already, that is a misuse.
 */
enum step_answer call_perform_step(struct plugin_call *call, struct step_request *request, GBytes *body,
                                   size_t size, GError **error);
void call_steps_clear(struct call_steps *steps);
