/* Guessed tokens: taking them back, and leaving the text and its distribution as they were. */
#include <math.h>
#include <string.h>

#include "common/random.h"
#include "inference/scheduler/draft/lookup.h"
#include "inference/scheduler/generation.h"
#include "inference/scheduler/scheduler.h"
#include "tests/unit/engine/sample.h"
#include "tests/unit/test.h"

enum {
    VOCABULARY = 300,
    N_FAVOURED = 3,
    FIRST_FAVOURED = 270,
    N_TOGETHER = 3,
};

/* With these biases a model writes only three tokens, so about a third of any guesses are right. */
static const struct scored_token favours[N_FAVOURED] = {
    {FIRST_FAVOURED, 30}, {FIRST_FAVOURED + 1, 30}, {FIRST_FAVOURED + 2, 30}};

struct rig {
    struct sample sample;
    struct tokenizer *tokenizer;
    struct engine *engine;
    struct scheduler *scheduler;
    struct tokens prompt;
};

static struct rig start(enum architecture architecture, struct key_edit key,
                        enum speculation speculation) {
    const struct engine_options options = {.speculation = speculation, .backend.n_threads = 1};
    struct recipe recipe = sample_recipe("F32");
    uint64_t seed = 1;

    recipe.architecture = architecture;
    recipe.draft_block = recipe_is_hybrid(&recipe);
    recipe.tokenizer = true;
    recipe.n_vocabulary = VOCABULARY;
    struct rig rig = {.sample = sample_make(recipe, (struct sample_edits){.key = key})};
    assert_int_equal(tokenizer_new(rig.sample.gguf, &rig.tokenizer, NULL), 0);
    assert_int_equal(engine_new(rig.sample.model, &options, &rig.engine, NULL), 0);
    for (size_t i = 0; i < 40; i++)
        assert_int_equal(
            tokens_append(&rig.prompt, FIRST_FAVOURED + (int32_t)random_below(&seed, N_FAVOURED)),
            0);
    return rig;
}

static void rig_done(struct rig *rig) {
    scheduler_free(rig->scheduler);
    engine_free(rig->engine);
    tokenizer_free(rig->tokenizer);
    sample_done(&rig->sample);
    tokens_done(&rig->prompt);
}

static int ignore_text(_unused_ const char *text, _unused_ void *userdata) {
    return 0;
}

static struct sampling sampling_of(double temperature, uint64_t seed, bool favoured) {
    return (struct sampling){.temperature = temperature,
                             .top_p = 1,
                             .repeat_penalty = 1,
                             .seed = seed,
                             .biases = favours,
                             .n_biases = favoured ? N_FAVOURED : 0};
}

static void submit(struct rig *rig, struct generation *generation, struct sampling sampling,
                   int max_tokens) {
    if (!rig->scheduler)
        assert_int_equal(scheduler_new(rig->engine, &rig->scheduler, NULL), 0);
    generation_init(generation, &(struct generation_options){.tokenizer = rig->tokenizer,
                                                             .prompt = &rig->prompt,
                                                             .sampling = sampling,
                                                             .max_tokens = max_tokens,
                                                             .ignore_eos = true,
                                                             .on_text = ignore_text});
    scheduler_submit(rig->scheduler, &generation->task);
}

static size_t run_until_idle(struct rig *rig) {
    size_t n_steps = 0;

    for (; !scheduler_is_idle(rig->scheduler); n_steps++)
        scheduler_step(rig->scheduler);
    return n_steps;
}

static void step(struct rig *rig, struct sequence *sequence, const int32_t *tokens, size_t n) {
    assert_int_equal(
        engine_step(rig->engine, &(struct span){sequence, tokens, (uint32_t)n, 1}, 1, NULL), 0);
}

struct outlook {
    float logits[VOCABULARY];
    int32_t guesses[3];
};

static struct outlook outlook_after(struct rig *rig, struct sequence *sequence, int32_t token) {
    struct outlook outlook;
    const float *logits;

    step(rig, sequence, &token, 1);
    assert_int_equal(engine_logits(rig->engine, 0, &logits, NULL), 0);
    memcpy(outlook.logits, logits, sizeof(outlook.logits));
    assert_int_equal(engine_draft(rig->engine, sequence, 7, outlook.guesses, 3, NULL), 3);
    return outlook;
}

