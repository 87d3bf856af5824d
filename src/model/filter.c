#include "model/filter.h"

#include <string.h>

#include "base/id.h"

/* How far apart a task's id and its `submitted_at` may be taken. */
#define ID_SLACK_MS 1000

bool filter_needs_record(const struct task_filter *filter)
{
    return filter->key || filter->group || filter->schedule || filter->parent || filter->contexts[0] ||
           filter->error || filter->since || filter->until;
}

bool filter_is_counted(const struct task_filter *filter)
{
    return !filter_needs_record(filter) && !filter->batch && !filter->before && !filter->from;
}

static uint64_t first_id_at(int64_t wall_ms)
{
    const int shift = ID_NODE_BITS + ID_COUNTER_BITS;
    return MAX((uint64_t)CLAMP(wall_ms - ID_EPOCH_MS, 0, INT64_MAX >> shift) << shift, 1);
}

uint64_t ids_begin_at(int64_t wall_ms)
{
    return first_id_at(wall_ms - ID_SLACK_MS);
}

uint64_t ids_end_at(int64_t wall_ms)
{
    return first_id_at(wall_ms + ID_SLACK_MS + id_lead_ms());
}

void filter_narrow(struct task_filter *filter)
{
    filter->states = filter->states ?: ALL_STATES;
    if (filter->cause)
        filter->states &= FAILED_STATES;
    if (filter->error)
        filter->states &= FINAL_STATES - (1U << STATE_SUCCEEDED);
    if (filter->since)
        filter->from = MAX(filter->from, ids_begin_at(filter->since));
    if (filter->until)
        filter->before = MIN(filter->before ?: UINT64_MAX, ids_end_at(filter->until));
}

static bool has_line(const char *lines, const char *wanted)
{
    size_t length = strlen(wanted);
    for (const char *line = lines, *end; line && *line; line = end + (*end != '\0')) {
        end = strchrnul(line, '\n');
        if ((size_t)(end - line) == length && memcmp(line, wanted, length) == 0)
            return true;
    }
    return false;
}

static bool text_matches(const char *wanted, const char *text)
{
    return !wanted || g_strcmp0(wanted, text) == 0;
}

bool filter_matches(const struct task_filter *filter, const struct record *record)
{
    for (size_t i = 0; i < FILTER_CONTEXTS_MAX && filter->contexts[i]; i++)
        if (!has_line(record->context, filter->contexts[i]))
            return false;
    return (!filter->type || filter->type == record->type) &&
           (!filter->executor || filter->executor == record->executor) &&
           (!filter->owner || filter->owner == record->owner) &&
           (!filter->batch || filter->batch == record->batch) &&
           (!filter->parent || filter->parent == record->parent) &&
           (!filter->since || filter->since <= record->submitted_at) &&
           (!filter->until || filter->until >= record->submitted_at) &&
           text_matches(filter->key, record->key) && text_matches(filter->group, record->group) &&
           text_matches(filter->schedule, record->schedule) &&
           (!filter->error || (record->error && strstr(record->error, filter->error))) &&
           (!filter->cause || filter->cause == record_cause(record));
}

static void failure_free(void *failure)
{
    g_free(((struct failure *)failure)->error);
    g_free(failure);
}

GHashTable *failure_table_new(void)
{
    return g_hash_table_new_full(g_int64_hash, g_int64_equal, failure_free, NULL);
}

struct failure *tally_add(struct tally *tally, const struct hit *latest, uint64_t count)
{
    tally->count += count;
    if (!tally->failures)
        return NULL;
    struct failure *failure = g_hash_table_lookup(tally->failures, &latest->cause);
    if (!failure) {
        failure = g_memdup2(&(struct failure){latest->cause, .type = latest->type}, sizeof *failure);
        g_hash_table_add(tally->failures, failure);
    }
    failure->count += count;
    if (latest->finished_at < failure->last_at ||
        (latest->finished_at == failure->last_at && latest->id < failure->example))
        return NULL;
    failure->last_at = latest->finished_at;
    failure->example = latest->id;
    g_clear_pointer(&failure->error, g_free);
    return failure;
}
