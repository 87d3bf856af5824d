/* A task's durable steps, and the signals that it was sent. No I/O. */
#pragma once

#include "base/base.h"

#define STEP_NAME_MAX 200
#define STEPS_MAX 10000
#define SIGNALS_MAX 1000
/* For one map, and for the tasks that are submitted inside one step. */
#define STEP_CHILDREN_MAX 10000
/* For the values of a task's steps together, and again for those of its signals. */
#define STEPS_BYTES_MAX (64 << 20)

#define TOO_MANY_SIGNALS "a task takes 1000 signals, of 64 MiB together; send fewer or smaller ones"
/* The end of the year 9999, as the time at which a task without a deadline is due. */
#define END_OF_TIME_MS 253402300799999

/* Stored as numbers, so new kinds go at the end. */
enum step_kind { STEP_PLAIN, STEP_SLEEP, STEP_SIGNAL, STEP_MAP };

/* It does not change once it is among a task's steps. A signal as it was sent has only a name and a value. */
struct step {
    char *name;
    enum step_kind kind;
    uint64_t batch;      /* a map's children, unless it has none */
    int64_t finished_at; /* 0 while the task waits in it */
    int64_t deadline;    /* of a sleep or a signal; 0 if there is none */
    bool timed_out;
    uint32_t position;   /* among the task's steps, from 1, in the order in which they were last stored */
    uint32_t count;      /* a map's items */
    GArray *children;    /* uint64_t: the tasks that were submitted inside a plain step, or NULL */
    uint64_t last_child; /* the task's children up to this id outlive its attempts */
    uint32_t retries;    /* the task's retries by hand, when its children were made or last revived */
    GBytes *value;       /* NULL if it has none, or that was not read */
};

struct step *step_copy(const struct step *step);
void step_free(struct step *step);
typedef struct step owned_step;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(owned_step, step_free)
const char *step_kind_name(enum step_kind kind);
/* The same rule holds for signals. */
bool step_check_name(const char *name, GError **error);
/* 0 for NULL. */
size_t step_value_size(const struct step *step);
bool step_has_children(const struct step *step);
/* Their ids (uint64_t). */
GArray *step_children(const struct step *step);

/* All but the name and the value, as both stores keep it. */
GBytes *step_encode(const struct step *step);
/* NULL for damaged bytes. */
struct step *step_decode(const char *name, const void *data, size_t size);

/* With the node of the tree, the name, and what the allocator and GLib add. */
#define STEP_WEIGHT (sizeof(struct step) + 192)

/* Steps by name. NULL is an empty set. Copies of a record share it. */
struct steps {
    GTree *by_name; /* a tree, because clients choose the names and could make them collide in a hash */
    size_t bytes;   /* of the values */
    uint32_t last_position;
    uint64_t last_child;
    bool has_children;
};

/* Inline, since every task's record passes through these, and few have steps. */
static inline void steps_ref(struct steps *steps)
{
    if (steps)
        (void)g_atomic_rc_box_acquire(steps);
}

void steps_clear(void *steps);
static inline void steps_unref(struct steps *steps)
{
    if (steps)
        g_atomic_rc_box_release_full(steps, steps_clear);
}

/* Roughly the memory that it holds. */
static inline size_t steps_weight(const struct steps *steps)
{
    return steps ? steps->bytes + ((size_t)g_tree_nnodes(steps->by_name) + 1) * STEP_WEIGHT : 0;
}

/* Takes over the step, which replaces any of its name. */
void steps_put(struct steps **steps, struct step *step);
const struct step *steps_find(const struct steps *steps, const char *name);
size_t steps_count(const struct steps *steps);
/* struct step, borrowed, oldest first. */
GPtrArray *steps_in_order(const struct steps *steps);
/* uint64_t: the children of all its steps. */
GArray *steps_children(const struct steps *steps);
/* Appends the member "steps", with a comma before it, unless none is finished. */
void steps_write_json(GString *out, const struct steps *steps);

/* A map's value is its children's records, each with only its id, state, result and error. */
GBytes *outcomes_encode(const GPtrArray *records);
GPtrArray *outcomes_decode(GBytes *value);
