/*
 * The runner for long-lived programs, which speak docs/protocol.md.
 *
 * A host is one run of the command, below the same supervisor as a shared library's host. The loop has its
 * control connection (instance.c). A channel is one worker connection, which its pool thread reads and writes
 * itself (connection.c), so a task costs no hop through the loop.
 */
#pragma once

#include "host/runtime/process_tree.h"
#include "runner/core/host.h"
#include "runner/program/message.h"

extern const struct runner program_runner;

enum program_mode { MODE_SINGLE, MODE_FORKING, MODE_SHARED };

/* Enough to find the orphans below a supervisor, even after the host has been freed. */
struct family {
    struct process supervisor;
    pid_t command;  /* the supervisor's own child: the program, or a wrapper around it */
    uint64_t since; /* what is older belongs to the program itself */
};

struct instance {
    struct host host;
    struct message_reader reader;
    struct sender sender;
    int output_writer; /* until the spawn */
    sd_event_source *output_source;
    GString *last_printed;

    /* Fixed once the host is ready. The descriptors are closed at its end, under the lock. */
    enum program_mode mode;
    struct family family;
    int address; /* O_PATH, of the socket that it listens on, which has no name */
    int pidfd;   /* of the process that said hello */
    int output;
};

struct connection {
    struct channel channel;
    int fd;
    int pidfd;      /* of a forked worker, else -1 */
    int outputs[2]; /* pipes for the task's log, or -1: the worker's, and that of a host of its own */
    pid_t pid;      /* 0 until `ready`, and again once a forked worker has been ended */
    struct message_reader reader;
    GString *line;
    GHashTable *children; /* the ids of this attempt's, or NULL */
    int64_t idle_since_us;
    uint64_t run;
    _Atomic double progress; /* negative: none */
    _Atomic bool finished;   /* the program has ended the attempt */

    /* Under the lock. */
    int64_t worker;
    uint64_t stopped_run;
    bool awaits_child;
    bool has_exited;
    int exit_status; /* as from wait */
};

static inline struct instance *instance_of(const struct channel *channel)
{
    return (struct instance *)channel->host;
}

/* source.c */
bool program_copy(const struct copy_request *request, struct plugin_file *file, GError **error);
/* Adds the paths that `watch` names. */
void program_list_watched(const struct plugin_settings *settings, GPtrArray *paths);

/* instance.c */
void instance_load(struct host *host);
void instance_unload_locked(struct host *host);
void instance_release_locked(struct host *host);
/* Never blocks. Returns the connection, or -1 with errno. */
int instance_connect(const struct instance *instance);
/* Reads what waits in a pipe. False once no writer is left. */
bool output_drain(int fd, void (*take)(const char *bytes, size_t size, void *context), void *context);

/* connection.c */
int connection_open(struct channel *channel);
void connection_close_locked(struct channel *channel);
/* Writes `line` and the body. False if the connection is lost. */
bool connection_send(struct connection *connection, const void *body, size_t size);
enum call_result connection_run(struct channel *channel, const struct destination *destination);

/* requests.c: the messages that get an answer. */
bool is_request(const struct program_message *message);
/* False if the connection is lost. */
bool request_serve(struct connection *connection, const struct program_message *message);

/* workers.c: forked workers. */
/* False unless the process is below the supervisor. */
bool family_find(struct family *family, pid_t supervisor, pid_t program);
bool family_has(const struct family *family, pid_t pid);
bool has_exited(int pidfd, int timeout_ms);
void signal_process(int pidfd, int signal);
/* Returns once the worker and all that it started are dead. */
void worker_kill(const struct family *family, pid_t pid, int pidfd);
/* Takes `pidfd`. Gives the worker time to exit, on a helper thread, and then does the same. */
void worker_retire(const struct family *family, pid_t pid, int pidfd);
