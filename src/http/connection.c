#include "http/connection.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "http/exchange.h"

#define CONNECTIONS_MAX 16384
#define DRAIN_BYTES (1 << 20)

/* In the order of eviction. libmicrohttpd itself ends a transfer that is altogether silent. */
static const struct {
    int64_t grace_ms;   /* before it may be evicted for a new connection */
    int64_t timeout_ms; /* before it is closed anyway; 0 for never */
} rules[PHASE_HANDLED] = {
    [PHASE_LINGERING] = {250, 5000},
    [PHASE_HEADERS] = {250, 15000},
    [PHASE_IDLE] = {250, SILENCE_SECONDS *INT64_C(1000)},
    [PHASE_TRANSFERRING] = {1000, 0},
};

static GQueue phases[PHASE_COUNT];
static unsigned count, limit;
static GArray *peers; /* by descriptor, from connection_adopt until libmicrohttpd reports the connection */

void connections_open(void)
{
    struct rlimit descriptors;
    INVARIANT(getrlimit(RLIMIT_NOFILE, &descriptors) == 0);
    limit = (unsigned)MIN(descriptors.rlim_cur / 2, CONNECTIONS_MAX);
    peers = peers ? peers : g_array_new(false, false, sizeof(struct peer));
}

unsigned connections_limit(void)
{
    return limit;
}

unsigned connections_room(unsigned reserved)
{
    return limit - MIN(count + reserved, limit);
}

static void join(struct connection *connection, enum phase phase)
{
    connection->phase = phase;
    connection->since_us = mhd_loop_now_us();
    g_queue_push_tail_link(&phases[phase], &connection->link);
}

void connection_enter(struct connection *connection, enum phase phase)
{
    if (connection->phase == PHASE_EVICTED)
        return;
    g_queue_unlink(&phases[connection->phase], &connection->link);
    join(connection, phase);
}

/* libmicrohttpd, or on_leftovers, then reads the end of the stream and cleans up. */
void connection_evict(struct connection *connection)
{
    shutdown(connection->fd, SHUT_RDWR);
    connection_enter(connection, PHASE_EVICTED);
}

static bool is_past_grace(const struct connection *connection)
{
    return clock_steady_us() - connection->since_us >= rules[connection->phase].grace_ms * 1000;
}

void connections_evict_one(void)
{
    for (enum phase phase = 0; phase < PHASE_HANDLED; phase++) {
        struct connection *stalest = g_queue_peek_head(&phases[phase]);
        if (stalest && is_past_grace(stalest)) {
            connection_evict(stalest);
            return;
        }
    }
}

int64_t connections_expire(int64_t now_us)
{
    int64_t next_us = INT64_MAX;
    for (enum phase phase = 0; phase < PHASE_HANDLED; phase++) {
        struct connection *stalest;
        while (rules[phase].timeout_ms && (stalest = g_queue_peek_head(&phases[phase]))) {
            int64_t due_us = stalest->since_us + rules[phase].timeout_ms * 1000;
            if (due_us > now_us) {
                next_us = MIN(next_us, due_us);
                break;
            }
            connection_evict(stalest);
        }
    }
    return next_us;
}

static bool expects_service(struct connection *connection, int64_t idle_us)
{
    const struct http_request *request = connection->request;
    int64_t silent_us = clock_steady_us() - connection->since_us;
    if (connection->phase == PHASE_HEADERS)
        return silent_us < MAX(idle_us, rules[PHASE_HEADERS].grace_ms * 1000);
    if (connection->phase != PHASE_IDLE)
        return request && !request->poll.queue && (request->stage != STAGE_ANSWERED || silent_us < idle_us);
    int unread = 0;
    if (silent_us < idle_us || (ioctl(connection->fd, FIONREAD, &unread) == 0 && unread))
        return true;
    connection_evict(connection);
    return false;
}

bool connections_dismiss_idle(int64_t idle_us)
{
    bool busy = false;
    for (enum phase phase = PHASE_HEADERS; phase <= PHASE_HANDLED; phase++)
        for (GList *link = phases[phase].head, *next; link; link = next) {
            next = link->next;
            busy |= expects_service(link->data, idle_us);
        }
    return busy;
}

void connections_each_stalled(bool (*visit)(struct connection *, void *context), void *context)
{
    for (GList *link = phases[PHASE_TRANSFERRING].head, *next; link; link = next) {
        next = link->next;
        if (!is_past_grace(link->data) || !visit(link->data, context))
            break;
    }
}

static void connection_free(struct connection *connection)
{
    if (connection->drain) {
        sd_event_source_disable_unref(connection->drain);
        close(connection->fd);
    }
    g_queue_unlink(&phases[connection->phase], &connection->link);
    g_free(connection);
    count--;
    listener_resume();
}

static int on_leftovers(UNUSED sd_event_source *source, int fd, UNUSED uint32_t mask, void *context)
{
    static char sink[DRAIN_BYTES]; /* never touched: with MSG_TRUNC, TCP discards */
    ssize_t size = recv(fd, sink, sizeof sink, MSG_TRUNC);
    if (size == 0 || (size < 0 && errno != EAGAIN))
        connection_free(context);
    return 0;
}

/*
 * Closing a socket with unread bytes resets it, and a client that sends its whole body before it reads would
 * see a broken pipe in place of our refusal. So keep the socket a little longer, and discard what comes.
 */
static bool linger(struct connection *connection)
{
    if (!connection->may_send_more || connection->phase == PHASE_EVICTED)
        return false;
    connection->fd = fcntl(connection->fd, F_DUPFD_CLOEXEC, 0);
    if (connection->fd < 0)
        return false;
    if (sd_event_add_io(loop_events(), &connection->drain, connection->fd, EPOLLIN, on_leftovers,
                        connection) < 0) {
        close(connection->fd);
        return false;
    }
    shutdown(connection->fd, SHUT_WR);
    connection_enter(connection, PHASE_LINGERING);
    return true;
}

void connection_adopt(int fd, const struct peer *peer)
{
    g_array_set_size(peers, MAX(peers->len, (unsigned)fd + 1));
    g_array_index(peers, struct peer, fd) = *peer;
    mhd_loop_adopt(fd, &(struct sockaddr_in6){AF_INET6, peer->address.port, .sin6_addr = peer->address.ip});
}

static struct connection *connection_new(struct MHD_Connection *handle)
{
    struct connection *connection = g_new0(struct connection, 1);
    connection->link.data = connection;
    connection->fd = MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    connection->peer = g_array_index(peers, struct peer, connection->fd);
    const union MHD_ConnectionInfo *tls = MHD_get_connection_info(handle, MHD_CONNECTION_INFO_GNUTLS_SESSION);
    if (tls)
        tls_prepare_session(tls->tls_session);
    join(connection, PHASE_HEADERS);
    count++;
    return connection;
}

void connection_notify(UNUSED void *context, struct MHD_Connection *handle, void **socket_context,
                       enum MHD_ConnectionNotificationCode code)
{
    if (code == MHD_CONNECTION_NOTIFY_STARTED) {
        *socket_context = connection_new(handle);
        return;
    }
    struct connection *connection = *socket_context;
    exchange_end(connection);
    if (!linger(connection))
        connection_free(connection);
}

void connections_close(void)
{
    for (enum phase phase = 0; phase < PHASE_COUNT; phase++)
        while (phases[phase].head)
            connection_free(phases[phase].head->data);
}
