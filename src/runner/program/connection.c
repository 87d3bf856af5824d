/*
 * A worker connection, on its pool thread. A plain task is one write, one poll and one read.
 *
 * The thread wakes for the connection, for what the worker prints, and for the death of a forked worker,
 * whose children may hold the connection open. The loop wakes it by shutting the connection down.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "base/log.h"
#include "base/thread.h"
#include "model/json.h"
#include "runner/program/program.h"

enum {
    ERROR_TEXT_MAX = 8 * 1024,
    REASON_TEXT_MAX = 1024,
    RECHECK_MS = 100,       /* how often a wait looks at what cannot wake it */
    EXIT_REPORT_US = 300000 /* the wait to hear how a process has ended */
};

static bool is_forked(const struct connection *connection)
{
    return instance_of(&connection->channel)->mode == MODE_FORKING;
}

static bool has_own_process(const struct connection *connection)
{
    return is_forked(connection) || connection->channel.host->kind == HOST_FOR_ONE_THREAD;
}

int connection_open(struct channel *channel)
{
    struct connection *connection = (struct connection *)channel;
    struct instance *instance = instance_of(channel);
    connection->pidfd = connection->outputs[0] = connection->outputs[1] = -1;
    connection->line = g_string_new("");
    pthread_mutex_lock(&plugin_lock);
    connection->fd = instance_connect(instance);
    int failure = connection->fd < 0 ? errno : 0;
    if (has_own_process(connection) && !is_forked(connection))
        connection->outputs[1] = fcntl(instance->output, F_DUPFD_CLOEXEC, 0);
    pthread_mutex_unlock(&plugin_lock);
    /* A program that has stopped listening is dying, and the call will learn that in the usual way. */
    return failure == ECONNREFUSED || failure == ENOENT ? 0 : failure;
}

void connection_close_locked(struct channel *channel)
{
    struct connection *connection = (struct connection *)channel;
    close_if_open(connection->fd);
    close_if_open(connection->outputs[1]);
    if (connection->pid && connection->pidfd >= 0 && channel->host->state != HOST_ENDED)
        worker_retire(&instance_of(channel)->family, connection->pid, connection->pidfd);
    else
        close_if_open(connection->pidfd);
    close_if_open(connection->outputs[0]);
    reader_clear(&connection->reader);
    g_string_free(connection->line, true);
}

static void print_to_task(const char *bytes, size_t size, void *call)
{
    call_log(call, bytes, size);
}

static void print_to_daemon(const char *bytes, size_t size, UNUSED void *call)
{
    log_pass_on(bytes, size);
}

static void take_output(struct connection *connection, void (*print)(const char *, size_t, void *))
{
    for (int *fd = connection->outputs; fd < connection->outputs + G_N_ELEMENTS(connection->outputs); fd++)
        if (*fd >= 0 && !output_drain(*fd, print, connection->channel.call)) {
            close(*fd);
            *fd = -1;
        }
}

enum wait_result { WAIT_AGAIN, WAIT_READY, WAIT_LOST };

static enum wait_result wait_for(struct connection *connection, short events, int timeout_ms)
{
    /* The pipes come last, so that whatever was printed before a message is seen with it. */
    struct pollfd watched[] = {{connection->fd, events, 0},
                               {connection->pidfd, POLLIN, 0},
                               {connection->outputs[0], POLLIN, 0},
                               {connection->outputs[1], POLLIN, 0}};
    if (connection->fd < 0)
        return WAIT_LOST;
    poll(watched, G_N_ELEMENTS(watched), timeout_ms);
    if (watched[2].revents || watched[3].revents)
        take_output(connection, print_to_task);
    if (watched[0].revents)
        return WAIT_READY;
    /* A worker may have written its last message between the two looks. */
    return !watched[1].revents ? WAIT_AGAIN : poll(watched, 1, 0) > 0 ? WAIT_READY : WAIT_LOST;
}

/* For a host that is being drained: a `run` that a blocked program has not even read must not hold it up. */
static void note_whether_stalled(struct connection *connection)
{
    struct host *host = connection->channel.host;
    int unread = 0;
    ioctl(connection->fd, SIOCOUTQ, &unread);
    pthread_mutex_lock(&plugin_lock);
    connection->channel.stalled = unread > 0;
    if (host->draining && unread)
        host_update_later_locked(host);
    pthread_mutex_unlock(&plugin_lock);
}

