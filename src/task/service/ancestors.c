/* Children that could never run, because they would wait for a task that waits for them. */
#include "base/error.h"
#include "task/query/lookup.h"
#include "task/service/wiring.h"

#define DEEPEST_CHILD 64

static bool has_same(const struct record *ancestor, const char *its, const struct record *child,
                     const char *wanted)
{
    return wanted && g_strcmp0(its, wanted) == 0 && g_str_equal(ancestor->type, child->type);
}

static bool runs_after(const struct record *ancestor, const struct record *child)
{
    for (unsigned i = 0; child->after && i < child->after->len; i++) {
        uint64_t id = g_array_index(child->after, uint64_t, i);
        if (id == ancestor->id || id == ancestor->batch || (ancestor->depth && id == ancestor->parent))
            return true;
    }
    return false;
}

bool ancestors_check(const struct record *parent, const struct record *child, bool *is_twin, GError **error)
{
    if (parent->depth >= DEEPEST_CHILD)
        return error_set(error, ERROR_INVALID, "a child may be at most %d levels deep", DEEPEST_CHILD);
    if (!child->key && !child->unique && !child->after)
        return true;
    /* An ancestor may be suspended or on another node, and then only the store has it. */
    g_autoptr(stored_record) read = NULL;
    for (const struct record *ancestor = parent;; ancestor = read) {
        if (has_same(ancestor, ancestor->key, child, child->key))
            return error_set(error, ERROR_INVALID,
                             "an ancestor has the same type and key, so the child could never run");
        if (runs_after(ancestor, child))
            return error_set(error, ERROR_INVALID,
                             "a child cannot run after its own ancestor, which may wait for it; use `then`");
        *is_twin |= has_same(ancestor, ancestor->unique, child, child->unique);
        uint64_t next = ancestor->depth ? ancestor->parent : 0;
        record_free(read);
        read = next ? lookup_blocking(next, 0, error) : NULL;
        if (!read || state_is_final(read->state))
            return !*error;
    }
}
