#include <string.h>

#include "common/random.h"
#include "inference/scheduler/generation.h"
#include "inference/scheduler/scheduler.h"
#include "tests/unit/engine/sample.h"
#include "tests/unit/test.h"

enum {
    VOCABULARY = 300,
    BATCH = 256,
    LONG_PROMPT = BATCH + 30,
};

struct rig {
    struct sample sample;
    struct tokenizer *tokenizer;
    struct engine *engine;
    struct scheduler *scheduler;
};

struct request {
    struct generation generation;
    struct tokens prompt;
    struct buffer text;
    unsigned n_ends;
};

static struct rig start_from(struct recipe recipe, struct key_edit key, uint32_t n_parallel,
                             uint32_t context_length) {
    const struct engine_options options = {
        .context_length = context_length, .n_parallel = n_parallel, .backend.n_threads = 1};

    recipe.tokenizer = true;
    recipe.n_vocabulary = VOCABULARY;
    struct rig rig = {.sample = sample_make(recipe, (struct sample_edits){.key = key})};
    assert_int_equal(tokenizer_new(rig.sample.gguf, &rig.tokenizer, NULL), 0);
    assert_int_equal(engine_new(rig.sample.model, &options, &rig.engine, NULL), 0);
    assert_int_equal(scheduler_new(rig.engine, &rig.scheduler, NULL), 0);
    return rig;
}

static struct rig start_with(uint32_t n_parallel, uint32_t context_length, uint32_t window) {
    const struct key_edit key = {"llama.attention.sliding_window", VALUE_U32, window, NULL};

    return start_from(sample_recipe("F32"), key, n_parallel, context_length);
}

static struct rig start(void) {
    return start_with(1, 0, 0);
}

static void rig_done(struct rig *rig) {
    scheduler_free(rig->scheduler);
    engine_free(rig->engine);
    tokenizer_free(rig->tokenizer);
    sample_done(&rig->sample);
}

static void request_done(struct request *request) {
    generation_done(&request->generation);
    tokens_done(&request->prompt);
    buffer_done(&request->text);
}

static int on_text(const char *text, void *request) {
    buffer_puts(&((struct request *)request)->text, text);
    return 0;
}

static void on_end(_unused_ struct task *task, void *request) {
    ((struct request *)request)->n_ends++;
}

/* The seed decides both the sampling and the prompt, which is added to any that the request has. */
static void submit(struct rig *rig, struct request *request, uint64_t seed, size_t n_prompt,
                   int max_tokens) {
    const struct generation_options options = {
        .tokenizer = rig->tokenizer,
        .prompt = &request->prompt,
        .sampling = {.temperature = 1, .top_p = 1, .repeat_penalty = 1, .seed = seed},
        .max_tokens = max_tokens,
        .ignore_eos = true,
        .on_text = on_text,
        .userdata = request,
    };

    for (size_t i = 0; i < n_prompt; i++)
        assert_int_equal(tokens_append(&request->prompt, (int32_t)random_below(&seed, VOCABULARY)),
                         0);
    generation_init(&request->generation, &options);
    request->generation.task.on_end = on_end;
    request->generation.task.userdata = request;
    scheduler_submit(rig->scheduler, &request->generation.task);
}

static unsigned run_until_idle(struct rig *rig) {
    unsigned n_steps = 0;

    for (; !scheduler_is_idle(rig->scheduler); n_steps++)
        scheduler_step(rig->scheduler);
    return n_steps;
}

static void assert_ended(const struct request *request, int status) {
    assert_true(request->generation.task.ended);
    assert_int_equal(request->generation.task.status, status);
    assert_int_equal(request->n_ends, 1);
}

TEST(a_step_is_one_slice_of_a_prompt_or_one_token) {
    _cleanup_(rig_done) struct rig rig = start();
    _cleanup_(request_done) struct request request = {0};

    submit(&rig, &request, 1, LONG_PROMPT, 5);
    for (size_t i = 0; i <= 5; i++) {
        assert_false(request.generation.task.ended);
        scheduler_step(rig.scheduler);
        assert_int_equal(request.generation.result.n_generated, i);
    }
    assert_ended(&request, 0);
    assert_true(request.generation.result.cut_short);
    assert_true(scheduler_is_idle(rig.scheduler));
}

