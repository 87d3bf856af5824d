#include "model/wait_reason.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/id.h"
#include "base/units.h"
#include "model/record.h"

struct wait_reason wait_reason_of_suspension(const struct record *record)
{
    enum wait_cause cause = record->suspended_kind == STEP_MAP      ? WAIT_CHILDREN
                            : record->suspended_kind == STEP_SIGNAL ? WAIT_SIGNAL
                                                                    : WAIT_SLEEP;
    return (struct wait_reason){cause, record->suspended_batch, record->due_at, .name = record->suspended_in};
}

char *wait_reason_text(const struct wait_reason *reason)
{
    char text[MAX(ID_TEXT_SIZE, INSTANT_TEXT_SIZE)];
    const char *name = reason->name;
    switch (reason->cause) {
    case WAIT_PARENT:
        return g_strdup_printf("waiting for %s to succeed", id_format(reason->id, text));
    case WAIT_TIME:
    case WAIT_STALLED:
        instant_format(reason->at, text);
        return g_strconcat(reason->cause == WAIT_TIME
                               ? "not due until "
                               : "it could not be started (the log says why); next try at ",
                           text, NULL);
    case WAIT_KEY:
        return g_strdup_printf("waiting for task %s, which is ahead of it in its key",
                               id_format(reason->id, text));
    case WAIT_PARENT_END:
        return g_strdup_printf("waiting for %s to end", id_format(reason->id, text));
    case WAIT_KEY_HELD:
        return g_strdup_printf("its key is held by task %s, which failed; retry, cancel or erase that task",
                               id_format(reason->id, text));
    case WAIT_TWIN:
        return g_strdup_printf("waiting for task %s, which has the same unique value and has started",
                               id_format(reason->id, text));
    case WAIT_SLEEP:
        return g_strdup_printf("sleeping in step %s until %s", name, instant_format(reason->at, text));
    case WAIT_SIGNAL:
        return g_strdup_printf("waiting for signal %s%s%s", name, reason->at ? " until " : "",
                               reason->at ? instant_format(reason->at, text) : "");
    case WAIT_CHILDREN:
        return g_strdup_printf("waiting for the children of step %s, in batch %s", name,
                               id_format(reason->id, text));
    case WAIT_GROUP_CONCURRENCY:
        return g_strdup_printf("its group is at the per-group concurrency limit of %d for type %s",
                               reason->limit.count, name);
    case WAIT_GROUP_RATE: {
        g_autofree char *window = duration_format(reason->limit.window_ms);
        return g_strdup_printf("its group is at the per-group rate limit of %d in %s for type %s",
                               reason->limit.count, window, name);
    }
    case WAIT_TYPE:
        return g_strdup_printf("waiting for type %s, which is gone: " TYPE_IS_GONE, name);
    case WAIT_HANDLER:
        return g_strdup_printf("waiting for a missing plugin: none offers the handler %s", name);
    case WAIT_CONCURRENCY:
        return g_strdup_printf("type %s is at its concurrency limit of %d", name, reason->limit.count);
    case WAIT_RATE: {
        g_autofree char *window = duration_format(reason->limit.window_ms);
        return g_strdup_printf("type %s is at its rate limit of %d in %s", name, reason->limit.count, window);
    }
    case WAIT_STOPPING:
        return g_strdup("taskd is stopping");
    case WAIT_UNWRITABLE:
        return g_strdup("the store cannot be written");
    case WAIT_EXECUTOR:
        return g_strdup_printf("no running node has executor %s", name);
    case WAIT_NODE:
        return g_strdup_printf("no running node has both its handler and executor %s", name);
    case WAIT_PAUSED:
    case WAIT_PAUSED_ROOM:
        return g_strdup_printf("executor %s is paused", name);
    case WAIT_ROOM:
        return g_strdup_printf("waiting for room in executor %s", name);
    case WAIT_THREAD:
        return g_strconcat("waiting for a thread of executor ", name, NULL); /* in nearly every 202 */
    case WAIT_STARTING:
        return g_strdup("about to start");
    case WAIT_STORING:
        break;
    }
    return g_strdup("a change to it is being stored");
}

uint64_t wait_reason_blocker(const char *text)
{
    char id[ID_TEXT_SIZE];
    bool named = sscanf(text, "waiting for task %13s", id) == 1 || sscanf(text, "waiting for %13s", id) == 1;
    return named ? id_parse(id) : 0;
}
