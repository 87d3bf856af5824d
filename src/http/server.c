/*
 * listener -> libmicrohttpd, run from here -> exchange -> access, router, body -> a route's handler
 * connection.c limits idle and slow clients. exchange.c keeps requests that await a reply.
 */
#include "http/server.h"

#include <gnutls/gnutls.h>
#include <string.h>

#include "base/error.h"
#include "base/log.h"
#include "config/load.h"
#include "http/exchange.h"

#define LOGGER "taskd.http"
#define QUIET_CHECK_US 2000
#define QUIET_TIMEOUT_US G_USEC_PER_SEC
/* A client that pauses for less than this is told to reconnect by a reply, not by a closed connection. */
#define HANDOVER_IDLE_US G_USEC_PER_SEC
#define HANDOVER_TIMEOUT_US (INT64_C(10) * G_USEC_PER_SEC)

/* TLS: the certificate, which a reload can replace, and each session's socket. */

#define TLS_PRIORITIES "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"

struct certificate {
    char *text, *key_text; /* as they were in the files */
    gnutls_certificate_credentials_t credentials;
};

static char *certificate_file, *key_file;
/* Newest first. Open sessions refer to older ones, and renewals are rare, so all are kept. */
static GSList *certificates;

/* The newest, or NULL without TLS. */
static const struct certificate *tls_certificate(void)
{
    return certificates ? certificates->data : NULL;
}

static void certificate_free(void *data)
{
    struct certificate *certificate = data;
    gnutls_certificate_free_credentials(certificate->credentials);
    g_free(certificate->text);
    g_free(certificate->key_text);
    g_free(certificate);
}

static char *read_file(const char *key, const char *path, GError **error)
{
    g_autoptr(GError) cause = NULL;
    char *text = NULL;
    if (!path)
        error_set(error, ERROR_INVALID, "TLS also needs %s", key);
    else if (!(text = read_text_file(path, &cause)))
        error_set(error, ERROR_INVALID, "%s: %s", key, cause->message);
    return text;
}

/* Reads the same files again. On failure the certificate in use stays. */
static bool tls_refresh(GError **error)
{
    g_autofree char *text = read_file("server.ssl.certificate", certificate_file, error);
    if (!text)
        return false;
    if (certificates && strcmp(text, tls_certificate()->text) == 0)
        return true;
    g_autofree char *key_text = read_file("server.ssl.certificate-private-key", key_file, error);
    if (!key_text)
        return false;

    const gnutls_datum_t chain = {(unsigned char *)text, (unsigned)strlen(text)};
    const gnutls_datum_t key = {(unsigned char *)key_text, (unsigned)strlen(key_text)};
    struct certificate *certificate = g_new(struct certificate, 1);
    *certificate = (struct certificate){g_steal_pointer(&text), g_steal_pointer(&key_text), NULL};
    INVARIANT(gnutls_certificate_allocate_credentials(&certificate->credentials) == 0);
    int status =
        gnutls_certificate_set_x509_key_mem(certificate->credentials, &chain, &key, GNUTLS_X509_FMT_PEM);
    if (status < 0) {
        certificate_free(certificate);
        return error_set(error, ERROR_INVALID,
                         "cannot use the certificate %s with the key %s: %s Give a PEM certificate and its "
                         "own PEM key, with no passphrase",
                         certificate_file, key_file, gnutls_strerror(status));
    }
    certificates = g_slist_prepend(certificates, certificate);
    return true;
}

/* libmicrohttpd needs a run for each TLS record, and does not say so. */
static ssize_t report(ssize_t moved)
{
    if (moved > 0)
        mhd_loop_expect_more();
    return moved;
}

static ssize_t pull(gnutls_transport_ptr_t fd, void *data, size_t size)
{
    return report(recv(GPOINTER_TO_INT(fd), data, size, 0));
}

static ssize_t push(gnutls_transport_ptr_t fd, const giovec_t *pieces, int count)
{
    const struct msghdr message = {.msg_iov = (struct iovec *)pieces, .msg_iovlen = (size_t)count};
    return report(sendmsg(GPOINTER_TO_INT(fd), &message, MSG_NOSIGNAL));
}

void tls_prepare_session(void *session)
{
    gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, tls_certificate()->credentials);
    gnutls_transport_set_pull_function(session, pull);
    gnutls_transport_set_vec_push_function(session, push);
}

/*
 * libmicrohttpd gets no thread of its own: its epoll thread stalls when exactly 128 requests are ready, and
 * handlers need the loop's thread anyway. It is run when its epoll descriptor is readable, when it says that
 * work is left, when a time-out is due, and after a resume, which by itself wakes nobody.
 *
 * While a request is parked, libmicrohttpd always says that work is left. To avoid spinning, it is then run
 * again only after mhd_loop_expect_more, or when the parking time is over.
 */

/* To read requests, to make their replies, and to send those. */
#define STEPS_PER_RUN 3

static void on_wanted(struct message *message);
static void on_alarm(struct timer *timer);

