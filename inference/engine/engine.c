#include "inference/engine/engine.h"

#include <assert.h>
#include <string.h>

#include "inference/cpu/backend.h"
#include "inference/device/memory.h"
#include "inference/gpu/gpu.h"

struct sequence {
    struct engine *engine;
    int32_t *tokens; /* those whose keys and values are in the cache */
    size_t n_tokens;
};

struct engine {
    const struct model *model;
    struct program program;
    struct backend *backend;
    struct sequence *sequence; /* the one that uses the program's state, or NULL */

    /* The last step's outputs are these rows of its batch. */
    uint32_t first_output_row, n_outputs;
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

int engine_new(const struct model *model, const struct engine_options *options, struct engine **ret,
               struct error *error) {
    _cleanup_(engine_freep) struct engine *engine = calloc(1, sizeof(*engine));
    const struct program_options program_options = {
        .context_length = options->context_length,
        .for_gpu = options->device != NULL,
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
    *ret = TAKE_PTR(engine);
    return 0;
}

void engine_free(struct engine *engine) {
    if (!engine)
        return;
    assert(!engine->sequence);
    if (engine->backend)
        engine->backend->ops->free(engine->backend);
    program_done(&engine->program);
    free(engine);
}

const struct model *engine_model(const struct engine *engine) {
    return engine->model;
}

uint32_t engine_context_length(const struct engine *engine) {
    return engine->program.context_length;
}

uint32_t engine_batch_size(const struct engine *engine) {
    return engine->program.batch_size;
}

int sequence_new(struct engine *engine, struct sequence **ret, struct error *error) {
    if (engine->sequence)
        return error_set(error, EBUSY, "the engine has no room for another sequence");

    _cleanup_free_ struct sequence *sequence = calloc(1, sizeof(*sequence));
    if (!sequence)
        return error_oom(error);
    sequence->engine = engine;
    sequence->tokens = calloc(engine->program.context_length, sizeof(*sequence->tokens));
    if (!sequence->tokens)
        return error_oom(error);
    *ret = engine->sequence = TAKE_PTR(sequence);
    return 0;
}

void sequence_free(struct sequence *sequence) {
    if (!sequence)
        return;
    sequence->engine->sequence = NULL;
    free(sequence->tokens);
    free(sequence);
}

size_t sequence_length(const struct sequence *sequence) {
    return sequence->n_tokens;
}

size_t sequence_shared_length(const struct sequence *sequence, const int32_t *tokens,
                              size_t n_tokens) {
    size_t n = 0;

    while (n < MIN(n_tokens, sequence->n_tokens) && tokens[n] == sequence->tokens[n])
        n++;
    return n;
}

size_t sequence_rewind(struct sequence *sequence, size_t n_tokens) {
    sequence->n_tokens = MIN(sequence->n_tokens, n_tokens);
    return sequence->n_tokens;
}

/* The result of every call to the back end passes through here. */
static int after_backend_call(struct engine *engine, int r) {
    engine->hidden_rows = NULL;
    if (r < 0) {
        engine->n_outputs = 0;
        if (engine->sequence)
            engine->sequence->n_tokens = 0;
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
    const struct span *span = &spans[0];
    struct sequence *sequence = span->sequence;
    int r;

    assert(n_spans == 1 && sequence == engine->sequence);
    r = engine_check_tokens(engine, sequence->n_tokens, span->tokens, span->n_tokens, error);
    if (r < 0)
        return r;
    assert(span->n_tokens <= engine->program.batch_size && span->n_outputs <= span->n_tokens);

    const struct batch batch = {
        .tokens = span->tokens,
        .n_tokens = span->n_tokens,
        .position = (uint32_t)sequence->n_tokens,
    };
    memcpy(sequence->tokens + sequence->n_tokens, span->tokens, span->n_tokens * sizeof(int32_t));
    sequence->n_tokens += span->n_tokens;
    engine->first_output_row = span->n_tokens - span->n_outputs;
    engine->n_outputs = span->n_outputs;
    return after_backend_call(engine,
                              engine->backend->ops->evaluate(engine->backend, &batch, error));
}

int engine_wait(struct engine *engine, struct error *error) {
    return after_backend_call(engine, engine->backend->ops->wait(engine->backend, error));
}

static uint32_t output_row(const struct engine *engine, size_t output) {
    assert(output < engine->n_outputs);
    return engine->first_output_row + (uint32_t)output;
}

int engine_logits(struct engine *engine, size_t output, const float **ret_logits,
                  struct error *error) {
    struct backend *backend = engine->backend;

    return after_backend_call(
        engine, backend->ops->logits(backend, output_row(engine, output), ret_logits, error));
}

int engine_top(struct engine *engine, size_t output, struct scored_token *best, size_t n_best,
               struct error *error) {
    struct backend *backend = engine->backend;
    size_t n = MIN(n_best, model_info(engine->model)->n_vocabulary);
    int r;

    assert(n_best >= 1 && n_best <= TOP_TOKENS_MAX);
    r = backend->ops->top(backend, output_row(engine, output), best, n, error);
    return after_backend_call(engine, r) < 0 ? r : (int)n;
}

int engine_hidden(struct engine *engine, size_t output, const float **ret_values,
                  struct error *error) {
    size_t row = output_row(engine, output);

    if (!engine->hidden_rows) {
        const float *rows;
        int r = engine->backend->ops->hidden(engine->backend, &rows, error);

        if (after_backend_call(engine, r) < 0)
            return r;
        engine->hidden_rows = rows;
    }
    *ret_values = engine->hidden_rows + row * model_info(engine->model)->width;
    return 0;
}

int engine_measure_read(struct engine *engine, double *ret_bytes_per_second, struct error *error) {
    struct backend *backend = engine->backend;

    return after_backend_call(engine,
                              backend->ops->measure_read(backend, ret_bytes_per_second, error));
}
