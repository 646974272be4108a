/* Sequences that share an engine: batches, pages, windows and copies. */
#include <math.h>
#include <string.h>

#include "common/random.h"
#include "inference/engine/engine.h"
#include "tests/unit/engine/sample.h"
#include "tests/unit/test.h"

enum {
    VOCABULARY = 100,
    BATCH = 256,
    N_SEQUENCES = 3,
    LONG_TEXT = 1500,
    WINDOW = 20,
};

struct rig {
    struct sample sample;
    struct engine *engine;
    struct sequence *sequences[N_SEQUENCES];
    int32_t text[LONG_TEXT + N_SEQUENCES];
};

struct logits {
    float values[VOCABULARY];
};

static void rig_init(struct rig *rig, uint32_t window, struct engine_options options) {
    const struct key_edit key = {"llama.attention.sliding_window", VALUE_U32, window, NULL};
    struct recipe recipe = sample_recipe("F32");
    uint64_t seed = 1;

    recipe.head_size = 32;
    *rig = (struct rig){.sample = sample_make(recipe, (struct sample_edits){.key = key})};
    options.backend.n_threads = 1;
    assert_int_equal(engine_new(rig->sample.model, &options, &rig->engine, NULL), 0);
    for (size_t i = 0; i < N_SEQUENCES; i++)
        assert_int_equal(sequence_new(rig->engine, &rig->sequences[i], NULL), 0);
    for (size_t i = 0; i < ELEMENTSOF(rig->text); i++)
        rig->text[i] = (int32_t)random_below(&seed, VOCABULARY);
}

static void rig_done(struct rig *rig) {
    for (size_t i = 0; i < N_SEQUENCES; i++)
        sequence_free(rig->sequences[i]);
    engine_free(rig->engine);
    sample_done(&rig->sample);
}

static struct logits logits_of(const struct rig *rig, size_t output) {
    struct logits copy;
    const float *logits;

    assert_int_equal(engine_logits(rig->engine, output, &logits, NULL), 0);
    memcpy(copy.values, logits, sizeof(copy.values));
    return copy;
}

static int append(struct rig *rig, size_t index, const int32_t *tokens, size_t n_tokens) {
    return engine_step(
        rig->engine, &(struct span){rig->sequences[index], tokens, (uint32_t)n_tokens, 1}, 1, NULL);
}

/* Extends a sequence to the first n_tokens of `text`, and returns the logits after them. */
static struct logits extend(struct rig *rig, size_t index, const int32_t *text, size_t n_tokens) {
    for (size_t n; (n = sequence_length(rig->sequences[index])) < n_tokens;)
        assert_int_equal(append(rig, index, text + n, MIN(n_tokens - n, BATCH)), 0);
    return logits_of(rig, 0);
}

static float distance(struct logits a, struct logits b) {
    float largest = 0;

    for (size_t i = 0; i < VOCABULARY; i++) {
        assert_true(isfinite(a.values[i] - b.values[i]));
        largest = MAX(fabsf(a.values[i] - b.values[i]), largest);
    }
    return largest;
}

#define assert_close(a, b) assert_true(distance((a), (b)) < 5e-3F)

TEST(sequences_in_one_batch_get_what_each_would_get_alone) {
    static const uint32_t before[N_SEQUENCES] = {0, 63, 130}, added[N_SEQUENCES] = {70, 2, 1};
    _cleanup_(rig_done) struct rig rig;
    struct logits alone[N_SEQUENCES];
    struct span spans[N_SEQUENCES];

    rig_init(&rig, 0, (struct engine_options){0});
    for (size_t i = 0; i < N_SEQUENCES; i++) {
        alone[i] = extend(&rig, i, rig.text + i, before[i] + added[i]);
        assert_int_equal(sequence_rewind(rig.sequences[i], before[i]), before[i]);
        spans[i] = (struct span){rig.sequences[i], rig.text + i + before[i], added[i], 1};
    }
    assert_int_equal(engine_step(rig.engine, spans, N_SEQUENCES, NULL), 0);
    for (size_t i = 0; i < N_SEQUENCES; i++) {
        struct scored_token best[2], expected[2];

        scored_tokens_select(alone[i].values, VOCABULARY, expected, 2);
        assert_int_equal(engine_top(rig.engine, i, best, MIN(i, 2U) ?: 1, NULL), MIN(i, 2U) ?: 1);
        assert_int_equal(best[0].token, expected[0].token);
        assert_close(logits_of(&rig, i), alone[i]);
    }
}

