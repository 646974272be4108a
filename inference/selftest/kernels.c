/* Runs one operation both with kernels and on the CPU, and compares everything that it writes. */
#include <string.h>

#include "common/random.h"
#include "inference/cpu/cpu.h"
#include "inference/gpu/runner.h"
#include "inference/selftest/checks.h"
#include "kernels/cpu/half.h"
#include "kernels/gpu/arguments.h"

/* The kernels and the CPU add up in different orders. */
#define TOLERANCE 1e-4
/* The tile kernels and the KV cache also round to halves. */
#define TOLERANCE_HALVES 3e-3
/* In an 8-bit cache, a value on the edge between two levels may round either way. */
#define TOLERANCE_BYTES 1e-2

static void make_embed(struct synthetic *s, const struct kernel_case *spec, struct op *op) {
    op->embed.table = synthetic_matrix(s, spec->types[0], spec->columns, spec->rows[0], 1);
    op->embed.output = synthetic_activation(s, spec->columns);
    op->embed.scale = 1.5F;
    op->embed.by_position = spec->position > 0;
}

static struct op_input make_input(struct synthetic *s, const struct kernel_case *spec,
                                  uint32_t columns) {
    const struct tensor *rows = synthetic_activation(s, columns);

    return synthetic_input(rows, spec->norm ? synthetic_vector(s, columns) : NULL);
}

static void make_norm(struct synthetic *s, const struct kernel_case *spec, struct op *op) {
    op->norm.input = make_input(s, spec, spec->columns);
    op->norm.output = synthetic_activation(s, spec->columns);
}

static struct op_product make_product(struct synthetic *s, const struct kernel_case *spec,
                                      uint32_t inputs_per_token) {
    struct op_product product = {.precise = spec->precise};

    if (spec->n_experts)
        product.experts = synthetic_choices(s, spec->n_used, spec->n_experts);
    product.input = make_input(s, spec, spec->columns * inputs_per_token);
    for (size_t i = 0; i < OP_MATRICES_MAX && spec->rows[i]; i++)
        product.matrices[i] = synthetic_matrix(s, spec->types[i], spec->columns, spec->rows[i],
                                               MAX(spec->n_experts, 1));
    return product;
}

static const struct tensor *make_bias(struct synthetic *s, const struct kernel_case *spec,
                                      size_t matrix) {
    return spec->bias ? synthetic_vector(s, spec->rows[matrix] * MAX(spec->n_experts, 1)) : NULL;
}

static void make_scales_odd(struct synthetic *s, const struct tensor *matrix) {
    struct block_q4_k *blocks = s->contents[matrix->index];

    for (size_t i = 0; blocks && i + 2 < matrix->bytes / sizeof(*blocks); i += 5) {
        blocks[i].scale = 0;
        blocks[i + 1].scale = blocks[i + 1].offset = 0;
        blocks[i + 2].scale ^= 0x8000;
    }
}

static void make_project(struct synthetic *s, const struct kernel_case *spec, struct op *op) {
    struct project_op *project = &op->project;

    project->product = make_product(s, spec, spec->n_experts ? spec->n_used : 1);
    project->accumulate = spec->accumulate;
    if (spec->odd_scales)
        make_scales_odd(s, project->product.matrices[0]);
    if (spec->n_experts)
        project->expert_weights = synthetic_activation(s, spec->n_used);
    for (size_t i = 0; i < product_n_matrices(&project->product); i++) {
        project->biases[i] = make_bias(s, spec, i);
        project->outputs[i] = synthetic_activation(s, spec->rows[i]);
    }
}

static void make_route(struct synthetic *s, const struct kernel_case *spec, struct op *op) {
    op->route.product = make_product(s, spec, 1);
    op->route.bias = make_bias(s, spec, 0);
    op->route.scales = make_bias(s, spec, 0);
    op->route.experts = synthetic_choices(s, spec->n_used, spec->rows[0]);
    op->route.weights = synthetic_activation(s, spec->n_used);
}

/* Adds a projection to the rows of a router's input. */
static void add_router_projection(struct synthetic *s, const struct kernel_case *spec,
                                  const struct tensor *rows) {
    const struct kernel_case projection = {
        .types = {spec->types[0]}, .columns = spec->columns, .rows = {rows->columns}};
    struct project_op project = {make_product(s, &projection, 1), .outputs = {rows},
                                 .accumulate = true};

    synthetic_amplify(s, rows, spec->residual_scale);
    synthetic_op(s, &(struct op){OP_PROJECT, .project = project});
}