static enum wait_result wait_in_attempt(struct connection *connection, short events)
{
    enum { STALL_CHECK_MS = 500 };
    bool shares = !has_own_process(connection);
    enum wait_result result = wait_for(connection, events, shares ? STALL_CHECK_MS : -1);
    if (shares && result == WAIT_AGAIN)
        note_whether_stalled(connection);
    return result;
}

bool connection_send(struct connection *connection, const void *body, size_t size)
{
    struct iovec parts[] = {{connection->line->str, connection->line->len}, {(void *)body, size}};
    while (parts[0].iov_len || parts[1].iov_len) {
        ssize_t sent =
            sendmsg(connection->fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL);
        if (sent < 0 &&
            ((errno != EAGAIN && errno != EINTR) || wait_in_attempt(connection, POLLOUT) == WAIT_LOST))
            return false;
        for (struct iovec *part = parts; sent > 0; part++) {
            size_t taken = MIN((size_t)sent, part->iov_len);
            *part = (struct iovec){(char *)part->iov_base + taken, part->iov_len - taken};
            sent -= (ssize_t)taken;
        }
    }
    return true;
}

static void end_worker(struct connection *connection)
{
    struct host *host = connection->channel.host;
    connection->channel.open_error = EPIPE;
    if (!connection->pid || connection->pidfd < 0)
        return;
    worker_kill(&instance_of(&connection->channel)->family, connection->pid, connection->pidfd);
    connection->pid = 0;
    take_output(connection, print_to_task);
    pthread_mutex_lock(&plugin_lock);
    host->version->restarts += !host->killed && host->state != HOST_ENDED;
    pthread_mutex_unlock(&plugin_lock);
}

static bool host_is_dying(struct instance *instance)
{
    pthread_mutex_lock(&plugin_lock);
    bool dying =
        instance->host.killed || instance->host.state == HOST_ENDED || has_exited(instance->pidfd, 0);
    pthread_mutex_unlock(&plugin_lock);
    return dying;
}

/* How a forked worker has ended, by its parent's report. NULL if the parent has died too. */
static char *await_exit_report(struct connection *connection)
{
    for (int64_t deadline_us = clock_steady_us() + EXIT_REPORT_US;; g_usleep(1000)) {
        if (host_is_dying(instance_of(&connection->channel)))
            return NULL;
        pthread_mutex_lock(&plugin_lock);
        bool reported = connection->has_exited;
        pthread_mutex_unlock(&plugin_lock);
        if (reported)
            return describe_end("worker", connection->exit_status);
        if (clock_steady_us() > deadline_us)
            return g_strdup("its worker ended");
    }
}

/* A process closes its connections a moment before it ends, and its exit status says more than that. */
static enum call_result lose_host(struct connection *connection, enum call_phase phase, const char *cause)
{
    struct host *host = connection->channel.host;
    int64_t deadline_us = clock_steady_us() + EXIT_REPORT_US;
    pthread_mutex_lock(&plugin_lock);
    host_retire_locked(host);
    while (host->state != HOST_ENDED && cond_wait_until(&host->changed, &plugin_lock, deadline_us))
        continue;
    host_kill_locked(host, has_exited(((struct instance *)host)->pidfd, 0) ? NULL : cause);
    pthread_mutex_unlock(&plugin_lock);
    enum call_result result = call_judge_host_end(&connection->channel, phase);
    take_output(connection, phase == CALL_RUNNING ? print_to_task : print_to_daemon);
    return result;
}

static enum call_result lose_connection(struct connection *connection, enum call_phase phase)
{
    static const char closed[] = "its program closed a worker connection";
    struct plugin_call *call = connection->channel.call;
    if (!is_forked(connection) || connection->fd < 0)
        return lose_host(connection, phase, closed);
    bool killed = call->requests & WANTS_KILL;
    bool died = killed || !connection->pid || has_exited(connection->pidfd, EXIT_REPORT_US / 1000);
    end_worker(connection);
    if (killed)
        return call_fail(call, CALL_KILLED, "it did not stop when asked, so its worker was killed");
    g_autofree char *cause = !died ? g_strdup("its worker closed its connection")
                             : phase == CALL_RUNNING || connection->worker ? await_exit_report(connection)
                             : host_is_dying(instance_of(&connection->channel))
                                 ? NULL
                                 : g_strdup("its worker ended before it was ready");
    if (!cause)
        return lose_host(connection, phase, closed);
    call->post_again = phase == CALL_POSTED;
    return call_fail(call, call->post_again ? CALL_NO_HOST : CALL_FAILED, "%s", cause);
}

