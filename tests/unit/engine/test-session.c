#include <math.h>
#include <string.h>

#include "common/random.h"
#include "tests/unit/engine/sample.h"
#include "tests/unit/test.h"

enum {
    VOCABULARY = 100,
    WIDTH = 64,
    BATCH = 256,
    N_TOKENS = BATCH + 30,
};

#define _cleanup_session_ _cleanup_(session_freep)

struct prompt {
    int32_t tokens[N_TOKENS];
};

struct logits {
    float values[VOCABULARY];
};

static struct prompt random_prompt(uint64_t seed) {
    struct prompt prompt;

    for (size_t i = 0; i < N_TOKENS; i++)
        prompt.tokens[i] = (int32_t)random_below(&seed, VOCABULARY);
    return prompt;
}

static struct sample plain_sample(void) {
    return sample_make(sample_recipe("F32"), (struct sample_edits){0});
}

static struct session *start(const struct sample *sample, struct session_options options) {
    struct session *session = NULL;

    options.n_threads = options.n_threads ?: 1;
    assert_int_equal(sample->status, 0);
    assert_int_equal(session_new(sample->model, &options, &session, NULL), 0);
    return session;
}

static struct logits logits_of(struct session *session) {
    struct logits copy;
    const float *logits;

    assert_int_equal(session_logits(session, &logits, NULL), 0);
    memcpy(copy.values, logits, sizeof(copy.values));
    return copy;
}

static struct logits afresh(const struct sample *sample, const struct prompt *prompt,
                            size_t n_tokens, unsigned n_threads) {
    _cleanup_session_ struct session *session =
        start(sample, (struct session_options){.n_threads = n_threads});

    assert_int_equal(session_set_tokens(session, prompt->tokens, n_tokens, NULL, NULL), 0);
    return logits_of(session);
}

/* Batches of different sizes sum in different orders. */
static void assert_close(struct logits a, struct logits b) {
    for (size_t i = 0; i < VOCABULARY; i++)
        assert_true(fabsf(a.values[i] - b.values[i]) < 5e-3F);
}

TEST(decoding_agrees_with_prefill_in_every_architecture) {
    struct prompt prompt = random_prompt(1);
    struct recipe recipe = sample_recipe("F32");

    for (; architecture_names[recipe.architecture]; recipe.architecture++) {
        _cleanup_sample_ struct sample sample = sample_make(recipe, (struct sample_edits){0});
        _cleanup_session_ struct session *session = start(&sample, (struct session_options){0});

        for (size_t i = 0; i < N_TOKENS; i++)
            assert_int_equal(session_append(session, prompt.tokens[i], NULL), 0);
        assert_close(logits_of(session), afresh(&sample, &prompt, N_TOKENS, 1));
    }
}

TEST(threads_do_not_change_a_single_bit) {
    struct prompt prompt = random_prompt(2);
    struct recipe recipe = sample_recipe("Q8_0");

    recipe.architecture = ARCHITECTURE_QWEN3MOE;
    _cleanup_sample_ struct sample sample = sample_make(recipe, (struct sample_edits){0});
    struct logits one = afresh(&sample, &prompt, N_TOKENS, 1),
                  five = afresh(&sample, &prompt, N_TOKENS, 5);

    assert_memory_equal(one.values, five.values, sizeof(one.values));
}

TEST(a_shared_prefix_is_reused_and_the_rest_forgotten) {
    _cleanup_sample_ struct sample sample = plain_sample();
    _cleanup_session_ struct session *session = start(&sample, (struct session_options){0});
    struct prompt first = random_prompt(3), second = random_prompt(4);

    memcpy(second.tokens, first.tokens, 20 * sizeof(int32_t));
    assert_int_equal(session_set_tokens(session, first.tokens, 40, NULL, NULL), 0);
    assert_int_equal(session_append(session, first.tokens[40], NULL), 0);
    assert_int_equal(session_set_tokens(session, first.tokens, 50, NULL, NULL), 41);
    assert_close(logits_of(session), afresh(&sample, &first, 50, 1));
    assert_int_equal(session_set_tokens(session, second.tokens, 30, NULL, NULL), 20);
    assert_close(logits_of(session), afresh(&sample, &second, 30, 1));
    assert_int_equal(session_set_tokens(session, second.tokens, 10, NULL, NULL), 9);
    assert_close(logits_of(session), afresh(&sample, &second, 10, 1));
}

