/* The table of operations, and those of them that the loop runs on a connection. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/socket.h>

#include "runner/program/program.h"

/* If the socket is full the message is lost, and the kill that follows does the work. */
static void stop_locked(struct channel *channel)
{
    struct connection *connection = (struct connection *)channel;
    if (connection->stopped_run == connection->run)
        return;
    connection->stopped_run = connection->run;
    g_autofree char *line = g_strdup_printf("stop 0 {\"worker\":%" PRId64 ",\"run\":%" PRIu64 "}\n",
                                            connection->worker, connection->run);
    send(channel->host->process.control, line, strlen(line), MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* The pool thread does the killing, which reads /proc. Until then the worker is only stopped. */
static bool kill_locked(struct channel *channel)
{
    struct connection *connection = (struct connection *)channel;
    if (connection->pidfd < 0)
        return false;
    signal_process(connection->pidfd, SIGSTOP);
    shutdown(connection->fd, SHUT_RDWR);
    channel->open_error = ECANCELED;
    return true;
}

static pid_t task_process_locked(struct channel *channel)
{
    const struct connection *connection = (struct connection *)channel;
    return connection->pidfd >= 0 ? connection->pid : 0;
}

static bool progress_locked(struct channel *channel, double *fraction)
{
    double reported = ((struct connection *)channel)->progress;
    if (reported >= 0)
        *fraction = reported;
    return reported >= 0;
}

static enum call_phase host_ended_locked(struct channel *channel, UNUSED char **crash)
{
    struct connection *connection = (struct connection *)channel;
    shutdown(connection->fd, SHUT_RDWR);
    return connection->finished ? CALL_FINISHED : CALL_RUNNING;
}

const struct runner program_runner = {
    .is_program = true,
    .host_size = sizeof(struct instance),
    .channel_size = sizeof(struct connection),
    .copy = program_copy,
    .load = instance_load,
    .unload_locked = instance_unload_locked,
    .release_locked = instance_release_locked,
    .open = connection_open,
    .close_locked = connection_close_locked,
    .run = connection_run,
    .stop_locked = stop_locked,
    .kill_locked = kill_locked,
    .task_process_locked = task_process_locked,
    .progress_locked = progress_locked,
    .host_ended_locked = host_ended_locked,
};
