/* A shared library in taskd-host. Each channel is a slot of shared memory and a thread there. */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "runner/so/so.h"

static int spawn(struct host *host, struct host_process *process)
{
    const struct version *version = host->version;
    const char *sharing = version->isolation == ISOLATION_UNSET ? HOST_AS_ASKED
                          : host->kind == HOST_FOR_ALL          ? HOST_SHARED
                                                                : HOST_PRIVATE;
    const char *arguments[] = {version->name, sharing, version->file.copy, TASKD_VERSION, NULL};
    size_t size;
    const void *bytes = g_bytes_get_data(version->settings, &size);
    int control[2] = {-1, -1};
    int settings = memfd_create("taskd-settings", MFD_CLOEXEC);
    bool prepared = settings >= 0 && write(settings, bytes, size) == (ssize_t)size &&
                    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, control) == 0;
    int failure =
        prepared ? host_process_spawn(host, arguments, (int[]){control[1], settings}, process) : errno;
    close_if_open(control[1]);
    close_if_open(settings);
    process->control = control[0];
    return failure;
}

char *report_parse(const char *packet, size_t size, struct report_header *header)
{
    enum { ERRNO_MAX = 4095 };
    if (size < sizeof *header || size > sizeof *header + REPORT_TEXT_MAX)
        return NULL;
    memcpy(header, packet, sizeof *header);
    if (header->kind < REPORT_READY || header->kind > REPORT_NO_THREAD ||
        header->error_number < (header->kind == REPORT_NO_THREAD) || header->error_number > ERRNO_MAX)
        return NULL;
    return g_utf8_make_valid(packet + sizeof *header, size - sizeof *header);
}

static void refuse_channel_locked(struct host *host, const struct report_header *report)
{
    for (GList *link = host->channels.head; link; link = link->next) {
        struct so_channel *own = link->data;
        if (own->serial == report->serial) {
            own->channel.open_error = report->error_number;
            futex_event_signal(&own->server.slot->to_daemon);
        }
    }
    /* The plugin has used up the host's descriptors, which a new host cures. */
    if (report->error_number == EMFILE)
        host_retire_locked(host);
    else
        hosts_retire_idle_locked(UINT_MAX);
}

static void take_report(struct host *host, const char *packet, size_t size)
{
    struct report_header report;
    g_autofree char *text = report_parse(packet, size, &report);
    if (text && report.kind == REPORT_READY) {
        g_auto(GStrv) handlers = g_strsplit(g_strchomp(text), "\n", HANDLERS_MAX);
        if (host->state == HOST_STARTING)
            host->plugin_pid = (pid_t)report.pid;
        version_settle_isolation(host, report.shared);
        host_loaded(host, handlers);
        return;
    }
    pthread_mutex_lock(&plugin_lock);
    if (!text || (report.kind == REPORT_FAILED && host->state != HOST_STARTING)) {
        host_kill_locked(host, "its host sent garbage; the plugin wrote to a descriptor that is not its own");
    } else if (report.kind == REPORT_NO_THREAD) {
        refuse_channel_locked(host, &report);
    } else if (!host->cause) {
        host->cause = g_steal_pointer(&text);
        host_retire_locked(host);
    }
    pthread_mutex_unlock(&plugin_lock);
}

static bool read_reports(struct host *host)
{
    enum { REPORTS_MAX = 10000 };
    static char packet[sizeof(struct report_header) + REPORT_TEXT_MAX + 1];
    for (int i = 0; i < REPORTS_MAX; i++) {
        ssize_t size = recv(host->process.control, packet, sizeof packet, MSG_DONTWAIT);
        if (size > 0)
            take_report(host, packet, size);
        else if (size == 0 || errno != ECONNRESET) /* that only says that orders were left unread */
            return size < 0 && (errno == EAGAIN || errno == EINTR);
    }
    return true;
}

static void load(struct host *host)
{
    static const struct launcher launcher = {.spawn = spawn, .read_control = read_reports};
    host_process_start(host, &launcher);
}

static void unload_locked(struct host *host)
{
    shutdown(host->process.control, SHUT_WR);
}

/* Never blocks. Returns 0 or an errno. */
static int send_order_locked(const struct host *host, const struct order *order, int fd)
{
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)order, sizeof *order}, .msg_iovlen = 1};
    if (fd >= 0) {
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
        *rights = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(rights), &fd, sizeof fd);
    }
    return sendmsg(host->process.control, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? errno : 0;
}

