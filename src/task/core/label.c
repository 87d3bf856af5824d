/* A chained hash table of the first label of each line. It is split, so that growing moves few at a time. */
#include "task/core/label.h"

#include <string.h>
#include <sys/random.h>

#define SHARDS 256
#define BUCKETS_MIN 4

static struct shard {
    struct label **buckets;
    uint32_t size; /* a power of two */
    uint32_t count;
} shards[SHARDS];

/* Clients choose the texts. They cannot make two collide, since the digest starts from a secret. */
void label_set(struct label *label, enum label_kind kind, const void *type, const char *owner,
               const char *text)
{
    static GChecksum *checksum;
    static uint64_t secret[2];
    if (!checksum) {
        checksum = g_checksum_new(G_CHECKSUM_MD5);
        if (getrandom(secret, sizeof secret, 0) != sizeof secret)
            secret[0] = (uint64_t)g_random_int() << 32 | g_random_int();
    }
    const uint64_t scope[] = {secret[0], secret[1] + kind, (uintptr_t)type, (uintptr_t)owner};
    uint8_t digest[16];
    g_checksum_reset(checksum);
    g_checksum_update(checksum, (const guchar *)scope, sizeof scope);
    g_checksum_update(checksum, (const guchar *)text, -1);
    g_checksum_get_digest(checksum, digest, &(gsize){sizeof digest});
    memcpy(label->digest, digest, sizeof label->digest);
}

struct label label_for_owner(const struct label *label, const char *owner)
{
    struct label own = {0};
    memcpy(own.digest, label->digest, sizeof own.digest);
    for (size_t i = 0; i < sizeof owner; i++)
        own.digest[i] ^= (uint8_t)(~(uintptr_t)owner >> 8 * i);
    return own;
}

static struct shard *shard_of(const struct label *label)
{
    return &shards[label->digest[sizeof label->digest - 1] % SHARDS];
}

static struct label **bucket_of(const struct shard *shard, const struct label *label)
{
    uint32_t hash;
    memcpy(&hash, label->digest, sizeof hash);
    return &shard->buckets[hash & (shard->size - 1)];
}

static void resize(struct shard *shard, uint32_t size)
{
    const struct shard former = *shard;
    *shard = (struct shard){g_new0(struct label *, size), size, former.count};
    for (uint32_t i = 0; i < former.size; i++) {
        for (struct label *label = former.buckets[i], *next; label; label = next) {
            next = label->in_bucket;
            label->in_bucket = *bucket_of(shard, label);
            *bucket_of(shard, label) = label;
        }
    }
    g_free(former.buckets);
}

/* What points to the first of its line, or the NULL at which that would be added. */
static struct label **slot_of(const struct label *label)
{
    struct shard *shard = shard_of(label);
    if (!shard->size)
        resize(shard, BUCKETS_MIN);
    struct label **slot = bucket_of(shard, label);
    while (*slot && memcmp((*slot)->digest, label->digest, sizeof label->digest) != 0)
        slot = &(*slot)->in_bucket;
    return slot;
}

/* Either the slot's label or `first` may be NULL. */
static void set_first(struct label **slot, struct label *first)
{
    struct label *former = *slot, *rest = former ? former->in_bucket : NULL;
    INVARIANT(former || first);
    struct shard *shard = shard_of(former ?: first);
    if (former)
        former->in_bucket = former;
    if (first)
        first->in_bucket = rest;
    *slot = first ?: rest;
    shard->count += (first != NULL) - (former != NULL);
    if (shard->count > shard->size)
        resize(shard, shard->size * 2);
    else if (shard->size > BUCKETS_MIN && shard->count < shard->size / 8)
        resize(shard, shard->size / 2);
}

/* Puts the whole ring of `label`, from there on, before `position`. */
static void splice(struct label *label, struct label *position)
{
    struct label *last = label->previous;
    label->previous = position->previous;
    label->previous->next = label;
    last->next = position;
    position->previous = last;
}

static void unlink_label(struct label *label)
{
    label->previous->next = label->next;
    label->next->previous = label->previous;
    label->next = label->previous = NULL;
}

struct label *label_find(const struct label *label)
{
    return *slot_of(label);
}

void label_anchor_init(struct label *anchor)
{
    anchor->in_bucket = anchor->next = anchor->previous = anchor;
}

void label_join(struct label *label)
{
    struct label **slot = slot_of(label);
    label_anchor_init(label);
    if (*slot)
        splice(label, *slot);
    else
        set_first(slot, label);
}

void label_join_before(struct label *label, struct label *position)
{
    label_anchor_init(label);
    splice(label, position);
    if (label_is_first(position))
        set_first(slot_of(position), label);
}

struct label *label_leave(struct label *label)
{
    struct label *successor = label_is_first(label) && label->next != label ? label->next : NULL;
    if (label_is_first(label))
        set_first(slot_of(label), successor);
    unlink_label(label);
    return successor;
}

void label_stand_aside(struct label *label, struct label *anchor, bool in_front)
{
    label_anchor_init(label);
    splice(label, in_front ? anchor->next : anchor);
}

void label_bring_back(struct label *anchor, bool before_first)
{
    struct label *aside = anchor->next, **slot = slot_of(anchor);
    unlink_label(anchor);
    if (aside == anchor)
        return;
    if (*slot)
        splice(aside, before_first ? *slot : (*slot)->next);
    if (!*slot || before_first)
        set_first(slot, aside);
}
