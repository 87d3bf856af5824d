/*
 * Keeps a burst of new hosts within bounds. Thousands that loaded at once would share the processors until
 * all had missed their deadline, and would take the descriptors that connections and the store need.
 */
#include <sys/resource.h>

#include "base/clock.h"
#include "base/log.h"
#include "runner/core/host.h"

enum { STARTING_MAX = 32, DESCRIPTORS_PER_HOST = 2, DESCRIPTORS_RESERVED = 64, HOSTS_MIN = 16 };
#define WARNING_EVERY_US 60000000

static unsigned processes;
static GQueue without_room;

/* Connections may take the other half. */
static unsigned processes_max(void)
{
    struct rlimit descriptors;
    INVARIANT(getrlimit(RLIMIT_NOFILE, &descriptors) == 0);
    int64_t share = (int64_t)MIN(descriptors.rlim_cur, INT_MAX) / 2 - DESCRIPTORS_RESERVED;
    return MAX(share / DESCRIPTORS_PER_HOST, HOSTS_MIN);
}

static void leave_queue(struct host *host)
{
    if (host->start_queue)
        g_queue_unlink(g_steal_pointer(&host->start_queue), &host->in_start_queue);
}

static void wake_first(const GQueue *queue)
{
    if (!queue->head)
        return;
    struct host *host = queue->head->data;
    leave_queue(host);
    host_update_later_locked(host);
}

static void make_room(void)
{
    static int64_t next_warning_us;
    hosts_retire_idle_locked(1);
    if (clock_steady_us() < next_warning_us)
        return;
    next_warning_us = clock_steady_us() + WARNING_EVERY_US;
    log_warn("the limit on open files allows only %u hosts, so tasks take turns; raise it (LimitNOFILE=, "
             "ulimit -Hn) to four times the number of threads",
             processes_max());
}

bool start_queue_admit_locked(struct host *host)
{
    struct version *version = host->version;
    bool for_task = host->kind == HOST_FOR_ONE_THREAD && !version->on_trial;
    leave_queue(host);
    host->start_queue = for_task && processes >= processes_max() ? &without_room
                        : version->starting >= STARTING_MAX      ? &version->unstarted
                                                                 : NULL;
    if (host->start_queue == &without_room) {
        make_room();
        wake_first(&version->unstarted); /* in case the turn was this host's */
    }
    if (host->start_queue) {
        host->in_start_queue.data = host;
        g_queue_push_tail_link(host->start_queue, &host->in_start_queue);
        return false;
    }
    host->counts_as_starting = host->counts_as_process = true;
    version->starting++;
    processes++;
    return true;
}

void start_queue_update_locked(struct host *host)
{
    leave_queue(host);
    host->version->starting -= host->counts_as_starting;
    host->counts_as_starting = false;
    wake_first(&host->version->unstarted);
    if (host->state == HOST_ENDED) {
        processes -= host->counts_as_process;
        host->counts_as_process = false;
        wake_first(&without_room);
    }
}

bool start_queue_needs_room_locked(void)
{
    return without_room.length > 0;
}
