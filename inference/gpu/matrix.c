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

/* What it takes to choose the experts, but for their scores. */
static struct route_arguments route_of(const struct launcher *launcher, const struct route_op *op) {
    return (struct route_arguments){
        .n_experts = op->product.matrices[0]->rows,
        .n_used = op->experts->columns,
        .scales = address_of(launcher, op->scales),
        .experts = address_of(launcher, op->experts),
        .weights = address_of(launcher, op->weights),
    };
}

/* Launches the router's product, and returns what it takes to choose from the scores. */
static struct route_arguments score_experts(struct launcher *launcher, const struct route_op *op,
                                            const struct batch *batch) {
    struct multiplication m = multiplication_start(launcher, &op->product, batch, 1);
    struct product scores =
        product_of(&m, op->product.matrices[0], op->bias, scratch_of(launcher, SCRATCH_PRODUCT));
    struct route_arguments route = route_of(launcher, op);

    multiply(&m, &scores, 1, FINISH_STORE);
    route.scores = scores.out;
    return route;
}

static void launch_route(struct launcher *launcher, const struct op *op,
                         const struct batch *batch) {
    struct route_arguments arguments = score_experts(launcher, &op->route, batch);

    launch_kernel(launcher, KERNEL_ROUTE, batch->n_tokens, 1, 1, &arguments);
}

/* Starts the second operation, if it is a matvec of the experts that the first one chooses. */
static bool start_routed(struct launcher *launcher, const struct op ops[static 2],
                         const struct batch *batch, struct multiplication *ret) {
    if (ops[0].kind != OP_ROUTE || ops[1].kind != OP_GATED ||
        ops[1].gated.product.experts != ops[0].route.experts)
        return false;
    *ret = start_gated(launcher, &ops[1].gated, batch);
    return ret->kernel == KERNEL_MATVEC;
}

static size_t launch_route_and_gated(struct launcher *launcher, const struct op *ops,
                                     _unused_ size_t n_ops, const struct batch *batch) {
    struct multiplication gated;

    if (!start_routed(launcher, ops, batch, &gated))
        return 0;
    gated.route = score_experts(launcher, &ops[0].route, batch);
    multiply_gated(&gated, &ops[1].gated);
    return 2;
}

static bool can_sum_router(const struct project_op *project, const struct op_product *router) {
    return product_n_matrices(&project->product) == 1 && !project->product.experts &&
           !project->product.precise && project->product.matrices[0]->type != TENSOR_F32 &&
           router->input.rows == project->outputs[0] && router->input.norm &&
           router->matrices[0]->type == TENSOR_F32;
}

/* For one token, a projection adds up the scores of a router that follows it. */
static size_t launch_project_and_experts(struct launcher *launcher, const struct op *ops,
                                         size_t n_ops, const struct batch *batch) {
    struct multiplication gated;

    if (n_ops < 3 || batch->n_tokens > 1 || !start_routed(launcher, ops + 1, batch, &gated) ||
        !can_sum_router(&ops[0].project, &ops[1].route.product))
        return 0;

    const struct route_op *route = &ops[1].route;
    const struct tensor *matrix = route->product.matrices[0];
    struct batch_state *state = scratch_of(launcher, SCRATCH_BATCH);
    unsigned turn = launcher->n_summed_routers++ % 2;
    struct multiplication m = multiplication_start(launcher, &ops[0].project.product, batch, 1);

    m.router = (struct next_router){
        .weights = address_of(launcher, matrix),
        .norm = address_of(launcher, route->product.input.norm),
        .sums = &state->router_sums[turn],
        .next_sums = &state->router_sums[!turn],
        .n_experts = matrix->rows,
        .stride = packed_row_bytes(TENSOR_F32, matrix->columns) / sizeof(float),
    };
    multiply_projection(&m, &ops[0].project);

    gated.route = route_of(launcher, route);
    gated.route.sums = m.router.sums;
    gated.route.bias = address_of(launcher, route->bias);
    gated.route.inverse_columns = 1.0F / (float)matrix->columns;
    gated.route.epsilon = route->product.input.epsilon;
    multiply_gated(&gated, &ops[2].gated);
    return 3;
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

const struct gpu_op gpu_project = {supports_product, plan_product, launch_project,
                                   launch_project_and_experts};
const struct gpu_op gpu_gated = {supports_product, plan_product, launch_gated};
const struct gpu_op gpu_route = {supports_product, plan_product, launch_route,
                                 launch_route_and_gated};
