#include <pthread.h>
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

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_item_is_done_once_before_the_call_returns),
        cmocka_unit_test(idle_threads_sleep_and_all_wake_for_work),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
