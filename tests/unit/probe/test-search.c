#include "probe/amd/search.h"
#include "tests/unit/test.h"

#define KERNEL_BYTES (100 * MIB)

struct scene {
    struct search_plan plan;
    usec_t now_usec;
};

static void see(struct scene *scene, uint64_t unexplained_bytes) {
    struct unexplained now = {.bytes[POOL_GTT] = (int64_t)unexplained_bytes};

    search_plan_observe(&scene->plan, now, false, scene->now_usec);
}

/* Runs the search that must be due, and then takes a reading. */
static void search_then_see(struct scene *scene, uint64_t unexplained_bytes) {
    assert_true(scene->plan.due);
    search_plan_started(&scene->plan);
    search_plan_finished(&scene->plan);
    see(scene, unexplained_bytes);
}

static struct scene settled(void) {
    struct scene scene = {0};

    see(&scene, KERNEL_BYTES + GIB);
    assert_false(scene.plan.covered);
    search_then_see(&scene, KERNEL_BYTES);
    assert_true(scene.plan.covered);
    return scene;
}

/* Polls for a while at each level in turn, with searches that find nothing. */
static int count_searches(struct scene *scene, uint64_t first_bytes, uint64_t second_bytes) {
    int n_searches = 0;

    for (int poll = 0; poll < 1000; poll++) {
        uint64_t bytes = poll % 2 ? second_bytes : first_bytes;

        scene->now_usec += 2 * USEC_PER_SEC;
        for (see(scene, bytes); scene->plan.due; n_searches++)
            search_then_see(scene, bytes);
    }
    return n_searches;
}

TEST(the_kernels_own_buffers_are_searched_for_once) {
    struct scene scene = settled();

    assert_int_equal(count_searches(&scene, KERNEL_BYTES, KERNEL_BYTES), 0);
}

TEST(a_leak_gets_a_second_look_and_no_third) {
    struct scene scene = settled();

    assert_int_equal(count_searches(&scene, KERNEL_BYTES + GIB, KERNEL_BYTES + GIB), 2);
}

TEST(noise_soon_stops_costing_searches) {
    struct scene scene = settled();

    assert_in_range(count_searches(&scene, KERNEL_BYTES, KERNEL_BYTES + 6 * MIB), 1, 6);
    see(&scene, KERNEL_BYTES + 16 * MIB);
    assert_true(scene.plan.due);
}

TEST(a_search_is_called_off_when_late_memory_returns) {
    struct scene scene = settled();

    see(&scene, KERNEL_BYTES + GIB);
    assert_false(scene.plan.covered);
    search_plan_started(&scene.plan);
    see(&scene, KERNEL_BYTES);
    assert_false(scene.plan.due || scene.plan.running);
    assert_true(scene.plan.covered);
}

TEST(a_newcomer_cannot_hide_behind_memory_that_is_leaving) {
    struct scene scene = settled();

    see(&scene, KERNEL_BYTES + 8 * GIB);
    search_then_see(&scene, KERNEL_BYTES + 8 * GIB);
    see(&scene, KERNEL_BYTES + GIB);
    assert_true(scene.plan.due);
}

TEST(a_newcomer_as_large_as_an_earlier_leak_is_looked_for) {
    struct scene scene = settled();

    (void)count_searches(&scene, KERNEL_BYTES + GIB, KERNEL_BYTES + GIB);
    see(&scene, KERNEL_BYTES);
    see(&scene, KERNEL_BYTES + GIB);
    assert_false(scene.plan.covered);
}

TEST(bytes_that_outrun_a_search_get_one_more) {
    struct scene scene = settled();

    see(&scene, 1 * GIB);
    search_then_see(&scene, 2 * GIB);
    assert_false(scene.plan.covered);
    search_then_see(&scene, 3 * GIB);
    assert_true(scene.plan.covered);
    assert_false(scene.plan.due);
}

TEST(a_search_can_be_asked_for) {
    struct scene scene = settled();

    search_plan_observe(&scene.plan, scene.plan.now, true, 0);
    see(&scene, KERNEL_BYTES);
    assert_false(scene.plan.covered);
    search_then_see(&scene, KERNEL_BYTES);
    assert_true(scene.plan.covered);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_kernels_own_buffers_are_searched_for_once),
        cmocka_unit_test(a_leak_gets_a_second_look_and_no_third),
        cmocka_unit_test(noise_soon_stops_costing_searches),
        cmocka_unit_test(a_search_is_called_off_when_late_memory_returns),
        cmocka_unit_test(a_newcomer_cannot_hide_behind_memory_that_is_leaving),
        cmocka_unit_test(a_newcomer_as_large_as_an_earlier_leak_is_looked_for),
        cmocka_unit_test(bytes_that_outrun_a_search_get_one_more),
        cmocka_unit_test(a_search_can_be_asked_for),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
