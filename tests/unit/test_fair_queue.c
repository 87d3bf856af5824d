/* Turns among groups: by example, and in seeded random histories beside the rules. */
#include "executor/fair_queue.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

enum { JOBS = 300 };

static struct item {
    struct job job;
    char type, group; /* the group '-' is none */
    bool queued;
} items[JOBS];
static int item_count;
static const char identities[128];

static struct item *item_of(const struct job *job)
{
    return &items[(const struct item *)job - items];
}

static const void *type_of(const struct job *job)
{
    return &identities[(int)item_of(job)->type];
}

static const void *group_of(const struct job *job)
{
    return item_of(job)->group == '-' ? NULL : &identities[(int)item_of(job)->group];
}

static bool is_older(const struct job *job, const struct job *than)
{
    return job < than;
}

static struct lane *lane_of(const void *group)
{
    static struct lane lanes[G_N_ELEMENTS(identities)];
    return &lanes[(const char *)group - identities];
}

static const struct job_grouping grouping = {type_of, group_of, is_older, lane_of};

static void push(struct fair_queue *queue, char type, char group, int32_t priority, bool evictable)
{
    items[item_count] = (struct item){{.priority = priority, .evictable = evictable}, type, group, true};
    fair_queue_push(queue, &items[item_count++].job);
}

/* Each letter is a job of that group, and '.' is one of another type. */
static void assert_order(const char *pushed, const char *popped)
{
    struct fair_queue queue = {.grouping = &grouping};
    item_count = 0;
    for (; *pushed; pushed++)
        push(&queue, *pushed == '.' ? 'u' : 't', *pushed == '.' ? '-' : *pushed, 0, false);
    g_autoptr(GString) order = g_string_new(NULL);
    for (struct job *job; (job = fair_queue_pop(&queue));)
        g_string_append_c(order, item_of(job)->type == 'u' ? '.' : item_of(job)->group);
    assert_string_equal(order->str, popped);
    fair_queue_clear(&queue);
}

static void groups_take_turns_in_their_types_places(UNUSED void **state)
{
    assert_order("aaaabbc", "abcabaa");
    assert_order("aaaa--", "-a-aaa");
    assert_order("-----ab", "-ab----");
    assert_order("aa.a..bb", "ab.a..ba");
    assert_order(".--.-.a", ".-a.-.-");
}

static void the_preview_follows_the_turns(UNUSED void **state)
{
    struct fair_queue queue = {.grouping = &grouping};
    for (item_count = 0; item_count < JOBS;)
        push(&queue, item_count % 7 ? 't' : 'u', (char)('a' + item_count / 20), 0, false);
    while (queue.length) {
        struct job *next[40];
        size_t count = fair_queue_preview(&queue, next, G_N_ELEMENTS(next));
        assert_int_equal(count, MIN(queue.length, G_N_ELEMENTS(next)));
        for (size_t i = 0; i < count; i++)
            assert_ptr_equal(fair_queue_pop(&queue), next[i]);
    }
    fair_queue_clear(&queue);
}

static struct job *expected_victim(void)
{
    struct job *victim = NULL;
    for (struct item *item = items; item < items + item_count; item++)
        if (item->queued && item->job.evictable && (!victim || item->job.priority < victim->priority))
            victim = &item->job;
    return victim;
}

static void check_popped(struct item *popped)
{
    assert_true(popped->queued);
    popped->queued = false;
    for (const struct item *other = items; other < items + item_count; other++) {
        bool same_lane = other->type == popped->type && other->group == popped->group &&
                         other->job.priority == popped->job.priority;
        assert_false(other->queued && other->job.priority > popped->job.priority);
        assert_false(other->queued && same_lane && other < popped);
    }
}

static void random_histories_keep_priority_order_and_victims(UNUSED void **state)
{
    g_autoptr(GRand) dice = g_rand_new_with_seed(16);
    for (int round = 0; round < 100; round++) {
        struct fair_queue queue = {.grouping = &grouping};
        size_t length = 0;
        for (item_count = 0; item_count < JOBS || length;) {
            uint32_t roll = g_rand_int(dice);
            struct item *any = &items[(roll >> 16) % MAX(item_count, 1)];
            if (item_count < JOBS && (!length || roll % 5 < 3)) {
                push(&queue, "tu"[roll >> 8 & 1], "------abc"[(roll >> 9) % 9], (int32_t)(roll >> 20) % 3,
                     roll >> 28 & 1);
                length++;
            } else if (roll % 5 == 3 && any->queued) {
                fair_queue_remove(&queue, &any->job);
                any->queued = false;
                length--;
            } else {
                check_popped(item_of(fair_queue_pop(&queue)));
                length--;
            }
            assert_int_equal(queue.length, length);
            assert_ptr_equal(fair_queue_victim(&queue), expected_victim());
        }
        assert_int_equal(queue.rotation_count, 0);
        fair_queue_clear(&queue);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(groups_take_turns_in_their_types_places),
        cmocka_unit_test(the_preview_follows_the_turns),
        cmocka_unit_test(random_histories_keep_priority_order_and_victims),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
