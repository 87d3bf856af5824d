/* The handler's side of a slot: the same code in a host, inside the daemon and under `taskd try`. */
#pragma once

#include <pthread.h>

#include "host/runtime/module.h"
#include "host/runtime/slot.h"

enum { SETTINGS_CACHE_SIZE = 8 };

struct run {
    taskd_task task;
    struct module *module;
    struct slot *slot;
    void (*deliver)(struct run *); /* has the daemon serve the slot's operation */
    pid_t thread;

    pthread_mutex_t log_lock;  /* guards the slot's log; take before op_lock */
    pthread_mutex_t op_lock;   /* one operation at a time */
    pthread_mutex_t stop_lock; /* guards the next five */
    bool running;
    bool interrupted;
    bool has_timer;
    timer_t timer;
    int cancel_fd;

    struct {
        uint64_t stamp;
        struct pairs pairs;
    } settings_cache[SETTINGS_CACHE_SIZE];

    /* Wiped for each attempt, so that nothing leaks into the next. */
    struct run_attempt {
        struct request request;
        struct slot_outcome outcome;
        const char *inputs[PIECE_SETTINGS];
        size_t result_size;
        const struct pairs *settings;
        struct pairs context;
        uint64_t children;
        const char *child_error;
        struct kept *kept;
        bool out_of_memory;
    } now;
};

/* Call it on the thread that will run the handlers. */
void run_open(struct run *run, struct module *module, struct slot *slot, void (*deliver)(struct run *));
void run_close(struct run *run);
/* Runs the request that is in the slot, with the hooks, and leaves the outcome there. */
void run_request(struct run *run);
/* Any thread. If the slot is marked as cancelled and its handler still runs, ends whatever that waits in. */
void run_interrupt(struct run *run);
