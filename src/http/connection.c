#include "http/connection.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/error.h"
#include "base/log.h"
#include "http/exchange.h"

#define LOGGER "taskd.http"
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
static sd_event_source *arrivals;

static void resume_accepting(struct timer *pause)
{
    timer_stop(pause);
    if (arrivals)
        sd_event_source_set_enabled(arrivals, SD_EVENT_ON);
}

static struct timer pause_timer = {.fire = resume_accepting};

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

static void join(struct connection *connection, enum phase phase)
{
    connection->phase = phase;
    connection->since_us = clock_steady_us();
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

/* Closes the stalest connection of the first phase that has one past its grace period. */
static void connections_evict_one(void)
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
    resume_accepting(&pause_timer);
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

/* Takes an accepted socket. */
static void connection_adopt(int fd, const struct peer *peer)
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

/* The listener. taskd accepts connections by itself, so that it decides when descriptors are too few. */

#define ACCEPTS_PER_TURN 64
#define PAUSE_US (G_USEC_PER_SEC / 10)
#define QUIET_US (INT64_C(60) * G_USEC_PER_SEC)

struct accepted {
    int fd;
    struct peer peer;
};

static GQueue awaiting_groups; /* of struct accepted */
static int listener = -1;

static int listen_on(const struct addrinfo *address)
{
    const int yes = 1, no = 0;
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return -errno;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
    if (address->ai_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &no, sizeof no);
    if (bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;
    int cause = errno;
    close(fd);
    return -cause;
}

static const char *advise(int cause)
{
    switch (cause) {
    case EADDRINUSE:
        return "stop the program that has the port, or set server.port to another";
    case EACCES:
        return "set server.port to 1024 or more, or grant CAP_NET_BIND_SERVICE";
    default:
        return "set server.address to an address of this machine";
    }
}

bool listener_bind(const struct server_settings *settings, struct address *bound, GError **error)
{
    g_autofree char *port = g_strdup_printf("%d", settings->port);
    const struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    struct addrinfo *addresses;
    int status = getaddrinfo(settings->address, port, &hints, &addresses);
    if (status) /* at boot, DNS may not be up yet */
        return error_set(error, ERROR_SYSTEM, "cannot listen on %s: %s; %s", settings->address,
                         gai_strerror(status), advise(EADDRNOTAVAIL));
    /* A name such as localhost has both kinds of address, and more clients try IPv4. */
    const struct addrinfo *address = addresses;
    while (address->ai_family != AF_INET && address->ai_next)
        address = address->ai_next;
    int fd = listen_on(address);
    freeaddrinfo(addresses);
    if (fd < 0)
        return error_set(error, ERROR_SYSTEM, "cannot listen on %s port %s: %s; %s", settings->address, port,
                         g_strerror(-fd), advise(-fd));
    listener = fd;
    *bound = address_of_socket(listener);
    return true;
}

/* Stops accepting for a moment, or the readable socket would wake the loop without end. */
static void make_room(const char *cause)
{
    static int64_t quiet_until;
    if (clock_steady_us() >= quiet_until) {
        quiet_until = clock_steady_us() + QUIET_US;
        log_warn("new connections have to wait (%s), so idle ones are being closed; for more connections, "
                 "raise the limit on open files (LimitNOFILE)",
                 cause);
    }
    connections_evict_one();
    sd_event_source_set_enabled(arrivals, SD_EVENT_OFF);
    timer_start(&pause_timer, PAUSE_US);
}

static void adopt_if_settled(struct accepted *client)
{
    if (peer_awaits_groups(&client->peer)) {
        g_queue_push_tail(&awaiting_groups, client);
        return;
    }
    connection_adopt(client->fd, &client->peer);
    g_free(client);
}

static void on_groups_settled(void)
{
    for (unsigned left = awaiting_groups.length; left; left--)
        adopt_if_settled(g_queue_pop_head(&awaiting_groups));
}

/* Groups are looked up before the first byte is read, so that checking a request never has to wait. */
static void admit(int fd, struct address address)
{
    struct accepted *client = g_new(struct accepted, 1);
    *client = (struct accepted){fd, peer_identify(address, address_of_socket(fd))};
    if (access_trusts_local())
        peer_look_up_groups(&client->peer, on_groups_settled);
    adopt_if_settled(client);
}

static int on_arrival(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t mask,
                      UNUSED void *context)
{
    /* Worked out once: libmicrohttpd 1.0 reports an added connection only at the end of this turn. */
    unsigned room = limit - MIN(count + awaiting_groups.length, limit);
    if (!room)
        make_room("connections have used their share of descriptors");
    for (unsigned i = 0; i < MIN(room, ACCEPTS_PER_TURN); i++) {
        struct sockaddr_in6 peer = {0};
        socklen_t size = sizeof peer;
        int client = accept4(listener, (struct sockaddr *)&peer, &size, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (client < 0) {
            if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM)
                make_room(g_strerror(errno));
            break;
        }
        admit(client, address_from_sockaddr(&peer));
    }
    return 0;
}

void listener_start(void)
{
    INVARIANT(sd_event_add_io(loop_events(), &arrivals, listener, EPOLLIN, on_arrival, NULL) >= 0);
}

void listener_close(void)
{
    timer_stop(&pause_timer);
    arrivals = sd_event_source_disable_unref(arrivals);
    for (struct accepted *client; (client = g_queue_pop_head(&awaiting_groups)); g_free(client))
        close(client->fd);
    if (listener >= 0)
        close(listener);
    listener = -1;
}