/* Adds an operation that chooses the experts, and returns its choice. */
static const struct tensor *add_route(struct synthetic *s, const struct kernel_case *spec) {
    const struct kernel_case router = {.columns = spec->projected_rows ?: 32,
                                       .rows = {spec->n_experts},
                                       .n_used = spec->n_used,
                                       .norm = spec->projected_rows > 0,
                                       .bias = spec->bias};
    struct op op = {.kind = OP_ROUTE};

    make_route(s, &router, &op);
    if (spec->projected_rows > 0)
        add_router_projection(s, spec, op.route.product.input.rows);
    synthetic_op(s, &op);
    return op.route.experts;
}

static void make_gated(struct synthetic *s, const struct kernel_case *spec, struct op *op) {
    op->gated.product = make_product(s, spec, 1);
    if (spec->routed)
        op->gated.product.experts = add_route(s, spec);
    if (spec->activation == ACTIVATION_CLAMPED) /* so that the results reach the limit */
        synthetic_amplify(s, op->gated.product.input.rows, 12);
    op->gated.activation = spec->activation;
    for (size_t i = 0; i < 2; i++)
        op->gated.biases[i] = make_bias(s, spec, i);
    op->gated.output =
        synthetic_activation(s, spec->rows[0] * product_slots_per_token(&op->gated.product));
}

static void make_attention(struct synthetic *s, const struct kernel_case *spec, struct op *op) {
    struct attention_op *attention = &op->attention;

    *attention = (struct attention_op){
        .pairing = spec->pairing,
        .n_heads = spec->n_heads,
        .n_kv_heads = spec->n_kv_heads,
        .head_size = spec->head_size,
        .window = spec->window,
        .sinks = spec->sinks ? synthetic_vector(s, spec->n_heads) : NULL,
        .normalizes_values = spec->norm,
        .gated = spec->gated,
        .bidirectional = spec->bidirectional,
    };
    if (spec->byte_cache)
        s->program.cache_type = TENSOR_Q8_0;
    if (spec->norm) {
        attention->query_norm = synthetic_vector(s, spec->head_size);
        attention->key_norm = synthetic_vector(s, spec->head_size);
    }
    synthetic_attention(s, attention, spec->n_rotated);
}

/* Adds a projection of an attention's output. */
static void add_projection(struct synthetic *s, const struct kernel_case *spec,
                           const struct tensor *input) {
    struct project_op project = {.product.input.rows = input};

    project.product.matrices[0] =
        synthetic_matrix(s, spec->types[0], input->columns, spec->rows[0], 1);
    project.outputs[0] = synthetic_activation(s, spec->rows[0]);
    synthetic_op(s, &(struct op){OP_PROJECT, .project = project});
}

static void make_add_norm(struct synthetic *s, const struct kernel_case *spec, struct op *op) {
    struct add_norm_op *add = &op->add_norm;

    add->terms[0] = synthetic_activation(s, spec->columns);
    if (spec->n_experts) {
        add->terms[1] = synthetic_activation(s, spec->columns);
        add->term_norms[0] = synthetic_vector(s, spec->columns);
        add->term_norms[1] = synthetic_vector(s, spec->columns);
        add->scale = synthetic_vector(s, 1);
    }

    struct op_input residual = make_input(s, spec, spec->columns);
    add->residual = residual.rows;
    add->norm = residual.norm;
    add->epsilon = residual.epsilon;
}

static void make_layer_input(struct synthetic *s, const struct kernel_case *spec, struct op *op) {
    struct op_input gates = make_input(s, spec, spec->columns);

    op->layer_input =
        (struct layer_input_op){gates.rows, .norm = gates.norm, spec->columns, gates.epsilon};
    op->layer_input.projected = synthetic_activation(s, 3 * spec->columns);
    op->layer_input.embedded = synthetic_activation(s, 3 * spec->columns);
}

