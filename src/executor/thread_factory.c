/*
 * The factory has one thread of its own, which sleeps unless it is needed for one of two things. It retries
 * for pools that were refused a thread, since such a pool may have no thread left to do so. And it starts
 * threads on behalf of callers with a raised nice value, which a new thread would inherit and have no right
 * to lower.
 */
#include "executor/thread_factory.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#define LOGGER "taskd.executor"
#define RETRY_INTERVAL_US 100000
#define KERNEL_NAME_LENGTH 15

struct start_request {
    void *(*main)(void *);
    void *argument;
    int64_t stack_bytes;
    bool done;
    int error;
};

static struct {
    pthread_mutex_t lock; /* guards the rest; taken after an executor's lock */
    pthread_cond_t changed;
    bool running;
    struct start_request *request;
    GQueue retries;
    int64_t retry_at_us;
    struct thread_retry *calling;
} factory = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static int process_nice;
static sigset_t blocked_signals;
static _Thread_local bool on_factory_thread;

static atomic_int thread_limit = INT32_MAX;
static atomic_int thread_count;

void executor_limit_threads(int limit)
{
    thread_limit = limit;
}

bool thread_budget_take(bool forced)
{
    int count = thread_count;
    while (forced || count < thread_limit) {
        if (atomic_compare_exchange_weak(&thread_count, &count, count + 1))
            return true;
    }
    return false;
}

void thread_budget_return(void)
{
    thread_count--;
}

int thread_budget_left(void)
{
    return thread_limit - thread_count;
}

static int start_here(const struct start_request *request)
{
    return thread_start_detached(request->main, request->argument, &blocked_signals, request->stack_bytes);
}

static void call_retries(void)
{
    /* A call may ask for another, which belongs to the next round. */
    for (unsigned due = factory.retries.length; due > 0 && factory.retries.length > 0; due--) {
        struct thread_retry *retry = g_steal_pointer(&g_queue_pop_head_link(&factory.retries)->data);
        factory.calling = retry;
        pthread_mutex_unlock(&factory.lock);
        retry->call(retry);
        pthread_mutex_lock(&factory.lock);
        factory.calling = NULL;
        pthread_cond_broadcast(&factory.changed);
    }
    factory.retry_at_us = clock_steady_us() + RETRY_INTERVAL_US;
}

static void *factory_main(void *argument UNUSED)
{
    on_factory_thread = true;
    prctl(PR_SET_NAME, "thread-factory");
    pthread_mutex_lock(&factory.lock);
    for (;;) {
        if (factory.request) {
            factory.request->error = start_here(factory.request);
            factory.request->done = true;
            factory.request = NULL;
            pthread_cond_broadcast(&factory.changed);
        } else if (factory.retries.length == 0) {
            pthread_cond_wait(&factory.changed, &factory.lock);
        } else if (clock_steady_us() < factory.retry_at_us) {
            cond_wait_until(&factory.changed, &factory.lock, factory.retry_at_us);
        } else {
            call_retries();
        }
    }
    return NULL;
}

static bool ensure_factory_thread(void)
{
    if (!factory.running)
        factory.running = start_here(&(struct start_request){.main = factory_main}) == 0;
    return factory.running;
}

static void note_process_defaults(void)
{
    process_nice = getpriority(PRIO_PROCESS, 0);
    /* Signals that stop or reload the process are the main thread's business. */
    pthread_sigmask(SIG_BLOCK, NULL, &blocked_signals);
    sigaddset(&blocked_signals, SIGHUP);
    sigaddset(&blocked_signals, SIGINT);
    sigaddset(&blocked_signals, SIGTERM);
}

void thread_factory_init(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, note_process_defaults);
    pthread_mutex_lock(&factory.lock);
    ensure_factory_thread();
    pthread_mutex_unlock(&factory.lock);
}

int thread_start(void *(*main)(void *), void *argument, int64_t stack_bytes)
{
    struct start_request request = {
        .main = main, .argument = argument, .stack_bytes = stack_bytes, .error = EAGAIN};
    if (on_factory_thread || getpriority(PRIO_PROCESS, 0) == process_nice)
        return start_here(&request);

    pthread_mutex_lock(&factory.lock);
    if (ensure_factory_thread()) {
        while (factory.request)
            pthread_cond_wait(&factory.changed, &factory.lock);
        factory.request = &request;
        pthread_cond_broadcast(&factory.changed);
        while (!request.done)
            pthread_cond_wait(&factory.changed, &factory.lock);
    }
    pthread_mutex_unlock(&factory.lock);
    return request.error; // NOLINT(clang-analyzer-core.StackAddressEscape): the factory has let go of it
}

/* The index at the end tells threads apart, so it is the prefix that gets cut. */
static void set_kernel_name(const char *name)
{
    char shortened[KERNEL_NAME_LENGTH + 1];
    size_t length = strlen(name);
    if (length > KERNEL_NAME_LENGTH) {
        const char *index = name + length - 1;
        while (g_ascii_isdigit(*index) && name + length - index < KERNEL_NAME_LENGTH / 2)
            index--;
        index += !g_ascii_ispunct(*index);
        const char *cut;
        g_utf8_validate_len(name, KERNEL_NAME_LENGTH - strlen(index), &cut);
        g_snprintf(shortened, sizeof shortened, "%.*s%s", (int)(cut - name), name, index);
        name = shortened;
    }
    prctl(PR_SET_NAME, name);
}

void thread_become(const struct worker *worker)
{
    static atomic_int refused_nice;
    set_kernel_name(worker->name);
    /* On Linux this sets the calling thread's value alone. */
    if (worker->nice != 0 && setpriority(PRIO_PROCESS, 0, worker->nice) != 0 &&
        atomic_exchange(&refused_nice, worker->nice) != worker->nice)
        log_warn("thread %s keeps nice %d, since %d is not permitted; raise the setting, or allow it with "
                 "LimitNICE=",
                 worker->name, process_nice, worker->nice);
}

void thread_retry_later(struct thread_retry *retry)
{
    pthread_mutex_lock(&factory.lock);
    ensure_factory_thread();
    if (!retry->link.data) {
        if (factory.retries.length == 0)
            factory.retry_at_us = clock_steady_us() + RETRY_INTERVAL_US;
        retry->link.data = retry;
        g_queue_push_tail_link(&factory.retries, &retry->link);
        pthread_cond_broadcast(&factory.changed);
    }
    pthread_mutex_unlock(&factory.lock);
}

void thread_retry_cancel(struct thread_retry *retry)
{
    pthread_mutex_lock(&factory.lock);
    while (factory.calling == retry)
        pthread_cond_wait(&factory.changed, &factory.lock);
    if (g_steal_pointer(&retry->link.data))
        g_queue_unlink(&factory.retries, &retry->link);
    pthread_mutex_unlock(&factory.lock);
}
