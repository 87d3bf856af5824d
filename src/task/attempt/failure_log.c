#include "task/attempt/run.h"

#include <string.h>

#include "base/id.h"
#include "base/log.h"
#include "base/loop.h"

#define LOGGER "taskd.task"
#define WINDOW_SECONDS 10
#define NAMED_PER_WINDOW 5
#define ERROR_CHARACTERS_MAX 300

struct failures {
    unsigned count;
    char *latest;
};

static GHashTable *by_type; /* struct failures in this window; NULL between windows */

static void end_window(UNUSED struct timer *timer)
{
    failure_log_flush();
}

static struct timer window = {.fire = end_window};

/* The record has the whole error. */
static char *describe(const struct record *record)
{
    char id[ID_TEXT_SIZE];
    const char *error = record->error ?: "";
    g_autofree char *line = g_strndup(error, strcspn(error, "\n"));
    if (g_utf8_strlen(line, -1) > ERROR_CHARACTERS_MAX)
        *g_utf8_offset_to_pointer(line, ERROR_CHARACTERS_MAX) = '\0';
    return g_strdup_printf("task %s of type %s is %s: %s", id_format(record->id, id), record->type,
                           state_name(record->state), line);
}

void failure_log_add(const struct record *record)
{
    if (!by_type) {
        by_type = g_hash_table_new_full(NULL, NULL, NULL, g_free);
        timer_start(&window, (int64_t)WINDOW_SECONDS * G_USEC_PER_SEC);
    }
    struct failures *failures = g_hash_table_lookup(by_type, record->type);
    if (!failures)
        g_hash_table_insert(by_type, (char *)record->type, failures = g_new0(struct failures, 1));
    g_free(failures->latest);
    failures->latest = describe(record);
    if (++failures->count <= NAMED_PER_WINDOW)
        log_write(LOGGER, LEVEL_WARN, record->context, "%s", failures->latest);
}

void failure_log_observe(struct task *task, UNUSED enum stage from)
{
    if (task->stage == STAGE_FINAL &&
        (task->final_state == STATE_FAILED || task->final_state == STATE_TIMED_OUT))
        failure_log_add(task->record);
}

static void summarise(void *type, void *value, UNUSED void *context)
{
    struct failures *failures = value;
    if (failures->count > NAMED_PER_WINDOW)
        log_warn("%u more of type %s failed for good within %d s; the latest: %s",
                 failures->count - NAMED_PER_WINDOW, (const char *)type, WINDOW_SECONDS, failures->latest);
    g_free(failures->latest);
}

void failure_log_flush(void)
{
    timer_stop(&window);
    if (by_type)
        g_hash_table_foreach(by_type, summarise, NULL);
    g_clear_pointer(&by_type, g_hash_table_unref);
}
