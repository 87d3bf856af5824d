/*
 * An attempt from start to end, and how it is interrupted.
 *
 * A signal that arrives just before a blocking call interrupts nothing, so a timer repeats it. The timer is
 * made and deleted under stop_lock while the handler runs, so no signal can reach the next task.
 */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "host/runtime/api.h"
#include "host/runtime/process_tree.h"

#define INTERRUPT_SIGNAL (SIGRTMIN + 6)

static void do_nothing(int number)
{
    (void)number;
}

static void catch_interrupts(void)
{
    /* Go's runtime insists on SA_ONSTACK. */
    sigaction(INTERRUPT_SIGNAL, &(struct sigaction){.sa_handler = do_nothing, .sa_flags = SA_ONSTACK}, NULL);
}

void run_open(struct run *run, struct module *module, struct slot *slot, void (*deliver)(struct run *))
{
    *run = (struct run){
        .task.api = &runtime_api,
        .module = module,
        .slot = slot,
        .deliver = deliver,
        .thread = gettid(),
        .log_lock = PTHREAD_MUTEX_INITIALIZER,
        .op_lock = PTHREAD_MUTEX_INITIALIZER,
        .stop_lock = PTHREAD_MUTEX_INITIALIZER,
        .cancel_fd = -1,
    };
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, catch_interrupts);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, INTERRUPT_SIGNAL);
    pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
}

void run_close(struct run *run)
{
    for (size_t i = 0; i < SETTINGS_CACHE_SIZE; i++)
        free(run->settings_cache[i].pairs.bytes);
}

void run_interrupt(struct run *run)
{
    if (!run->slot->cancelled)
        return;
    pthread_mutex_lock(&run->stop_lock);
    if (run->running && !run->interrupted && run->slot->cancelled) {
        run->interrupted = true;
        if (run->cancel_fd >= 0)
            eventfd_write(run->cancel_fd, 1);
        futex_wake(&run->slot->cancelled);
        tgkill(getpid(), run->thread, INTERRUPT_SIGNAL);
        struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = INTERRUPT_SIGNAL};
        event._sigev_un._tid = run->thread;
        run->has_timer = timer_create(CLOCK_MONOTONIC, &event, &run->timer) == 0;
        if (run->has_timer)
            timer_settime(run->timer, 0, &(struct itimerspec){{.tv_sec = 1}, {.tv_sec = 1}}, NULL);
    }
    pthread_mutex_unlock(&run->stop_lock);
}

int api_cancel_fd(taskd_task *task)
{
    struct run *run = run_of(task);
    pthread_mutex_lock(&run->stop_lock);
    if (run->cancel_fd < 0)
        run->cancel_fd = eventfd(run->slot->cancelled != 0, EFD_CLOEXEC | EFD_NONBLOCK);
    int fd = run->cancel_fd;
    pthread_mutex_unlock(&run->stop_lock);
    return fd;
}

static void allow_interrupts(struct run *run)
{
    pthread_mutex_lock(&run->stop_lock);
    run->running = true;
    pthread_mutex_unlock(&run->stop_lock);
}

static void end_interrupts(struct run *run)
{
    pthread_mutex_lock(&run->stop_lock);
    if (run->has_timer)
        timer_delete(run->timer);
    if (run->interrupted)
        sched_yield(); /* any system call delivers a signal that is still pending */
    if (run->cancel_fd >= 0)
        close(run->cancel_fd);
    run->running = run->interrupted = run->has_timer = false;
    run->cancel_fd = -1;
    pthread_mutex_unlock(&run->stop_lock);
}

enum { BRIEF_NS = 5000 };

static int run_with_hooks(struct run *run)
{
    const struct module *module = run->module;
    struct run_attempt *now = &run->now;
    for (enum piece piece = 0; piece < PIECE_SETTINGS; piece++) {
        uint32_t offset = now->request.inputs[piece].offset;
        now->inputs[piece] = offset == NOT_IN_SLOT ? run_fetch(run, piece, NULL) : run->slot->input + offset;
    }
    if (now->out_of_memory)
        return TASKD_FAILED;
    if (run->slot->cancelled)
        return taskd_fail(&run->task, "asked to stop before it began");

    int status = module->before ? module->before(&run->task) : TASKD_OK;
    if (status == TASKD_OK)
        status = module->handlers[now->request.handler].run(&run->task);
    if (status == TASKD_OK && now->outcome.overflowed)
        status = TASKD_FAILED;
    if (module->after)
        module->after(&run->task, status);
    return status;
}

void run_request(struct run *run)
{
    struct run_attempt *now = &run->now;
    *now = (struct run_attempt){.request = run->slot->request, .child_error = ""};
    int64_t cpu_before = now->request.measures_cpu ? cpu_clock_us(CLOCK_THREAD_CPUTIME_ID) : 0;

    allow_interrupts(run);
    int64_t began_ns = monotonic_ns();
    now->outcome.status = run_with_hooks(run);
    now->outcome.brief = monotonic_ns() - began_ns < BRIEF_NS;
    end_interrupts(run);

    if (now->out_of_memory)
        now->outcome.status = taskd_fail(&run->task, "the plugin's process has run out of memory");
    if (now->request.measures_cpu)
        now->outcome.cpu_us = cpu_clock_us(CLOCK_THREAD_CPUTIME_ID) - cpu_before;
    run_free_kept(run);
    run->slot->outcome = now->outcome;
}