TEST(a_copy_shares_its_pages_until_it_writes_to_one) {
    _cleanup_(rig_done) struct rig rig;

    /* There are four pages. The original takes three, and the copy one more. */
    rig_init(&rig, 0, (struct engine_options){.context_length = 4 * PAGE_TOKENS});
    struct logits expected = extend(&rig, 0, rig.text, 151);
    (void)sequence_rewind(rig.sequences[0], 150);
    assert_int_equal(sequence_copy(rig.sequences[1], rig.sequences[0], NULL), 0);
    assert_int_equal(sequence_rewind(rig.sequences[1], 140), 140);
    assert_int_equal(append(&rig, 1, rig.text, 20), 0);
    assert_close(extend(&rig, 0, rig.text, 151), expected);

    assert_int_equal(append(&rig, 2, rig.text, 1), -ENOSPC);
    assert_int_equal(sequence_length(rig.sequences[1]), 160);
    (void)sequence_rewind(rig.sequences[1], 140);
    assert_close(extend(&rig, 1, rig.text, 151), expected);
    (void)sequence_rewind(rig.sequences[0], 0);
    assert_int_equal(append(&rig, 2, rig.text, 1), 0);
}

TEST(sliding_layers_keep_only_their_window_and_a_copy_is_a_checkpoint) {
    _cleanup_(rig_done) struct rig rig, whole;

    rig_init(&rig, WINDOW, (struct engine_options){.context_length = 2048, .n_parallel = 1});
    rig_init(&whole, WINDOW, (struct engine_options){.context_length = 2048, .n_parallel = 16});
    assert_false(cache_rewinds_freely(engine_cache(rig.engine)));
    assert_true(cache_rewinds_freely(engine_cache(whole.engine)));

    (void)extend(&rig, 0, rig.text, 100);
    assert_int_equal(sequence_copy(rig.sequences[1], rig.sequences[0], NULL), 0);
    assert_close(extend(&rig, 0, rig.text, LONG_TEXT), extend(&whole, 0, rig.text, LONG_TEXT));
    assert_int_equal(sequence_rewind(rig.sequences[0], LONG_TEXT - 8), LONG_TEXT - 8);
    assert_int_equal(sequence_rewind(rig.sequences[0], 100), 0);
    assert_close(extend(&rig, 1, rig.text, 110), extend(&whole, 1, rig.text, 110));
}

/* Each of the two layers reaches WINDOW - 1 positions back. */
TEST(a_window_hides_exactly_the_tokens_before_it) {
    const size_t n = 100, oldest_seen = n - 1 - 2 * (size_t)(WINDOW - 1);
    _cleanup_(rig_done) struct rig rig;

    rig_init(&rig, WINDOW, (struct engine_options){0});
    struct logits plain = extend(&rig, 0, rig.text, n);
    rig.text[oldest_seen - 1] ^= 1;
    assert_true(distance(extend(&rig, 1, rig.text, n), plain) == 0);
    rig.text[oldest_seen] ^= 1;
    assert_true(distance(extend(&rig, 2, rig.text, n), plain) > 0);
}

TEST(an_8_bit_cache_moves_the_logits_only_a_little) {
    _cleanup_(rig_done) struct rig halves, bytes;

    rig_init(&halves, 0, (struct engine_options){0});
    rig_init(&bytes, 0, (struct engine_options){.kv_cache = KV_CACHE_Q8});
    float moved =
        distance(extend(&halves, 0, halves.text, 150), extend(&bytes, 0, bytes.text, 150));
    assert_true(moved > 0 && moved < 0.03F);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sequences_in_one_batch_get_what_each_would_get_alone),
        cmocka_unit_test(a_copy_shares_its_pages_until_it_writes_to_one),
        cmocka_unit_test(sliding_layers_keep_only_their_window_and_a_copy_is_a_checkpoint),
        cmocka_unit_test(a_window_hides_exactly_the_tokens_before_it),
        cmocka_unit_test(an_8_bit_cache_moves_the_logits_only_a_little),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