static void make_layer_norm(struct synthetic *s, const struct kernel_case *spec, struct op *op) {
    struct layer_norm_op *norm = &op->layer_norm;

    norm->input = synthetic_activation(s, spec->columns);
    norm->addend = spec->bias ? synthetic_activation(s, spec->columns) : NULL;
    norm->offset = spec->bias ? synthetic_vector(s, spec->columns) : NULL;
    norm->weights = synthetic_vector(s, spec->columns);
    norm->bias = synthetic_vector(s, spec->columns);
    norm->output = spec->accumulate ? norm->input : synthetic_activation(s, spec->columns);
    norm->epsilon = 1e-12F;
}

static void make_gelu(struct synthetic *s, const struct kernel_case *spec, struct op *op) {
    op->gelu.rows = synthetic_activation(s, spec->columns);
}

static void make_damp(struct synthetic *s, const struct kernel_case *spec, struct op *op) {
    op->damp.input = make_input(s, spec, spec->columns);
    op->damp.weights = synthetic_matrix(s, spec->types[0], spec->columns, 1, 1);
    op->damp.output = synthetic_activation(s, spec->rows[0]);
}

static void make_carry(struct synthetic *s, const struct kernel_case *spec, struct op *op) {
    struct op_input hidden = make_input(s, spec, spec->columns);

    op->carry = (struct carry_op){
        .hidden = hidden.rows, .hidden_norm = hidden.norm, .epsilon = hidden.epsilon};
    op->carry.embeddings = synthetic_activation(s, spec->columns);
    op->carry.embedding_norm = synthetic_vector(s, spec->columns);
    op->carry.ring = synthetic_slots(s, spec->columns, DELTA_SHORT_SPAN_MAX);
    op->carry.output = synthetic_activation(s, 2 * spec->columns);
}

static void make_delta(struct synthetic *s, const struct kernel_case *spec, struct op *op) {
    op->delta = (struct delta_op){
        .n_key_heads = spec->n_kv_heads,
        .n_value_heads = spec->n_heads,
        .head_size = spec->head_size,
        .interleaved = spec->interleaved,
    };
    synthetic_delta(s, &op->delta, spec->n_waiting);
}

/* Each of these gives an operation of its kind random operands of the case's shapes. */
static void (*const makers[N_OP_KINDS])(struct synthetic *, const struct kernel_case *,
                                        struct op *) = {
    [OP_EMBED] = make_embed,
    [OP_NORM] = make_norm,
    [OP_PROJECT] = make_project,
    [OP_GATED] = make_gated,
    [OP_ATTENTION] = make_attention,
    [OP_ROUTE] = make_route,
    [OP_DAMP] = make_damp,
    [OP_DELTA] = make_delta,
    [OP_CARRY] = make_carry,
    [OP_ADD_NORM] = make_add_norm,
    [OP_LAYER_INPUT] = make_layer_input,
    [OP_LAYER_NORM] = make_layer_norm,
    [OP_GELU] = make_gelu,
};

static const struct device_buffer *buffer_of(const struct runner *runner,
                                             const struct tensor *tensor) {
    return tensor->role == ROLE_ACTIVATION ? &runner->tensors.buffers[tensor->index].buffer
                                           : &runner->tensors.resident;
}

static int write_tensor(const struct runner *runner, const struct synthetic *s,
                        const struct tensor *tensor, struct error *error) {
    return device_buffer_write(buffer_of(runner, tensor),
                               runner->plan.tensors[tensor->index].offset_bytes,
                               s->contents[tensor->index], tensor->bytes, error);
}

/* The unused part of a cache holds NaN, which would fail any comparison. It is read as 100, which
 * no real result comes near. */
static float value_at(const struct tensor *tensor, const void *contents, size_t i) {
    if (tensor->type == TENSOR_F32)
        return ((const float *)contents)[i];
    if (tensor->type == TENSOR_I32)
        return (float)((const int32_t *)contents)[i];

    float level = 1;
    if (tensor->type == TENSOR_Q8_0) {
        size_t n_values = (size_t)PAGE_TOKENS * tensor->columns;
        const int8_t *part =
            (const int8_t *)contents + i / n_values * tensor_row_bytes(tensor->type, n_values);

        level = part[i % n_values];
        contents = part + n_values;
        i = i % n_values / PAGE_GROUP_VALUES;
    }

    uint16_t half = ((const uint16_t *)contents)[i];
    return half == UINT16_MAX ? 100 : level * half_to_float(half);
}

