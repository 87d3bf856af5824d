/*
 * What the plugin layer costs: threads call `noop` back to back, with no HTTP, store or queue.
 * Usage: calls ISOLATION THREADS [CALLS]. The CPU time includes the hosts', and their start.
 */
#include <pthread.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"
#include "config/load.h"
#include "runner/core/call.h"
#include "runner/registry.h"

struct caller {
    pthread_t thread;
    struct worker worker;
    struct message finished;
};

static const struct settings *settings;
static long calls_each;
static long callers_left;
static bool loaded;

static void on_loaded(void)
{
    loaded = true;
}

static void on_finished(UNUSED struct message *message)
{
    callers_left--;
}

static void *make_calls(void *argument)
{
    struct caller *caller = argument;
    const char *noop = g_intern_string("noop");
    for (long i = 0; i < calls_each; i++) {
        struct plugin_call call = {.type_settings = &settings->default_type,
                                   .limits = &settings->limits,
                                   .handler = noop,
                                   .type = noop,
                                   .id = i + 1,
                                   .attempt = 1};
        if (plugin_call_run(&call, &caller->worker) != CALL_SUCCEEDED)
            g_error("%s", call.error);
        plugin_call_clear(&call);
    }
    plugin_thread_ends();
    loop_post(&caller->finished);
    return NULL;
}

static int64_t cpu_us(int who)
{
    struct rusage usage;
    getrusage(who, &usage);
    return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * G_USEC_PER_SEC + usage.ru_utime.tv_usec +
           usage.ru_stime.tv_usec;
}

static void measure(const char *isolation, long threads)
{
    g_autofree struct caller *callers = g_new0(struct caller, threads);
    int64_t cpu_before = cpu_us(RUSAGE_SELF);
    int64_t began = clock_steady_us();
    for (; callers_left < threads; callers_left++) {
        callers[callers_left].finished.deliver = on_finished;
        INVARIANT(pthread_create(&callers[callers_left].thread, NULL, make_calls, &callers[callers_left]) ==
                  0);
    }
    while (callers_left > 0)
        loop_turn(-1);
    int64_t elapsed = clock_steady_us() - began;
    for (long i = 0; i < threads; i++)
        pthread_join(callers[i].thread, NULL);
    plugins_stop();

    double calls = (double)(calls_each * threads);
    printf("%.2f µs of CPU for a call with isolation %s on %ld thread%s (%.0f calls a second)\n",
           (double)(cpu_us(RUSAGE_SELF) - cpu_before + cpu_us(RUSAGE_CHILDREN)) / calls, isolation, threads,
           threads == 1 ? "" : "s", calls * G_USEC_PER_SEC / (double)elapsed);
}

int main(int count, char **arguments)
{
    long threads = count > 2 ? strtol(arguments[2], NULL, 10) : 0;
    calls_each = threads > 0 ? (count > 3 ? strtol(arguments[3], NULL, 10) : 200000) / threads : 0;
    if (calls_each <= 0) {
        fputs("usage: calls ISOLATION THREADS [CALLS]\n", stderr);
        return EXIT_FAILURE;
    }
    g_autofree char *folder = g_dir_make_tmp("taskd-calls-XXXXXX", NULL);
    g_autofree char *isolation = g_strconcat("--taskd.plugins.demo.isolation=", arguments[1], NULL);
    INVARIANT(folder && chdir(folder) == 0 && g_file_set_contents("pools.yml", "", 0, NULL));
    struct config *config =
        config_load((char *[]){"--config=pools.yml", isolation, NULL}, (char *[]){NULL}, NULL);
    settings = config->settings;
    if (!settings)
        g_error("%s", config_error_text(config));

    GError *error = NULL;
    log_set_level("ROOT", LEVEL_WARN);
    loop_open();
    static const struct registry_hooks hooks = {.changed = on_loaded};
    if (!plugins_start(settings, NULL, &hooks, &error))
        g_error("%s", error->message);
    while (!loaded)
        loop_turn(-1);
    measure(arguments[1], threads);

    const char *leftovers[] = {"data/plugin-copies", "data", "pools.yml", folder};
    for (size_t i = 0; i < G_N_ELEMENTS(leftovers); i++)
        remove(leftovers[i]);
    config_unref(config);
    return EXIT_SUCCESS;
}