static bool on_second_asking(void *userdata) {
    return ++*(int *)userdata == 2;
}

TEST(an_interrupted_prompt_keeps_its_finished_batches) {
    _cleanup_sample_ struct sample sample = plain_sample();
    _cleanup_session_ struct session *session = start(&sample, (struct session_options){0});
    const struct interrupt interrupt = {on_second_asking, &(int){0}};
    struct prompt prompt = random_prompt(5);

    assert_int_equal(session_set_tokens(session, prompt.tokens, N_TOKENS, &interrupt, NULL),
                     -ECANCELED);
    assert_int_equal(session_set_tokens(session, prompt.tokens, N_TOKENS, &interrupt, NULL), BATCH);
    assert_close(logits_of(session), afresh(&sample, &prompt, N_TOKENS, 1));
}

TEST(bad_tokens_are_refused_and_cost_nothing) {
    _cleanup_sample_ struct sample sample = plain_sample();
    _cleanup_session_ struct session *session =
        start(&sample, (struct session_options){.context_length = 8});
    struct prompt prompt = random_prompt(6);

    assert_int_equal(session_set_tokens(session, prompt.tokens, 7, NULL, NULL), 0);
    assert_int_equal(session_set_tokens(session, prompt.tokens, 0, NULL, NULL), -EINVAL);
    assert_int_equal(session_set_tokens(session, prompt.tokens, 9, NULL, NULL), -E2BIG);
    assert_int_equal(session_append(session, -1, NULL), -EINVAL);
    assert_int_equal(session_append(session, VOCABULARY, NULL), -EINVAL);
    assert_int_equal(session_append(session, prompt.tokens[7], NULL), 0);
    assert_int_equal(session_append(session, 0, NULL), -E2BIG);
    assert_close(logits_of(session), afresh(&sample, &prompt, 8, 1));
}

TEST(the_context_never_outgrows_a_sliding_window) {
    const struct key_edit window = {"llama.attention.sliding_window", VALUE_U32, 100, NULL};
    _cleanup_sample_ struct sample sample =
        sample_make(sample_recipe("F32"), (struct sample_edits){.key = window});
    _cleanup_session_ struct session *session = start(&sample, (struct session_options){0});
    struct session *refused = NULL;
    struct error error;

    assert_int_equal(session_context_length(session), 100);
    assert_int_equal(session_new(sample.model, &(struct session_options){.context_length = 101},
                                 &refused, &error),
                     -EINVAL);
    assert_non_null(strstr(error.message, "the most for this model is 100"));
}

static int stop_halfway(uint64_t done_bytes, uint64_t total_bytes, void *userdata) {
    assert_in_range(done_bytes, *(uint64_t *)userdata + 1, total_bytes);
    *(uint64_t *)userdata = done_bytes;
    return done_bytes > total_bytes / 2 ? -EPIPE : 0;
}

TEST(loading_shows_progress_and_can_be_stopped) {
    _cleanup_sample_ struct sample sample = plain_sample();
    const struct session_options options = {
        .n_threads = 2, .on_progress = stop_halfway, .userdata = &(uint64_t){0}};
    struct session *session = NULL;

    assert_int_equal(session_new(sample.model, &options, &session, NULL), -EPIPE);
}

TEST(candidates_come_best_first_and_ties_go_to_the_lower_token) {
    const float logits[] = {1, 7, -INFINITY, 3, 7, NAN, 9, 3};
    const int32_t expected[] = {6, 1, 4, 3};
    struct scored_token best[ELEMENTSOF(expected)];

    for (size_t n = 1; n <= ELEMENTSOF(best); n++) {
        scored_tokens_select(logits, ELEMENTSOF(logits), best, n);
        for (size_t i = 0; i < n; i++) {
            assert_int_equal(best[i].token, expected[i]);
            assert_true(best[i].logit == logits[expected[i]]);
        }
    }
}

