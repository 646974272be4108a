#include "inference/scheduler/generation.h"

#include "common/text.h"

/* The most tokens that a chat template puts after the text of the last message. */
#define REPLY_OPENING_TOKENS_MAX 16

static struct generation *generation_of(struct task *task) {
    return CONTAINER_OF(task, struct generation, task);
}

/* A chat's next prompt usually parts from this one just before its end, where the template opens
 * the reply. If the user edits the last message, it parts after the control token that opens that
 * message. In a chat's first turn, that is also where the system prompt ends. */
static void place_checkpoints(struct task *task, const struct tokenizer *tokenizer) {
    size_t position = saturating_sub(task->text->count, REPLY_OPENING_TOKENS_MAX);

    task->checkpoints[0] = position;
    while (position > 0 && !tokenizer_is_control(tokenizer, task->text->ids[position - 1]))
        position--;
    task->checkpoints[1] = position;
}

static int start(struct task *task, struct engine *engine) {
    struct generation *generation = generation_of(task);
    const struct generation_options *options = &generation->options;
    const struct tokens *prompt = options->prompt;

    generation->start_usec = now_usec(CLOCK_MONOTONIC);
    int r = engine_check_tokens(engine, 0, prompt->ids, prompt->count, &task->error);
    if (r < 0)
        return r;
    if (sampler_new(&options->sampling, prompt, model_info(engine_model(engine))->n_vocabulary,
                    &generation->sampler) < 0)
        return error_oom(&task->error);

    size_t room = engine_context_length(engine) - prompt->count;
    generation->max_tokens =
        options->max_tokens < 0 ? room : MIN(room, (size_t)options->max_tokens);

    for (size_t i = 0; i < prompt->count; i++)
        if (tokens_append(&generation->history, prompt->ids[i]) < 0)
            return error_oom(&task->error);
    if (drafter_new(engine, prompt, generation->max_tokens, &generation->drafter) < 0)
        return error_oom(&task->error);
    task->text = &generation->history;
    task->reuses_cache = true;
    place_checkpoints(task, options->tokenizer);
    return 0;
}

/* A step gives one token more than it checks guesses, and none may go past max_tokens. */
static int prepare(struct task *task, size_t n_running) {
    struct generation *generation = generation_of(task);
    size_t n_generated = generation->result.n_generated;

    if (n_generated == 0 || generation->n_draft > 0 ||
        sequence_length(task->sequence) + 1 != task->text->count)
        return 0;
    int r = drafter_guess(generation->drafter, task->sequence, n_running, generation->draft + 1,
                          generation->max_tokens - n_generated - 1, &task->error);
    if (r < 0)
        return r;
    generation->draft[0] = task->text->ids[task->text->count - 1];
    generation->n_draft = 1 + (uint32_t)r;
    return 0;
}

static struct span next_span(struct task *task, struct sequence *sequence, uint32_t max_tokens) {
    const struct generation *generation = generation_of(task);
    const struct tokens *text = task->text;
    size_t n_done = sequence_length(sequence);
    uint32_t n = (uint32_t)MIN(text->count - n_done, max_tokens);

    if (generation->n_draft > 0 && n_done + 1 == text->count) {
        n = MIN(generation->n_draft, max_tokens);
        return (struct span){sequence, generation->draft, .n_tokens = n, .n_outputs = n};
    }
    return (struct span){sequence, text->ids + n_done, .n_tokens = n,
                         .n_outputs = n_done + n == text->count};
}

/* Returns -EAGAIN if the model is to choose. */
static int32_t take_dictated(struct generation *generation) {
    const struct generation_options *options = &generation->options;
    struct tokens *rest = &generation->dictated;

    if (rest->count == 0 && options->dictate)
        *rest = *(options->dictate(options->userdata) ?: rest);
    if (rest->count == 0)
        return -EAGAIN;

    int32_t token = sampler_take(generation->sampler, *rest->ids++);
    rest->count = token < 0 ? 0 : rest->count - 1;
    return token;
}

/* Asks for only the best tokens if the sampler can decide from those, and else for all logits. */
static int32_t choose_token(struct generation *generation, struct engine *engine, size_t output,
                            struct error *error) {
    struct sampler *sampler = generation->sampler;
    size_t n_best = sampler_n_best(sampler);
    struct scored_token best[TOP_TOKENS_MAX];
    const float *logits;
    int32_t token = take_dictated(generation);

    if (token == -EAGAIN && n_best > 0) {
        int r = engine_top(engine, output, best, n_best, error);
        if (r < 0)
            return r;
        token = sampler_pick_from_best(sampler, best, (size_t)r);
    }
    if (token == -EAGAIN) {
        int r = engine_logits(engine, output, &logits, error);
        if (r < 0)
            return r;
        token = sampler_pick_from_logits(sampler, logits);
    }

    if (token == -ENODATA)
        return error_set(error, token, "the model has no token with which the reply could go on");
    if (token == -EDOM)
        return error_set(error, token, "the model's output is not finite; is its file damaged?");
    return token < 0 ? error_oom(error) : token;
}