static struct MHD_Daemon *server;
static sd_event_source *readable, *unfinished;
static struct message wanted = {.deliver = on_wanted};
static struct timer alarm_timer = {.fire = on_alarm};
static struct timer parking_timer = {.fire = on_alarm};
static bool expects_more;
static int64_t alarm_us = INT64_MAX;
static int64_t run_began_us; /* 0 between runs */

/* The alarm is only ever moved earlier: one that fires too soon merely causes an idle run. */
static void plan_next_run(int64_t now_us)
{
    int64_t due_us = connections_expire(now_us);
    MHD_UNSIGNED_LONG_LONG timeout_ms;
    if (MHD_get_timeout(server, &timeout_ms) == MHD_YES) {
        if (timeout_ms > 0)
            due_us = MIN(due_us, now_us + (int64_t)timeout_ms * 1000);
        else if (expects_more || !pending_any_parked()) /* as an event, so that other work gets its turn */
            sd_event_source_set_enabled(unfinished, SD_EVENT_ONESHOT);
        else
            timer_start(&parking_timer, PARKED_US);
    }
    const int64_t slack_us = 10000;
    if (due_us < alarm_us - slack_us) {
        alarm_us = due_us;
        timer_start(&alarm_timer, due_us - now_us);
    }
}

static void run(void)
{
    timer_stop(&parking_timer);
    run_began_us = clock_steady_us();
    expects_more = true;
    for (int step = 0; step < STEPS_PER_RUN && expects_more; step++) {
        expects_more = false;
        MHD_run(server);
    }
    run_began_us = 0;
    plan_next_run(clock_steady_us());
}

static void on_wanted(UNUSED struct message *message)
{
    if (server)
        run();
}

static void on_alarm(struct timer *timer)
{
    if (timer == &alarm_timer)
        alarm_us = INT64_MAX;
    run();
}

static int on_readable(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t mask,
                       UNUSED void *context)
{
    run();
    return 0;
}

static int on_unfinished(UNUSED sd_event_source *source, UNUSED void *context)
{
    run();
    return 0;
}

void mhd_loop_soon(void)
{
    loop_later(&wanted);
}

int64_t mhd_loop_now_us(void)
{
    return run_began_us ?: clock_steady_us();
}

void mhd_loop_expect_more(void)
{
    expects_more = true;
}

/* The target is decoded by target_parse, from its own copy. */
static size_t keep_escaped(UNUSED void *context, UNUSED struct MHD_Connection *handle, char *text)
{
    return strlen(text);
}

static bool mhd_loop_start(GError **error)
{
    const struct certificate *tls = tls_certificate();
    struct MHD_OptionItem tls_options[] = {
        {tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, tls ? tls->text : NULL},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, tls ? tls->key_text : NULL},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, TLS_PRIORITIES},
        {MHD_OPTION_END, 0, NULL},
    };
    unsigned flags =
        MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | MHD_USE_NO_LISTEN_SOCKET | (tls ? MHD_USE_TLS : 0);
    /* clang-format off */
    server = MHD_start_daemon(flags, 0, NULL, NULL, exchange_advance, NULL,
        MHD_OPTION_CONNECTION_LIMIT, connections_limit() + 1,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_MEMORY_BYTES,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)SILENCE_SECONDS,
        MHD_OPTION_NOTIFY_CONNECTION, connection_notify, NULL,
        MHD_OPTION_URI_LOG_CALLBACK, exchange_begin, NULL,
        MHD_OPTION_NOTIFY_COMPLETED, exchange_completed, NULL,
        MHD_OPTION_UNESCAPE_CALLBACK, keep_escaped, NULL,
        MHD_OPTION_ARRAY, tls_options,
        MHD_OPTION_END);
    /* clang-format on */
    if (!server)
        return error_set(error, ERROR_SYSTEM, "cannot start the HTTP server; check the limit on open files");
    int events = MHD_get_daemon_info(server, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    INVARIANT(sd_event_add_io(loop_events(), &readable, events, EPOLLIN, on_readable, NULL) >= 0);
    INVARIANT(sd_event_add_defer(loop_events(), &unfinished, on_unfinished, NULL) >= 0);
    return true;
}

void mhd_loop_adopt(int fd, const struct sockaddr_in6 *peer)
{
    /* libmicrohttpd closes the socket if this fails. */
    MHD_add_connection(server, fd, (const struct sockaddr *)peer, sizeof *peer);
    mhd_loop_soon();
}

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
    certificate_file = g_strdup(settings->certificate_file);
    key_file = g_strdup(settings->private_key_file);
    if ((uses_tls && !tls_refresh(error)) || !access_open(uses_tls, error) ||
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
    readable = sd_event_source_disable_unref(readable);
    unfinished = sd_event_source_disable_unref(unfinished);
    timer_stop(&alarm_timer);
    timer_stop(&parking_timer);
    alarm_us = INT64_MAX;
    g_clear_pointer(&server, MHD_stop_daemon);
    connections_close();
    http_remove_routes(&openapi_routes);
    access_close();
    g_clear_slist(&certificates, certificate_free);
    g_clear_pointer(&certificate_file, g_free);
    g_clear_pointer(&key_file, g_free);
    g_clear_pointer(&url, g_free);
}
