/* The daemon's side of a slot: it posts a call, serves the handler's operations and gathers the outcome. */
#pragma once

#include "host/runtime/run.h"
#include "runner/core/runner.h"

struct slot_server {
    struct slot *slot;
    struct run *run; /* if the handler runs in this process */

    struct {
        struct plugin_call *call;
        GString *result;
        GString *upload;
        GBytes *settings;
        GBytes *reply;
        GArray *children; /* their ids */
        size_t bytes_moved;
    } now;
};

/* `fd` is a file of a slot's size to share, or -1. False, with errno, if it cannot be mapped. */
bool slot_server_open(struct slot_server *server, int fd);
/* Has the calling thread run the handlers itself. */
void slot_server_run_here(struct slot_server *server, struct module *module);
void slot_server_close(struct slot_server *server);

void slot_server_post(struct slot_server *server, struct plugin_call *call,
                      const struct destination *destination);
/* False if the operation is not one that a sound host could ask for. */
bool slot_server_serve(struct slot_server *server, uint32_t op);
/* After OP_DONE: sets what the handler left in the call. False if the slot holds garbage. */
bool slot_server_read_outcome(struct slot_server *server, enum call_result *result);
/* What the handler's crash left, or NULL if it did not crash. */
char *slot_server_read_crash(const struct slot_server *server);
/* However the attempt ended: takes the rest of the log, and lets go of the call. */
void slot_server_finish(struct slot_server *server);

/* child.c: parts of slot_server_serve. */
bool slot_server_take_upload(struct slot_server *server, uint64_t size);
bool slot_server_await_child(struct slot_server *server, uint64_t number);
bool slot_server_end_upload(struct slot_server *server, enum slot_op op,
                            const struct op_arguments *arguments);
