/* A twin is a thread that runs, in the host, the handlers of one pool thread. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/queue.h>
#include <sys/resource.h>

#include "host/host.h"

struct twin {
    LIST_ENTRY(twin) link;
    struct order order;
    struct slot *slot;
    pthread_t thread;
    struct run run;
    _Atomic bool opened;
    _Atomic bool busy;
};

static struct {
    struct module *module;
    bool shared;
    _Atomic bool sweeping; /* under the lock: no task may begin, or its processes would pass for strays */
    pthread_mutex_t lock;  /* guards the list */
    LIST_HEAD(, twin) list;
    _Atomic bool ending;
} twins = {.lock = PTHREAD_MUTEX_INITIALIZER};

void twins_prepare(struct module *module, bool shared)
{
    twins.module = module;
    twins.shared = shared;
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
    bell_ring(&run->slot->daemon_bell);
    bell_wait(&run->slot->twin_bell);
}

/* Returns false if only the end of the host can be sure to end them. */
static bool end_processes_in_shared_host(const struct twin *self, uint64_t began)
{
    if (!self->slot->cancelled || !processes_ever_started() || processes_kill_strays(began, false))
        return true;
    pthread_mutex_lock(&twins.lock);
    twins.sweeping = true;
    bool others_busy = false;
    for (const struct twin *twin = LIST_FIRST(&twins.list); twin; twin = LIST_NEXT(twin, link))
        others_busy |= twin != self && twin->busy;
    bool ended = !others_busy && processes_kill_strays(began, true);
    twins.sweeping = false;
    pthread_mutex_unlock(&twins.lock);
    return ended;
}

/* Returns a line for the task's log, or NULL. */
static const char *end_processes_in_own_host(const struct twin *twin, uint64_t began)
{
    if (twin->run.now.outcome.brief) /* too brief for a fork */
        return NULL;
    bool may_have_orphans = processes_reaped_since_last_call();
    if (!may_have_orphans && !processes_have_children())
        return NULL;

    enum { SURVIVOR_POLL_US = 100000 };
    struct sweep sweep = {.pids = pids_take_new(), .since = began};
    unsigned found = children_kill(&sweep);
    if (processes_reaped_since_last_call() || may_have_orphans || found) {
        sweep.pids.last = pids_take_new().last;
        found |= warden_kill_orphans(&sweep);
    }
    /* A task that was stopped has not stopped while its work goes on. */
    for (sweep.pids.complete = false; found & SWEEP_SURVIVORS && twin->slot->cancelled;) {
        usleep(SURVIVOR_POLL_US);
        found = children_kill(&sweep);
        found |= warden_kill_orphans(&sweep);
    }
    if (found & SWEEP_SURVIVORS)
        return "taskd: the handler left processes running that belong to another user and cannot be killed\n";
    return found && !twin->slot->cancelled
               ? "taskd: killed the processes that the handler left running; wait for them before returning\n"
               : NULL;
}

static void serve(struct twin *twin)
{
    struct slot *slot = twin->slot;
    uint64_t began = processes_now();
    twin->busy = true;
    while (twins.sweeping)
        usleep(1000);
    output_task_begins(&twin->run.task);
    slot->phase = PHASE_RUNNING;
    crash_blame(slot);
    run_request(&twin->run);
    if (crash_in_fork())
        _exit(twin->run.now.outcome.status);
    crash_blame(NULL);

    /* Written again below, since a child that the handler forked may have returned too, and left its own. */
    struct outcome outcome = twin->run.now.outcome;
    if (twins.shared)
        outcome.spent = !end_processes_in_shared_host(twin, began);
    else
        output_task_ends(end_processes_in_own_host(twin, began));
    if (twin->run.now.request.measures_cpu)
        outcome.cpu_us += processes_take_cpu_us();
    uint64_t memory_limit = twin->run.now.request.memory_limit;
    outcome.spent |= memory_limit && resident_bytes() > memory_limit;
    slot->outcome = outcome;
    twin->busy = false;
    slot->phase = PHASE_FINISHED;
    slot->ask = ASK_DONE;
    bell_ring(&slot->daemon_bell);
}

static void twin_free(struct twin *twin)
{
    run_close(&twin->run);
    munmap(twin->slot, sizeof *twin->slot);
    free(twin);
}

static void thread_vanishes(void *unused)
{
    (void)unused;
    crash_now("the plugin called pthread_exit");
}

static void *twin_main(void *argument)
{
    struct twin *twin = argument;
    prctl(PR_SET_NAME, twin->order.thread_name);
    setpriority(PRIO_PROCESS, gettid(), twin->order.nice);
    void *signal_stack = crash_thread_starts();
    run_open(&twin->run, twins.module, twin->slot, deliver);
    twin->opened = true;

    pthread_cleanup_push(thread_vanishes, NULL);
    while (!twins.ending) {
        if (twin->slot->outcome.brief)
            bell_expect(&twin->slot->twin_bell);
        bell_wait(&twin->slot->twin_bell);
        uint32_t phase = twin->slot->phase;
        if (phase == PHASE_LEAVE)
            break;
        if (phase == PHASE_POSTED)
            serve(twin);
    }
    pthread_cleanup_pop(false);
    crash_thread_ends(signal_stack);

    pthread_mutex_lock(&twins.lock);
    if (!twins.ending) {
        LIST_REMOVE(twin, link);
        pthread_detach(twin->thread);
        twin_free(twin);
    }
    pthread_mutex_unlock(&twins.lock);
    return NULL;
}

int twins_add(const struct order *order, int slot_fd)
{
    struct twin *twin = calloc(1, sizeof *twin);
    if (!twin)
        return ENOMEM;
    twin->order = *order;
    twin->slot = mmap(NULL, sizeof *twin->slot, PROT_READ | PROT_WRITE, MAP_SHARED, slot_fd, 0);
    if (twin->slot == MAP_FAILED) {
        free(twin);
        return ENOMEM;
    }

    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (order->stack_bytes)
        pthread_attr_setstacksize(&attributes, order->stack_bytes);
    /* Wide, so that a large frame does not leap over it into a neighbour's memory. */
    pthread_attr_setguardsize(&attributes, (size_t)1024 * 1024);
    pthread_mutex_lock(&twins.lock);
    int error = pthread_create(&twin->thread, &attributes, twin_main, twin);
    if (error)
        twin_free(twin);
    else
        LIST_INSERT_HEAD(&twins.list, twin, link);
    pthread_mutex_unlock(&twins.lock);
    pthread_attr_destroy(&attributes);
    return error;
}

void twins_interrupt_cancelled(void)
{
    pthread_mutex_lock(&twins.lock);
    for (struct twin *twin = LIST_FIRST(&twins.list); twin; twin = LIST_NEXT(twin, link))
        if (twin->opened)
            run_interrupt(&twin->run);
    pthread_mutex_unlock(&twins.lock);
}

/* Joins them, so that the destructors of thread-local data come before the stop hook. */
void twins_end(void)
{
    pthread_mutex_lock(&twins.lock);
    twins.ending = true;
    pthread_mutex_unlock(&twins.lock);
    for (struct twin *twin = LIST_FIRST(&twins.list); twin; twin = LIST_NEXT(twin, link)) {
        /* The daemon asks for the end only when no task runs. If one does, the daemon has died. */
        while (twin->busy)
            pause();
        bell_ring(&twin->slot->twin_bell);
        pthread_join(twin->thread, NULL);
    }
}
