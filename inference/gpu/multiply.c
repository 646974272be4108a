#include "inference/gpu/multiply.h"

/* So few tokens seldom share an expert, and matvec needs fewer launches than matmul_few. */
#define VECTOR_EXPERT_TOKENS_MAX 2
/* With more slots for each matrix than this, matmul is faster than matmul_few. */
#define FEW_SLOTS_MAX 96
/* matmul_few_16 takes experts that have up to so many slots on average, since some have more. */
#define FEW_16_EXPERT_SLOTS_MAX 10
/* Up to so many tokens, matmul_floats would leave most processors idle. */
#define VECTOR_FLOATS_TOKENS_MAX 32
/* With fewer pairs of rows than this, a block would spend most of its time preparing the input. */
#define BLOCK_PAIRS_MIN 4
/* matmul_few divides the columns among waves while each processor has at most so many. */
#define FEW_WAVES_MAX 16

static enum kernel kernel_for_batch(const struct op_product *product, uint32_t n_tokens) {
    uint32_t n_slots = n_tokens * product_slots_per_token(product);
    uint32_t n_experts = product->matrices[0]->depth;

    if (n_tokens <= (product->experts ? VECTOR_EXPERT_TOKENS_MAX : 1) && !product->precise)
        return KERNEL_MATVEC;
    if (n_tokens <= FEW_SLOTS / 2 || n_slots <= FEW_16_EXPERT_SLOTS_MAX * n_experts)
        return KERNEL_MATMUL_FEW_16;
    return n_slots <= FEW_SLOTS_MAX * n_experts ? KERNEL_MATMUL_FEW_32 : KERNEL_MATMUL;
}

struct multiplication multiplication_start(struct launcher *launcher,
                                           const struct op_product *product,
                                           const struct batch *batch, uint32_t slots_per_input) {
    return (struct multiplication){
        .launcher = launcher,
        .input.rows = input_address(launcher, &product->input, batch),
        .input.norm = address_of(launcher, product->input.norm),
        .input.columns = product->matrices[0]->columns,
        .input.epsilon = product->input.epsilon,
        .experts = address_of(launcher, product->experts),
        .n_tokens = batch->n_tokens,
        .n_slots = batch->n_tokens * product_slots_per_token(product),
        .n_experts = product->matrices[0]->depth,
        .slots_per_input = slots_per_input,
        .kernel = kernel_for_batch(product, batch->n_tokens),
    };
}

bool multiplication_can_mix(const struct multiplication *m) {
    return m->kernel == KERNEL_MATVEC &&
           m->n_slots / m->n_tokens * ROUND_UP(m->input.columns, MATVEC_STEP) <= MATVEC_COLUMNS_MAX;
}

/* The matrix units would round F32 weights to halves. For one token, an F32 matrix that has company
 * shares its launch. */
static enum kernel kernel_for_matrix(const struct multiplication *m, const struct product *product,
                                     bool alone) {
    if (product->type != TENSOR_F32)
        return product->rows % 4 == 0 ? m->kernel : KERNEL_MATVEC;
    if (m->experts || product->up || (m->kernel == KERNEL_MATVEC && !alone))
        return KERNEL_MATVEC;
    return KERNEL_MATMUL_FLOATS;
}

/* Gives each processor one block, and every block about as many bytes to read. */
static void multiply_vectors(const struct multiplication *m, struct products products, size_t n) {
    uint32_t n_mixed = m->mix_weights ? m->n_slots / m->n_tokens : 1, n_blocks = 0;
    uint64_t n_wanted = m->launcher->n_processors / (m->n_slots / n_mixed), total_bytes = 0;

    for (size_t i = 0; i < n; i++)
        total_bytes += products.each[i].expert_bytes;

    for (size_t i = 0; i < n; i++) {
        struct product *product = &products.each[i];
        uint32_t n_pairs = product->up ? product->rows : DIV_ROUND_UP(product->rows, 2);
        uint32_t share = (uint32_t)MAX(n_wanted * product->expert_bytes / total_bytes, 1);

        share = ROUND_UP(DIV_ROUND_UP(n_pairs, MATVEC_THREADS / n_mixed), share);
        product->block_pairs = MAX(DIV_ROUND_UP(n_pairs, share), BLOCK_PAIRS_MIN);
        product->first_block = n_blocks;
        n_blocks += DIV_ROUND_UP(n_pairs, product->block_pairs);
    }
    launch_kernel(m->launcher, KERNEL_MATVEC, n_blocks, m->n_slots / n_mixed, 1,
                  &(struct matvec_arguments){m->input, products, m->experts, m->mix_weights,
                                             n_mixed, MATVEC_THREADS / WAVE_SIZE / n_mixed});
}

/* Deals the matrices' rows out to blocks, and returns how many blocks that takes. */
static uint32_t assign_blocks(struct products *products, size_t n, uint32_t block_rows) {
    uint32_t n_blocks = 0;

    for (size_t i = 0; i < n; i++) {
        products->each[i].first_block = n_blocks;
        n_blocks += DIV_ROUND_UP(products->each[i].rows, block_rows);
    }
    return n_blocks;
}

static void multiply_floats(const struct multiplication *m, struct products products, size_t n) {
    bool vectors = m->n_tokens <= VECTOR_FLOATS_TOKENS_MAX;
    uint32_t n_blocks = assign_blocks(&products, n, vectors ? 1 : FLOATS_WAVES * FLOATS_WAVE_ROWS);

    launch_kernel(m->launcher, vectors ? KERNEL_MATVEC_FLOATS : KERNEL_MATMUL_FLOATS, n_blocks,
                  DIV_ROUND_UP(m->n_tokens, vectors ? 1 : FLOATS_TOKENS), 1,
                  &(struct floats_arguments){m->input, products, m->n_tokens});
}

