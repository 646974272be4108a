#include "inference/engine/engine.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "inference/cpu/backend.h"
#include "inference/device/memory.h"
#include "inference/gpu/gpu.h"

struct engine {
    const struct model *model;
    struct program program;
    struct backend *backend;
    struct cache *cache;
    enum speculation speculation;
    bool on_gpu;
    struct cost_model costs;
    struct timed_step timed; /* the last step, until its first output is read */

    int32_t *tokens;       /* of the last step */
    uint32_t *output_rows; /* the row of its batch that gives each output */
    size_t n_outputs;

    /* The back end holds the logits of these outputs. `best` has n_best tokens for each. */
    size_t first_projected, n_projected, n_best;
    struct scored_token *best;
    float *capped_logits; /* one row, if the program has a cap */

    /* The back end gives the hidden values of all rows at once. They are kept here from then until
     * its next call. */
    const float *hidden_rows;
};

/* On the CPU the weights are mapped, so a model that is too large would load and then thrash. A
 * GPU's allocator enforces the limit itself, but its KV cache is checked here too: an absurd
 * context must be refused before its table of rotations is allocated on the host. */
static int check_memory(const struct program *program, const struct device *device,
                        struct error *error) {
    uint64_t need_bytes = device ? program_bytes(program, ROLE_STATE) : cpu_backend_bytes(program);
    struct memory_limit limit;
    int r;

    r = memory_limit_resolve(device ? device_info(device) : NULL, &limit, error);
    if (r < 0)
        return r;
    if (need_bytes > limit.bytes)
        return error_set(error, ENOMEM,
                         "with a context of %u tokens %s needs %s, but only %s is available (%s)",
                         program->context_length, device ? "its KV cache alone" : "it",
                         FORMAT_BYTES(need_bytes), FORMAT_BYTES(limit.bytes), limit.origin);
    return 0;
}

static int load(struct engine *engine, const struct engine_options *options, struct error *error) {
    struct program *program = &engine->program;
    int r;

    r = check_memory(program, options->device, error);
    if (r < 0)
        return r;
    if (program_compute_weights(program) < 0)
        return error_oom(error);
    if (options->device)
        return gpu_backend_new(program, options->device, &options->backend, &engine->backend,
                               error);
    return cpu_backend_new(program, &options->backend, &engine->backend, error);
}

static int allocate_buffers(struct engine *engine) {
    const struct program *program = &engine->program;

    engine->tokens = calloc(program->batch_size, sizeof(*engine->tokens));
    engine->output_rows = calloc(program->batch_size, sizeof(*engine->output_rows));
    engine->best = calloc((size_t)program->n_logit_rows * TOP_TOKENS_MAX, sizeof(*engine->best));
    engine->capped_logits =
        calloc(program->logit_cap > 0 ? program_logits(program)->columns : 1, sizeof(float));
    if (!engine->tokens || !engine->output_rows || !engine->best || !engine->capped_logits)
        return -ENOMEM;
    return cache_new(program, engine->backend, &engine->cache);
}

int engine_new(const struct model *model, const struct engine_options *options, struct engine **ret,
               struct error *error) {
    _cleanup_(engine_freep) struct engine *engine = calloc(1, sizeof(*engine));
    const struct program_options program_options = {
        .context_length = options->context_length,
        .speculation = options->speculation,
        .for_gpu = options->device != NULL,
        .n_parallel = options->n_parallel,
        .kv_cache = options->kv_cache,
    };
    struct error cause;
    int r;

    if (!engine)
        return error_oom(error);
    engine->model = model;
    r = model_build_program(model, program_options, &engine->program, error);
    if (r < 0)
        return r;
    r = load(engine, options, &cause);
    if (r < 0)
        return gguf_error(model_file(model), error, r, "%s", cause.message);
    if (allocate_buffers(engine) < 0)
        return error_oom(error);
    engine->speculation = options->speculation;
    engine->on_gpu = options->device != NULL;
    engine->costs = cost_model_of(&engine->program, engine->on_gpu);
    *ret = TAKE_PTR(engine);
    return 0;
}

void engine_free(struct engine *engine) {
    if (!engine)
        return;
    cache_free(engine->cache);
    free(engine->tokens);
    free(engine->output_rows);
    free(engine->best);
    free(engine->capped_logits);
    if (engine->backend)
        engine->backend->ops->free(engine->backend);
    program_done(&engine->program);
    free(engine);
}

const struct model *engine_model(const struct engine *engine) {
    return engine->model;
}

bool engine_is_on_gpu(const struct engine *engine) {
    return engine->on_gpu;
}

enum kv_cache engine_kv_cache(const struct engine *engine) {
    return engine->program.cache_type == TENSOR_F16 ? KV_CACHE_F16 : KV_CACHE_Q8;
}

