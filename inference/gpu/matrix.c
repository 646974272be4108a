/* Launches the operations that multiply by matrices, as vectors or as tiles. */
#include "inference/gpu/launcher.h"
#include "inference/gpu/repack.h"
#include "kernels/gpu/arguments.h"

/* Up to so many slots for each matrix, reading the weights again for each beats multiplying tiles
 * that are nearly empty. */
#define VECTOR_SLOTS_MAX 2
/* With fewer, a block would spend its time preparing the input. */
#define BLOCK_PAIRS_MIN 4

struct multiplication {
    struct launcher *launcher;
    struct product_input input;
    const int32_t *experts;
    uint32_t n_tokens, n_slots, n_experts, slots_per_input;

    bool tiled; /* and then these are filled */
    struct half_rows halves;
    struct expert_lists lists;
};

static bool suits_tiles(const struct op *op, uint32_t n_slots) {
    for (size_t i = 0; i < OP_MATRICES_MAX && op->matrices[i]; i++) {
        const struct tensor *matrix = op->matrices[i];

        /* F32 weights keep their precision. */
        if (matrix->type == TENSOR_F32 || matrix->rows % 4 != 0 ||
            n_slots <= VECTOR_SLOTS_MAX * matrix->depth)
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
    struct products products = {.finish = finish, .slots_per_input = m->slots_per_input};

    for (size_t i = 0; i < PRODUCTS_MAX; i++)
        products.each[i] = i < n ? each[i] : (struct product){.first_block = UINT32_MAX};
    if (m->tiled)
        multiply_tiles(m, products, n);
    else
        multiply_vectors(m, products, n);
}

static struct product product_of(const struct multiplication *m, const struct op *op, size_t index,
                                 float *out) {
    const struct tensor *matrix = op->matrices[index];
    uint32_t row_bytes = packed_row_bytes(matrix->type, matrix->columns);

    return (struct product){
        .weights = address_of(m->launcher, matrix),
        .bias = address_of(m->launcher, op->biases[index]),
        .out = out,
        .expert_bytes = (uint64_t)matrix->rows * row_bytes,
        .type = matrix->type,
        .rows = matrix->rows,
        .row_bytes = row_bytes,
    };
}

static void project(const struct multiplication *m, const struct op *op) {
    struct product each[PRODUCTS_MAX];
    size_t n = 0;

    for (; n < PRODUCTS_MAX && op->matrices[n]; n++)
        each[n] = product_of(m, op, n, address_of(m->launcher, op->outputs[n]));
    multiply(m, each, n, op->accumulate ? FINISH_ADD : FINISH_STORE);
}

static void project_experts(const struct multiplication *m, const struct op *op) {
    struct product product = product_of(m, op, 0, scratch_of(m->launcher, SCRATCH_PRODUCT));
    struct mix_arguments mix = {
        .slots = product.out,
        .weights = address_of(m->launcher, op->expert_weights),
        .out = address_of(m->launcher, op->outputs[0]),
        .width = product.rows,
        .n_used = op_slots_per_token(op),
    };

    multiply(m, &product, 1, FINISH_STORE);
    launch_kernel(m->launcher, KERNEL_MIX_EXPERTS, DIV_ROUND_UP(mix.width, MIX_THREADS),
                  m->n_tokens, 1, &mix);
}

static void gate(const struct multiplication *m, const struct op *op) {
    float *out = address_of(m->launcher, op->outputs[0]);
    struct product gate = product_of(m, op, 0, out), up = product_of(m, op, 1, out);

    if (gate.type == up.type) {
        gate.up = up.weights;
        multiply(m, &gate, 1, FINISH_GATE_PAIR);
    } else {
        multiply(m, &gate, 1, FINISH_STORE);
        multiply(m, &up, 1, FINISH_GATE);
    }
}

static void route(const struct multiplication *m, const struct op *op) {
    struct product scores = product_of(m, op, 0, scratch_of(m->launcher, SCRATCH_PRODUCT));
    struct route_arguments arguments = {
        .scores = scores.out,
        .experts = address_of(m->launcher, op->outputs[0]),
        .weights = address_of(m->launcher, op->outputs[1]),
        .n_experts = scores.rows,
        .n_used = op->outputs[0]->columns,
    };

    multiply(m, &scores, 1, FINISH_STORE);
    launch_kernel(m->launcher, KERNEL_ROUTE, m->n_tokens, 1, 1, &arguments);
}

void launch_product(struct launcher *launcher, const struct op *op, const float *input,
                    uint32_t n_tokens) {
    struct multiplication m = {
        .launcher = launcher,
        .input = {input, address_of(launcher, op->norm), op->matrices[0]->columns, op->epsilon},
        .experts = address_of(launcher, op->experts),
        .n_tokens = n_tokens,
        .n_slots = n_tokens * op_slots_per_token(op),
        .n_experts = op->matrices[0]->depth,
        .slots_per_input = op->kind == OP_GATED ? op_slots_per_token(op) : 1,
    };

    m.tiled = suits_tiles(op, m.n_slots);
    if (m.tiled)
        prepare_tiles(&m);

    if (op->kind == OP_GATED)
        gate(&m, op);
    else if (op->kind == OP_ROUTE)
        route(&m, op);
    else if (op->experts)
        project_experts(&m, op);
    else
        project(&m, op);
}
