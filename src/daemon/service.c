#include "daemon/service.h"

#include <inttypes.h>
#include <systemd/sd-daemon.h>

#include "base/async_writer.h"
#include "base/loop.h"
#include "task/core/task_type.h"

/* Recovering a large store is one long step, during which nothing else can be sent. */
#define START_TIMEOUT_US (INT64_C(10) * 60 * G_USEC_PER_SEC)
/* For storing the last outcomes, the plugins' stop hooks and the last replies. */
#define CLOSE_TIMEOUT_MS 60000

static const char *served_url;
static uint64_t watchdog_us;

/* Blocks while the manager has a few messages unread. */
static void notify(const char *message)
{
    sd_notify(false, message);
}

static struct async_writer manager = {.thread_name = "taskd-notify", .deliver = notify};

G_GNUC_PRINTF(1, 2) static void notify_manager(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    async_writer_send(&manager, message);
}

static void ping(struct timer *timer)
{
    notify_manager("WATCHDOG=1");
    timer_start(timer, (int64_t)watchdog_us / 4);
}

static struct timer watchdog = {.fire = ping};

void service_starting(void)
{
    if (g_getenv("NOTIFY_SOCKET"))
        async_writer_open(&manager);
    notify_manager("STATUS=Loading the plugins and the store\nEXTEND_TIMEOUT_USEC=%" PRId64,
                   START_TIMEOUT_US);
}

void service_ready(const char *url)
{
    served_url = url;
    notify_manager("READY=1\nSTATUS=Serving at %s", url);
    if (sd_watchdog_enabled(false, &watchdog_us) > 0)
        ping(&watchdog);
}

void service_note(const char *note)
{
    notify_manager("STATUS=Serving at %s%s%s", served_url, note ? "; " : "", note ? note : "");
}

static int64_t longest_drain_ms(const struct settings *settings)
{
    int64_t grace_ms = 0, kill_after_ms = settings->default_type.kill_after_ms;
    for (unsigned i = 0; i < settings->executors->len; i++) {
        const struct executor_settings *executor = settings->executors->pdata[i];
        grace_ms = MAX(grace_ms, executor->await_termination_period_ms);
    }
    for (unsigned i = 0; i < settings->types->len; i++) {
        const struct type_settings *type = settings->types->pdata[i];
        kill_after_ms = MAX(kill_after_ms, type->kill_after_ms);
    }
    return grace_ms + kill_after_ms + CLOSE_TIMEOUT_MS;
}

void service_stopping(const struct settings *settings)
{
    int64_t wait_ms = 0;
    for (unsigned i = 0; i < task_types_all()->len; i++) {
        const struct task_type *type = task_types_all()->pdata[i];
        wait_ms = MAX(wait_ms, type->settings->await_termination_period_ms);
    }
    notify_manager("STOPPING=1\nSTATUS=Serving until long tasks have finished\nEXTEND_TIMEOUT_USEC=%" PRId64,
                   (wait_ms + longest_drain_ms(settings)) * 1000);
}

void service_draining(const struct settings *settings)
{
    notify_manager("STOPPING=1\nSTATUS=Letting running tasks finish\nEXTEND_TIMEOUT_USEC=%" PRId64,
                   longest_drain_ms(settings) * 1000);
}

bool service_is_managed(void)
{
    return g_getenv("NOTIFY_SOCKET") && g_getenv("INVOCATION_ID");
}

void service_close(void)
{
    timer_stop(&watchdog);
    async_writer_flush(&manager);
}
