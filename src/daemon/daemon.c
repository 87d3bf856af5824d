/*
 * LOADING   The state folder, the port and the store are ours, and the plugins load. Clients wait in the
 *           port's backlog, so none sees a daemon that is half started.
 * SERVING
 * WAITING   Asked to stop, it goes on serving while tasks of types with their own period finish.
 * DRAINING  The engine lets tasks finish. Durable submissions are stored for the next start; reads go on.
 * CLOSING   The last replies are sent.
 * ENDED     The layers close in the reverse of the order in which they opened.
 */
#include "daemon/daemon.h"

#include <fcntl.h>
#include <inttypes.h>
#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "actuator/actuator.h"
#include "api/api.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"
#include "daemon/engine.h"
#include "daemon/reload.h"
#include "daemon/service.h"
#include "daemon/state_dir.h"
#include "runner/registry.h"
#include "schedule/schedule.h"
#include "task/service/service.h"
#include "task/service/wiring.h"
#include "ui/ui.h"

#define LOGGER "taskd.daemon"

static enum { LOADING, SERVING, WAITING, DRAINING, CLOSING, ENDED } phase;
static bool plugins_loaded;

static GHashTable *index_log_levels(const struct settings *settings)
{
    GHashTable *levels = g_hash_table_new(g_str_hash, g_str_equal);
    for (unsigned i = 0; settings && i < settings->log_levels->len; i++) {
        const struct setting *setting = &g_array_index(settings->log_levels, struct setting, i);
        g_hash_table_insert(levels, setting->name, setting->value);
    }
    return levels;
}

/* A level that was set over HTTP stays until that logger's key changes. `earlier` is NULL at the start. */
static void logging_configure(const struct settings *earlier, const struct settings *settings)
{
    log_set_format(settings->log_format, settings->application_name);
    g_autoptr(GHashTable) before = index_log_levels(earlier), now = index_log_levels(settings);
    GHashTableIter each;
    char *logger, *name;
    for (g_hash_table_iter_init(&each, before); g_hash_table_iter_next(&each, (void **)&logger, NULL);)
        if (!g_hash_table_contains(now, logger))
            log_set_level(logger, LEVEL_INHERIT);
    enum log_level level;
    for (g_hash_table_iter_init(&each, now); g_hash_table_iter_next(&each, (void **)&logger, (void **)&name);)
        if (g_strcmp0(name, g_hash_table_lookup(before, logger)) != 0 && log_level_parse(name, &level))
            log_set_level(logger, level);
}

static void configure(const struct settings *earlier, const struct settings *settings)
{
    logging_configure(earlier, settings);
    store_configure(engine_store(), &settings->store);
    plugins_configure(settings);
    engine_configure(settings);
    http_configure(settings);
    actuator_configure();
    if (phase == WAITING)
        service_stopping(settings);
}

static void on_plugins_changed(void)
{
    plugins_loaded = true;
    if (phase >= SERVING && phase <= DRAINING)
        engine_plugins_changed();
}

static void on_closed(void)
{
    phase = ENDED;
}

static void on_draining(void)
{
    phase = DRAINING;
    schedules_stop();
    reload_stop();
    service_draining(reload_config()->settings);
}

static void on_drained(void (*proceed)(void))
{
    http_quiesce(service_is_managed(), proceed);
}

static void on_stopped(void)
{
    phase = CLOSING;
    http_close(on_closed);
}

static void stop(void)
{
    static const struct stop_hooks hooks = {on_draining, on_drained, on_stopped};
    phase = MAX(phase, WAITING);
    stopping_begin(&hooks);
    if (phase == WAITING)
        service_stopping(reload_config()->settings);
}

static void shut_down(void)
{
    if (phase != SERVING)
        return;
    log_info("stopping on request");
    stop();
}

static void stop_on_signal(const char *name)
{
    if (phase == LOADING) {
        phase = ENDED;
    } else if (phase == SERVING) {
        log_info("stopping on SIG%s; a second signal ends the grace period", name);
        stop();
    } else if (phase == WAITING || phase == DRAINING) {
        log_info("SIG%s ends the grace period", name);
        stop();
    }
}

