/* Failed tasks that hold their key. Each has a row in `key_holds`, and counts in `holds` so that it is not
 * pruned. */
#pragma once

#include "store/sqlite/task_index.h"

bool key_holds_has(struct db *db, uint64_t id);
void key_holds_add(struct task_index *index, uint64_t id);
/* Harmless for a task that holds none. Its record stays as it is. */
void key_holds_remove(struct task_index *index, uint64_t id);
/* The same, and clears the flag in its record. */
void key_holds_release(struct task_index *index, uint64_t id);
void key_holds_visit(struct db *db, void (*visit)(const struct record *));