static int report_token(struct generation *generation, struct engine *engine, size_t output,
                        int32_t token) {
    const struct generation_options *options = &generation->options;
    struct error *error = &generation->task.error;
    const float *logits;

    if (!options->on_token)
        return 0;
    int r = engine_logits(engine, output, &logits, error);
    if (r < 0)
        return r;
    r = options->on_token(token, logits, options->userdata);
    return r < 0 ? error_set(error, r, "cannot report a token: %m") : 0;
}

static bool is_among(struct gguf_string piece, const char *const *strings) {
    for (; strings && *strings; strings++)
        if (strlen(*strings) == piece.size && memcmp(*strings, piece.data, piece.size) == 0)
            return true;
    return false;
}

static int send_text(struct generation *generation) {
    const struct generation_options *options = &generation->options;
    struct buffer *text = &generation->text;

    int r = text->size > 0 ? options->on_text(text->data, options->userdata) : 0;
    buffer_truncate(text, 0);
    return r;
}

/* Returns 1 if the token ends the text. */
static int send_token(struct generation *generation, int32_t token) {
    const struct generation_options *options = &generation->options;
    struct gguf_string piece = tokenizer_piece(options->tokenizer, token);

    if (tokenizer_is_end(options->tokenizer, token))
        return !options->ignore_eos;
    if (tokenizer_is_control(options->tokenizer, token) && !is_among(piece, options->stops) &&
        !is_among(piece, options->markers))
        return 0;

    int stopped = stop_filter_feed(&generation->filter, piece.data, piece.size, &generation->text);
    return stopped < 0 ? stopped : send_text(generation) ?: stopped;
}

/* Sends the text that the stop filter still holds. Returns 1, or -ENOMEM. */
static int finish(struct generation *generation, bool cut_short) {
    struct generation_result *result = &generation->result;

    result->cut_short = cut_short;
    result->stop = generation->filter.found;
    result->n_cached = generation->task.n_cached;
    result->prompt_usec = generation->prompt_end_usec - generation->start_usec;
    result->generation_usec = now_usec(CLOCK_MONOTONIC) - generation->prompt_end_usec;

    stop_filter_flush(&generation->filter, &generation->text);
    if (generation->text.failed || send_text(generation) < 0)
        return error_oom(&generation->task.error);
    return 1;
}

/* Chooses and sends the token that follows an output. Returns 1 if the text has ended. */
static int take_output(struct generation *generation, struct engine *engine, size_t output) {
    struct task *task = &generation->task;

    int32_t token = choose_token(generation, engine, output, &task->error);
    if (token < 0)
        return token;
    if (tokens_append(&generation->history, token) < 0)
        return error_oom(&task->error);
    drafter_append(generation->drafter, token);
    /* A GPU has not finished the prompt until the first token is known. */
    if (generation->result.n_generated++ == 0)
        generation->prompt_end_usec = now_usec(CLOCK_MONOTONIC);

    int r = report_token(generation, engine, output, token);
    if (r < 0)
        return r;
    r = send_token(generation, token);
    if (r < 0)
        return error_set(&task->error, r, "cannot send the text: %m");
    if (r > 0)
        return finish(generation, false);
    return generation->result.n_generated < generation->max_tokens ? 0 : finish(generation, true);
}

/* An output after the first counts only if the guess before it is the token that was chosen. */
static int read_outputs(struct task *task, struct engine *engine, const struct span *span,
                        size_t first_output) {
    struct generation *generation = generation_of(task);
    const struct tokens *text = task->text;
    size_t n_right = 0;
    int r;

    if (generation->max_tokens == 0) {
        generation->prompt_end_usec = now_usec(CLOCK_MONOTONIC);
        return finish(generation, true);
    }

    while ((r = take_output(generation, engine, first_output + n_right)) == 0 &&
           n_right + 1 < span->n_outputs && span->tokens[n_right + 1] == text->ids[text->count - 1])
        n_right++;
    generation->result.n_guessed += span->n_outputs - 1;
    generation->result.n_guessed_right += n_right;
    generation->n_draft = 0;
    (void)sequence_rewind(span->sequence, text->count - 1);
    return r;
}

void generation_init(struct generation *generation, const struct generation_options *options) {
    static const struct task_ops ops = {start, next_span, read_outputs, prepare};

    *generation = (struct generation){
        .task.ops = &ops,
        .options = *options,
        .filter.stops = options->stops,
    };
}

void generation_done(struct generation *generation) {
    sampler_free(TAKE_PTR(generation->sampler));
    drafter_free(TAKE_PTR(generation->drafter));
    tokens_done(&generation->history);
    stop_filter_done(&generation->filter);
    buffer_done(&generation->text);
}
