/* Brings this node the schedules that have changed in the shared store, and no others. */
#include "base/clock.h"
#include "task/cluster/internal.h"

/* Changes that come in a stream are read this many milliseconds' worth at a time. */
#define GATHER_MS 25

static void (*on_changed)(const GPtrArray *schedules, bool whole, int64_t asked_us);
static GQueue waiting; /* struct message: for the next reading */
static GQueue served;  /* by the one under way */
static unsigned connections;
static bool rereads; /* after a break the database may be a standby, which lacks the latest changes */
static bool gathering;

/* Shared with the job's thread. */
static struct {
    uint64_t revision;
    int64_t asked_us;
    GPtrArray *schedules;
    bool whole;
} feed;

static bool prepare(void)
{
    while (waiting.length)
        g_queue_push_tail(&served, g_queue_pop_head(&waiting));
    if (rereads)
        feed.revision = 0;
    rereads = gathering = false;
    feed.asked_us = clock_steady_us();
    return true;
}

static bool fetch(GError **error)
{
    feed.schedules = store_get_schedules(cluster_store(), &feed.revision, &feed.whole, error);
    return feed.schedules != NULL;
}

static void deliver(bool worked)
{
    g_autoptr(GPtrArray) schedules = g_steal_pointer(&feed.schedules);
    if (worked)
        on_changed(schedules, feed.whole, feed.asked_us);
    while (served.length) {
        loop_later(g_queue_pop_head(&served));
        engine.async_pending--;
    }
}

static struct db_job reading = {.name = "read the schedules",
                                .thread = DB_THREAD_WATCH,
                                .prepare = prepare,
                                .work = fetch,
                                .done = deliver};

void feed_refresh(struct message *done)
{
    if (engine.unwritable || engine.stopped) {
        loop_later(done);
        return;
    }
    engine.async_pending++;
    g_queue_push_tail(&waiting, done);
    db_job_request(&reading);
}

void feed_notify(enum notification notified)
{
    if (notified & NOTIFY_RECONNECTED) {
        rereads |= connections++ > 0;
        db_job_request(&reading);
    } else if (notified & NOTIFY_SCHEDULES && !gathering) {
        gathering = true;
        db_job_request_after(&reading, GATHER_MS);
    }
}

void cluster_follow_schedules(uint64_t revision,
                              void (*changed)(const GPtrArray *schedules, bool whole, int64_t asked_us))
{
    feed.revision = revision;
    on_changed = changed;
}
