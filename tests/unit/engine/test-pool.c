#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>

#include "common/units.h"
#include "inference/cpu/pool.h"
#include "tests/unit/test.h"

static void count_visits(const void *job, size_t begin, size_t end) {
    unsigned char *visits = (void *)job;

    for (size_t i = begin; i < end; i++)
        visits[i]++;
}

TEST(every_item_is_done_once_before_the_call_returns) {
    _cleanup_(pool_freep) struct pool *pool = NULL;
    unsigned char visits[100], expected[100];

    assert_int_equal(pool_new(8, &pool), 0);
    for (size_t round = 0; round < 2000; round++) {
        size_t n_items = round % sizeof(visits);

        memset(visits, 0, sizeof(visits));
        memset(expected, 0, sizeof(expected));
        memset(expected, 1, n_items);
        pool_run(pool, count_visits, visits, n_items);
        assert_memory_equal(visits, expected, sizeof(visits));
    }
}

static void meet(const void *job, _unused_ size_t begin, _unused_ size_t end) {
    (void)pthread_barrier_wait((pthread_barrier_t *)job);
}

TEST(idle_threads_sleep_and_all_wake_for_work) {
    _cleanup_(pool_freep) struct pool *pool = NULL;
    const usec_t rest_usec = 200 * USEC_PER_MSEC;
    pthread_barrier_t barrier;
    usec_t start_usec;

    assert_int_equal(pool_new(4, &pool), 0);
    assert_int_equal(pthread_barrier_init(&barrier, NULL, 4), 0);
    pool_run(pool, meet, &barrier, 4);

    start_usec = now_usec(CLOCK_PROCESS_CPUTIME_ID);
    (void)usleep(rest_usec);
    assert_in_range(now_usec(CLOCK_PROCESS_CPUTIME_ID) - start_usec, 0, rest_usec / 8);

    pool_run(pool, meet, &barrier, 4);
    pthread_barrier_destroy(&barrier);
}

struct stall {
    atomic_bool taken;
    atomic_size_t n_done;
    size_t n_items, n_stalled;
    sem_t others_done;
};

/* The first range to start waits until all other items are done. */
static void stall_first(const void *job, size_t begin, size_t end) {
    struct stall *stall = (void *)job;
    bool first = !atomic_exchange(&stall->taken, true);

    if (atomic_fetch_add(&stall->n_done, end - begin) + end - begin == stall->n_items)
        (void)sem_post(&stall->others_done);
    if (first) {
        stall->n_stalled = end - begin;
        (void)sem_wait(&stall->others_done);
    }
}

TEST(a_stalled_thread_holds_back_only_half_of_its_share) {
    _cleanup_(pool_freep) struct pool *pool = NULL;
    struct stall stall = {.n_items = 120};

    assert_int_equal(pool_new(3, &pool), 0);
    assert_int_equal(sem_init(&stall.others_done, 0, 0), 0);
    pool_run(pool, stall_first, &stall, stall.n_items);
    assert_in_range(stall.n_stalled, 1, 20);
    sem_destroy(&stall.others_done);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_item_is_done_once_before_the_call_returns),
        cmocka_unit_test(idle_threads_sleep_and_all_wake_for_work),
        cmocka_unit_test(a_stalled_thread_holds_back_only_half_of_its_share),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
