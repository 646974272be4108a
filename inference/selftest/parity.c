/* Whole runs on the GPU against the CPU. Both are fed the CPU's choices, so that one near tie does
 * not send them down different paths. */
#include "common/random.h"
#include "inference/cpu/cpu.h"
#include "inference/engine/model.h"
#include "inference/gpu/gpu.h"
#include "inference/gpu/launch.h"
#include "inference/selftest/checks.h"

/* The synthetic model's weights are floats, so only rounding to halves sets the two apart. */
#define TOLERANCE_SYNTHETIC 5e-3
/* With quantised weights both sides round every activation to 8 bits. Once they differ at all they
 * round independently, and each layer adds that noise. A wrong kernel gives about 1. */
#define TOLERANCE_MODEL 0.1
/* Where two experts nearly tie, that noise also changes which one runs. */
#define TOLERANCE_EXPERTS 0.5

enum {
    /* Two batches, and then two tokens on each side of the change from one graph to the other. */
    SYNTHETIC_BATCH = DEEP_POSITION / 2 - 1,
    SYNTHETIC_CONTEXT = 2 * SYNTHETIC_BATCH + 4,
    SYNTHETIC_VOCABULARY = 50,
    MODEL_PROMPT = 24,
    MODEL_STEPS = 16,
};

enum side {
    SIDE_CPU,
    SIDE_GPU,
    N_SIDES,
};

/* Returns the CPU's choice. The GPU's must be the best of its own logits; it then differs from the
 * CPU's only where those two are closer than the tolerance lets logits be. */
static int compare_step(const float *const logits[N_SIDES], size_t n_logits, int32_t gpu_choice,
                        struct check *check) {
    struct candidate best[N_SIDES];

    for (enum side side = 0; side < N_SIDES; side++)
        candidates_select(logits[side], n_logits, &best[side], 1);
    if (gpu_choice != best[SIDE_GPU].token)
        return error_set(&check->detail, EIO, "the GPU chose token %d, where its best is %d",
                         gpu_choice, best[SIDE_GPU].token);
    check_compare(check, logits[SIDE_GPU], logits[SIDE_CPU], n_logits);
    return best[SIDE_CPU].token;
}

static int build_layer(struct synthetic *s) {
    enum {
        WIDTH = 32,
        HIDDEN = 48,
        HEAD_SIZE = 16
    };
    const struct tensor *residual = synthetic_activation(s, WIDTH);
    const struct tensor *queries = synthetic_activation(s, WIDTH);
    const struct tensor *attended = synthetic_activation(s, WIDTH);
    const struct tensor *hidden = synthetic_activation(s, HIDDEN);
    const struct tensor *norm = synthetic_vector(s, WIDTH);
    struct attention attention = {
        .n_heads = WIDTH / HEAD_SIZE, .n_kv_heads = 1, .head_size = HEAD_SIZE};
    struct op op;

    attention.keys = synthetic_activation(s, HEAD_SIZE);
    attention.values = synthetic_activation(s, HEAD_SIZE);
    synthetic_attention(s, &attention, HEAD_SIZE, 0);

    op = (struct op){OP_EMBED, .outputs = {residual}};
    op.matrices[0] = synthetic_matrix(s, TENSOR_F16, WIDTH, SYNTHETIC_VOCABULARY, 1);
    synthetic_op(s, &op);

    op = (struct op){OP_PROJECT, residual, norm,
                     .outputs = {queries, attention.keys, attention.values}};
    for (size_t i = 0; i < OP_MATRICES_MAX; i++)
        op.matrices[i] = synthetic_matrix(s, TENSOR_F16, WIDTH, op.outputs[i]->columns, 1);
    synthetic_op(s, &op);

    synthetic_op(
        s, &(struct op){OP_ATTENTION, queries, .outputs = {attended}, .attention = attention});

    op = (struct op){OP_GATED, attended, norm, .outputs = {hidden}};
    for (size_t i = 0; i < 2; i++)
        op.matrices[i] = synthetic_matrix(s, TENSOR_F16, WIDTH, HIDDEN, 1);
    synthetic_op(s, &op);

    op = (struct op){OP_PROJECT, hidden, .outputs = {residual}, .accumulate = true};
    op.matrices[0] = synthetic_matrix(s, TENSOR_F16, HIDDEN, WIDTH, 1);
    synthetic_op(s, &op);

    return synthetic_finish(s, residual, SYNTHETIC_VOCABULARY);
}

