/* While it runs claimed tasks, a node tells the others each second of their threads and progress. */
#include "task/attempt/run.h"
#include "task/cluster/internal.h"
#include "task/query/stats.h"

#define REPORT_EVERY_MS 1000
/* Shorter tasks would be over before anyone looked. */
#define WORTH_REPORTING_MS 250

static GArray *sightings; /* shared with its thread */
static bool awake;
static bool any_running;
static struct db_job reporting;

static void clear_sighting(void *item)
{
    struct sighting *sighting = item;
    g_free(sighting->thread);
    g_free(sighting->plugin);
}

static void sight(const struct thread_status *thread, UNUSED void *context)
{
    struct task *task = thread->task ? table_find(thread->task) : NULL;
    if (!task || !task->durable || !task->record)
        return;
    any_running = true;
    if (thread->running_ms < WORTH_REPORTING_MS)
        return;
    struct sighting sighting = {task->id, task->record->fence, g_strdup(thread->name),
                                g_strdup(thread->plugin), 0};
    if (!plugin_call_progress(&task_started_run(task)->call, &sighting.progress))
        sighting.progress = -1;
    g_array_append_val(sightings, sighting);
}

static bool gather(void)
{
    report_close();
    sightings = g_array_new(FALSE, FALSE, sizeof(struct sighting));
    g_array_set_clear_func(sightings, clear_sighting);
    any_running = false;
    engine_each_thread(sight, NULL);
    awake = false;
    if (any_running)
        report_soon();
    return sightings->len > 0;
}

static bool report(GError **error)
{
    return shared_report(cluster_store(), sightings, error);
}

static struct db_job reporting = {
    .name = "report on running tasks", .thread = DB_THREAD_LEASE, .prepare = gather, .work = report};

void report_soon(void)
{
    if (!awake)
        db_job_request_after(&reporting, REPORT_EVERY_MS);
    awake = true;
}

void report_close(void)
{
    g_clear_pointer(&sightings, g_array_unref);
}