struct pooled {
    size_t first, last;
    float logits[VOCABULARY];
};

static void pool_logits(size_t index, const float *logits, void *userdata) {
    struct pooled *pooled = userdata;

    for (size_t i = 0; i < VOCABULARY && index >= pooled->first && index <= pooled->last; i++)
        pooled->logits[i] += logits[i];
}

static double dot(const float *a, const float *b, size_t n) {
    double sum = 0;

    for (size_t i = 0; i < n; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

/* Logits are linear in the last layer's output, so the output matrix must turn the embedding into
 * a multiple of the logits pooled the same way. */
static void assert_pooling(int pooling_type, size_t first, size_t last) {
    const struct key_edit key = {"llama.pooling_type", pooling_type ? VALUE_U32 : 0, pooling_type,
                                 NULL};
    _cleanup_sample_ struct sample sample =
        sample_make(sample_recipe("F32"), (struct sample_edits){.key = key});
    _cleanup_session_ struct session *session = start(&sample, (struct session_options){0});
    const float *output = gguf_find_tensor(sample.gguf, "output.weight")->data;
    struct pooled pooled = {.first = first, .last = last};
    struct prompt prompt = random_prompt(7);
    float embedding[WIDTH], projected[VOCABULARY];

    assert_int_equal(session_score(session, prompt.tokens, N_TOKENS, pool_logits, &pooled, NULL),
                     0);
    assert_int_equal(session_embed(session, prompt.tokens, N_TOKENS, NULL, embedding, NULL), 0);
    for (size_t i = 0; i < VOCABULARY; i++)
        projected[i] = (float)dot(output + i * WIDTH, embedding, WIDTH);

    assert_true(fabs(dot(embedding, embedding, WIDTH) - 1) < 1e-6);
    assert_true(dot(projected, pooled.logits, VOCABULARY) >
                0.999999 * sqrt(dot(projected, projected, VOCABULARY) *
                                dot(pooled.logits, pooled.logits, VOCABULARY)));
}

TEST(embeddings_are_pooled_as_the_model_says) {
    assert_pooling(0, 0, N_TOKENS - 1);
    assert_pooling(1, 0, N_TOKENS - 1);
    assert_pooling(2, 0, 0);
    assert_pooling(3, N_TOKENS - 1, N_TOKENS - 1);
}

static void spoil_a_norm(struct planned_tensor *tensor) {
    if (strcmp(tensor->name, "blk.0.attn_norm.weight") == 0)
        tensor->distribution.mean = NAN;
}

TEST(weights_that_are_not_numbers_do_no_harm) {
    struct recipe recipe = sample_recipe("F32");

    recipe.architecture = ARCHITECTURE_QWEN3MOE;
    _cleanup_sample_ struct sample sample =
        sample_make(recipe, (struct sample_edits){.edit_tensor = spoil_a_norm});
    _cleanup_session_ struct session *session = start(&sample, (struct session_options){0});
    struct prompt prompt = random_prompt(8);
    float embedding[WIDTH];
    struct scored_token best;

    assert_int_equal(session_embed(session, prompt.tokens, 10, NULL, embedding, NULL), -EDOM);
    assert_int_equal(session_top(session, &best, 1, NULL), 1);
    assert_in_range(best.token, 0, VOCABULARY - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decoding_agrees_with_prefill_in_every_architecture),
        cmocka_unit_test(threads_do_not_change_a_single_bit),
        cmocka_unit_test(a_shared_prefix_is_reused_and_the_rest_forgotten),
        cmocka_unit_test(an_interrupted_prompt_keeps_its_finished_batches),
        cmocka_unit_test(bad_tokens_are_refused_and_cost_nothing),
        cmocka_unit_test(the_context_never_outgrows_a_sliding_window),
        cmocka_unit_test(loading_shows_progress_and_can_be_stopped),
        cmocka_unit_test(candidates_come_best_first_and_ties_go_to_the_lower_token),
        cmocka_unit_test(embeddings_are_pooled_as_the_model_says),
        cmocka_unit_test(weights_that_are_not_numbers_do_no_harm),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
