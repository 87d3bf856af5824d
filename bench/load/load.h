/* What the generator's loop and its protocols share. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct connection {
    int fd;
    bool holds_job;
    bool awaits_room;
    int64_t due_ns; /* when its request should have been sent */
    GString *input;
    GString *output;
    size_t sent;
};

struct request_shape {
    char *method;
    char *target;
    char *header;
    GString *body;
};

struct protocol {
    const char *name;
    void (*write_request)(GString *output, const struct request_shape *shape, int64_t number);
    /* NULL where the server runs the tasks itself. */
    void (*start_worker)(GString *output);
    /* Handles one message and returns its size, or 0 if it is incomplete. A NUL follows the bytes. */
    size_t (*read_message)(struct connection *connection, const char *bytes, size_t size);
};

const struct protocol *protocol_named(const char *name);

void load_answered(struct connection *connection, bool accepted);
void load_run_job(void);
void load_completed(void);
