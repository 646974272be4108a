#include <assert.h>
#include <math.h>
#include <string.h>

#include "inference/builder/rope.h"
#include "inference/cpu/cpu.h"
#include "inference/device/memory.h"
#include "inference/gpu/gpu.h"
#include "inference/model/model.h"

struct session {
    const struct model *model;
    struct program program;
    float *rotations;
    struct backend *backend;

    int32_t *tokens; /* those that the caches hold */
    size_t n_tokens;
    uint32_t n_rows; /* how many of the last ones the back end still has results for */
};

/* Mapped weights would get past any limit, and then thrash. A GPU's allocator keeps its own, but an
 * absurd context is refused here, before its table of rotations takes the host's memory. */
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

static int session_load(struct session *session, struct tensor *rotations,
                        const struct session_options *options, struct error *error) {
    const struct model *model = session->model;
    int r;

    r = check_memory(&session->program, options->device, error);
    if (r < 0)
        return r;
    session->tokens = calloc(session->program.context_length, sizeof(*session->tokens));
    rotations->data = session->rotations = malloc(rotations->bytes);
    if (!session->tokens || !session->rotations)
        return error_oom(error);
    rope_fill(&model->parameters.rope, model->rope_divisors, rotations->rows, session->rotations);

    if (options->device)
        return gpu_backend_new(&session->program, options, &session->backend, error);
    return cpu_backend_new(&session->program, options, &session->backend, error);
}

int session_new(const struct model *model, const struct session_options *options,
                struct session **ret, struct error *error) {
    _cleanup_(session_freep) struct session *session = calloc(1, sizeof(*session));
    struct tensor *rotations;
    struct error cause;
    int r;

    if (!session)
        return error_oom(error);
    session->model = model;
    r = model_build_program(model, options->context_length, options->device, &session->program,
                            &rotations, error);
    if (r < 0)
        return r;
    r = session_load(session, rotations, options, &cause);
    if (r < 0)
        return gguf_error(model->gguf, error, r, "%s", cause.message);
    *ret = TAKE_PTR(session);
    return 0;
}

void session_free(struct session *session) {
    if (!session)
        return;
    if (session->backend)
        session->backend->ops->free(session->backend);
    program_done(&session->program);
    free(session->rotations);
    free(session->tokens);
    free(session);
}

uint32_t session_context_length(const struct session *session) {
    return session->program.context_length;
}

static void session_rewind(struct session *session, size_t n_tokens) {
    session->n_tokens = n_tokens;
    session->n_rows = 0;
}

/* After a failure of the back end, nothing in the caches is trusted. */
static int session_check(struct session *session, int r) {
    if (r < 0)
        session_rewind(session, 0);
    return r;
}

static int check_tokens(const struct session *session, size_t position, const int32_t *tokens,
                        size_t n_tokens, struct error *error) {
    if (n_tokens == 0)
        return error_set(error, EINVAL, "there are no tokens to evaluate");
    if (n_tokens > session->program.context_length - position)
        return error_set(error, E2BIG, "%zu tokens do not fit a context of %u", position + n_tokens,
                         session->program.context_length);
    for (size_t i = 0; i < n_tokens; i++)
        if (tokens[i] < 0 || (uint32_t)tokens[i] >= session->model->info.n_vocabulary)
            return error_set(error, EINVAL, "token %d is outside the vocabulary of %u", tokens[i],
                             session->model->info.n_vocabulary);
    return 0;
}

static int evaluate_batch(struct session *session, const int32_t *tokens, size_t n_tokens,
                          struct error *error) {
    const struct batch batch = {
        .tokens = tokens,
        .n_tokens = (uint32_t)n_tokens,
        .position = (uint32_t)session->n_tokens,
    };

    memcpy(session->tokens + session->n_tokens, tokens, n_tokens * sizeof(*tokens));
    session->n_tokens += n_tokens;
    session->n_rows = batch.n_tokens;
    return session_check(session, session->backend->ops->evaluate(session->backend, &batch, error));
}

/* Evaluates the next batch of `tokens`, of which the session holds the start. */
static int advance(struct session *session, const int32_t *tokens, size_t n_tokens,
                   const struct interrupt *interrupt, struct error *error) {
    if (interrupt) {
        /* Or a GPU would have the whole prompt queued before anyone could ask. */
        int r = session_check(session, session->backend->ops->wait(session->backend, error));

        if (r < 0)
            return r;
        if (interrupt->requested(interrupt->userdata))
            return error_set(error, ECANCELED, "interrupted");
    }
    return evaluate_batch(session, tokens + session->n_tokens,
                          MIN(n_tokens - session->n_tokens, session->program.batch_size), error);
}

