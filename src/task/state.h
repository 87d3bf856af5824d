/* What the whole task layer shares. Private to it. */
#pragma once

#include "task/engine.h"

struct engine {
    const struct settings *settings;
    struct store *store;
    bool shared;
    bool unwritable;
    bool stopping;
    bool stopped;
    unsigned recovering; /* interrupted attempts that are not stored yet */
    unsigned errands;    /* that may be using the store */
};

extern struct engine engine;

/* errand_start, counted. `done` calls engine_errand_done. */
void engine_errand_start(struct errand *errand, enum errand_pace pace);
void engine_errand_done(void);

bool engine_can_write(GError **error);
/* The error for a write that was not done. */
GError *write_error(enum write_result result);
struct change *write_add(struct store_write *write, enum change_kind kind);
/* Stored sooner or later; nobody waits for it. */
void note_write(const char *name, const char *text);
void note_write_if_absent(const char *name, const char *text);
