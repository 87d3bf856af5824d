#include "task/keys.h"

#include <string.h>

#include "task/gates.h"
#include "task/kind.h"

struct line {
    GQueue places;
    char key[];
};

struct place {
    GList link; /* its data is the task */
    struct line *line;
};

/* task -> struct place. Apart from the task, which most often has no key. */
static GHashTable *places;

static int compare_keys(const void *a, const void *b)
{
    return strcmp(a, b);
}

void keys_join(struct task *task, const char *key)
{
    struct kind *kind = task->lane->kind;
    if (!places)
        places = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    /* A tree, because clients choose the keys and could make them collide in a hash. */
    if (!kind->lines)
        kind->lines = g_tree_new(compare_keys);
    struct line *line = g_tree_lookup(kind->lines, key);
    if (!line) {
        size_t size = strlen(key) + 1;
        line = g_malloc0(sizeof *line + size);
        memcpy(line->key, key, size);
        g_tree_insert(kind->lines, line->key, line);
    }
    struct place *place = g_new(struct place, 1);
    *place = (struct place){{.data = task}, line};
    g_queue_push_tail_link(&line->places, &place->link);
    g_hash_table_insert(places, task, place);
    task->keyed = true;
}

void keys_leave(struct task *task)
{
    if (!task->keyed)
        return;
    task->keyed = false;
    struct place *place = g_hash_table_lookup(places, task);
    struct line *line = place->line;
    g_queue_unlink(&line->places, &place->link);
    g_hash_table_remove(places, task);

    struct task *next = g_queue_peek_head(&line->places);
    if (!next) {
        g_tree_remove(task->lane->kind->lines, line->key);
        g_free(line);
    } else if (next->stage == STAGE_KEY) {
        task_advance(next);
    }
}

uint64_t keys_ahead_of(const struct task *task)
{
    if (!task->keyed)
        return 0;
    const struct place *place = g_hash_table_lookup(places, task);
    const struct task *head = place->line->places.head->data;
    return head == task ? 0 : head->id;
}

struct task *keys_previous(const struct task *task)
{
    const struct place *place = task->keyed ? g_hash_table_lookup(places, task) : NULL;
    return place && place->link.prev ? place->link.prev->data : NULL;
}
