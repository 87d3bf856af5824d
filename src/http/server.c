/*
 * listener -> mhd_loop (libmicrohttpd) -> exchange -> head, access, target, router, body -> a route's handler
 * connection.c limits idle and slow clients. pending.c and long_poll.c keep requests that await a reply.
 */
#include "http/server.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"
#include "http/exchange.h"
#include "http/mhd_loop.h"
#include "http/tls.h"

#define LOGGER "taskd.http"
#define QUIET_CHECK_US 2000
#define QUIET_TIMEOUT_US G_USEC_PER_SEC
/* A client that pauses for less than this is told to reconnect by a reply, not by a closed connection. */
#define HANDOVER_IDLE_US G_USEC_PER_SEC
#define HANDOVER_TIMEOUT_US (INT64_C(10) * G_USEC_PER_SEC)

static char *url;

static char *make_url(struct address bound)
{
    if (address_is_wildcard(&bound)) {
        const struct in_addr loopback = {htonl(INADDR_LOOPBACK)};
        bound = address_make(AF_INET, &loopback, bound.port);
    }
    g_autofree char *host_and_port = address_format(&bound);
    return g_strconcat(tls_certificate() ? "https://" : "http://", host_and_port, NULL);
}

bool http_bind(const struct server_settings *settings, GError **error)
{
    bool uses_tls = settings->certificate_file || settings->private_key_file;
    struct address bound;
    if ((uses_tls && !tls_open(settings, error)) || !access_open(uses_tls, error) ||
        !listener_bind(settings, &bound, error))
        return false;
    url = make_url(bound);
    return true;
}

const char *http_url(void)
{
    return url;
}

bool http_serve(const struct settings *settings, const struct http_budget *budget, GError **error)
{
    bodies_set_budget(budget);
    http_configure(settings);
    connections_open();
    if (!mhd_loop_start(error))
        return false;
    http_add_routes(&openapi_routes);
    listener_start();
    return true;
}

void http_configure(const struct settings *settings)
{
    access_configure(settings);
    bodies_configure(&settings->limits);
    g_autoptr(GError) error = NULL;
    if (tls_certificate() && !tls_refresh(&error))
        log_warn("keeping the certificate in use: %s", error->message);
}

static struct {
    struct timer timer;
    int64_t deadline_us;
    bool patient;
    void (*quiet)(void);
} quiescing;

static void check_quiet(struct timer *timer)
{
    int64_t idle_us = quiescing.patient ? HANDOVER_IDLE_US : 0;
    bool busy = connections_dismiss_idle(idle_us) || listener_has_unadopted();
    if (busy && clock_steady_us() < quiescing.deadline_us)
        timer_start(timer, QUIET_CHECK_US);
    else
        quiescing.quiet();
}

void http_quiesce(bool port_stays_open, void (*quiet)(void))
{
    listener_stop_accepting();
    exchanges_end_keep_alive();
    quiescing.timer.fire = check_quiet;
    quiescing.deadline_us = clock_steady_us() + (port_stays_open ? HANDOVER_TIMEOUT_US : QUIET_TIMEOUT_US);
    quiescing.patient = port_stays_open;
    quiescing.quiet = quiet;
    /* Not at once: libmicrohttpd may have yet to take up the latest connections. */
    timer_start(&quiescing.timer, QUIET_CHECK_US);
}

void http_close(void (*closed)(void))
{
    listener_close();
    exchanges_finish(closed);
}

void http_free(void)
{
    listener_close();
    long_polls_interrupt_all();
    exchanges_reset();
    mhd_loop_stop();
    connections_close();
    http_remove_routes(&openapi_routes);
    access_close();
    tls_close();
    g_clear_pointer(&url, g_free);
}