static enum call_result refuse_message(struct connection *connection, const char *what)
{
    g_autofree char *cause = g_strdup_printf("its program broke the protocol: it sent %s", what);
    if (!is_forked(connection))
        return call_fail_with_host(&connection->channel, cause);
    end_worker(connection);
    return call_fail(connection->channel.call, CALL_FAILED, "%s", cause);
}

static enum call_result refuse_verb(struct connection *connection, const struct program_message *message)
{
    g_autofree char *what =
        g_strdup_printf("\"%s\", which is unknown, out of turn or lacks a field", message->verb);
    return refuse_message(connection, what);
}

static bool adopt_worker(struct connection *connection, const struct program_message *ready,
                         struct sender *sender)
{
    const struct instance *instance = instance_of(&connection->channel);
    int64_t worker = 0;
    if (!message_is(ready, "ready") || !message_integer(ready, "worker", &worker) || worker <= 0)
        return false;
    if (is_forked(connection)) {
        if (sender->pid == instance->sender.pid || !family_has(&instance->family, sender->pid))
            return false;
        connection->pidfd = (int)syscall(SYS_pidfd_open, sender->pid, 0);
    }
    if (has_own_process(connection)) {
        setpriority(PRIO_PROCESS, sender->pid, getpriority(PRIO_PROCESS, 0));
        connection->outputs[0] = sender->fd;
        sender->fd = -1;
        fcntl(connection->outputs[0], F_SETFL, O_NONBLOCK);
    }
    setsockopt(connection->fd, SOL_SOCKET, SO_PASSCRED, &(int){0}, sizeof(int));
    connection->pid = sender->pid;
    pthread_mutex_lock(&plugin_lock);
    connection->worker = worker;
    pthread_mutex_unlock(&plugin_lock);
    return true;
}

/* CALL_SUCCEEDED while it is worth waiting on. */
static enum call_result check_wait_for_ready(struct connection *connection, int64_t began_us)
{
    struct plugin_call *call = connection->channel.call;
    struct host *host = connection->channel.host;
    if (call->requests)
        return call_fail_unstarted(call);
    pthread_mutex_lock(&plugin_lock);
    bool late = clock_steady_us() - began_us > host->version->start_timeout_ms * 1000;
    /* A shared process may merely be busy. */
    if (late && has_own_process(connection))
        host_kill_locked(host, "it did not answer a worker connection with `ready`");
    call->post_again = host->draining || host->killed || host->state == HOST_ENDED;
    pthread_mutex_unlock(&plugin_lock);
    return late || call->post_again
               ? call_fail(call, CALL_NO_HOST, "%s does not answer a new worker connection",
                           host->version->label)
               : CALL_SUCCEEDED;
}

static enum call_result read_ready(struct connection *connection, struct sender *sender)
{
    g_autoptr(GError) error = NULL;
    const struct program_message *ready;
    for (int64_t began_us = clock_steady_us();
         !(ready = reader_next(&connection->reader, 0, &error)) && !error;) {
        enum wait_result waited = wait_for(connection, POLLIN, RECHECK_MS);
        if (waited == WAIT_LOST ||
            (waited == WAIT_READY && reader_fill(&connection->reader, connection->fd, sender) <= 0))
            return lose_connection(connection, CALL_POSTED);
        enum call_result result =
            waited == WAIT_READY ? CALL_SUCCEEDED : check_wait_for_ready(connection, began_us);
        if (result != CALL_SUCCEEDED)
            return result;
    }
    if (!ready || !adopt_worker(connection, ready, sender)) {
        call_fail_with_host(&connection->channel,
                            "its program broke the protocol: a worker connection must begin "
                            "with `ready` and a `worker`, from a process of its own in mode forking");
        return CALL_NO_HOST;
    }
    if (!is_forked(connection) || connection->pidfd >= 0)
        return CALL_SUCCEEDED;
    return call_fail(connection->channel.call, CALL_NO_HOST, "cannot watch the process of a new worker");
}