static int step_backends(struct backend *const backends[N_SIDES], const struct batch *batch,
                         struct check *check) {
    struct backend *gpu = backends[SIDE_GPU];
    const float *logits[N_SIDES];
    uint32_t last = batch->n_tokens - 1;
    struct candidate choice;
    int r = 0;

    for (enum side side = 0; r >= 0 && side < N_SIDES; side++)
        r = backends[side]->ops->evaluate(backends[side], batch, &check->detail);
    if (r >= 0)
        r = gpu->ops->top(gpu, last, &choice, 1, &check->detail);
    for (enum side side = 0; r >= 0 && side < N_SIDES; side++)
        r = backends[side]->ops->logits(backends[side], last, &logits[side], &check->detail);
    return r < 0 ? r : compare_step(logits, SYNTHETIC_VOCABULARY, choice.token, check);
}

int check_greedy(struct device *device, struct check *check) {
    _cleanup_(synthetic_done) struct synthetic s;
    struct backend *backends[N_SIDES] = {0};
    int32_t tokens[SYNTHETIC_CONTEXT + 1];
    int r;

    check->tolerance = TOLERANCE_SYNTHETIC;
    synthetic_init(&s, SYNTHETIC_BATCH, SYNTHETIC_CONTEXT);
    for (size_t i = 0; i < ELEMENTSOF(tokens); i++)
        tokens[i] = (int32_t)random_below(&s.seed, SYNTHETIC_VOCABULARY);
    if (build_layer(&s) < 0)
        return error_oom(&check->detail);

    r = cpu_backend_new(&s.program, &(struct session_options){.n_threads = 1}, &backends[SIDE_CPU],
                        &check->detail);
    if (r >= 0)
        r = gpu_backend_new(&s.program, &(struct session_options){.device = device},
                            &backends[SIDE_GPU], &check->detail);
    for (uint32_t n = 0; r >= 0 && n < SYNTHETIC_CONTEXT;) {
        struct batch batch = {tokens + n, n < 2 * SYNTHETIC_BATCH ? SYNTHETIC_BATCH : 1, n};

        n += batch.n_tokens;
        r = tokens[n] = step_backends(backends, &batch, check);
    }

    for (enum side side = 0; side < N_SIDES; side++)
        if (backends[side])
            backends[side]->ops->free(backends[side]);
    return r;
}

static int step_sessions(struct session *const sessions[N_SIDES], const int32_t *tokens,
                         size_t n_tokens, size_t n_logits, struct check *check) {
    const float *logits[N_SIDES];
    struct candidate choice;
    int r = 0;

    for (enum side side = 0; r >= 0 && side < N_SIDES; side++)
        r = session_set_tokens(sessions[side], tokens, n_tokens, NULL, &check->detail);
    if (r >= 0)
        r = session_top(sessions[SIDE_GPU], &choice, 1, &check->detail);
    for (enum side side = 0; r >= 0 && side < N_SIDES; side++)
        r = session_logits(sessions[side], &logits[side], &check->detail);
    return r < 0 ? r : compare_step(logits, n_logits, choice.token, check);
}

int check_model(struct device *device, const struct model *model, struct check *check) {
    int32_t tokens[MODEL_PROMPT + MODEL_STEPS];
    struct session_options options = {.context_length = ELEMENTSOF(tokens)};
    _cleanup_(session_freep) struct session *cpu = NULL, *gpu = NULL;
    uint32_t n_vocabulary = model_info(model)->n_vocabulary;
    uint64_t seed = 0;
    int r;

    check->tolerance = model->parameters.n_experts > 0 ? TOLERANCE_EXPERTS : TOLERANCE_MODEL;
    for (size_t i = 0; i < MODEL_PROMPT; i++)
        tokens[i] = (int32_t)random_below(&seed, n_vocabulary);

    r = session_new(model, &options, &cpu, &check->detail);
    options.device = device;
    if (r >= 0)
        r = session_new(model, &options, &gpu, &check->detail);
    for (size_t n = MODEL_PROMPT; r >= 0 && n < ELEMENTSOF(tokens); n++)
        r = tokens[n] =
            step_sessions((struct session *[]){cpu, gpu}, tokens, n, n_vocabulary, check);
    return r;
}
