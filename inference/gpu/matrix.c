/* Launches the operations that multiply by matrices. */
#include "inference/gpu/matrix.h"

#include <assert.h>

#include "inference/gpu/ops.h"
#include "inference/gpu/repack.h"
#include "kernels/gpu/arguments.h"

static_assert(EXPERTS_MAX <= ROUTE_EXPERTS_MAX && EXPERTS_USED_MAX <= ROUTE_USED_MAX,
              "one block routes a token");
static_assert(EXPERTS_USED_MAX <= MATVEC_THREADS / WAVE_SIZE,
              "mixing takes a wave for each expert");
static_assert(OP_MATRICES_MAX <= PRODUCTS_MAX, "one launch must take all of a projection");

static struct product product_of(const struct multiplication *m, const struct tensor *matrix,
                                 const struct tensor *bias, float *out) {
    uint32_t row_bytes = packed_row_bytes(matrix->type, matrix->columns);

    return (struct product){
        .weights = address_of(m->launcher, matrix),
        .bias = address_of(m->launcher, bias),
        .out = out,
        .expert_bytes = (uint64_t)matrix->rows * row_bytes,
        .type = matrix->type,
        .rows = matrix->rows,
        .row_bytes = row_bytes,
    };
}

void multiply_projection(struct multiplication *m, const struct project_op *op) {
    size_t n = product_n_matrices(&op->product);
    struct product each[PRODUCTS_MAX];

    for (size_t i = 0; i < n; i++)
        each[i] = product_of(m, op->product.matrices[i], op->biases[i],
                             address_of(m->launcher, op->outputs[i]));
    multiply(m, each, n, op->accumulate ? FINISH_ADD : FINISH_STORE);
}

static void project_then_mix(struct multiplication *m, const struct project_op *op) {
    struct product product = product_of(m, op->product.matrices[0], op->biases[0],
                                        scratch_of(m->launcher, SCRATCH_PRODUCT));
    struct mix_arguments mix = {
        .slots = product.out,
        .weights = address_of(m->launcher, op->expert_weights),
        .out = address_of(m->launcher, op->outputs[0]),
        .width = product.rows,
        .n_used = product_slots_per_token(&op->product),
        .accumulate = op->accumulate,
    };

    multiply(m, &product, 1, FINISH_STORE);
    launch_kernel(m->launcher, KERNEL_MIX_EXPERTS, DIV_ROUND_UP(mix.width, MIX_THREADS),
                  m->n_tokens, 1, &mix);
}

static void launch_project(struct launcher *launcher, const struct op *op,
                           const struct batch *batch) {
    struct multiplication m = multiplication_start(launcher, &op->project.product, batch, 1);

    if (m.experts && multiplication_can_mix(&m))
        m.mix_weights = address_of(launcher, op->project.expert_weights);
    if (m.experts && !m.mix_weights)
        project_then_mix(&m, &op->project);
    else
        multiply_projection(&m, &op->project);
}

static struct multiplication start_gated(struct launcher *launcher, const struct gated_op *op,
                                         const struct batch *batch) {
    return multiplication_start(launcher, &op->product, batch,
                                product_slots_per_token(&op->product));
}

static void multiply_gated(struct multiplication *m, const struct gated_op *op) {
    float *out = address_of(m->launcher, op->output);
    struct product gate = product_of(m, op->product.matrices[0], op->biases[0], out);
    struct product up = product_of(m, op->product.matrices[1], op->biases[1], out);

    m->curve = gate_curve_of(op->activation);
    if (gate.type == up.type) {
        gate.up = up.weights;
        gate.up_bias = up.bias;
        multiply(m, &gate, 1, FINISH_GATE_PAIR);
    } else {
        multiply(m, &gate, 1, FINISH_STORE);
        multiply(m, &up, 1, FINISH_GATE);
    }
}

static void launch_gated(struct launcher *launcher, const struct op *op,
                         const struct batch *batch) {
    struct multiplication m = start_gated(launcher, &op->gated, batch);

    multiply_gated(&m, &op->gated);
}

/* Launches the router's product, and returns what it takes to choose from the scores. */
static struct route_arguments score_experts(struct launcher *launcher, const struct route_op *op,
                                            const struct batch *batch) {
    struct multiplication m = multiplication_start(launcher, &op->product, batch, 1);
    struct product scores =
        product_of(&m, op->product.matrices[0], op->bias, scratch_of(launcher, SCRATCH_PRODUCT));

    multiply(&m, &scores, 1, FINISH_STORE);
    return (struct route_arguments){
        .scores = scores.out,
        .scales = address_of(launcher, op->scales),
        .experts = address_of(launcher, op->experts),
        .weights = address_of(launcher, op->weights),
        .n_experts = scores.rows,
        .n_used = op->experts->columns,
    };
}

static void launch_route(struct launcher *launcher, const struct op *op,
                         const struct batch *batch) {
    struct route_arguments arguments = score_experts(launcher, &op->route, batch);

    launch_kernel(launcher, KERNEL_ROUTE, batch->n_tokens, 1, 1, &arguments);
}

static bool launch_route_and_gated(struct launcher *launcher, const struct op *op,
                                   const struct op *next, const struct batch *batch) {
    if (next->kind != OP_GATED || next->gated.product.experts != op->route.experts)
        return false;

    struct multiplication m = start_gated(launcher, &next->gated, batch);
    if (m.kernel != KERNEL_MATVEC)
        return false;
    m.route = score_experts(launcher, &op->route, batch);
    multiply_gated(&m, &next->gated);
    return true;
}

bool gpu_supports_matrix(const struct tensor *matrix, struct error *why_not) {
    const char *cause = NULL;

    if (matrix->columns % 4 != 0)
        cause = "its rows are not a multiple of 4 weights long";
    else if (matrix->columns > MATVEC_COLUMNS_MAX)
        cause = "its rows do not fit in shared memory";
    if (cause)
        error_format(why_not, 0, "%s and any matrix like it will run on the CPU: %s", matrix->name,
                     cause);
    return !cause;
}

/* A product's matrices all have rows of one length, so checking the first is enough. */
static bool supports_product(const struct op *op, struct error *why_not) {
    return gpu_supports_matrix(op_product(op)->matrices[0], why_not);
}

static void plan_product(const struct op *op, uint32_t n_tokens, struct scratch_sizes *sizes) {
    const struct op_product *product = op_product(op);
    const struct tensor *matrix = product->matrices[0];
    uint64_t n_slots = (uint64_t)n_tokens * product_slots_per_token(product);
    uint64_t n_inputs = op->kind == OP_PROJECT ? n_slots : n_tokens;

    multiply_plan(product, n_tokens, n_inputs, sizes);
    if (op->kind == OP_ROUTE || (op->kind == OP_PROJECT && product->experts))
        scratch_need(sizes, SCRATCH_PRODUCT, n_slots * matrix->rows * sizeof(float));
}

const struct gpu_op gpu_project = {supports_product, plan_product, launch_project};
const struct gpu_op gpu_gated = {supports_product, plan_product, launch_gated};
const struct gpu_op gpu_route = {supports_product, plan_product, launch_route,
                                 launch_route_and_gated};
