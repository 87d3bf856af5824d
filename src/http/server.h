/* The one HTTP server. Call bind, serve, configure at each reload, then close and free. */
#pragma once

#include "config/settings.h"

/* Takes the port and reads the certificate. Clients that connect now wait until http_serve. */
bool http_bind(const struct server_settings *settings, GError **error);
/* Where a client on this machine reaches it, such as "http://127.0.0.1:8080", with the real port. */
const char *http_url(void);
/* A random token made by http_bind. It is always admin, and sees hidden routes. */
const char *http_private_token(void);

/* Request bodies in flight are counted here. */
struct http_budget {
    bool (*reserve)(size_t bytes, GError **error);
    void (*release)(size_t bytes);
};

/*
 * Starts to answer, on the loop. Raise RLIMIT_NOFILE first: connections get only a share of it. The budget is
 * copied, and must work until http_free.
 */
bool http_serve(const struct settings *settings, const struct http_budget *budget, GError **error);
/* Applies tokens, trust-local and limits, and reads the certificate's files again. */
void http_configure(const struct settings *settings);

/*
 * Stops accepting, and calls `quiet` once the clients that are connected have had their requests served. Each
 * reply from now on closes its connection. If `port_stays_open`, they can connect again, so they get longer.
 */
void http_quiesce(bool port_stays_open, void (*quiet)(void));
/*
 * Stops accepting, interrupts the requests that wait, and calls `closed` from the loop once every handler has
 * replied and the replies are sent. Clients that do not read get two seconds.
 */
void http_close(void (*closed)(void));
/* After `closed`, or after any failure to start. */
void http_free(void);