static enum call_result await_ready(struct connection *connection)
{
    struct sender sender = {.fd = -1};
    enum call_result result = read_ready(connection, &sender);
    close_if_open(sender.fd);
    if (result != CALL_SUCCEEDED)
        connection->channel.open_error = EPIPE;
    return result;
}

static bool send_run(struct connection *connection, const struct plugin_call *call)
{
    size_t size = 0;
    const void *payload = call->payload ? g_bytes_get_data(call->payload, &size) : "";
    GString *line = g_string_truncate(connection->line, 0);
    char id[ID_TEXT_SIZE];
    json_write_number(line, "run ", (int64_t)size);
    json_write_number(line, " {\"run\":", (int64_t)connection->run);
    line_add_text(line, ",\"handler\":", call->handler);
    line_add_text(line, ",\"type\":", call->type);
    line_add_text(line, ",\"id\":", id_format(call->id, id));
    json_write_number(line, ",\"attempt\":", call->attempt);
    json_write_number(line, ",\"killAfterMs\":", call->type_settings->kill_after_ms);
    if (call->timeout_ms)
        json_write_number(line, ",\"timeoutMs\":", call->timeout_ms);
    if (call->key)
        line_add_text(line, ",\"key\":", call->key);
    if (call->type_settings->settings->len)
        line_add_settings(line, ",\"settings\":", call->type_settings->settings);
    if (call->context && *call->context)
        json_write_pairs(g_string_append(line, ",\"context\":"), call->context);
    g_string_append(line, "}\n");
    return connection_send(connection, payload, size);
}

static enum call_result read_ending(struct plugin_call *call, const struct program_message *message)
{
    int64_t number;
    call->has_exit_code = message_integer(message, "exitCode", &number);
    call->exit_code = call->has_exit_code ? (int)CLAMP(number, INT_MIN, INT_MAX) : 0;
    if (message_is(message, "done")) {
        if (message->size > (size_t)call->limits->result_bytes)
            return call_refuse_result(call);
        call->result = message->size ? g_bytes_new(message->body, message->size) : NULL;
        call->complete = message_flag(message, "complete");
        return CALL_SUCCEEDED;
    }
    call->error = message->size ? message_text(message, ERROR_TEXT_MAX)
                                : g_strdup("the handler failed without saying why");
    if (message_flag(message, "giveUp"))
        return CALL_GAVE_UP;
    if (message_integer(message, "retryInMs", &number))
        call->retry_in_ms = CLAMP(number, 0, RETRY_IN_MAX_MS);
    return message_flag(message, "timedOut") ? CALL_TIMED_OUT : CALL_FAILED;
}

static void replace_process(struct connection *connection, bool at_once)
{
    struct host *host = connection->channel.host;
    if (is_forked(connection)) {
        end_worker(connection);
        return;
    }
    host_replace(host);
    if (!at_once || host->kind != HOST_FOR_ONE_THREAD)
        return;
    pthread_mutex_lock(&plugin_lock);
    host->quitting = host->quit_cleanly = true;
    host_kill_locked(host, "it asked to be replaced");
    pthread_mutex_unlock(&plugin_lock);
    host_await_end(host);
}

static enum call_result conclude(struct connection *connection, const struct program_message *message,
                                 int64_t memory_limit, int64_t cpu_before_us)
{
    struct plugin_call *call = connection->channel.call;
    connection->finished = true;
    enum call_result result = read_ending(call, message);
    usage_end(&connection->channel);
    if (cpu_before_us >= 0)
        call->cpu_us = MAX(process_cpu_us(connection->pid) - cpu_before_us, 0);
    /* Bytes after the ending would pass for the next task's. */
    bool unfit = message_flag(message, "spent") || reader_has_more(&connection->reader);
    if (unfit || (memory_limit && process_read_size(connection->pid, "status", "\nVmRSS:") > memory_limit))
        replace_process(connection, unfit);
    return result;
}

