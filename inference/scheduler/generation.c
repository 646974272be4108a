#include "inference/scheduler/generation.h"

#include "common/text.h"
#include "inference/sample/stop.h"

struct run {
    const struct generation *generation;
    const struct tokenizer *tokenizer;
    struct session *session;
    struct sampler *sampler;
    struct stop_filter filter;
    struct buffer text;
    usec_t prompt_end_usec;
};

static void run_done(struct run *run) {
    sampler_free(run->sampler);
    stop_filter_done(&run->filter);
    buffer_done(&run->text);
}

static int32_t pick(struct run *run, struct error *error) {
    size_t n_best = sampler_n_best(run->sampler);
    struct scored_token best[TOP_TOKENS_MAX];
    const float *logits;
    int32_t token = -EAGAIN;

    if (n_best > 0) {
        int r = session_top(run->session, best, n_best, error);
        if (r < 0)
            return r;
        token = sampler_pick_from_best(run->sampler, best, (size_t)r);
    }
    if (token == -EAGAIN) {
        int r = session_logits(run->session, &logits, error);
        if (r < 0)
            return r;
        token = sampler_pick_from_logits(run->sampler, logits);
    }

    if (token == -EDOM)
        return error_set(error, token, "the model's output is not finite; is its file damaged?");
    return token < 0 ? error_oom(error) : token;
}

static bool is_among(struct gguf_string piece, const char *const *strings) {
    for (; strings && *strings; strings++)
        if (strlen(*strings) == piece.size && memcmp(*strings, piece.data, piece.size) == 0)
            return true;
    return false;
}

static int send_text(struct run *run) {
    const struct generation *generation = run->generation;

    int r = run->text.size > 0 ? generation->on_text(run->text.data, generation->userdata) : 0;
    buffer_truncate(&run->text, 0);
    return r;
}

/* Returns 1 if the token ends the text. */
static int emit(struct run *run, int32_t token) {
    const struct generation *generation = run->generation;
    struct gguf_string piece = tokenizer_piece(run->tokenizer, token);

    if (tokenizer_is_end(run->tokenizer, token))
        return !generation->ignore_eos;
    if (tokenizer_is_control(run->tokenizer, token) && !is_among(piece, generation->stops) &&
        !is_among(piece, generation->markers))
        return 0;

    int stopped = stop_filter_feed(&run->filter, piece.data, piece.size, &run->text);
    return stopped < 0 ? stopped : send_text(run) ?: stopped;
}

static int decode(struct run *run, size_t max_tokens, struct generation_result *result,
                  struct error *error) {
    const struct interrupt *interrupt = &run->generation->interrupt;
    int32_t token = TOKEN_NONE;

    while (result->n_generated < max_tokens) {
        if (interrupt->requested(interrupt->userdata))
            return error_set(error, ECANCELED, "interrupted");

        int r = token == TOKEN_NONE ? 0 : session_append(run->session, token, error);
        if (r < 0)
            return r;
        token = pick(run, error);
        if (token < 0)
            return token;

        /* A GPU has not finished the prompt until the first token is known. */
        if (result->n_generated++ == 0)
            run->prompt_end_usec = now_usec(CLOCK_MONOTONIC);

        r = emit(run, token);
        if (r != 0)
            return r < 0 ? error_set(error, r, "cannot send the text: %m") : 0;
    }
    result->cut_short = true;
    return 0;
}

int generate(struct session *session, const struct model *model, const struct tokenizer *tokenizer,
             const struct generation *generation, struct generation_result *ret,
             struct error *error) {
    const struct tokens *prompt = generation->prompt;
    usec_t start_usec = now_usec(CLOCK_MONOTONIC);
    _cleanup_(run_done) struct run run = {
        .generation = generation,
        .tokenizer = tokenizer,
        .session = session,
        .filter.stops = generation->stops,
    };

    int r = session_set_tokens(session, prompt->ids, prompt->count, &generation->interrupt, error);
    if (r < 0)
        return r;
    *ret = (struct generation_result){.n_cached = (size_t)r};
    run.prompt_end_usec = now_usec(CLOCK_MONOTONIC);

    r = sampler_new(&generation->sampling, prompt, model_info(model)->n_vocabulary, &run.sampler);
    if (r < 0)
        return error_oom(error);

    size_t room = session_context_length(session) - prompt->count;
    r = decode(&run, generation->max_tokens < 0 ? room : MIN(room, (size_t)generation->max_tokens),
               ret, error);
    if (r < 0)
        return r;
    ret->prompt_usec = run.prompt_end_usec - start_usec;
    ret->generation_usec = now_usec(CLOCK_MONOTONIC) - run.prompt_end_usec;

    stop_filter_flush(&run.filter, &run.text);
    return run.text.failed || send_text(&run) < 0 ? error_oom(error) : 0;
}
