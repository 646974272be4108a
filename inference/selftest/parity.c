/* Whole runs on the GPU against the CPU. Both are fed the CPU's choices, so that one near tie does
 * not send them down different paths. */
#include "common/random.h"
#include "inference/gpu/gpu.h"
#include "inference/gpu/launcher.h"
#include "inference/model/model.h"
#include "inference/selftest/checks.h"
#include "inference/selftest/reference.h"

/* The synthetic model's weights are floats, so only rounding to halves sets the two apart. */
#define TOLERANCE_SYNTHETIC 5e-3
/* With quantised weights both sides round every activation to 8 bits. Once they differ at all they
 * round independently, and each layer adds that noise. A wrong kernel gives about 1. */
#define TOLERANCE_MODEL 0.1

enum {
    /* Two batches, and then two tokens on each side of the change from one graph to the other. */
    SYNTHETIC_BATCH = DEEP_POSITION / 2 - 1,
    SYNTHETIC_CONTEXT = 2 * SYNTHETIC_BATCH + 4,
    SYNTHETIC_VOCABULARY = 50,
    MODEL_PROMPT = 24,
    MODEL_STEPS = 16,
};

/* Returns the CPU's choice. The GPU's must be the best of its own logits; it then differs from the
 * CPU's only where those two are closer than the tolerance lets logits be. */
static int compare_step(struct backend *gpu, struct reference *cpu, const struct batch *batch,
                        size_t n_logits, struct check *check) {
    const float *found, *expected;
    uint32_t last = batch->n_tokens - 1;
    struct scored_token choice, best;
    int r;

    r = gpu->ops->evaluate(gpu, batch, &check->detail);
    if (r >= 0)
        r = reference_follow(cpu, gpu, batch, &expected, &check->detail);
    if (r >= 0)
        r = gpu->ops->top(gpu, last, &choice, 1, &check->detail);
    if (r >= 0)
        r = gpu->ops->logits(gpu, last, &found, &check->detail);
    if (r < 0)
        return r;

    scored_tokens_select(found, n_logits, &best, 1);
    if (choice.token != best.token)
        return error_set(&check->detail, EIO, "the GPU chose token %d, where its best is %d",
                         choice.token, best.token);
    check_compare(check, found, expected, n_logits);
    scored_tokens_select(expected, n_logits, &best, 1);
    return best.token;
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

int check_greedy(struct device *device, struct check *check) {
    _cleanup_(synthetic_done) struct synthetic s;
    _cleanup_(reference_freep) struct reference *cpu = NULL;
    struct backend *gpu;
    int32_t tokens[SYNTHETIC_CONTEXT + 1];
    int r;

    check->tolerance = TOLERANCE_SYNTHETIC;
    synthetic_init(&s, SYNTHETIC_BATCH, SYNTHETIC_CONTEXT);
    for (size_t i = 0; i < ELEMENTSOF(tokens); i++)
        tokens[i] = (int32_t)random_below(&s.seed, SYNTHETIC_VOCABULARY);
    if (build_layer(&s) < 0)
        return error_oom(&check->detail);

    r = reference_new(&s.program, 1, check->tolerance, &cpu, &check->detail);
    if (r >= 0)
        r = gpu_backend_new(&s.program, device, &(struct backend_options){0}, &gpu, &check->detail);
    if (r < 0)
        return r;

    for (uint32_t n = 0; r >= 0 && n < SYNTHETIC_CONTEXT;) {
        struct batch batch = {tokens + n, n < 2 * SYNTHETIC_BATCH ? SYNTHETIC_BATCH : 1, n};

        n += batch.n_tokens;
        r = tokens[n] = compare_step(gpu, cpu, &batch, SYNTHETIC_VOCABULARY, check);
    }
    gpu->ops->free(gpu);
    return r;
}

/* Layers share their activations, so each route would overwrite the last one's choices. */
static int keep_routes(struct program *program) {
    const struct tensor *experts = NULL;

    for (struct op *op = program->ops; op < program->ops + program->n_ops; op++) {
        if (op->kind == OP_ROUTE) {
            op->outputs[0] = experts = program_add_tensor(program, op->outputs[0]);
            if (!experts)
                return -ENOMEM;
        } else if (op->experts) {
            op->experts = experts;
        }
    }
    return 0;
}

int check_build_program(const struct model *model, struct program *program, struct error *error) {
    const struct program_options options = {MODEL_PROMPT + MODEL_STEPS, .for_gpu = true};

    int r = model_build_program(model, options, program, error);
    if (r < 0)
        return r;
    return program_compute_weights(program) < 0 || keep_routes(program) < 0 ? error_oom(error) : 0;
}

int check_backend(struct backend *backend, const struct program *program, struct check *check) {
    _cleanup_(reference_freep) struct reference *cpu = NULL;
    uint32_t n_vocabulary = program->to_logits.outputs[0]->columns;
    int32_t tokens[MODEL_PROMPT + MODEL_STEPS];
    uint64_t seed = 0;
    int r;

    check->tolerance = TOLERANCE_MODEL;
    for (size_t i = 0; i < MODEL_PROMPT; i++)
        tokens[i] = (int32_t)random_below(&seed, n_vocabulary);

    r = reference_new(program, 0, check->tolerance, &cpu, &check->detail);
    for (uint32_t n = 0; r >= 0 && n + 1 < ELEMENTSOF(tokens);) {
        struct batch batch = {tokens + n, n == 0 ? MODEL_PROMPT : 1, n};

        n += batch.n_tokens;
        r = tokens[n] = compare_step(backend, cpu, &batch, n_vocabulary, check);
    }
    return r;
}

int check_model(struct device *device, const struct model *model, struct check *check) {
    _cleanup_(program_done) struct program program = {0};
    struct backend *gpu;
    int r;

    r = check_build_program(model, &program, &check->detail);
    if (r >= 0)
        r = gpu_backend_new(&program, device, &(struct backend_options){0}, &gpu, &check->detail);
    if (r < 0)
        return r;
    r = check_backend(gpu, &program, check);
    gpu->ops->free(gpu);
    return r;
}