/* False if it is not one of the messages that get no answer. */
static bool take_notice(struct connection *connection, const struct program_message *message)
{
    struct plugin_call *call = connection->channel.call;
    if (message_is(message, "log")) {
        call_log(call, message->body, message->kept);
    } else if (message_is(message, "reason")) {
        g_autofree char *reason = message_text(message, REASON_TEXT_MAX);
        call_set_reason(call, reason, strlen(reason));
    } else if (message_is(message, "progress") && cJSON_IsNumber(message_field(message, "fraction"))) {
        connection->progress = CLAMP(message_field(message, "fraction")->valuedouble, 0, 1);
    } else {
        return false;
    }
    return true;
}

/* False if the connection is lost. The kernel then tells whether the program left the `run` unread. */
static bool receive_more(struct connection *connection, bool *left_unread)
{
    for (;;) {
        enum wait_result waited = wait_in_attempt(connection, POLLIN);
        if (waited == WAIT_AGAIN)
            continue;
        ssize_t size = waited == WAIT_READY ? reader_fill(&connection->reader, connection->fd, NULL) : 0;
        if (size > 0)
            return true;
        int unread = size < 0 && errno == ECONNRESET;
        if (size < 0 && (errno == EAGAIN || errno == EINTR))
            continue;
        if (!unread && has_exited(connection->pidfd, 0))
            ioctl(connection->fd, SIOCOUTQ, &unread);
        *left_unread = unread;
        return false;
    }
}

static enum call_result converse(struct connection *connection, int64_t memory_limit)
{
    struct plugin_call *call = connection->channel.call;
    size_t body_max = MAX(call_body_max(call), MESSAGE_LINE_MAX);
    int64_t cpu_before_us =
        call->measures_cpu && has_own_process(connection) ? process_cpu_us(connection->pid) : -1;
    if (has_own_process(connection))
        usage_begin(&connection->channel, connection->pid);
    if (!send_run(connection, call))
        return lose_connection(connection, CALL_POSTED);
    g_autoptr(GError) error = NULL;
    for (bool heard = false, left_unread, has_looked_at_output = true;;) {
        const struct program_message *message = reader_next(&connection->reader, body_max, &error);
        if (error)
            return refuse_message(connection, error->message);
        if (!message) {
            if (!receive_more(connection, &left_unread))
                return lose_connection(connection, left_unread && !heard ? CALL_POSTED : CALL_RUNNING);
            has_looked_at_output = !heard;
            heard = true;
            continue;
        }
        if (!has_looked_at_output)
            take_output(connection, print_to_task);
        has_looked_at_output = false;
        if (message_is(message, "done") || message_is(message, "fail"))
            return conclude(connection, message, memory_limit, cpu_before_us);
        if (!is_request(message) && !take_notice(connection, message))
            return refuse_verb(connection, message);
        if (is_request(message) && !request_serve(connection, message))
            return lose_connection(connection, CALL_RUNNING);
    }
}

/* What an idle worker has printed belongs to no task. Anything that it has sent would pass for the next's. */
static bool was_quiet_while_idle(struct connection *connection)
{
    take_output(connection, print_to_daemon);
    return recv(connection->fd, &(char){0}, 1, MSG_PEEK) <= 0;
}

enum call_result connection_run(struct channel *channel, const struct destination *destination)
{
    enum { IDLE_US = 1000 };
    struct connection *connection = (struct connection *)channel;
    struct plugin_call *call = channel->call;
    enum call_result result = connection->worker ? CALL_SUCCEEDED : await_ready(connection);
    if (result != CALL_SUCCEEDED)
        return result;
    if (clock_steady_us() - connection->idle_since_us > IDLE_US && !was_quiet_while_idle(connection)) {
        log_warn("%s broke the protocol: it sent something between two tasks", channel->host->version->label);
        replace_process(connection, true);
        call->post_again = true;
        return call_fail(call, CALL_NO_HOST, "its program keeps sending between tasks");
    }
    connection->run++;
    atomic_store_explicit(&connection->progress, -1, memory_order_relaxed);
    atomic_store_explicit(&connection->finished, false, memory_order_relaxed);
    if (!call_begin(channel))
        return call_fail_unstarted(call);
    result = converse(connection, destination->memory_limit);
    g_clear_pointer(&connection->children, g_hash_table_unref);
    reader_trim(&connection->reader);
    connection->idle_since_us = clock_steady_us();
    return result;
}
