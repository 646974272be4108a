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

static struct rig start(void) {
    struct recipe recipe = sample_recipe("F32");
    const struct engine_options options = {.n_parallel = 1, .backend.n_threads = 1};

    recipe.tokenizer = true;
    recipe.n_vocabulary = VOCABULARY;
    struct rig rig = {.sample = sample_make(recipe, (struct sample_edits){0})};
    assert_int_equal(tokenizer_new(rig.sample.gguf, &rig.tokenizer, NULL), 0);
    assert_int_equal(engine_new(rig.sample.model, &options, &rig.engine, NULL), 0);
    assert_int_equal(scheduler_new(rig.engine, &rig.scheduler, NULL), 0);
    return rig;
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

/* The seed decides both the prompt and the sampling. */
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

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_step_is_one_slice_of_a_prompt_or_one_token),
        cmocka_unit_test(queued_generations_run_in_order_and_keep_their_own_samplers),
        cmocka_unit_test(a_cancelled_prompt_leaves_its_finished_slices_for_the_next),
        cmocka_unit_test(a_task_that_fails_or_is_cancelled_in_the_queue_stops_no_other),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
