#include "base/sorted_set.h"

#include <string.h>

#define LEAF_ITEMS 255

/* Never empty. */
struct leaf {
    size_t length;
    void *items[LEAF_ITEMS];
};

struct position {
    unsigned leaf;
    size_t index;
};

static struct leaf *leaf_at(const struct sorted_set *set, unsigned index)
{
    return g_ptr_array_index(set->leaves, index);
}

/* The first item that is not below `probe`, or the end of the last leaf. The set is not empty. */
static struct position locate(const struct sorted_set *set, const void *probe)
{
    unsigned low = 0, high = set->leaves->len - 1;
    const struct leaf *leaf = leaf_at(set, high);
    if (set->compare(leaf->items[leaf->length - 1], probe) < 0)
        return (struct position){high, leaf->length};
    /* Queues are emptied from the front. */
    leaf = leaf_at(set, 0);
    if (set->compare(leaf->items[leaf->length - 1], probe) >= 0)
        high = 0;
    while (low < high) {
        unsigned middle = (low + high) / 2;
        leaf = leaf_at(set, middle);
        if (set->compare(leaf->items[leaf->length - 1], probe) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    leaf = leaf_at(set, low);
    size_t first = 0, last = leaf->length - 1;
    while (first < last) {
        size_t middle = (first + last) / 2;
        if (set->compare(leaf->items[middle], probe) < 0)
            first = middle + 1;
        else
            last = middle;
    }
    return (struct position){low, first};
}

static struct leaf *leaf_insert(struct sorted_set *set, unsigned index)
{
    struct leaf *leaf = g_new(struct leaf, 1);
    leaf->length = 0;
    if (!set->leaves)
        set->leaves = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_insert(set->leaves, (int)index, leaf);
    return leaf;
}

static void move_tail(struct leaf *from, size_t start, struct leaf *to)
{
    memcpy(to->items + to->length, from->items + start, (from->length - start) * sizeof(void *));
    to->length += from->length - start;
    from->length = start;
}

void sorted_set_add(struct sorted_set *set, void *item)
{
    struct position at = set->length ? locate(set, item) : (struct position){0, 0};
    struct leaf *leaf = set->length ? leaf_at(set, at.leaf) : leaf_insert(set, 0);
    if (leaf->length == LEAF_ITEMS) {
        size_t kept = at.index == LEAF_ITEMS ? LEAF_ITEMS : LEAF_ITEMS / 2;
        struct leaf *upper = leaf_insert(set, at.leaf + 1);
        move_tail(leaf, kept, upper);
        if (at.index >= kept) {
            leaf = upper;
            at.index -= kept;
        }
    }
    memmove(leaf->items + at.index + 1, leaf->items + at.index, (leaf->length - at.index) * sizeof(void *));
    leaf->items[at.index] = item;
    leaf->length++;
    set->length++;
}

void sorted_set_remove(struct sorted_set *set, const void *item)
{
    INVARIANT(set->length);
    struct position at = item == sorted_set_first(set) ? (struct position){0, 0} : locate(set, item);
    struct leaf *leaf = leaf_at(set, at.leaf);
    INVARIANT(at.index < leaf->length && leaf->items[at.index] == item);
    leaf->length--;
    set->length--;
    memmove(leaf->items + at.index, leaf->items + at.index + 1, (leaf->length - at.index) * sizeof(void *));
    /* Sparse leaves are merged, or a few long-lived items would each keep a whole leaf. */
    if (at.leaf > 0 && leaf_at(set, at.leaf - 1)->length + leaf->length <= LEAF_ITEMS / 2)
        move_tail(leaf, 0, leaf_at(set, at.leaf - 1));
    if (!leaf->length)
        g_ptr_array_remove_index(set->leaves, at.leaf);
}

void *sorted_set_find(const struct sorted_set *set, const void *probe)
{
    if (!set->length)
        return NULL;
    struct position at = locate(set, probe);
    const struct leaf *leaf = leaf_at(set, at.leaf);
    return at.index < leaf->length && set->compare(leaf->items[at.index], probe) == 0 ? leaf->items[at.index]
                                                                                      : NULL;
}

void *sorted_set_first(const struct sorted_set *set)
{
    return set->length ? leaf_at(set, 0)->items[0] : NULL;
}

static bool take_item(void *item, void *found)
{
    *(void **)found = item;
    return false;
}

void *sorted_set_last_below(const struct sorted_set *set, const void *probe)
{
    void *found = NULL;
    sorted_set_descend(set, probe, take_item, &found);
    return found;
}

void sorted_set_descend(const struct sorted_set *set, const void *probe,
                        bool (*visit)(void *item, void *context), void *context)
{
    if (!set->length)
        return;
    struct position at = locate(set, probe);
    for (;;) {
        while (at.index > 0)
            if (!visit(leaf_at(set, at.leaf)->items[--at.index], context))
                return;
        if (at.leaf == 0)
            return;
        at.index = leaf_at(set, --at.leaf)->length;
    }
}

void sorted_set_clear(struct sorted_set *set)
{
    g_clear_pointer(&set->leaves, g_ptr_array_unref);
    set->length = 0;
}
