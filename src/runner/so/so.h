/* The runner for shared libraries. */
#pragma once

#include "host/runtime/wire.h"
#include "runner/core/host.h"
#include "runner/so/slot_server.h"

extern const struct runner so_runner, so_in_daemon_runner;

/* file.c. These two block. ERROR_INVALID is the file's fault and does not name it. */
bool so_file_check(const char *path, GError **error);
bool so_file_copy(const struct copy_request *request, struct plugin_file *file, GError **error);

/* hosted.c */
/* The text of a packet from a host's control socket, as UTF-8, or NULL if the packet is garbage. */
char *report_parse(const char *packet, size_t size, struct report_header *header);

/* channel.c: what is the same in a host and in the daemon. */
struct so_channel {
    struct channel channel;
    struct slot_server server;
    uint64_t serial;
};

static inline struct slot_server *server_of(struct channel *channel)
{
    return &((struct so_channel *)channel)->server;
}

void so_post(struct channel *channel, const struct destination *destination);
/* After OP_DONE. */
enum call_result so_conclude(struct channel *channel);
enum call_result so_fail_for_garbage(struct channel *channel);
void so_close_locked(struct channel *channel);
pid_t so_task_process_locked(struct channel *channel);
bool so_progress_locked(struct channel *channel, double *fraction);
const char *so_pending_log_locked(struct channel *channel, size_t *size);

/* The members of `struct runner` that the two have in common. */
#define SO_CHANNEL_OPERATIONS                                                             \
    .channel_size = sizeof(struct so_channel), .close_locked = so_close_locked,           \
    .task_process_locked = so_task_process_locked, .progress_locked = so_progress_locked, \
    .pending_log_locked = so_pending_log_locked