static int order_thread(struct so_channel *own, int slot_fd)
{
    static _Atomic uint64_t last_serial;
    const struct worker *worker = &own->channel.made_for;
    struct order order = {
        .kind = ORDER_THREAD,
        .serial = ++last_serial,
        .nice = getpriority(PRIO_PROCESS, 0),
        .stack_bytes = worker->stack_bytes ? MAX(worker->stack_bytes, PTHREAD_STACK_MIN) : 0,
    };
    prctl(PR_GET_NAME, order.thread_name);
    for (;; g_usleep(2000)) {
        pthread_mutex_lock(&plugin_lock);
        own->serial = order.serial;
        int failure = send_order_locked(own->channel.host, &order, slot_fd);
        pthread_mutex_unlock(&plugin_lock);
        /* A host that takes no orders is dying, and the call will learn that in the usual way. */
        if (failure == EPIPE || failure == ECONNRESET || failure == EBADF)
            return 0;
        /* These two mean that the host is behind with its orders, as when many threads start at once. */
        if ((failure != EAGAIN && failure != ETOOMANYREFS) || own->channel.call->requests)
            return failure;
    }
}

static int open_channel(struct channel *channel)
{
    int fd = memfd_create("taskd-slot", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    /* Sealed, since the daemon would die of SIGBUS if a plugin truncated the wrong descriptor. */
    bool opened = fd >= 0 && ftruncate(fd, sizeof(struct slot)) == 0 &&
                  fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0 && slot_server_open(server_of(channel), fd);
    int failure = opened ? order_thread((struct so_channel *)channel, fd) : errno;
    close_if_open(fd);
    return failure;
}

static enum call_phase phase_of(const struct slot *slot)
{
    uint32_t phase = slot->phase;
    return phase == PHASE_POSTED ? CALL_POSTED : phase == PHASE_RUNNING ? CALL_RUNNING : CALL_FINISHED;
}

static enum call_result judge_host_end(struct channel *channel)
{
    struct slot_server *server = server_of(channel);
    g_autofree char *crash = slot_server_read_crash(server);
    enum call_phase phase = phase_of(server->slot);
    if (channel->host->last_output && phase == CALL_RUNNING) {
        size_t size;
        const char *bytes = g_bytes_get_data(channel->host->last_output, &size);
        slot_server_serve(server, OP_FLUSH_LOG);
        call_log(channel->call, bytes, size);
    }
    return crash ? call_fail(channel->call, CALL_FAILED, "%s", crash) : call_judge_host_end(channel, phase);
}

static enum call_result serve_handler(struct channel *channel)
{
    struct slot *slot = server_of(channel)->slot;
    futex_event_signal(&slot->to_host);
    if (channel->call->expects_brief)
        futex_event_yield(&slot->to_daemon);
    for (;;) {
        if (channel->host->state != HOST_ENDED && !channel->open_error)
            futex_event_wait(&slot->to_daemon);
        bool ended = channel->host->state == HOST_ENDED;
        uint32_t op = atomic_exchange(&slot->op, OP_NONE);
        if (op == OP_DONE)
            return so_conclude(channel);
        if (ended)
            return judge_host_end(channel);
        channel->call->post_again = channel->open_error;
        if (channel->call->post_again)
            return call_fail_to_open(channel);
        if (op == OP_NONE)
            continue;
        if (!slot_server_serve(server_of(channel), op))
            return so_fail_for_garbage(channel);
        futex_event_signal(&slot->to_host);
    }
}

static enum call_result run(struct channel *channel, const struct destination *destination)
{
    so_post(channel, destination);
    enum call_result result = serve_handler(channel);
    slot_server_finish(server_of(channel));
    return result;
}

static void stop_locked(struct channel *channel)
{
    server_of(channel)->slot->cancelled = true;
    /* If the socket is full, an order that waits in it will do as well. */
    send_order_locked(channel->host, &(struct order){.kind = ORDER_INTERRUPT}, -1);
}

static enum call_phase host_ended_locked(struct channel *channel, char **crash)
{
    struct slot_server *server = server_of(channel);
    *crash = slot_server_read_crash(server);
    futex_event_signal(&server->slot->to_daemon);
    return phase_of(server->slot);
}

const struct runner so_runner = {

    .host_size = sizeof(struct host),
    SO_CHANNEL_OPERATIONS,
    .in_daemon = &so_in_daemon_runner,
    .copy = so_file_copy,
    .load = load,
    .unload_locked = unload_locked,
    .open = open_channel,
    .run = run,
    .stop_locked = stop_locked,
    .host_ended_locked = host_ended_locked,
};