TEST(recurrent_state_goes_back_to_any_token_of_a_short_span) {
    _cleanup_(rig_done) struct rig rig =
        start(ARCHITECTURE_QWEN35, (struct key_edit){0}, SPECULATION_MTP);
    int32_t tokens[40];
    const size_t first = 27; /* so that the span crosses into another page */

    for (size_t i = 0; i < ELEMENTSOF(tokens); i++)
        tokens[i] = (int32_t)(i * 37 % VOCABULARY);
    for (size_t n_kept = first + 1; n_kept <= first + SPAN_REVOCABLE_MAX; n_kept++) {
        _cleanup_(sequence_freep) struct sequence *plain = NULL, *guessing = NULL;

        assert_int_equal(sequence_new(rig.engine, &plain, NULL), 0);
        assert_int_equal(sequence_new(rig.engine, &guessing, NULL), 0);
        step(&rig, plain, tokens, n_kept);
        step(&rig, guessing, tokens, first);
        assert_int_equal(sequence_rewound_length(guessing, first - 1), 0);
        step(&rig, guessing, tokens + first, SPAN_REVOCABLE_MAX);
        assert_int_equal(sequence_rewound_length(guessing, first), 0);
        assert_int_equal(sequence_rewind(guessing, n_kept), n_kept);

        for (int32_t token = 5; token < 8; token++) {
            struct outlook expected = outlook_after(&rig, plain, token);
            struct outlook found = outlook_after(&rig, guessing, token);

            for (size_t i = 0; i < VOCABULARY; i++)
                assert_true(fabsf(found.logits[i] - expected.logits[i]) < 2e-3F);
            assert_memory_equal(found.guesses, expected.guesses, sizeof(found.guesses));
        }
    }
}

/* Runs a greedy and two sampled generations side by side, with and without guesses. */
static struct generation_result assert_same_texts(enum architecture architecture,
                                                  struct key_edit key,
                                                  enum speculation speculation) {
    struct generation generations[2][N_TOGETHER];
    struct generation_result total = {0};

    for (size_t guessing = 0; guessing < 2; guessing++) {
        _cleanup_(rig_done) struct rig rig =
            start(architecture, key, guessing ? speculation : SPECULATION_OFF);

        for (size_t i = 0; i < N_TOGETHER; i++)
            submit(&rig, &generations[guessing][i], sampling_of((double)i, i, i > 0), 200 + (int)i);
        (void)run_until_idle(&rig);
    }
    for (size_t i = 0; i < N_TOGETHER; i++) {
        struct generation *plain = &generations[0][i], *guessing = &generations[1][i];

        assert_int_equal(guessing->task.status, 0);
        assert_int_equal(guessing->result.n_generated, 200 + i);
        assert_memory_equal(guessing->history.ids, plain->history.ids,
                            plain->history.count * sizeof(int32_t));
        assert_int_equal(plain->result.n_guessed, 0);
        total.n_guessed += guessing->result.n_guessed;
        total.n_guessed_right += guessing->result.n_guessed_right;
        generation_done(plain);
        generation_done(guessing);
    }
    assert_true(total.n_guessed_right < total.n_guessed);
    return total;
}

TEST(guesses_change_no_text) {
    const struct key_edit window = {"llama.attention.sliding_window", VALUE_U32, 16}, none = {0};

    assert_true(assert_same_texts(ARCHITECTURE_LLAMA, window, SPECULATION_LOOKUP).n_guessed_right >
                50);
    assert_true(assert_same_texts(ARCHITECTURE_QWEN35, none, SPECULATION_LOOKUP).n_guessed_right >
                50);
    assert_true(assert_same_texts(ARCHITECTURE_QWEN35MOE, none, SPECULATION_MTP).n_guessed > 1000);
}

enum {
    N_DRAWS = 1000,
    N_OUTCOMES = N_FAVOURED * N_FAVOURED * N_FAVOURED,
};

