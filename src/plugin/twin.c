/* The twins of a pool thread: one slot in each host that the thread has called. */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "plugin/internal.h"

static _Thread_local struct twin *own_twins;

void twin_detach_locked(struct twin *twin)
{
    struct host *host = g_steal_pointer(&twin->host);
    if (!host)
        return;
    g_queue_unlink(&host->twins, &twin->in_host);
    if (host->kind == HOST_FOR_ONE_THREAD && !host->retired)
        host_retire_locked(host);
    twin->dialogue.slot->phase = PHASE_LEAVE;
    bell_ring(&twin->dialogue.slot->twin_bell);
    dialogue_close(&twin->dialogue);
}

bool twin_explains_delay_locked(struct twin *twin)
{
    g_autofree char *reason = dialogue_read_reason(&twin->dialogue);
    return reason && g_strcmp0(reason, twin->reason_at_stop) != 0;
}

static void drop_twin_locked(struct twin **place)
{
    struct twin *twin = *place;
    *place = twin->next_of_thread;
    twin_detach_locked(twin);
    g_free(twin);
}

void plugin_thread_ends(void)
{
    pthread_mutex_lock(&plugin_lock);
    while (own_twins)
        drop_twin_locked(&own_twins);
    pthread_mutex_unlock(&plugin_lock);
}

static bool is_like(const struct twin *twin, const struct worker *worker)
{
    const struct worker *model = &twin->made_for;
    return model->nice == worker->nice && model->stack_bytes == worker->stack_bytes &&
           strcmp(model->name, worker->name) == 0;
}

struct twin *twin_find_locked(const struct version *version, const struct worker *worker)
{
    for (struct twin **place = &own_twins; *place;) {
        struct twin *twin = *place;
        if (!twin->host || twin->host->retired || twin->refusal ||
            (twin->host->version == version && !is_like(twin, worker)))
            drop_twin_locked(place);
        else if (twin->host->version == version)
            return twin;
        else
            place = &twin->next_of_thread;
    }
    return NULL;
}

static int order_twin(const struct twin *twin, int slot_fd)
{
    struct order order = {
        .kind = ORDER_TWIN,
        .twin = twin->serial,
        .nice = getpriority(PRIO_PROCESS, 0),
        .stack_bytes = twin->made_for.stack_bytes ? MAX(twin->made_for.stack_bytes, PTHREAD_STACK_MIN) : 0,
    };
    prctl(PR_GET_NAME, order.thread_name);
    for (;;) {
        pthread_mutex_lock(&plugin_lock);
        int failure = host_process_order_locked(twin->host, &order, slot_fd);
        pthread_mutex_unlock(&plugin_lock);
        /* These two mean that the host is behind with its orders, as when many threads start at once. */
        if ((failure != EAGAIN && failure != ETOOMANYREFS) || twin->call->requests)
            return failure;
        g_usleep(2000);
    }
}

/* Sealed, since the daemon would die of SIGBUS if a plugin truncated the wrong descriptor. */
static bool size_slot(int fd)
{
    return ftruncate(fd, sizeof(struct slot)) == 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0;
}

int twin_add(struct host *host, struct plugin_call *call, const struct worker *worker, struct twin **added)
{
    static _Atomic uint64_t last_serial;
    struct twin *twin = g_new0(struct twin, 1);
    bool local = host->kind == HOST_IN_DAEMON;
    int fd = local ? -1 : memfd_create("taskd-slot", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    bool opened = (local || (fd >= 0 && size_slot(fd))) && dialogue_open(&twin->dialogue, fd);
    int failure = opened ? 0 : errno;
    if (opened && local)
        dialogue_run_here(&twin->dialogue, &host->local.module);
    twin->serial = ++last_serial;
    twin->made_for = (struct worker){.nice = worker->nice, .stack_bytes = worker->stack_bytes};
    g_strlcpy(twin->made_for.name, worker->name, sizeof twin->made_for.name);
    twin->next_of_thread = own_twins;
    own_twins = twin;

    if (opened) {
        pthread_mutex_lock(&plugin_lock);
        twin->host = host;
        twin->call = call;
        twin->in_host.data = twin;
        g_queue_push_tail_link(&host->twins, &twin->in_host);
        pthread_mutex_unlock(&plugin_lock);
        *added = twin;
        failure = local ? 0 : order_twin(twin, fd);
    }
    if (fd >= 0)
        close(fd);
    /* A host that takes no orders is dying, and the call will learn that in the usual way. */
    if (opened && (failure == EPIPE || failure == ECONNRESET || failure == EBADF))
        return 0;
    if (failure)
        twin->refusal = failure;
    return failure;
}
