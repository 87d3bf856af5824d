/* Which tasks a listing, a count, a cancel or a retry takes, and what a search finds. */
#pragma once

#include "model/cause.h"

/* Of the context headers, only those with this prefix can be searched for. */
#define CONTEXT_PREFIX "x-context-"
#define FILTER_CONTEXTS_MAX 8

/* Fields that are zero match everything. Text is borrowed. */
struct task_filter {
    const char *type; /* these three are interned */
    const char *executor;
    const char *owner;
    uint64_t batch;
    unsigned states;
    uint64_t before; /* only smaller ids */
    uint64_t from;   /* no smaller ids */
    uint64_t cause;

    /* Only a record shows whether these hold. */
    const char *key;
    const char *group;
    const char *schedule;
    uint64_t parent;
    const char *contexts[FILTER_CONTEXTS_MAX]; /* each a line of `context`, without its newline */
    const char *error;                         /* text that a final task's error contains */
    int64_t since;                             /* of submission; both are inclusive */
    int64_t until;
};

bool filter_needs_record(const struct task_filter *filter);
/* Whether it names nothing but a type, an executor, an owner, states and a cause. Stores keep such counts. */
bool filter_is_counted(const struct task_filter *filter);
/* Spells out what follows from the other fields: the possible states, which may be none, and ids. */
void filter_narrow(struct task_filter *filter);
/* Compares all but the state, since a record may not have an unfinished task's true one. */
bool filter_matches(const struct task_filter *filter, const struct record *record);
/* The tasks that were submitted at this time have ids from the first, and below the second. Never 0. */
uint64_t ids_begin_at(int64_t wall_ms);
uint64_t ids_end_at(int64_t wall_ms);

/* A task that matches. */
struct hit {
    uint64_t id;
    bool is_stored_unfinished; /* in a private store, which does not know whether its state matches */
    uint64_t cause;            /* with the next two, only if causes were asked for */
    const char *type;
    int64_t finished_at;
};

/* The failed tasks of one cause. */
struct failure {
    uint64_t cause;
    const char *type;
    uint64_t count;
    int64_t last_at;
    uint64_t example; /* the one that ended at `last_at` */
    char *error;      /* the example's, once it is known; owned */
};

struct tally {
    uint64_t count;
    GHashTable *failures; /* struct failure by cause, owned; NULL if only the count is wanted */
};

GHashTable *failure_table_new(void);
/* Adds `count` tasks, of which `latest` ended last. Returns their entry if that is now its example. */
struct failure *tally_add(struct tally *tally, const struct hit *latest, uint64_t count);