/* Counts how often each reply of three tokens is sampled. Returns how many guesses were right. */
static size_t count_replies(enum speculation speculation, uint64_t first_seed, double *counts) {
    _cleanup_(rig_done) struct rig rig =
        start(ARCHITECTURE_LLAMA, (struct key_edit){0}, speculation);
    size_t n_right = 0;

    for (uint64_t seed = first_seed; seed < first_seed + N_DRAWS; seed++) {
        _cleanup_(generation_done) struct generation generation = {0};
        size_t outcome = 0;

        submit(&rig, &generation, sampling_of(2, seed, true), 3);
        (void)run_until_idle(&rig);
        for (size_t i = rig.prompt.count; i < generation.history.count; i++)
            outcome = outcome * N_FAVOURED + (uint32_t)generation.history.ids[i] % N_FAVOURED;
        counts[outcome]++;
        n_right += generation.result.n_guessed_right;
    }
    return n_right;
}

/* A two-sample chi-squared test, on different seeds. With 26 degrees of freedom, equal
 * distributions pass the limit 999 times in 1,000. */
TEST(sampling_keeps_its_distribution) {
    double plain[N_OUTCOMES] = {0}, guessing[N_OUTCOMES] = {0}, statistic = 0;

    assert_int_equal(count_replies(SPECULATION_OFF, 0, plain), 0);
    assert_in_range(count_replies(SPECULATION_LOOKUP, N_DRAWS, guessing), N_DRAWS / 10,
                    N_DRAWS * 9 / 10);
    for (size_t i = 0; i < N_OUTCOMES; i++)
        statistic += pow(plain[i] - guessing[i], 2) / fmax(plain[i] + guessing[i], 1);
    assert_true(statistic < 54.1);
}

TEST(auto_stops_guessing_when_guesses_miss) {
    _cleanup_(rig_done) struct rig rig =
        start(ARCHITECTURE_QWEN35, (struct key_edit){0}, SPECULATION_AUTO);

    for (size_t favoured = 0; favoured < 2; favoured++) {
        _cleanup_(generation_done) struct generation generation = {0};

        submit(&rig, &generation, sampling_of(2, 1, favoured), 600);
        size_t n_steps = run_until_idle(&rig);
        float row_cost = engine_step_costs(rig.engine, 0).row;
        assert_true((float)n_steps + row_cost * (float)generation.result.n_guessed < 600 * 1.03F);
    }
}

TEST(auto_guesses_a_text_that_repeats) {
    _cleanup_(rig_done) struct rig rig =
        start(ARCHITECTURE_LLAMA, (struct key_edit){0}, SPECULATION_AUTO);
    _cleanup_(generation_done) struct generation generation = {0};
    struct sampling sampling = sampling_of(0, 1, true);

    sampling.n_biases = 1;
    submit(&rig, &generation, sampling, 200);
    assert_true(run_until_idle(&rig) < 100);
    assert_int_equal(generation.result.n_generated, 200);
}

TEST(lookup_follows_the_longest_match_and_goes_round_a_loop) {
    int32_t text[] = {1, 2, 3, 4, 9, 2, 3, 5, 1, 2}, guesses[5];
    _cleanup_(lookup_freep) struct lookup *lookup = NULL;
    float chances[5];

    assert_int_equal(lookup_new(&(struct tokens){text, ELEMENTSOF(text)}, 20, &lookup), 0);
    lookup_append(lookup, 3);
    assert_true(lookup_guess(lookup, 3, guesses, chances));
    assert_memory_equal(guesses, ((int32_t[]){4, 9, 2}), 3 * sizeof(*guesses));

    lookup_append(lookup, 7);
    assert_false(lookup_guess(lookup, 3, guesses, chances));
    for (int32_t i = 1; i < 4; i++)
        lookup_append(lookup, 7 + i % 2);
    assert_true(lookup_guess(lookup, 5, guesses, chances));
    assert_memory_equal(guesses, ((int32_t[]){7, 8, 7, 8, 7}), sizeof(guesses));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(recurrent_state_goes_back_to_any_token_of_a_short_span),
        cmocka_unit_test(guesses_change_no_text),
        cmocka_unit_test(sampling_keeps_its_distribution),
        cmocka_unit_test(auto_stops_guessing_when_guesses_miss),
        cmocka_unit_test(auto_guesses_a_text_that_repeats),
        cmocka_unit_test(lookup_follows_the_longest_match_and_goes_round_a_loop),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
