#include "task/query/groups.h"

#include <string.h>

#include "base/sorted_set.h"
#include "task/attempt/run.h"
#include "task/core/dispatch.h"
#include "task/core/group.h"

struct listing {
    struct async_work async;
    const char *type;
    size_t limit;
    groups_listed *listed;
    void *context;
    GPtrArray *stored;
    GError *error;
};

/* A group, by the order of the list. */
struct rank {
    int64_t waiting;
    int64_t running;
    const char *type;
    const char *name;
};

/* The last in the list is the least. */
static int compare_ranks(const void *a, const void *b)
{
    const struct rank *first = a, *second = b;
    int by_counts = COMPARE(first->waiting, second->waiting) ?: COMPARE(first->running, second->running);
    return by_counts ?: strcmp(second->type, first->type) ?: strcmp(second->name, first->name);
}

static void consider(struct sorted_set *best, size_t limit, const struct rank *rank)
{
    struct rank *least = best->length == limit ? sorted_set_first(best) : NULL;
    if (least && compare_ranks(rank, least) < 0)
        return;
    if (least)
        sorted_set_remove(best, least);
    g_free(least);
    sorted_set_add(best, g_memdup2(rank, sizeof *rank));
}

/* By the groups' index. */
static uint32_t *count_running(void)
{
    uint32_t *running = g_new0(uint32_t, groups_all()->len);
    g_autoptr(GPtrArray) taken = dispatch_taken_tasks();
    for (unsigned i = 0; i < taken->len; i++)
        if (task_group(taken->pdata[i]) && task_started_run(taken->pdata[i]))
            running[task_group(taken->pdata[i])->index]++;
    return running;
}

/* A group that has both stored and memory-only tasks is listed once. */
static void consider_all(struct sorted_set *best, const struct listing *listing)
{
    g_autofree uint32_t *running = count_running();
    g_autofree bool *merged = g_new0(bool, groups_all()->len);
    for (unsigned i = 0; listing->stored && i < listing->stored->len; i++) {
        const struct group_count *count = listing->stored->pdata[i];
        const struct group *group = group_find(task_type_get(count->type), count->name);
        struct rank rank = {count->waiting, count->running, count->type, count->name};
        if (group) {
            merged[group->index] = true;
            rank.waiting += group->tasks - running[group->index];
            rank.running += running[group->index];
        }
        consider(best, listing->limit, &rank);
    }
    for (unsigned i = 0; i < groups_all()->len; i++) {
        const struct group *group = groups_all()->pdata[i];
        if (group->tasks && *group->name && !merged[i] &&
            (!listing->type || listing->type == group->type->name))
            consider(best, listing->limit,
                     &(struct rank){group->tasks - running[i], running[i], group->type->name, group->name});
    }
}

static void conclude(struct async_work *async)
{
    struct listing *listing = CONTAINER_OF(async, struct listing, async);
    struct sorted_set best = {.compare = compare_ranks};
    consider_all(&best, listing);
    g_autoptr(GPtrArray) counts = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_set_size(counts, (int)best.length);
    while (best.length) {
        g_autofree struct rank *rank = sorted_set_first(&best);
        sorted_set_remove(&best, rank);
        size_t size = strlen(rank->name) + 1;
        struct group_count *count = counts->pdata[best.length] = g_malloc(sizeof *count + size);
        *count = (struct group_count){rank->type, rank->waiting, rank->running};
        memcpy(count->name, rank->name, size);
    }
    sorted_set_clear(&best);
    listing->listed(listing->error ? NULL : counts, listing->error, listing->context);
    g_clear_pointer(&listing->stored, g_ptr_array_unref);
    g_clear_error(&listing->error);
    g_free(listing);
}

static void read_stored(struct async_work *async)
{
    struct listing *listing = CONTAINER_OF(async, struct listing, async);
    listing->stored = engine.durable_queue->read_groups(listing->type, listing->limit, &listing->error);
}

void groups_list(const char *type, size_t limit, groups_listed *listed, void *context)
{
    struct listing *listing = g_new(struct listing, 1);
    *listing =
        (struct listing){{.work = read_stored, .done = conclude}, type, limit, listed, .context = context};
    if (engine.durable_queue->read_groups)
        engine_async_work_start(&listing->async, QUEUE_SLOW);
    else
        conclude(&listing->async);
}