TEST(a_prompt_for_experts_takes_several_slices_at_once_only_while_it_runs_alone) {
    struct recipe recipe = sample_recipe("F32");

    recipe.architecture = ARCHITECTURE_QWEN3MOE;
    _cleanup_(rig_done) struct rig rig = start_from(recipe, (struct key_edit){0}, 2, 8 * BATCH);
    _cleanup_(request_done) struct request request = {0}, other = {0};

    submit(&rig, &request, 1, (size_t)6 * BATCH, 1);
    scheduler_step(rig.scheduler);
    assert_int_equal(sequence_length(request.generation.task.sequence), 4 * BATCH);

    submit(&rig, &other, 2, 10, 5);
    scheduler_step(rig.scheduler);
    assert_int_equal(sequence_length(request.generation.task.sequence), 5 * BATCH - 10);
    (void)run_until_idle(&rig);
    assert_ended(&request, 0);
}

TEST(queued_generations_run_in_order_and_keep_their_own_samplers) {
    _cleanup_(rig_done) struct rig rig = start();
    _cleanup_(request_done) struct request first = {0}, other = {0}, same = {0};

    submit(&rig, &first, 1, 10, 8);
    submit(&rig, &other, 2, 10, 8);
    submit(&rig, &same, 1, 10, 8);
    while (!first.generation.task.ended)
        scheduler_step(rig.scheduler);
    assert_int_equal(other.generation.result.n_generated, 0);
    assert_int_equal(run_until_idle(&rig), 16);
    assert_string_equal(buffer_string(&first.text), buffer_string(&same.text));
    assert_string_not_equal(buffer_string(&first.text), buffer_string(&other.text));
}

TEST(a_cancelled_prompt_leaves_its_finished_slices_for_the_next) {
    _cleanup_(rig_done) struct rig rig = start();
    _cleanup_(request_done) struct request cancelled = {0}, next = {0}, last = {0};

    submit(&rig, &cancelled, 1, LONG_PROMPT, 1);
    submit(&rig, &next, 1, LONG_PROMPT, 1);
    submit(&rig, &last, 1, LONG_PROMPT, 0);
    scheduler_step(rig.scheduler);
    scheduler_cancel(rig.scheduler, &cancelled.generation.task);
    scheduler_cancel(rig.scheduler, &cancelled.generation.task);
    assert_ended(&cancelled, -ECANCELED);

    assert_int_equal(run_until_idle(&rig), 2);
    assert_int_equal(next.generation.result.n_cached, BATCH);
    assert_int_equal(last.generation.result.n_cached, LONG_PROMPT - 1);
    assert_int_equal(last.generation.result.n_generated, 0);
}

TEST(a_task_that_fails_or_is_cancelled_in_the_queue_stops_no_other) {
    _cleanup_(rig_done) struct rig rig = start();
    _cleanup_(request_done) struct request too_long = {0}, running = {0}, waiting = {0}, last = {0};

    submit(&rig, &too_long, 1, engine_context_length(rig.engine) + 1, 1);
    submit(&rig, &running, 2, 4, 3);
    submit(&rig, &waiting, 3, 4, 3);
    submit(&rig, &last, 4, 4, 3);
    scheduler_step(rig.scheduler);
    assert_ended(&too_long, -E2BIG);
    scheduler_step(rig.scheduler);
    scheduler_cancel(rig.scheduler, &waiting.generation.task);
    assert_ended(&waiting, -ECANCELED);
    scheduler_step(rig.scheduler);
    scheduler_step(rig.scheduler);
    assert_ended(&running, 0);
    assert_int_equal(running.generation.result.n_cached, 0); /* it never started again */
    scheduler_free(TAKE_PTR(rig.scheduler));
    assert_ended(&last, -ECANCELED);
}

static size_t n_cached_of(struct rig *rig, const struct tokens *start, size_t n_kept, uint64_t seed,
                          size_t n_added) {
    _cleanup_(request_done) struct request request = {0};

    for (size_t i = 0; i < n_kept; i++)
        assert_int_equal(tokens_append(&request.prompt, start->ids[i]), 0);
    submit(rig, &request, seed, n_added, 2);
    (void)run_until_idle(rig);
    assert_ended(&request, 0);
    return request.generation.result.n_cached;
}

TEST(a_long_prompt_does_not_hold_up_a_stream_or_a_short_request) {
    _cleanup_(rig_done) struct rig rig = start_with(4, 2048, 0);
    _cleanup_(request_done) struct request stream = {0}, big = {0}, small = {0};

    submit(&rig, &stream, 1, 10, 100);
    scheduler_step(rig.scheduler);
    submit(&rig, &big, 2, 4 * (size_t)BATCH, 1);
    submit(&rig, &small, 3, 10, 1);
    for (size_t n_steps = 2; !big.generation.task.ended; n_steps++) {
        scheduler_step(rig.scheduler);
        assert_int_equal(stream.generation.result.n_generated, n_steps);
        assert_ended(&small, 0);
    }
    assert_int_equal(stream.generation.result.n_generated, 6);
    scheduler_cancel(rig.scheduler, &stream.generation.task);
}

