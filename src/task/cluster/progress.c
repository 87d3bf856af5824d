/* While it runs claimed tasks, a node tells the others each second of their threads and progress. */
#include "task/attempt/run.h"
#include "task/cluster/internal.h"
#include "task/query/stats.h"

#define REPORT_EVERY_MS 1000
/* Shorter tasks would be over before anyone looked. */
#define WORTH_REPORTING_MS 250

static cJSON *rows; /* shared with its job's thread */
static bool scheduled;

static void add_row(const struct thread_status *thread, UNUSED void *context)
{
    struct task *task = thread->task ? table_find(thread->task) : NULL;
    if (!task || !task->durable || !task->record)
        return;
    progress_report_soon();
    if (thread->running_ms < WORTH_REPORTING_MS)
        return;
    /* As text, since a double would round them. */
    g_autofree char *id = g_strdup_printf("%" G_GUINT64_FORMAT, task->id);
    g_autofree char *fence = g_strdup_printf("%" G_GUINT64_FORMAT, task->record->fence);
    cJSON *row = json_add_row(rows, "id", id);
    cJSON_AddStringToObject(row, "fence", fence);
    cJSON_AddStringToObject(row, "thread", thread->name);
    cJSON_AddStringToObject(row, "plugin", thread->plugin);
    double progress;
    if (plugin_call_progress(&task_started_run(task)->call, &progress))
        cJSON_AddNumberToObject(row, "progress", (int)(progress * PROGRESS_SCALE));
}

static bool gather(void)
{
    cJSON_Delete(rows);
    rows = cJSON_CreateArray();
    scheduled = false;
    engine_each_thread(add_row, NULL);
    return rows->child;
}

static bool report(GError **error)
{
    return shared_report(cluster_store(), rows, error);
}

void progress_report_soon(void)
{
    static struct db_job reporting = {"report on running tasks", DB_THREAD_LEASE, gather, .work = report};
    if (!scheduled)
        db_job_request_after(&reporting, REPORT_EVERY_MS);
    scheduled = true;
}
