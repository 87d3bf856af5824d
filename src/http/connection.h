/* Keeps slow and idle clients from starving others: each connection is in a phase, with a time-out. */
#pragma once

#include <microhttpd.h>
#include <systemd/sd-event.h>

#include "config/settings.h"
#include "http/peer.h"

enum phase {
    PHASE_LINGERING,    /* answered and closed, but still sending a body */
    PHASE_HEADERS,      /* has yet to finish a request's headers */
    PHASE_IDLE,         /* between requests */
    PHASE_TRANSFERRING, /* a body on its way in or out */
    PHASE_HANDLED,      /* waits for its reply */
    PHASE_EVICTED,
    PHASE_COUNT
};

struct connection {
    GList link; /* among those of its phase, the stalest first */
    enum phase phase;
    int64_t since_us;
    int fd;
    bool may_send_more; /* a request has begun and has not been read whole */
    struct peer peer;
    struct http_request *request;
    sd_event_source *drain;
};

bool listener_bind(const struct server_settings *settings, struct address *bound, GError **error);
void listener_start(void);
void listener_resume(void); /* a connection has closed */
void listener_close(void);

/* Connections get half of the process's descriptors. The rest is for the store, hosts and commands. */
void connections_open(void);
unsigned connections_limit(void);
unsigned connections_room(unsigned reserved);
/* Closes the stalest connection of the first phase that has one past its grace period. */
void connections_evict_one(void);
/* Closes those past their time-out. Gives the time when it is next due, or INT64_MAX. */
int64_t connections_expire(int64_t now_us);
/* Visits the transfers that have made no progress lately, the stalest first, while `visit` returns true. */
void connections_each_stalled(bool (*visit)(struct connection *, void *context), void *context);
void connections_close(void);

/* Takes an accepted socket. */
void connection_adopt(int fd, const struct peer *peer);
/* libmicrohttpd's notice that a connection has begun or ended. */
void connection_notify(void *context, struct MHD_Connection *handle, void **socket_context,
                       enum MHD_ConnectionNotificationCode code);
/* Entering the same phase again counts as progress. */
void connection_enter(struct connection *connection, enum phase phase);
void connection_evict(struct connection *connection);