static uint32_t count_runs(uint32_t n_slots, uint32_t n_experts, uint32_t run_slots) {
    return MIN(n_slots, n_slots / run_slots + n_experts);
}

static void prepare_halves(struct multiplication *m) {
    uint32_t run_slots = m->kernel == KERNEL_MATMUL          ? MATMUL_TILE
                         : m->kernel == KERNEL_MATMUL_FEW_32 ? FEW_SLOTS
                                                             : FEW_SLOTS / 2;
    uint32_t n_list_blocks = 0;

    m->halves = (struct half_rows){
        .values = scratch_of(m->launcher, SCRATCH_HALVES),
        .scales = scratch_of(m->launcher, SCRATCH_HALF_SCALES),
        .stride = ROUND_UP(m->input.columns, FEW_STEP),
        .interleaved = m->kernel != KERNEL_MATMUL,
    };
    m->n_runs = DIV_ROUND_UP(m->n_tokens, run_slots);
    if (m->experts) {
        m->lists.runs = scratch_of(m->launcher, SCRATCH_LIST_RUNS);
        m->lists.slots = scratch_of(m->launcher, SCRATCH_LIST_SLOTS);
        m->n_runs = count_runs(m->n_slots, m->n_experts, run_slots);
        n_list_blocks = DIV_ROUND_UP(m->n_experts, HALVES_THREADS / WAVE_SIZE);
    }

    const struct list_arguments list = {m->experts,   m->lists,  m->n_tokens, m->n_slots,
                                        m->n_experts, run_slots, m->n_runs};
    launch_kernel(m->launcher, KERNEL_TO_HALVES, n_list_blocks + m->n_slots / m->slots_per_input, 1,
                  1, &(struct halves_arguments){m->input, m->halves, list, n_list_blocks});
}

static uint32_t choose_column_waves(const struct multiplication *m, uint32_t n_row_waves) {
    uint64_t room = (uint64_t)m->launcher->n_processors * FEW_WAVES_MAX;
    uint32_t n = 1;

    while (n < FEW_WAVES && 2 * n * FEW_STEP <= m->halves.stride &&
           (uint64_t)n_row_waves * m->n_runs * 2 * n <= room)
        n *= 2;
    return n;
}

static void multiply_halves(struct multiplication *m, struct products products, size_t n) {
    bool paired = products.finish == FINISH_GATE_PAIR;
    uint32_t block_rows = MATMUL_BLOCK_ROWS(paired), column_waves = 1;

    if (!m->halves.values)
        prepare_halves(m);
    if (m->kernel != KERNEL_MATMUL) {
        column_waves = choose_column_waves(m, assign_blocks(&products, n, FEW_WAVE_ROWS(paired)));
        block_rows = FEW_WAVES / column_waves * FEW_WAVE_ROWS(paired);
    }

    uint32_t n_blocks = assign_blocks(&products, n, block_rows);
    launch_kernel(m->launcher, m->kernel, m->n_runs, n_blocks, 1,
                  &(struct matmul_arguments){m->halves, products, m->lists, m->input.columns,
                                             m->n_tokens, column_waves});
}

void multiply(struct multiplication *m, const struct product *each, size_t n, enum finish finish) {
    static const enum kernel kernels[] = {KERNEL_MATVEC, KERNEL_MATMUL_FLOATS, KERNEL_MATMUL_FEW_16,
                                          KERNEL_MATMUL_FEW_32, KERNEL_MATMUL};

    for (size_t k = 0; k < ELEMENTSOF(kernels); k++) {
        struct products products = {
            .finish = finish, .curve = m->curve, .slots_per_input = m->slots_per_input};
        size_t count = 0;

        for (size_t i = 0; i < n; i++)
            if (kernel_for_matrix(m, &each[i], n == 1) == kernels[k])
                products.each[count++] = each[i];
        if (count == 0)
            continue;
        for (size_t i = count; i < PRODUCTS_MAX; i++)
            products.each[i].first_block = UINT32_MAX;

        if (kernels[k] == KERNEL_MATVEC)
            multiply_vectors(m, products, count);
        else if (kernels[k] == KERNEL_MATMUL_FLOATS)
            multiply_floats(m, products, count);
        else
            multiply_halves(m, products, count);
    }
}

void multiply_plan(const struct op_product *product, uint32_t n_tokens, uint64_t n_inputs,
                   struct scratch_sizes *sizes) {
    const struct tensor *matrix = product->matrices[0];
    uint32_t n_slots = n_tokens * product_slots_per_token(product);

    scratch_need(sizes, SCRATCH_HALVES,
                 ROUND_UP(n_inputs, FEW_BUNDLE) * ROUND_UP((uint64_t)matrix->columns, FEW_STEP) *
                     sizeof(uint16_t));
    scratch_need(sizes, SCRATCH_HALF_SCALES, n_inputs * sizeof(float));
    if (!product->experts)
        return;
    scratch_need(sizes, SCRATCH_LIST_RUNS,
                 count_runs(n_slots, matrix->depth, FEW_SLOTS / 2) * sizeof(struct slot_run));
    scratch_need(sizes, SCRATCH_LIST_SLOTS, (uint64_t)matrix->depth * n_tokens * sizeof(uint32_t));
}