/* Together the requests need three times the cache, so some wait and some are suspended. */
TEST(requests_that_outgrow_the_cache_all_get_the_text_that_they_would_get_alone) {
    for (uint32_t window = 0; window <= 16; window += 16) {
        _cleanup_(rig_done) struct rig together = start_with(4, 512, window);
        _cleanup_(rig_done) struct rig alone = start_with(1, 512, window);
        struct request requests[6] = {0};

        for (size_t i = 0; i < ELEMENTSOF(requests); i++)
            submit(&together, &requests[i], i, 20 + 30 * i, 160);
        assert_in_range(run_until_idle(&together), 2 * 160, 4 * 160);
        for (size_t i = 0; i < ELEMENTSOF(requests); i++) {
            _cleanup_(request_done) struct request expected = {0};

            submit(&alone, &expected, i, 20 + 30 * i, 160);
            (void)run_until_idle(&alone);
            assert_ended(&requests[i], 0);
            assert_string_equal(buffer_string(&requests[i].text), buffer_string(&expected.text));
            request_done(&requests[i]);
        }
    }
}

TEST(requests_that_come_together_evaluate_and_store_their_common_prefix_once) {
    _cleanup_(rig_done) struct rig rig = start_with(4, 1024, 0);
    struct request requests[4] = {0};

    for (size_t i = 0; i < ELEMENTSOF(requests); i++)
        submit(&rig, &requests[i], 1, 600 + i, 20);
    assert_in_range(run_until_idle(&rig), 22, 25);
    for (size_t i = 0; i < ELEMENTSOF(requests); i++) {
        assert_in_range(requests[i].generation.result.n_cached, i ? 600 : 0, i ? 603 : 0);
        request_done(&requests[i]);
    }
}

TEST(another_request_takes_only_the_room_that_it_needs_from_a_conversation) {
    _cleanup_(rig_done) struct rig rig = start_with(1, 512, 0);
    _cleanup_(request_done) struct request chat = {0};

    submit(&rig, &chat, 1, 400, 1);
    (void)run_until_idle(&rig);
    assert_int_equal(n_cached_of(&rig, NULL, 0, 2, 50), 0);
    assert_int_equal(n_cached_of(&rig, &chat.prompt, 400, 3, 10), 400);
    assert_int_equal(n_cached_of(&rig, NULL, 0, 4, 150), 0);
    assert_int_equal(n_cached_of(&rig, &chat.prompt, 400, 5, 10), 5 * PAGE_TOKENS);
}

TEST(checkpoints_serve_the_next_turn_and_an_edited_last_message) {
    enum {
        MESSAGE_START = 300,
        PROMPT = 1500,
        IM_START = 3,
        FIRST_ORDINARY = 5,
    };
    _cleanup_(rig_done) struct rig rig = start_with(1, 4096, 16);
    _cleanup_(request_done) struct request chat = {0};

    submit(&rig, &chat, 1, PROMPT, 900);
    for (size_t i = 0; i < PROMPT; i++)
        chat.prompt.ids[i] =
            i + 1 == MESSAGE_START ? IM_START : MAX(chat.prompt.ids[i], FIRST_ORDINARY);
    (void)run_until_idle(&rig);
    assert_in_range(n_cached_of(&rig, &chat.prompt, PROMPT - 4, 2, 10), PROMPT - 16, PROMPT - 4);
    assert_in_range(n_cached_of(&rig, &chat.prompt, MESSAGE_START + 2, 3, 10), MESSAGE_START,
                    MESSAGE_START + 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_step_is_one_slice_of_a_prompt_or_one_token),
        cmocka_unit_test(
            a_prompt_for_experts_takes_several_slices_at_once_only_while_it_runs_alone),
        cmocka_unit_test(queued_generations_run_in_order_and_keep_their_own_samplers),
        cmocka_unit_test(a_cancelled_prompt_leaves_its_finished_slices_for_the_next),
        cmocka_unit_test(a_task_that_fails_or_is_cancelled_in_the_queue_stops_no_other),
        cmocka_unit_test(a_long_prompt_does_not_hold_up_a_stream_or_a_short_request),
        cmocka_unit_test(
            requests_that_outgrow_the_cache_all_get_the_text_that_they_would_get_alone),
        cmocka_unit_test(requests_that_come_together_evaluate_and_store_their_common_prefix_once),
        cmocka_unit_test(another_request_takes_only_the_room_that_it_needs_from_a_conversation),
        cmocka_unit_test(checkpoints_serve_the_next_turn_and_an_edited_last_message),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