int session_set_tokens(struct session *session, const int32_t *tokens, size_t n_tokens,
                       const struct interrupt *interrupt, struct error *error) {
    size_t n_shared = 0;
    int r;

    r = check_tokens(session, 0, tokens, n_tokens, error);
    if (r < 0)
        return r;
    /* The last token is always evaluated, since the logits come from it. */
    while (n_shared < MIN(n_tokens - 1, session->n_tokens) &&
           tokens[n_shared] == session->tokens[n_shared])
        n_shared++;

    session_rewind(session, n_shared);
    while (r >= 0 && session->n_tokens < n_tokens)
        r = advance(session, tokens, n_tokens, interrupt, error);
    return r < 0 ? r : (int)n_shared;
}

int session_append(struct session *session, int32_t token, struct error *error) {
    int r = check_tokens(session, session->n_tokens, &token, 1, error);

    return r < 0 ? r : evaluate_batch(session, &token, 1, error);
}

static int row_logits(struct session *session, uint32_t row, const float **ret_logits,
                      struct error *error) {
    return session_check(session,
                         session->backend->ops->logits(session->backend, row, ret_logits, error));
}

int session_logits(struct session *session, const float **ret_logits, struct error *error) {
    assert(session->n_rows > 0);
    return row_logits(session, session->n_rows - 1, ret_logits, error);
}

int session_top(struct session *session, struct scored_token *best, size_t n_best,
                struct error *error) {
    size_t n = MIN(n_best, session->model->info.n_vocabulary);
    int r;

    assert(session->n_rows > 0 && n_best >= 1 && n_best <= TOP_TOKENS_MAX);
    r = session->backend->ops->top(session->backend, session->n_rows - 1, best, n, error);
    return session_check(session, r) < 0 ? r : (int)n;
}

int session_score(struct session *session, const int32_t *tokens, size_t n_tokens,
                  void (*visit)(size_t index, const float *logits, void *userdata), void *userdata,
                  struct error *error) {
    int r = check_tokens(session, 0, tokens, n_tokens, error);

    if (r < 0)
        return r;
    session_rewind(session, 0);
    while (session->n_tokens < n_tokens) {
        size_t first = session->n_tokens;

        r = advance(session, tokens, n_tokens, NULL, error);
        if (r < 0)
            return r;
        for (uint32_t row = 0; row < session->n_rows; row++) {
            const float *logits;

            r = row_logits(session, row, &logits, error);
            if (r < 0)
                return r;
            visit(first + row, logits, userdata);
        }
    }
    return 0;
}

/* Adds the rows of the last batch that count towards the embedding. */
static int pool_batch(struct session *session, size_t n_tokens, float *sums, struct error *error) {
    uint32_t pooling = session->model->parameters.pooling, width = session->model->info.width;
    const float *rows;
    int r;

    r = session_check(session, session->backend->ops->hidden(session->backend, &rows, error));
    if (r < 0)
        return r;
    for (size_t t = session->n_tokens - session->n_rows; t < session->n_tokens;
         t++, rows += width) {
        if ((pooling == POOLING_FIRST && t != 0) || (pooling == POOLING_LAST && t != n_tokens - 1))
            continue;
        for (size_t i = 0; i < width; i++)
            sums[i] += rows[i];
    }
    return 0;
}

static int normalize(float *values, size_t n, struct error *error) {
    double squares = 0, length;

    for (size_t i = 0; i < n; i++)
        squares += (double)values[i] * values[i];
    length = sqrt(squares);
    if (!isfinite(length) || length == 0)
        return error_set(error, EDOM, "the model gave an embedding of length %g", length);
    for (size_t i = 0; i < n; i++)
        values[i] = (float)(values[i] / length);
    return 0;
}

int session_embed(struct session *session, const int32_t *tokens, size_t n_tokens,
                  const struct interrupt *interrupt, float *embedding, struct error *error) {
    int r = check_tokens(session, 0, tokens, n_tokens, error);

    if (r < 0)
        return r;
    memset(embedding, 0, session->model->info.width * sizeof(*embedding));
    session_rewind(session, 0);
    while (r >= 0 && session->n_tokens < n_tokens) {
        r = advance(session, tokens, n_tokens, interrupt, error);
        if (r >= 0)
            r = pool_batch(session, n_tokens, embedding, error);
    }
    return r < 0 ? r : normalize(embedding, session->model->info.width, error);
}

int session_measure_read(struct session *session, double *ret_bytes_per_second,
                         struct error *error) {
    return session_check(session, session->backend->ops->measure_read(session->backend,
                                                                      ret_bytes_per_second, error));
}