/* Compares row by row, so that a few wrong values cannot hide among many right ones. It includes
 * the rows past the batch, which must be unchanged. */
static int compare_tensor(const struct runner *runner, const struct synthetic *s,
                          const struct tensor *tensor, struct check *check) {
    _cleanup_free_ void *contents = malloc(tensor->bytes);
    _cleanup_free_ float *found = calloc(tensor->columns, sizeof(float));
    _cleanup_free_ float *expected = calloc(tensor->columns, sizeof(float));
    int r;

    if (!contents || !found || !expected)
        return error_oom(&check->detail);
    r = device_buffer_read(buffer_of(runner, tensor),
                           runner->plan.tensors[tensor->index].offset_bytes, contents,
                           tensor->bytes, &check->detail);

    for (size_t row = 0; r >= 0 && row < (size_t)tensor->depth * tensor->rows; row++) {
        for (size_t i = 0; i < tensor->columns; i++) {
            found[i] = value_at(tensor, contents, row * tensor->columns + i);
            expected[i] = value_at(tensor, s->contents[tensor->index], row * tensor->columns + i);
        }
        check_compare(check, found, expected, tensor->columns);
    }
    return r;
}

static int write_operands(const struct runner *runner, const struct synthetic *s,
                          const struct op *op, struct error *error) {
    struct operand_list operands = op_operands(op);
    int r = 0;

    if (!op_runs_on_gpu(op, &runner->settings))
        return error_set(error, EOPNOTSUPP, "no kernel takes this operation");
    for (size_t i = 0; r >= 0 && i < operands.count; i++)
        if (operands.items[i].tensor->role != ROLE_WEIGHT)
            r = write_tensor(runner, s, operands.items[i].tensor, error);
    return r;
}

static int compare_operands(const struct runner *runner, const struct synthetic *s,
                            const struct op *op, struct check *check) {
    struct operand_list operands = op_operands(op);
    int r = 0;

    for (size_t i = 0; r >= 0 && i < operands.count; i++)
        if (operands.items[i].use & OPERAND_WRITTEN)
            r = compare_tensor(runner, s, operands.items[i].tensor, check);
    return r;
}

static int run_on_both(struct runner *runner, struct synthetic *s, const struct batch *batch,
                       struct check *check) {
    _cleanup_(cpu_freep) struct cpu *cpu = NULL;
    size_t n_ops = s->program.n_ops;
    int r;

    r = cpu_new(&s->program, 1, &cpu, &check->detail);
    for (size_t i = 0; r >= 0 && i < n_ops; i++)
        r = write_operands(runner, s, &s->ops[i], &check->detail);
    if (r < 0)
        return r;

    runner_start_batch(runner, batch);
    r = runner_run(runner, s->ops, n_ops, batch, &check->detail)
            ?: stream_wait(runner->stream, &check->detail);
    for (size_t i = 0; r >= 0 && i < n_ops; i++) {
        cpu_run(cpu, &s->ops[i], batch, s->contents);
        r = compare_operands(runner, s, &s->ops[i], check);
    }
    return r;
}

static int start_runner(struct runner *runner, struct synthetic *s, uint32_t n_vocabulary,
                        struct device *device, struct error *error) {
    if (synthetic_finish(s, synthetic_activation(s, 4), n_vocabulary) < 0)
        return error_oom(error);
    return runner_init(runner, &s->program, &(struct gpu_settings){0}, device,
                       &(struct backend_options){0}, error);
}