uint32_t engine_context_length(const struct engine *engine) {
    return engine->program.context_length;
}

uint32_t engine_batch_size(const struct engine *engine) {
    return engine->program.batch_size;
}

uint32_t engine_slice_size(const struct engine *engine) {
    return engine->program.slice_size;
}

uint32_t engine_n_parallel(const struct engine *engine) {
    return engine->program.n_parallel;
}

uint32_t engine_n_sequences(const struct engine *engine) {
    return engine->program.n_slots;
}

struct cache *engine_cache(const struct engine *engine) {
    return engine->cache;
}

int sequence_new(struct engine *engine, struct sequence **ret, struct error *error) {
    int r = cache_add_sequence(engine->cache, ret);

    if (r == -EBUSY)
        return error_set(error, r, "the engine has no room for another sequence");
    return r < 0 ? error_oom(error) : 0;
}

/* The result of every call to the back end passes through here. */
static int after_backend_call(struct engine *engine, int r) {
    engine->hidden_rows = NULL;
    if (r < 0) {
        engine->n_outputs = 0;
        cache_clear(engine->cache);
    }
    return r;
}

int engine_check_tokens(const struct engine *engine, size_t position, const int32_t *tokens,
                        size_t n_tokens, struct error *error) {
    uint32_t n_vocabulary = model_info(engine->model)->n_vocabulary;

    if (n_tokens == 0)
        return error_set(error, EINVAL, "there are no tokens to evaluate");
    if (position + n_tokens > engine->program.context_length)
        return error_set(error, E2BIG, "%zu tokens do not fit a context of %u", position + n_tokens,
                         engine->program.context_length);
    for (size_t i = 0; i < n_tokens; i++)
        if (tokens[i] < 0 || (uint32_t)tokens[i] >= n_vocabulary)
            return error_set(error, EINVAL, "token %d is outside the vocabulary of %u", tokens[i],
                             n_vocabulary);
    return 0;
}

int engine_step(struct engine *engine, const struct span *spans, size_t n_spans,
                struct error *error) {
    struct batch_span places[BATCH_SPANS_MAX];
    struct batch batch = {engine->tokens, 0, places, .n_spans = (uint32_t)n_spans};
    int r;

    assert(n_spans >= 1 && n_spans <= engine->program.n_parallel);
    for (const struct span *span = spans; span < spans + n_spans; span++) {
        r = engine_check_tokens(engine, sequence_length(span->sequence), span->tokens,
                                span->n_tokens, error);
        if (r < 0)
            return r;
    }
    r = cache_append(engine->cache, spans, n_spans, places, error);
    if (r < 0)
        return r == -ENOSPC ? r : after_backend_call(engine, r);

    engine->timed = (struct timed_step){0};
    if (engine->on_gpu && n_spans == 1 && spans->n_outputs == spans->n_tokens)
        engine->timed =
            (struct timed_step){spans->n_tokens, places->position, now_usec(CLOCK_MONOTONIC)};
    engine->n_outputs = engine->n_projected = 0;
    for (const struct span *span = spans; span < spans + n_spans; span++) {
        assert(batch.n_tokens + span->n_tokens <= engine->program.batch_size &&
               span->n_outputs <= span->n_tokens);
        memcpy(engine->tokens + batch.n_tokens, span->tokens, span->n_tokens * sizeof(int32_t));
        batch.n_tokens += span->n_tokens;
        for (uint32_t row = batch.n_tokens - span->n_outputs; row < batch.n_tokens; row++)
            engine->output_rows[engine->n_outputs++] = row;
    }
    batch.n_unread = engine->n_outputs > 0 ? engine->output_rows[0] : batch.n_tokens;
    return after_backend_call(engine,
                              engine->backend->ops->evaluate(engine->backend, &batch, error));
}

int engine_wait(struct engine *engine, struct error *error) {
    return after_backend_call(engine, engine->backend->ops->wait(engine->backend, error));
}

static int check_output(const struct engine *engine, size_t output, struct error *error) {
    if (output < engine->n_outputs)
        return 0;
    return error_set(error, EIO, "the step's results were lost when the device failed");
}

/* Has the back end compute an output's logits, unless it holds them. The outputs in the following
 * rows come along, because they cost almost nothing more. Returns the output's place among them. */
static int project(struct engine *engine, size_t output, struct error *error) {
    const uint32_t *rows = engine->output_rows + output;
    uint32_t n = 1;

    int r = check_output(engine, output, error);
    if (r < 0)
        return r;
    if (output - engine->first_projected < engine->n_projected)
        return (int)(output - engine->first_projected);

    while (n < engine->program.n_logit_rows && output + n < engine->n_outputs &&
           rows[n] == rows[0] + n)
        n++;
    engine->first_projected = output;
    engine->n_projected = n;
    engine->n_best = 0;
    return after_backend_call(engine,
                              engine->backend->ops->project(engine->backend, rows[0], n, error));
}

