/* The threads that run handlers. Each serves one pool thread of the daemon, through one slot. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/queue.h>
#include <sys/resource.h>

#include "host/host.h"

struct host_thread {
    LIST_ENTRY(host_thread) link;
    struct order order;
    struct slot *slot;
    pthread_t id;
    struct run run;
    _Atomic bool opened;
    _Atomic bool busy;
};

static struct {
    struct module *module;
    bool shared;
    _Atomic bool sweeping; /* under the lock: no task may begin, or its processes would pass for strays */
    pthread_mutex_t lock;  /* guards the list */
    LIST_HEAD(, host_thread) list;
    _Atomic bool ending;
} threads = {.lock = PTHREAD_MUTEX_INITIALIZER};

void threads_prepare(struct module *module, bool shared)
{
    threads.module = module;
    threads.shared = shared;
    /* Processes that the plugin started for itself must be older than any task, or they would pass for
     * strays. */
    if (processes_reaped_since_last_call() || processes_have_children())
        for (uint64_t now = processes_now(); processes_now() == now;)
            usleep(1000);
    if (!shared)
        pids_take_new();
}

static int statm = -1;

static void open_statm(void)
{
    statm = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
}

static uint64_t resident_bytes(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_statm);
    char text[128] = "";
    char *second;
    if (pread(statm, text, sizeof text - 1, 0) < 0)
        return 0;
    strtoull(text, &second, 10);
    return strtoull(second, NULL, 10) * getpagesize();
}

static void deliver(struct run *run)
{
    futex_event_signal(&run->slot->to_daemon);
    futex_event_wait(&run->slot->to_host);
}

/* Returns false if only the end of the host can be sure to end them. */
static bool end_processes_in_shared_host(const struct host_thread *self, uint64_t began)
{
    if (!self->slot->cancelled || !processes_ever_started() || processes_kill_strays(began, false))
        return true;
    pthread_mutex_lock(&threads.lock);
    threads.sweeping = true;
    bool others_busy = false;
    for (const struct host_thread *thread = LIST_FIRST(&threads.list); thread;
         thread = LIST_NEXT(thread, link))
        others_busy |= thread != self && thread->busy;
    bool ended = !others_busy && processes_kill_strays(began, true);
    threads.sweeping = false;
    pthread_mutex_unlock(&threads.lock);
    return ended;
}

/* Returns a line for the task's log, or NULL. */
static const char *end_processes_in_own_host(const struct host_thread *thread, uint64_t began)
{
    if (thread->run.now.outcome.brief) /* too brief for a fork */
        return NULL;
    bool may_have_orphans = processes_reaped_since_last_call();
    if (!may_have_orphans && !processes_have_children())
        return NULL;

    enum { SURVIVOR_POLL_US = 100000 };
    struct sweep sweep = {.pids = pids_take_new(), .since = began};
    unsigned found = children_kill(&sweep);
    if (processes_reaped_since_last_call() || may_have_orphans || found) {
        sweep.pids.last = pids_take_new().last;
        found |= supervisor_kill_orphans(&sweep);
    }
    /* A task that was stopped has not stopped while its work goes on. */
    for (sweep.pids.complete = false; found & SWEEP_SURVIVORS && thread->slot->cancelled;) {
        usleep(SURVIVOR_POLL_US);
        found = children_kill(&sweep);
        found |= supervisor_kill_orphans(&sweep);
    }
    if (found & SWEEP_SURVIVORS)
        return "taskd: the handler left processes running that belong to another user and cannot be killed\n";
    return found && !thread->slot->cancelled
               ? "taskd: killed the processes that the handler left running; wait for them before returning\n"
               : NULL;
}

