/* Compares whole runs on the GPU and the CPU. Both are fed the CPU's choices, so that one near tie
 * does not send them down different paths. */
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

/* Compares the logits after one batch, and returns the token that the CPU chooses. The GPU must
 * choose the best of its own logits, which may be another token where two are within the tolerance.
 */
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
        r = gpu->ops->project(gpu, last, 1, &check->detail);
    if (r >= 0)
        r = gpu->ops->top(gpu, &choice, 1, &check->detail);
    if (r >= 0)
        r = gpu->ops->logits(gpu, 0, &found, &check->detail);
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
    const struct tensor *norm = synthetic_vector(s, WIDTH);
    struct embed_op embed = {synthetic_matrix(s, TENSOR_F16, WIDTH, SYNTHETIC_VOCABULARY, 1),
                             residual};
    struct attention_op attention = {
        .n_heads = WIDTH / HEAD_SIZE, .n_kv_heads = 1, .head_size = HEAD_SIZE};

    synthetic_attention(s, &attention, HEAD_SIZE);

    struct project_op heads = {.product.input = synthetic_input(residual, norm),
                               .outputs = {attention.queries, attention.keys, attention.values}};
    for (size_t i = 0; i < 3; i++)
        heads.product.matrices[i] =
            synthetic_matrix(s, TENSOR_F16, WIDTH, heads.outputs[i]->columns, 1);

    struct gated_op gated = {.product.input = synthetic_input(attention.output, norm),
                             .output = synthetic_activation(s, HIDDEN)};
    for (size_t i = 0; i < 2; i++)
        gated.product.matrices[i] = synthetic_matrix(s, TENSOR_F16, WIDTH, HIDDEN, 1);

    struct project_op down = {
        .product.input.rows = gated.output, .outputs = {residual}, .accumulate = true};
    down.product.matrices[0] = synthetic_matrix(s, TENSOR_F16, HIDDEN, WIDTH, 1);

    synthetic_op(s, &(struct op){OP_EMBED, .embed = embed});
    synthetic_op(s, &(struct op){OP_PROJECT, .project = heads});
    synthetic_op(s, &(struct op){OP_ATTENTION, .attention = attention});
    synthetic_op(s, &(struct op){OP_GATED, .gated = gated});
    synthetic_op(s, &(struct op){OP_PROJECT, .project = down});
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
        struct batch batch =
            LONE_BATCH(tokens + n, n < 2 * SYNTHETIC_BATCH ? SYNTHETIC_BATCH : 1, n);

        n += batch.n_tokens;
        r = tokens[n] = compare_step(gpu, cpu, &batch, SYNTHETIC_VOCABULARY, check);
    }
    gpu->ops->free(gpu);
    return r;
}

/* Gives each route its own tensor of experts. Layers share their activations, so each route would
 * otherwise overwrite the last one's choices before they could be checked. */
static int keep_routes(struct program *program) {
    const struct tensor *experts = NULL;

    for (struct op *op = program->ops; op < program->ops + program->n_ops; op++) {
        if (op->kind == OP_ROUTE) {
            op->route.experts = experts = program_add_tensor(program, op->route.experts);
            if (!experts)
                return -ENOMEM;
        } else if (op->kind == OP_GATED && op->gated.product.experts) {
            op->gated.product.experts = experts;
        } else if (op->kind == OP_PROJECT && op->project.product.experts) {
            op->project.product.experts = experts;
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
    uint32_t n_vocabulary = program_logits(program)->columns;
    int32_t tokens[MODEL_PROMPT + MODEL_STEPS];
    uint64_t seed = 0;
    int r;

    check->tolerance = TOLERANCE_MODEL;
    for (size_t i = 0; i < MODEL_PROMPT; i++)
        tokens[i] = (int32_t)random_below(&seed, n_vocabulary);

    r = reference_new(program, 0, check->tolerance, &cpu, &check->detail);
    for (uint32_t n = 0; r >= 0 && n + 1 < ELEMENTSOF(tokens);) {
        struct batch batch = LONE_BATCH(tokens + n, n == 0 ? MODEL_PROMPT : 1, n);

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
