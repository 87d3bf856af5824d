/*
 * libmicrohttpd gets no thread of its own: its epoll thread stalls when exactly 128 requests are ready, and
 * handlers need the loop's thread anyway. It is run when its epoll descriptor is readable, when it says that
 * work is left, when a time-out is due, and after a resume, which by itself wakes nobody.
 *
 * While a request is parked, libmicrohttpd always says that work is left. To avoid spinning, it is then run
 * again only after mhd_loop_expect_more, or when the parking time is over.
 */
#include "http/mhd_loop.h"

#include "base/error.h"
#include "base/loop.h"
#include "http/exchange.h"
#include "http/tls.h"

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
    expects_more = true;
    for (int step = 0; step < STEPS_PER_RUN && expects_more; step++) {
        expects_more = false;
        MHD_run(server);
    }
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

void mhd_loop_expect_more(void)
{
    expects_more = true;
}

/* The target is decoded by target_parse, from its own copy. */
static size_t keep_escaped(UNUSED void *context, UNUSED struct MHD_Connection *handle, char *text)
{
    return strlen(text);
}

bool mhd_loop_start(GError **error)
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

void mhd_loop_stop(void)
{
    readable = sd_event_source_disable_unref(readable);
    unfinished = sd_event_source_disable_unref(unfinished);
    timer_stop(&alarm_timer);
    timer_stop(&parking_timer);
    alarm_us = INT64_MAX;
    g_clear_pointer(&server, MHD_stop_daemon);
}