static void serve(struct host_thread *thread)
{
    struct slot *slot = thread->slot;
    uint64_t began = processes_now();
    thread->busy = true;
    while (threads.sweeping)
        usleep(1000);
    output_task_begins(&thread->run.task);
    slot->phase = PHASE_RUNNING;
    crash_blame(slot);
    run_request(&thread->run);
    if (crash_in_fork())
        _exit(thread->run.now.outcome.status);
    crash_blame(NULL);

    /* Written again below, since a child that the handler forked may have returned too, and left its own. */
    struct slot_outcome outcome = thread->run.now.outcome;
    if (threads.shared)
        outcome.retire_host = !end_processes_in_shared_host(thread, began);
    else
        output_task_ends(end_processes_in_own_host(thread, began));
    if (thread->run.now.request.measures_cpu)
        outcome.cpu_us += processes_take_cpu_us();
    uint64_t memory_limit = thread->run.now.request.memory_limit;
    outcome.retire_host |= memory_limit && resident_bytes() > memory_limit;
    slot->outcome = outcome;
    thread->busy = false;
    slot->phase = PHASE_FINISHED;
    slot->op = OP_DONE;
    futex_event_signal(&slot->to_daemon);
}

static void thread_free(struct host_thread *thread)
{
    run_close(&thread->run);
    munmap(thread->slot, sizeof *thread->slot);
    free(thread);
}

static void on_thread_exit(void *unused)
{
    (void)unused;
    crash_now("the plugin called pthread_exit");
}

static void *thread_main(void *argument)
{
    struct host_thread *thread = argument;
    prctl(PR_SET_NAME, thread->order.thread_name);
    setpriority(PRIO_PROCESS, gettid(), thread->order.nice);
    void *signal_stack = crash_thread_starts();
    run_open(&thread->run, threads.module, thread->slot, deliver);
    thread->opened = true;

    pthread_cleanup_push(on_thread_exit, NULL);
    while (!threads.ending) {
        if (thread->slot->outcome.brief)
            futex_event_yield(&thread->slot->to_host);
        futex_event_wait(&thread->slot->to_host);
        uint32_t phase = thread->slot->phase;
        if (phase == PHASE_LEAVE)
            break;
        if (phase == PHASE_POSTED)
            serve(thread);
    }
    pthread_cleanup_pop(false);
    crash_thread_ends(signal_stack);

    pthread_mutex_lock(&threads.lock);
    if (!threads.ending) {
        LIST_REMOVE(thread, link);
        pthread_detach(thread->id);
        thread_free(thread);
    }
    pthread_mutex_unlock(&threads.lock);
    return NULL;
}

int threads_add(const struct order *order, int slot_fd)
{
    struct host_thread *thread = calloc(1, sizeof *thread);
    if (!thread)
        return ENOMEM;
    thread->order = *order;
    thread->slot = mmap(NULL, sizeof *thread->slot, PROT_READ | PROT_WRITE, MAP_SHARED, slot_fd, 0);
    if (thread->slot == MAP_FAILED) {
        free(thread);
        return ENOMEM;
    }

    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (order->stack_bytes)
        pthread_attr_setstacksize(&attributes, order->stack_bytes);
    /* Wide, so that a large frame does not leap over it into a neighbour's memory. */
    pthread_attr_setguardsize(&attributes, (size_t)1024 * 1024);
    pthread_mutex_lock(&threads.lock);
    int error = pthread_create(&thread->id, &attributes, thread_main, thread);
    if (error)
        thread_free(thread);
    else
        LIST_INSERT_HEAD(&threads.list, thread, link);
    pthread_mutex_unlock(&threads.lock);
    pthread_attr_destroy(&attributes);
    return error;
}

void threads_interrupt_cancelled(void)
{
    pthread_mutex_lock(&threads.lock);
    for (struct host_thread *thread = LIST_FIRST(&threads.list); thread; thread = LIST_NEXT(thread, link))
        if (thread->opened)
            run_interrupt(&thread->run);
    pthread_mutex_unlock(&threads.lock);
}

/* Joins them, so that the destructors of thread-local data come before the stop hook. */
void threads_end(void)
{
    pthread_mutex_lock(&threads.lock);
    threads.ending = true;
    pthread_mutex_unlock(&threads.lock);
    for (struct host_thread *thread = LIST_FIRST(&threads.list); thread; thread = LIST_NEXT(thread, link)) {
        /* The daemon asks for the end only when no task runs. If one does, the daemon has died. */
        while (thread->busy)
            pause();
        futex_event_signal(&thread->slot->to_host);
        pthread_join(thread->id, NULL);
    }
}