int check_kernel(struct device *device, const struct kernel_case *spec, uint64_t *launched,
                 struct check *check) {
    _cleanup_(synthetic_done) struct synthetic s;
    _cleanup_(runner_done) struct runner runner = {0};
    struct op op = {.kind = spec->kind};
    int32_t tokens[BATCH_TOKENS_MAX] = {0};
    int r;

    synthetic_init(&s, spec->n_tokens + 1, spec->position + spec->n_tokens + 1);
    synthetic_spans(&s, spec->n_tokens, MAX(spec->n_spans, 1), spec->position);
    makers[spec->kind](&s, spec, &op);
    synthetic_op(&s, &op);
    if (spec->kind == OP_ATTENTION && spec->rows[0] > 0)
        add_projection(&s, spec, op.attention.output);
    for (size_t i = 0; spec->kind == OP_EMBED && i < spec->n_tokens; i++)
        tokens[i] = (int32_t)random_below(&s.seed, spec->rows[0]);

    r = start_runner(&runner, &s, 1, device, &check->detail);
    if (r >= 0)
        r = run_on_both(&runner, &s, &(struct batch){tokens, spec->n_tokens, s.spans, s.n_spans},
                        check);

    *launched |= runner.launcher.launched;
    bool halves =
        spec->kind == OP_ATTENTION || runner.launcher.launched & kernel_bit(KERNEL_TO_HALVES);
    check->tolerance = halves ? TOLERANCE_HALVES : TOLERANCE;
    if (spec->byte_cache)
        check->tolerance = TOLERANCE_BYTES;
    return r;
}

int check_top(struct device *device, uint64_t *launched, struct check *check) {
    /* This many logits take two passes, with a last block that has fewer logits than are wanted. */
    enum {
        N_LOGITS = 2 * SELECT_SPAN + 9,
        N_ROWS = 2,
    };
    static const size_t counts[] = {1, 40, TOP_TOKENS_MAX};
    _cleanup_(synthetic_done) struct synthetic s;
    _cleanup_(runner_done) struct runner runner = {0};
    int r;

    synthetic_init(&s, N_ROWS, 1);
    r = start_runner(&runner, &s, N_LOGITS, device, &check->detail);
    if (r < 0)
        return r;

    /* The logits take so few different values that there are ties among the best. */
    const struct tensor *tensor = program_logits(&s.program);
    float *logits = s.contents[tensor->index];
    for (size_t i = 0; i < (size_t)N_ROWS * N_LOGITS; i++)
        logits[i] = (float)random_below(&s.seed, 1000) - 996;
    logits[N_LOGITS - 1] = 4;
    r = write_tensor(&runner, &s, tensor, &check->detail);

    for (size_t i = 0; r >= 0 && i < ELEMENTSOF(counts); i++) {
        struct scored_token found[N_ROWS * TOP_TOKENS_MAX], expected[N_ROWS * TOP_TOKENS_MAX];

        for (size_t row = 0; row < N_ROWS; row++)
            scored_tokens_select(logits + row * N_LOGITS, N_LOGITS, expected + row * counts[i],
                                 counts[i]);
        r = runner_top(&runner, N_ROWS, found, counts[i], &check->detail);
        for (size_t k = 0; r >= 0 && k < N_ROWS * counts[i]; k++)
            if (found[k].token != expected[k].token || found[k].logit != expected[k].logit)
                r = error_set(&check->detail, EIO, "place %zu of %zu is token %d, not %d",
                              k % counts[i] + 1, counts[i], found[k].token, expected[k].token);
    }
    *launched |= runner.launcher.launched;
    return r;
}

int check_read(struct device *device, uint64_t *launched, struct check *check) {
    enum {
        N_WORDS = 100000
    };
    _cleanup_(synthetic_done) struct synthetic s;
    _cleanup_(runner_done) struct runner runner = {0};
    const struct device_buffer *memory = &runner.tensors.resident;
    const struct device_buffer *sink = &runner.tensors.scratch[SCRATCH_BATCH];
    uint32_t mark = READ_MARK, found = 0;
    int r;

    synthetic_init(&s, 1, 1);
    r = start_runner(&runner, &s, N_WORDS / 4, device, &check->detail);
    if (r < 0)
        return r;

    stream_fill(runner.stream, memory->data, 0, memory->size_bytes);
    stream_fill(runner.stream, sink->data, 0, sizeof(found));
    r = stream_wait(runner.stream, &check->detail);
    if (r >= 0)
        r = device_buffer_write(memory, (N_WORDS - 5) * sizeof(mark), &mark, sizeof(mark),
                                &check->detail);
    if (r < 0)
        return r;

    launch_read(&runner.launcher, memory->data, N_WORDS * sizeof(mark));
    *launched |= runner.launcher.launched;
    r = stream_wait(runner.stream, &check->detail);
    if (r >= 0)
        r = device_buffer_read(sink, 0, &found, sizeof(found), &check->detail);
    return r >= 0 && !found ? error_set(&check->detail, EIO, "it did not read to the end") : r;
}
