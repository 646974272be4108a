/* Launches the operations that multiply by matrices, as vectors or as tiles. */
#include <assert.h>

#include "inference/gpu/ops.h"
#include "inference/gpu/repack.h"
#include "kernels/gpu/arguments.h"

static_assert(EXPERTS_MAX <= ROUTE_THREADS && EXPERTS_USED_MAX <= WAVE_SIZE,
              "routing takes a thread for each expert");
static_assert(OP_MATRICES_MAX <= PRODUCTS_MAX, "one launch must take all of a projection");

/* With up to this many slots for each matrix, the vector kernel is faster than tiles, which would
 * be nearly empty. It reads the weights once for each slot. */
#define VECTOR_SLOTS_MAX 2
/* With fewer pairs of rows than this, a block would spend most of its time preparing the input. */
#define BLOCK_PAIRS_MIN 4

struct multiplication {
    struct launcher *launcher;
    const struct op_product *product;
    struct product_input input;
    const int32_t *experts;
    uint32_t n_tokens, n_slots, n_experts, slots_per_input;

    struct gate_curve curve;

    bool tiled; /* if so, the next two are filled in */
    struct half_rows halves;
    struct expert_lists lists;
};

static bool suits_tiles(const struct op_product *product, uint32_t n_slots) {
    for (size_t i = 0; i < product_n_matrices(product); i++) {
        const struct tensor *matrix = product->matrices[i];

        /* Tiles round weights to halves, so F32 weights take the vector kernel to keep their
         * precision. */
        if (matrix->type == TENSOR_F32 || matrix->rows % 4 != 0 ||
            (n_slots <= VECTOR_SLOTS_MAX * matrix->depth && !product->precise))
            return false;
    }
    return true;
}

static void prepare_tiles(struct multiplication *m) {
    m->halves = (struct half_rows){
        .values = scratch_of(m->launcher, SCRATCH_HALVES),
        .scales = scratch_of(m->launcher, SCRATCH_HALF_SCALES),
        .stride = ROUND_UP(m->input.columns, MATMUL_STEP),
    };
    launch_kernel(m->launcher, KERNEL_TO_HALVES, m->n_slots / m->slots_per_input, 1, 1,
                  &(struct halves_arguments){m->input, m->halves});
    if (!m->experts)
        return;

    m->lists = (struct expert_lists){
        .counts = scratch_of(m->launcher, SCRATCH_LIST_COUNTS),
        .slots = scratch_of(m->launcher, SCRATCH_LIST_SLOTS),
    };
    launch_kernel(
        m->launcher, KERNEL_LIST_SLOTS, m->n_experts, 1, 1,
        &(struct list_arguments){m->experts, m->lists, m->n_tokens, m->n_slots / m->n_tokens});
}

static void multiply_tiles(const struct multiplication *m, struct products products, size_t n) {
    uint32_t n_blocks = 0;

    for (size_t i = 0; i < n; i++) {
        products.each[i].first_block = n_blocks;
        n_blocks += DIV_ROUND_UP(products.each[i].rows, MATMUL_BLOCK_ROWS(products.each[i].up));
    }
    launch_kernel(
        m->launcher, KERNEL_MATMUL, DIV_ROUND_UP(m->n_tokens, MATMUL_TILE), n_blocks, m->n_experts,
        &(struct matmul_arguments){m->halves, products, m->lists, m->input.columns, m->n_tokens});
}

/* Gives each processor one block, and every block about as many bytes to read. */
static void multiply_vectors(const struct multiplication *m, struct products products, size_t n) {
    uint64_t n_wanted = m->launcher->n_processors / m->n_slots, total_bytes = 0;
    uint32_t n_blocks = 0;

    for (size_t i = 0; i < n; i++)
        total_bytes += products.each[i].expert_bytes;

    for (size_t i = 0; i < n; i++) {
        struct product *product = &products.each[i];
        uint32_t n_pairs = product->up ? product->rows : DIV_ROUND_UP(product->rows, 2);
        uint32_t share = (uint32_t)MAX(n_wanted * product->expert_bytes / total_bytes, 1);

        share = ROUND_UP(DIV_ROUND_UP(n_pairs, MATVEC_THREADS), share);
        product->block_pairs = MAX(DIV_ROUND_UP(n_pairs, share), BLOCK_PAIRS_MIN);
        product->first_block = n_blocks;
        n_blocks += DIV_ROUND_UP(n_pairs, product->block_pairs);
    }
    launch_kernel(m->launcher, KERNEL_MATVEC, n_blocks, m->n_slots, 1,
                  &(struct matvec_arguments){m->input, products, m->experts});
}

