#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <semaphore.h>

#include "base/work_queue.h"

#define TIMEOUT_US (INT64_C(30) * G_USEC_PER_SEC)

static sem_t begun, released;
static struct async_work jobs[100];
static size_t worked, finished;
static bool in_order = true;

static void block(UNUSED struct async_work *async)
{
    sem_post(&begun);
    sem_wait(&released);
}

static void count_work(struct async_work *async)
{
    in_order &= async == &jobs[worked++];
}

static void count_done(struct async_work *async)
{
    assert_ptr_equal(async, &jobs[finished++]);
}

static void one_thread_works_in_order_and_the_loop_hears_of_each(UNUSED void **state)
{
    static struct work_queue queue = WORK_QUEUE("test-one", 1);
    for (size_t i = 0; i < G_N_ELEMENTS(jobs); i++) {
        jobs[i] = (struct async_work){.work = count_work, .done = count_done};
        work_queue_add(&queue, &jobs[i]);
    }
    assert_true(work_queue_drain(&queue, -1));
    assert_true(in_order);
    assert_int_equal(worked, G_N_ELEMENTS(jobs));
    assert_int_equal(finished, 0);
    while (finished < worked)
        assert_true(loop_turn(TIMEOUT_US));
}

static void blocked_work_takes_threads_up_to_the_limit_and_none_of_another_queue(UNUSED void **state)
{
    static struct work_queue full = WORK_QUEUE("test-full", 3), other = WORK_QUEUE("test-other", 1);
    for (size_t i = 0; i < 6; i++) {
        jobs[i] = (struct async_work){.work = block};
        work_queue_add(i < 5 ? &full : &other, &jobs[i]);
    }
    for (int i = 0; i < 4; i++)
        sem_wait(&begun);
    assert_false(work_queue_drain(&full, 20000));
    assert_int_equal(sem_trywait(&begun), -1);
    for (int i = 0; i < 6; i++)
        sem_post(&released);
    assert_true(work_queue_drain(&full, TIMEOUT_US) && work_queue_drain(&other, TIMEOUT_US));
}

int main(void)
{
    sem_init(&begun, 0, 0);
    sem_init(&released, 0, 0);
    loop_open();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_thread_works_in_order_and_the_loop_hears_of_each),
        cmocka_unit_test(blocked_work_takes_threads_up_to_the_limit_and_none_of_another_queue),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
