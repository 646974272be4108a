#include <math.h>

#include "common/random.h"
#include "inference/sample/sampler.h"
#include "tests/unit/test.h"

#define N_TOKENS 4
#define N_DRAWS 20000
#define TOLERANCE 0.015 /* over four standard deviations */

/* The best is not the first, so that order matters. */
static const double probabilities[N_TOKENS] = {0.15, 0.5, 0.05, 0.3};

static int32_t pick_early(struct sampler *sampler, const float *logits, size_t n_logits) {
    struct scored_token best[TOP_TOKENS_MAX];
    size_t n_best = MIN(sampler_n_best(sampler), n_logits);

    if (n_best == 0)
        return -EAGAIN;
    scored_tokens_select(logits, n_logits, best, n_best);
    return sampler_pick_from_best(sampler, best, n_best);
}

static int32_t pick(struct sampler *sampler, const float *logits) {
    int32_t token = pick_early(sampler, logits, N_TOKENS);
    return token == -EAGAIN ? sampler_pick_from_logits(sampler, logits) : token;
}

static void draw(struct sampling sampling, struct tokens prompt, int32_t *tokens, size_t n_tokens) {
    _cleanup_(sampler_freep) struct sampler *sampler = NULL;
    float logits[N_TOKENS];

    for (size_t i = 0; i < N_TOKENS; i++)
        logits[i] = 10 + logf((float)probabilities[i]);
    assert_int_equal(sampler_new(&sampling, &prompt, N_TOKENS, &sampler), 0);
    for (size_t i = 0; i < n_tokens; i++)
        tokens[i] = pick(sampler, logits);
}

/* Both with the best candidates and with all the logits, unless top_k is set. */
static void assert_shares(struct sampling sampling, const double weights[static N_TOKENS]) {
    _cleanup_free_ int32_t *tokens = calloc(N_DRAWS, sizeof(*tokens));
    double total = weights[0] + weights[1] + weights[2] + weights[3];

    for (int pass = 0; pass < 2; pass++) {
        double counts[N_TOKENS] = {0};

        draw(sampling, (struct tokens){0}, tokens, N_DRAWS);
        for (size_t i = 0; i < N_DRAWS; i++)
            counts[tokens[i]]++;
        for (size_t i = 0; i < N_TOKENS; i++)
            assert_float_equal(counts[i] / N_DRAWS, weights[i] / total,
                               weights[i] > 0 ? TOLERANCE : 0);
        sampling.top_k = sampling.top_k ?: N_TOKENS;
    }
}

#define SAMPLING(...)                                                            \
    ({                                                                           \
        struct sampling s = {.temperature = 1, .top_p = 1, .repeat_penalty = 1}; \
        __VA_ARGS__;                                                             \
        s;                                                                       \
    })

TEST(draws_follow_the_tempered_distribution) {
    assert_shares(SAMPLING(), probabilities);
    assert_shares(SAMPLING(s.temperature = 0.5), (double[]){0.0225, 0.25, 0.0025, 0.09});
    assert_shares(SAMPLING(s.temperature = 0), (double[]){0, 1, 0, 0});
    assert_shares(SAMPLING(s.temperature = 1e-300), (double[]){0, 1, 0, 0});
}

TEST(each_filter_keeps_what_it_says) {
    assert_shares(SAMPLING(s.top_k = 2), (double[]){0, 0.5, 0, 0.3});
    assert_shares(SAMPLING(s.top_p = 0.85), (double[]){0.15, 0.5, 0, 0.3});
    assert_shares(SAMPLING(s.top_p = 0), (double[]){0, 1, 0, 0});
    assert_shares(SAMPLING(s.min_p = 0.4), (double[]){0, 0.5, 0, 0.3});
    assert_shares(SAMPLING(s.min_p = 1), (double[]){0, 1, 0, 0});
    assert_shares(SAMPLING(s.top_k = 2, s.top_p = 0.6), (double[]){0, 1, 0, 0});
}