/* The cap keeps the logits' order, so it can be applied after the best have been selected. */
static float cap_logit(const struct engine *engine, float logit) {
    float cap = engine->program.logit_cap;

    return cap > 0 ? cap * tanhf(logit / cap) : logit;
}

int engine_logits(struct engine *engine, size_t output, const float **ret_logits,
                  struct error *error) {
    struct backend *backend = engine->backend;

    int r = project(engine, output, error);
    if (r >= 0)
        r = after_backend_call(engine,
                               backend->ops->logits(backend, (uint32_t)r, ret_logits, error));
    if (r < 0 || engine->program.logit_cap == 0)
        return r;
    for (size_t i = 0; i < program_logits(&engine->program)->columns; i++)
        engine->capped_logits[i] = cap_logit(engine, (*ret_logits)[i]);
    *ret_logits = engine->capped_logits;
    return 0;
}

int engine_top(struct engine *engine, size_t output, struct scored_token *best, size_t n_best,
               struct error *error) {
    struct backend *backend = engine->backend;
    size_t n = MIN(n_best, model_info(engine->model)->n_vocabulary);

    assert(n_best >= 1 && n_best <= TOP_TOKENS_MAX);
    int place = project(engine, output, error);
    if (place < 0)
        return place;
    if (n > engine->n_best) {
        int r = after_backend_call(engine, backend->ops->top(backend, engine->best, n, error));
        if (r < 0)
            return r;
        engine->n_best = n;
        cost_model_learn(&engine->costs, engine->timed, now_usec(CLOCK_MONOTONIC));
        engine->timed = (struct timed_step){0};
    }
    for (size_t i = 0; i < n; i++) {
        best[i] = engine->best[place * engine->n_best + i];
        best[i].logit = cap_logit(engine, best[i].logit);
    }
    return (int)n;
}

int engine_hidden(struct engine *engine, size_t output, const float **ret_values,
                  struct error *error) {
    int r = check_output(engine, output, error);

    if (r < 0)
        return r;
    if (!engine->hidden_rows) {
        const float *rows;

        r = engine->backend->ops->hidden(engine->backend, &rows, error);
        if (after_backend_call(engine, r) < 0)
            return r;
        engine->hidden_rows = rows;
    }
    *ret_values = engine->hidden_rows +
                  (size_t)engine->output_rows[output] * model_info(engine->model)->width;
    return 0;
}

enum speculation engine_speculation(const struct engine *engine) {
    return engine->speculation;
}

bool engine_has_draft_block(const struct engine *engine) {
    return engine->program.n_draft_ops > 0;
}

struct step_costs engine_step_costs(const struct engine *engine, size_t n_tokens) {
    return costs_at(&engine->costs, n_tokens);
}

/* Appends the token to the sequence for the draft block alone, and replaces it with the guess. */
static int draft_token(struct engine *engine, struct sequence *sequence, int32_t *token,
                       struct error *error) {
    struct backend *backend = engine->backend;
    struct scored_token best;
    struct batch_span place;

    int r = cache_append(engine->cache, &(struct span){sequence, token, 1, 0}, 1, &place, error);
    if (r >= 0)
        r = backend->ops->draft(backend, &(struct batch){token, 1, &place, .n_spans = 1}, error);
    if (r >= 0)
        r = backend->ops->top(backend, &best, 1, error);
    if (r >= 0)
        *token = best.token;
    return r;
}

int engine_draft(struct engine *engine, struct sequence *sequence, int32_t token, int32_t *guesses,
                 size_t n, struct error *error) {
    size_t n_guessed = 0;

    assert(engine_has_draft_block(engine) && n < SPAN_REVOCABLE_MAX &&
           sequence_length(sequence) + n <= engine->program.context_length);
    engine->n_outputs = engine->n_projected = 0;
    while (n_guessed < n) {
        int r = draft_token(engine, sequence, &token, error);

        if (r == -ENOSPC)
            break;
        if (after_backend_call(engine, r) < 0)
            return r;
        guesses[n_guessed++] = token;
    }
    sequence_drop_drafted(sequence, n_guessed);
    return (int)n_guessed;
}

int engine_measure_read(struct engine *engine, double *ret_bytes_per_second, struct error *error) {
    struct backend *backend = engine->backend;

    return after_backend_call(engine,
                              backend->ops->measure_read(backend, ret_bytes_per_second, error));
}