static void multiply(const struct multiplication *m, const struct product *each, size_t n,
                     enum finish finish) {
    struct products products = {
        .finish = finish, .curve = m->curve, .slots_per_input = m->slots_per_input};

    for (size_t i = 0; i < PRODUCTS_MAX; i++)
        products.each[i] = i < n ? each[i] : (struct product){.first_block = UINT32_MAX};
    if (m->tiled)
        multiply_tiles(m, products, n);
    else
        multiply_vectors(m, products, n);
}

/* `slots_per_input` is how many slots share one row of the input. */
static struct multiplication prepare(struct launcher *launcher, const struct op_product *product,
                                     const struct batch *batch, uint32_t slots_per_input) {
    struct multiplication m = {
        .launcher = launcher,
        .product = product,
        .input.rows = input_address(launcher, &product->input, batch),
        .input.norm = address_of(launcher, product->input.norm),
        .input.columns = product->matrices[0]->columns,
        .input.epsilon = product->input.epsilon,
        .experts = address_of(launcher, product->experts),
        .n_tokens = batch->n_tokens,
        .n_slots = batch->n_tokens * product_slots_per_token(product),
        .n_experts = product->matrices[0]->depth,
        .slots_per_input = slots_per_input,
    };

    m.tiled = suits_tiles(product, m.n_slots);
    if (m.tiled)
        prepare_tiles(&m);
    return m;
}

static struct product product_of(const struct multiplication *m, size_t index,
                                 const struct tensor *bias, float *out) {
    const struct tensor *matrix = m->product->matrices[index];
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

static void project_plain(const struct multiplication *m, const struct project_op *op) {
    size_t n = product_n_matrices(&op->product);
    struct product each[PRODUCTS_MAX];

    for (size_t i = 0; i < n; i++)
        each[i] = product_of(m, i, op->biases[i], address_of(m->launcher, op->outputs[i]));
    multiply(m, each, n, op->accumulate ? FINISH_ADD : FINISH_STORE);
}

static void project_experts(const struct multiplication *m, const struct project_op *op) {
    struct product product =
        product_of(m, 0, op->biases[0], scratch_of(m->launcher, SCRATCH_PRODUCT));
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
    const struct multiplication m = prepare(launcher, &op->project.product, batch, 1);

    if (op->project.product.experts)
        project_experts(&m, &op->project);
    else
        project_plain(&m, &op->project);
}

static void launch_gated(struct launcher *launcher, const struct op *op,
                         const struct batch *batch) {
    const struct op_product *product = &op->gated.product;
    struct multiplication m = prepare(launcher, product, batch, product_slots_per_token(product));
    float *out = address_of(launcher, op->gated.output);
    struct product gate = product_of(&m, 0, op->gated.biases[0], out);
    struct product up = product_of(&m, 1, op->gated.biases[1], out);

    m.curve = gate_curve_of(op->gated.activation);
    if (gate.type == up.type) {
        gate.up = up.weights;
        gate.up_bias = up.bias;
        multiply(&m, &gate, 1, FINISH_GATE_PAIR);
    } else {
        multiply(&m, &gate, 1, FINISH_STORE);
        multiply(&m, &up, 1, FINISH_GATE);
    }
}

static void launch_route(struct launcher *launcher, const struct op *op,
                         const struct batch *batch) {
    const struct multiplication m = prepare(launcher, &op->route.product, batch, 1);
    struct product scores =
        product_of(&m, 0, op->route.bias, scratch_of(launcher, SCRATCH_PRODUCT));
    struct route_arguments arguments = {
        .scores = scores.out,
        .scales = address_of(launcher, op->route.scales),
        .experts = address_of(launcher, op->route.experts),
        .weights = address_of(launcher, op->route.weights),
        .n_experts = scores.rows,
        .n_used = op->route.experts->columns,
    };

    multiply(&m, &scores, 1, FINISH_STORE);
    launch_kernel(launcher, KERNEL_ROUTE, batch->n_tokens, 1, 1, &arguments);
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

    scratch_need(sizes, SCRATCH_HALVES,
                 n_inputs * ROUND_UP((uint64_t)matrix->columns, MATMUL_STEP) * sizeof(uint16_t));
    scratch_need(sizes, SCRATCH_HALF_SCALES, n_inputs * sizeof(float));
    if (op->kind == OP_ROUTE || (op->kind == OP_PROJECT && product->experts))
        scratch_need(sizes, SCRATCH_PRODUCT, n_slots * matrix->rows * sizeof(float));
    if (product->experts) {
        scratch_need(sizes, SCRATCH_LIST_COUNTS, matrix->depth * sizeof(uint32_t));
        scratch_need(sizes, SCRATCH_LIST_SLOTS,
                     (uint64_t)matrix->depth * n_tokens * sizeof(uint32_t));
    }
}

const struct gpu_op gpu_project = {supports_product, plan_product, launch_project};
const struct gpu_op gpu_gated = {supports_product, plan_product, launch_gated};
const struct gpu_op gpu_route = {supports_product, plan_product, launch_route};