TEST(a_bias_moves_a_token_before_the_filters) {
    const struct scored_token biases[] = {{1, -100}, {2, logf(6)}};

    assert_shares(SAMPLING(s.biases = biases, s.n_biases = 2, s.top_k = 2), (double[]){0, 0, 1, 1});
}

static void assert_greedy(struct sampling sampling, const char *expected) {
    int32_t tokens[6];
    char digits[ELEMENTSOF(tokens) + 1] = {0};

    sampling.temperature = 0;
    draw(sampling, (struct tokens){(int32_t[]){1}, 1}, tokens, ELEMENTSOF(tokens));
    for (size_t i = 0; i < ELEMENTSOF(tokens); i++)
        digits[i] = (char)('0' + tokens[i]);
    assert_string_equal(digits, expected);
}

/* The logits are 8.1, 9.3, 7.0 and 8.8, and the prompt is token 1. */
TEST(penalties_count_what_they_should) {
    assert_greedy(SAMPLING(s.presence_penalty = 1), "131111");
    assert_greedy(SAMPLING(s.frequency_penalty = 1), "131031");
    assert_greedy(SAMPLING(s.repeat_penalty = 2, s.repeat_last_n = -1), "302111");
    assert_greedy(SAMPLING(s.repeat_penalty = 2, s.repeat_last_n = 1), "313131");
}

TEST(penalties_on_the_best_candidates_give_what_all_the_logits_would) {
    const struct sampling sampling = SAMPLING(s.top_k = 40, s.frequency_penalty = 0.5,
                                              s.repeat_penalty = 1.1, s.repeat_last_n = 64);
    _cleanup_(sampler_freep) struct sampler *quick = NULL, *thorough = NULL;
    unsigned n_steps = 400, n_early = 0;
    uint64_t random_state = 1;
    float logits[300];

    assert_int_equal(sampler_new(&sampling, &(struct tokens){0}, ELEMENTSOF(logits), &quick), 0);
    assert_int_equal(sampler_new(&sampling, &(struct tokens){0}, ELEMENTSOF(logits), &thorough), 0);
    for (unsigned step = 0; step < n_steps; step++) {
        for (size_t i = 0; i < ELEMENTSOF(logits); i++)
            logits[i] = 4 * random_unit(&random_state);

        int32_t token = pick_early(quick, logits, ELEMENTSOF(logits));
        n_early += token >= 0;
        assert_int_equal(token >= 0 ? token : sampler_pick_from_logits(quick, logits),
                         sampler_pick_from_logits(thorough, logits));
    }
    assert_in_range(n_early, 1, n_steps - 1);
}

TEST(a_seed_decides_the_draws) {
    int32_t tokens[3][64];

    for (size_t i = 0; i < ELEMENTSOF(tokens); i++)
        draw(SAMPLING(s.seed = i / 2), (struct tokens){0}, tokens[i], ELEMENTSOF(tokens[i]));
    assert_memory_equal(tokens[0], tokens[1], sizeof(tokens[0]));
    assert_memory_not_equal(tokens[0], tokens[2], sizeof(tokens[0]));
}

TEST(logits_that_are_not_numbers_are_reported) {
    for (int top_k = 0; top_k <= 2; top_k++) {
        _cleanup_(sampler_freep) struct sampler *sampler = NULL;
        const struct sampling sampling = SAMPLING(s.top_k = top_k);
        const struct tokens prompt = {0};

        assert_int_equal(sampler_new(&sampling, &prompt, N_TOKENS, &sampler), 0);
        assert_int_equal(pick(sampler, (float[]){NAN, NAN, NAN, NAN}), -EDOM);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(draws_follow_the_tempered_distribution),
        cmocka_unit_test(each_filter_keeps_what_it_says),
        cmocka_unit_test(a_bias_moves_a_token_before_the_filters),
        cmocka_unit_test(penalties_count_what_they_should),
        cmocka_unit_test(penalties_on_the_best_candidates_give_what_all_the_logits_would),
        cmocka_unit_test(a_seed_decides_the_draws),
        cmocka_unit_test(logits_that_are_not_numbers_are_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
