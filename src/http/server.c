/*
 * listener -> mhd_loop (libmicrohttpd) -> exchange -> head, access, target, router, body -> a route's handler
 * connection.c limits idle and slow clients. pending.c and long_poll.c keep requests that await a reply.
 */
#include "http/server.h"

#include "base/log.h"
#include "http/exchange.h"
#include "http/mhd_loop.h"
#include "http/tls.h"

#define LOGGER "taskd.http"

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
