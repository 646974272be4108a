#include <math.h>
#include <string.h>

#include "common/random.h"
#include "inference/scheduler/embedding.h"
#include "inference/scheduler/scheduler.h"
#include "tests/unit/engine/sample.h"
#include "tests/unit/test.h"

enum {
    VOCABULARY = 100,
    WIDTH = 64,
    BATCH = 256,
    N_TOKENS = BATCH + 30,
};

struct random_text {
    int32_t tokens[N_TOKENS];
};

struct logits {
    float values[VOCABULARY];
};

static struct random_text random_text(uint64_t seed) {
    struct random_text prompt;

    for (size_t i = 0; i < N_TOKENS; i++)
        prompt.tokens[i] = (int32_t)random_below(&seed, VOCABULARY);
    return prompt;
}

static struct sample plain_sample(void) {
    return sample_make(sample_recipe("F32"), (struct sample_edits){0});
}

struct rig {
    struct engine *engine;
    struct sequence *sequence;
};

static struct rig start(const struct sample *sample, struct engine_options options) {
    struct rig rig = {0};

    options.backend.n_threads = options.backend.n_threads ?: 1;
    assert_int_equal(sample->status, 0);
    assert_int_equal(engine_new(sample->model, &options, &rig.engine, NULL), 0);
    assert_int_equal(sequence_new(rig.engine, &rig.sequence, NULL), 0);
    return rig;
}

static void rig_done(struct rig *rig) {
    sequence_free(rig->sequence);
    engine_free(rig->engine);
}
#define _cleanup_rig_ _cleanup_(rig_done)

static int step(struct rig rig, const int32_t *tokens, size_t n_tokens, size_t n_outputs) {
    const struct span span = {rig.sequence, tokens, (uint32_t)n_tokens, (uint32_t)n_outputs};

    return engine_step(rig.engine, &span, 1, NULL);
}

static struct logits logits_of(struct rig rig, size_t output) {
    struct logits copy;
    const float *logits;

    assert_int_equal(engine_logits(rig.engine, output, &logits, NULL), 0);
    memcpy(copy.values, logits, sizeof(copy.values));
    return copy;
}

/* Extends the sequence to the text's first n_tokens, and returns the logits after them. */
static struct logits extend(struct rig rig, const struct random_text *text, size_t n_tokens) {
    for (size_t n_done; (n_done = sequence_length(rig.sequence)) < n_tokens;)
        assert_int_equal(step(rig, text->tokens + n_done, MIN(n_tokens - n_done, BATCH), 1), 0);
    return logits_of(rig, 0);
}

static struct logits afresh(const struct sample *sample, const struct random_text *text,
                            size_t n_tokens, unsigned n_threads) {
    _cleanup_rig_ struct rig rig =
        start(sample, (struct engine_options){.backend.n_threads = n_threads});

    return extend(rig, text, n_tokens);
}

/* Batches of different sizes sum in different orders. */
static void assert_close(struct logits a, struct logits b) {
    for (size_t i = 0; i < VOCABULARY; i++)
        assert_true(fabsf(a.values[i] - b.values[i]) < 5e-3F);
}

TEST(decoding_agrees_with_prefill_in_every_architecture) {
    struct random_text prompt = random_text(1);
    struct recipe recipe = sample_recipe("F32");

    for (; !recipe_is_encoder(&recipe); recipe.architecture++) {
        _cleanup_sample_ struct sample sample = sample_make(recipe, (struct sample_edits){0});
        _cleanup_rig_ struct rig rig = start(&sample, (struct engine_options){0});

        for (size_t i = 0; i < N_TOKENS; i++)
            assert_int_equal(step(rig, &prompt.tokens[i], 1, 1), 0);
        assert_close(logits_of(rig, 0), afresh(&sample, &prompt, N_TOKENS, 1));
    }
}

TEST(threads_do_not_change_a_single_bit) {
    struct random_text prompt = random_text(2);
    struct recipe recipe = sample_recipe("Q8_0");

    recipe.architecture = ARCHITECTURE_QWEN3MOE;
    _cleanup_sample_ struct sample sample = sample_make(recipe, (struct sample_edits){0});
    struct logits one = afresh(&sample, &prompt, N_TOKENS, 1),
                  five = afresh(&sample, &prompt, N_TOKENS, 5);

    assert_memory_equal(one.values, five.values, sizeof(one.values));
}

TEST(a_rewind_keeps_the_shared_prefix_and_forgets_the_rest) {
    _cleanup_sample_ struct sample sample = plain_sample();
    _cleanup_rig_ struct rig rig = start(&sample, (struct engine_options){0});
    struct random_text first = random_text(3), second = random_text(4);

    memcpy(second.tokens, first.tokens, 20 * sizeof(int32_t));
    (void)extend(rig, &first, 41);
    assert_int_equal(sequence_shared_length(rig.sequence, first.tokens, 50), 41);
    assert_int_equal(sequence_rewind(rig.sequence, 50), 41);
    assert_close(extend(rig, &first, 50), afresh(&sample, &first, 50, 1));

    assert_int_equal(sequence_shared_length(rig.sequence, second.tokens, 9), 9);
    assert_int_equal(sequence_shared_length(rig.sequence, second.tokens, 30), 20);
    assert_int_equal(sequence_rewind(rig.sequence, 20), 20);
    assert_close(extend(rig, &second, 30), afresh(&sample, &second, 30, 1));
}

