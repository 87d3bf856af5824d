/* Tasks of one type and key, in the order in which they run. */
#include <string.h>

#include "task/core/task_type.h"
#include "task/local/internal.h"

struct line {
    GQueue entries;
    char key[];
};

struct entry {
    GList link; /* its data is the task */
    struct line *line;
};

/* task -> struct entry. Apart from the task, which most often has no key. */
static GHashTable *entries;

void keys_join(struct task *task, const char *key)
{
    struct task_type *type = task->class->type;
    if (!entries)
        entries = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    /* A tree, because clients choose the keys and could make them collide in a hash. */
    if (!type->key_lines)
        type->key_lines = g_tree_new((GCompareFunc)strcmp);
    struct line *line = g_tree_lookup(type->key_lines, key);
    if (!line) {
        size_t size = strlen(key) + 1;
        line = g_malloc0(sizeof *line + size);
        memcpy(line->key, key, size);
        g_tree_insert(type->key_lines, line->key, line);
    }
    struct entry *entry = g_new(struct entry, 1);
    *entry = (struct entry){{.data = task}, line};
    g_queue_push_tail_link(&line->entries, &entry->link);
    g_hash_table_insert(entries, task, entry);
    task->keyed = true;
}

void keys_leave(struct task *task)
{
    if (!task->keyed)
        return;
    task->keyed = false;
    struct entry *entry = g_hash_table_lookup(entries, task);
    struct line *line = entry->line;
    g_queue_unlink(&line->entries, &entry->link);
    g_hash_table_remove(entries, task);

    struct task *next = g_queue_peek_head(&line->entries);
    if (!next) {
        g_tree_remove(task->class->type->key_lines, line->key);
        g_free(line);
    } else if (next->stage == STAGE_KEY) {
        task_transition(next, STAGE_MOVING);
        task_queue(next)->advance(next);
    }
}

uint64_t keys_ahead_of(const struct task *task)
{
    if (!task->keyed)
        return 0;
    const struct entry *entry = g_hash_table_lookup(entries, task);
    const struct task *head = entry->line->entries.head->data;
    return head == task ? 0 : head->id;
}

struct task *keys_previous(const struct task *task)
{
    const struct entry *entry = task->keyed ? g_hash_table_lookup(entries, task) : NULL;
    return entry && entry->link.prev ? entry->link.prev->data : NULL;
}
