/* taskd accepts connections by itself, so that it decides when descriptors are too few. */
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/loop.h"
#include "http/access.h"
#include "http/connection.h"

#define LOGGER "taskd.http"
#define ACCEPTS_PER_TURN 64
#define PAUSE_US (G_USEC_PER_SEC / 10)
#define QUIET_US (INT64_C(60) * G_USEC_PER_SEC)

static void on_pause_end(UNUSED struct timer *timer)
{
    listener_resume();
}

struct accepted {
    int fd;
    struct peer peer;
};

static GQueue awaiting_groups; /* of struct accepted */
static int listener = -1;
static sd_event_source *arrivals;
static struct timer pause_timer = {.fire = on_pause_end};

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
    /* Read once: libmicrohttpd 1.0 only queues an added connection, which is counted at the end of this turn.
     */
    unsigned room = connections_room(awaiting_groups.length);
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

void listener_resume(void)
{
    timer_stop(&pause_timer);
    if (arrivals)
        sd_event_source_set_enabled(arrivals, SD_EVENT_ON);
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