TEST(a_spans_outputs_belong_to_its_last_tokens) {
    _cleanup_sample_ struct sample sample = plain_sample();
    _cleanup_rig_ struct rig rig = start(&sample, (struct engine_options){0});
    struct random_text text = random_text(5);

    assert_int_equal(step(rig, text.tokens, 10, 3), 0);
    for (size_t i = 0; i < 3; i++)
        assert_close(logits_of(rig, i), afresh(&sample, &text, 8 + i, 1));
}

TEST(bad_tokens_are_refused_and_cost_nothing) {
    _cleanup_sample_ struct sample sample = plain_sample();
    _cleanup_rig_ struct rig rig = start(&sample, (struct engine_options){.context_length = 8});
    struct random_text prompt = random_text(6);

    assert_int_equal(step(rig, prompt.tokens, 7, 0), 0);
    assert_int_equal(step(rig, prompt.tokens, 0, 0), -EINVAL);
    assert_int_equal(step(rig, prompt.tokens, 2, 0), -E2BIG);
    assert_int_equal(step(rig, &(int32_t){-1}, 1, 1), -EINVAL);
    assert_int_equal(step(rig, &(int32_t){VOCABULARY}, 1, 1), -EINVAL);
    assert_int_equal(step(rig, &prompt.tokens[7], 1, 1), 0);
    assert_int_equal(step(rig, &(int32_t){0}, 1, 1), -E2BIG);
    assert_close(logits_of(rig, 0), afresh(&sample, &prompt, 8, 1));
}

static int stop_halfway(uint64_t done_bytes, uint64_t total_bytes, void *userdata) {
    assert_in_range(done_bytes, *(uint64_t *)userdata + 1, total_bytes);
    *(uint64_t *)userdata = done_bytes;
    return done_bytes > total_bytes / 2 ? -EPIPE : 0;
}

TEST(loading_shows_progress_and_can_be_stopped) {
    _cleanup_sample_ struct sample sample = plain_sample();
    const struct engine_options options = {
        .backend = {.n_threads = 2, .on_progress = stop_halfway, .userdata = &(uint64_t){0}}};
    struct engine *engine = NULL;

    assert_int_equal(engine_new(sample.model, &options, &engine, NULL), -EPIPE);
}

TEST(tokens_come_best_first_and_ties_go_to_the_lower_token) {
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

/* Gives the rig's sequence to a scheduler, which runs one embedding. */
static int embed(struct rig *rig, struct random_text *text, size_t n_tokens, float *vector) {
    _cleanup_(scheduler_freep) struct scheduler *scheduler = NULL;
    const struct tokens input = {.ids = text->tokens, .count = n_tokens};
    struct embedding embedding;

    sequence_free(TAKE_PTR(rig->sequence));
    assert_int_equal(scheduler_new(rig->engine, &scheduler, NULL), 0);
    embedding_init(&embedding, &input, vector);
    scheduler_submit(scheduler, &embedding.task);
    while (!scheduler_is_idle(scheduler))
        scheduler_step(scheduler);
    return embedding.task.status;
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
    _cleanup_rig_ struct rig rig = start(&sample, (struct engine_options){0});
    const float *output = gguf_find_tensor(sample.gguf, "output.weight")->data;
    struct random_text prompt = random_text(7);
    float embedding[WIDTH], projected[VOCABULARY], pooled[VOCABULARY] = {0};

    for (size_t t = 0; t <= last; t++) {
        struct logits logits = extend(rig, &prompt, t + 1);

        for (size_t i = 0; i < VOCABULARY && t >= first; i++)
            pooled[i] += logits.values[i];
    }
    assert_int_equal(embed(&rig, &prompt, N_TOKENS, embedding), 0);
    for (size_t i = 0; i < VOCABULARY; i++)
        projected[i] = (float)dot(output + i * WIDTH, embedding, WIDTH);

    assert_true(fabs(dot(embedding, embedding, WIDTH) - 1) < 1e-6);
    assert_true(dot(projected, pooled, VOCABULARY) >
                0.999999 *
                    sqrt(dot(projected, projected, VOCABULARY) * dot(pooled, pooled, VOCABULARY)));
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
    _cleanup_rig_ struct rig rig = start(&sample, (struct engine_options){0});
    struct random_text prompt = random_text(8);
    float embedding[WIDTH];
    struct scored_token best;

    assert_int_equal(embed(&rig, &prompt, 10, embedding), -EDOM);
    assert_int_equal(engine_top(rig.engine, 0, &best, 1, NULL), 1);
    assert_in_range(best.token, 0, VOCABULARY - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decoding_agrees_with_prefill_in_every_architecture),
        cmocka_unit_test(threads_do_not_change_a_single_bit),
        cmocka_unit_test(a_rewind_keeps_the_shared_prefix_and_forgets_the_rest),
        cmocka_unit_test(a_spans_outputs_belong_to_its_last_tokens),
        cmocka_unit_test(bad_tokens_are_refused_and_cost_nothing),
        cmocka_unit_test(loading_shows_progress_and_can_be_stopped),
        cmocka_unit_test(tokens_come_best_first_and_ties_go_to_the_lower_token),
        cmocka_unit_test(embeddings_are_pooled_as_the_model_says),
        cmocka_unit_test(weights_that_are_not_numbers_do_no_harm),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
