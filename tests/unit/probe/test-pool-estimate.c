/* The estimate of TTM's pool, against a model in which the truth is known. */
#include "common/random.h"
#include "probe/sys/pool-estimate.h"
#include "tests/unit/test.h"

#define N_SEEDS 500
#define N_STEPS 200

struct model {
    struct pool_estimate estimate;
    uint64_t counted_bytes; /* mem_info_gtt_used */
    uint64_t backed_bytes;  /* the pages that those buffers really have */
    uint64_t pool_bytes, other_bytes;
};

static uint64_t observe(struct model *model) {
    return pool_estimate_update(&model->estimate, model->counted_bytes,
                                model->backed_bytes + model->pool_bytes + model->other_bytes);
}

/* The kernel counts a buffer before it has pages, and frees the pages before it stops counting.
 * A reading may fall between the two. */
static void run_job(struct model *model, uint64_t bytes, bool pooled, bool seen_half_done) {
    model->counted_bytes += bytes;
    if (seen_half_done)
        (void)observe(model);
    model->backed_bytes += bytes;
    if (pooled)
        model->pool_bytes = saturating_sub(model->pool_bytes, bytes);
    (void)observe(model);

    model->backed_bytes -= bytes;
    if (pooled)
        model->pool_bytes += bytes;
    if (seen_half_done)
        (void)observe(model);
    model->counted_bytes -= bytes;
}

TEST(the_estimate_never_exceeds_the_pool) {
    for (uint64_t n = 0, seed = 0; n < N_SEEDS; n++) {
        struct model model = {.other_bytes = 8 * GIB};

        (void)observe(&model);
        for (int step = 0; step < N_STEPS; step++) {
            uint64_t bytes = random_below(&seed, 40) * GIB, choice = random_below(&seed, 4);

            if (choice < 2)
                run_job(&model, bytes, choice, random_below(&seed, 2));
            else if (choice == 2)
                model.pool_bytes = saturating_sub(model.pool_bytes, bytes);
            else
                model.other_bytes = bytes;
            assert_in_range(observe(&model), 0, model.pool_bytes);
        }
    }
}

TEST(noise_does_not_wear_the_estimate_away) {
    struct model model = {.other_bytes = GIB};
    uint64_t seed = 0;

    (void)observe(&model);
    run_job(&model, 30 * GIB, true, true);
    for (int step = 0; step < 100000; step++) {
        model.other_bytes = GIB + random_below(&seed, 200 * MIB);
        assert_in_range(observe(&model), 29 * GIB, 30 * GIB);
    }
}

TEST(a_pool_that_was_full_from_the_start_is_learnt_from_its_next_user) {
    struct model model = {.pool_bytes = 30 * GIB};

    assert_int_equal(observe(&model), 0);
    run_job(&model, 30 * GIB, true, false);
    assert_in_range(observe(&model), 29 * GIB, 30 * GIB);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_estimate_never_exceeds_the_pool),
        cmocka_unit_test(noise_does_not_wear_the_estimate_away),
        cmocka_unit_test(a_pool_that_was_full_from_the_start_is_learnt_from_its_next_user),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