static int on_signal(UNUSED sd_event_source *source, const struct signalfd_siginfo *info,
                     UNUSED void *context)
{
    int number = (int)info->ssi_signo;
    if (number == SIGTERM || number == SIGINT) {
        stop_on_signal(sigabbrev_np(number));
    } else if (number == SIGHUP && phase <= WAITING) {
        reload_request(NULL);
    } else if (number == SIGPWR) {
        /* The machine is shutting down, and will not wait for hours. */
        log_info("SIGPWR: a stop will not wait for the types' own await-termination-period");
        stopping_skip_own_periods();
    } else if (number == SIGCHLD) {
        /* The system hands orphans to the main thread, which starts no host, so no host's status is lost. */
        while (waitpid(-1, NULL, WNOHANG | __WNOTHREAD) > 0)
            continue;
    }
    return 0;
}

static void catch_signal(int number)
{
    /* The loop reads it from a descriptor. Every later thread inherits the mask. */
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    INVARIANT(sd_event_add_signal(loop_events(), NULL, number, on_signal, NULL) >= 0);
}

static bool serve(int64_t began_us, GError **error)
{
    static const struct actuator_daemon calls = {
        .reload = reload_request,
        .reload_problem = reload_problem,
        .config = reload_config,
        .shut_down = shut_down,
    };
    api_start();
    ui_start();
    actuator_start(&calls);
    bool serving = http_serve(reload_config()->settings, &api_budget, error);
    if (serving) {
        phase = SERVING;
        daemon_record_write(reload_config()->settings->state_dir, http_url(), http_private_token());
        log_info("taskd %s is ready at %s after %" PRId64 " ms", TASKD_VERSION, http_url(),
                 (clock_steady_us() - began_us) / 1000);
        /* A program may have declared its handlers while the engine started. */
        if (engine_settings() != reload_config()->settings)
            configure(engine_settings(), reload_config()->settings);
        reload_start(configure);
        service_ready(http_url());
    } else {
        stop();
        stop(); /* as at a second signal: no grace period */
    }
    while (phase != ENDED || reload_is_loading())
        loop_turn(-1);
    daemon_record_remove();
    actuator_stop();
    return serving;
}

/* Puts in order what the process has inherited. */
static void prepare_process(void)
{
    /* With standard error closed, the log would go into whichever file is opened next. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", O_RDWR);

    struct rlimit descriptors;
    if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0) {
        descriptors.rlim_cur = descriptors.rlim_max;
        setrlimit(RLIMIT_NOFILE, &descriptors);
    }

    /* Left to adapt, glibc would keep freed payloads of up to 32 MB in each thread's arena. */
    mallopt(M_MMAP_THRESHOLD, 1 << 20);
    mallopt(M_TRIM_THRESHOLD, 2 << 20);

    /* A failed write is an error to handle, not a reason to die. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    /* If it came ignored, the kernel would throw away the exit status of every host. */
    signal(SIGCHLD, SIG_DFL);
}

bool daemon_run(struct config *config, char *const *arguments, GError **error)
{
    int64_t began_us = clock_steady_us();
    const struct settings *settings = config->settings; /* only until the first reload */
    prepare_process();
    loop_open();
    catch_signal(SIGTERM);
    catch_signal(SIGINT);
    catch_signal(SIGHUP);
    catch_signal(SIGPWR);
    if (getpid() == 1)
        catch_signal(SIGCHLD);
    log_detach();
    logging_configure(NULL, settings);
    reload_open(config, arguments);
    service_starting();

    static const struct registry_hooks hooks = {on_plugins_changed, reload_declare};
    struct store *store = NULL;
    bool ok = state_dir_claim(settings->state_dir, error) && http_bind(&settings->server, error) &&
              (store = store_open(settings, error)) && plugins_start(settings, http_url(), &hooks, error);
    bool plugins_started = ok;
    while (ok && phase == LOADING && !plugins_loaded)
        loop_turn(-1);
    bool engine_started = false;
    if (ok && phase == LOADING) {
        engine_started = engine_start(reload_config()->settings, store, error);
        ok = engine_started && serve(began_us, error);
    }

    http_free();
    bool handlers_ended = !engine_started || engine_close();
    if (plugins_started)
        plugins_stop();
    if (store)
        store_close(store);
    if (ok)
        log_info("stopped");
    service_close();
    log_flush();
    if (ok && !handlers_ended)
        _exit(0); /* exit would run destructors under the handler's feet */
    reload_close();
    loop_close();
    return ok;
}
