#include "inference/gpu/multiply.h"

#include <assert.h>

#include "common/units.h"

/* So few tokens seldom share an expert, and matvec needs fewer launches than matmul_few. */
#define VECTOR_EXPERT_TOKENS_MAX 2
/* With more tokens than this, matmul is faster than matmul_few. */
#define FEW_TOKENS_MAX 96
/* Each of these kernels takes experts that have up to so many slots on average. Some have more. */
#define FEW_8_EXPERT_SLOTS_MAX 4
#define FEW_16_EXPERT_SLOTS_MAX 16
#define FEW_32_EXPERT_SLOTS_MAX 48
/* Up to so many tokens, matmul_floats would leave most processors idle. */
#define VECTOR_FLOATS_TOKENS_MAX 32
/* matmul_few gives experts this many, because an unknown number of their runs are empty. */
#define EXPERT_BLOCKS_PER_PROCESSOR 4

static enum kernel kernel_for_batch(const struct op_product *product, uint32_t n_tokens) {
    uint32_t n_slots = n_tokens * product_slots_per_token(product);
    uint32_t n_experts = product->matrices[0]->depth;

    if (n_tokens <= (product->experts ? VECTOR_EXPERT_TOKENS_MAX : 1) && !product->precise)
        return KERNEL_MATVEC;
    if (n_tokens <= 8 || n_slots <= FEW_8_EXPERT_SLOTS_MAX * n_experts)
        return KERNEL_MATMUL_FEW_8;
    if (n_tokens <= 16 || n_slots <= FEW_16_EXPERT_SLOTS_MAX * n_experts)
        return KERNEL_MATMUL_FEW_16;
    if (n_tokens <= FEW_TOKENS_MAX || n_slots <= FEW_32_EXPERT_SLOTS_MAX * n_experts)
        return KERNEL_MATMUL_FEW_32;
    return KERNEL_MATMUL;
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
           m->n_slots / m->n_tokens * m->input.columns <= MATVEC_COLUMNS_MAX;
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

/* The common types have forms of the kernels for few tokens that start sooner and run faster. */
static enum kernel kernel_for_types(const struct multiplication *m, enum kernel kernel,
                                    const struct products *products, size_t n) {
    for (size_t i = 0; i < n; i++)
        if (!IS_COMMON_TYPE(products->each[i].type))
            return kernel;
    if (kernel == KERNEL_MATMUL_FEW_8)
        return m->experts ? KERNEL_MATMUL_FEW_8_EXPERTS : KERNEL_MATMUL_FEW_8_DENSE;
    return kernel == KERNEL_MATVEC ? KERNEL_MATVEC_COMMON : kernel;
}

static struct first_weights first_weights_of(const struct product *product) {
    return (struct first_weights){product->weights, product->block_rows * product->row_bytes,
                                  (uint32_t)MIN(product->expert_bytes, 2 * GIB)};
}

/* Deals each matrix's rows out by its block_rows, and returns how many blocks that takes. */
static uint32_t number_blocks(struct products *products, size_t n) {
    uint32_t n_blocks = 0;

    for (size_t i = 0; i < n; i++) {
        products->each[i].first_block = products->first_blocks[i] = n_blocks;
        n_blocks += DIV_ROUND_UP(products->each[i].rows, products->each[i].block_rows);
    }
    return n_blocks;
}

static uint32_t assign_blocks(struct products *products, size_t n, uint32_t block_rows) {
    for (size_t i = 0; i < n; i++)
        products->each[i].block_rows = block_rows;
    return number_blocks(products, n);
}

static uint64_t total_bytes_of(const struct products *products, size_t n) {
    uint64_t total_bytes = 0;

    for (size_t i = 0; i < n; i++)
        total_bytes += products->each[i].expert_bytes;
    return total_bytes;
}

/* Gives each processor one block, and every block about as many bytes to read. */
static void multiply_vectors(const struct multiplication *m, struct products products, size_t n) {
    uint32_t token_slots = m->n_slots / m->n_tokens;
    uint32_t n_mixed = m->mix_weights ? token_slots : 1;
    uint64_t n_wanted = m->launcher->n_processors / (m->n_slots / n_mixed);
    uint64_t total_bytes = total_bytes_of(&products, n);

    for (size_t i = 0; i < n; i++) {
        struct product *product = &products.each[i];
        uint32_t n_chunks = DIV_ROUND_UP(m->input.columns, MATVEC_STEP_COLUMNS(product->type));
        /* A set is the rows of the output that a wave takes together. */
        uint32_t step_rows = MATVEC_STEP_ROWS / (product->up ? 2 : 1);
        uint32_t n_sets = DIV_ROUND_UP(product->rows, step_rows);
        uint32_t sets_max =
            MIN(MATVEC_STEPS_MAX / (n_chunks * n_mixed), MATVEC_THREADS / MATVEC_STEP_ROWS);
        uint32_t share = (uint32_t)MAX(n_wanted * product->expert_bytes / total_bytes, 1);

        share = ROUND_UP(DIV_ROUND_UP(n_sets, sets_max), share);
        product->chunks = DIVISOR_OF(n_chunks);
        product->block_rows = step_rows * DIV_ROUND_UP(n_sets, share);
    }

    uint32_t n_blocks = number_blocks(&products, n);
    const struct matvec_arguments arguments = {
        .first = first_weights_of(&products.each[0]),
        .input = m->input,
        .token_values = token_slots / m->slots_per_input * m->input.columns,
        .slot_values = m->slots_per_input == 1 ? m->input.columns : 0,
        .token_slots = token_slots,
        .n_mixed = DIVISOR_OF(n_mixed),
        .mixed_waves = MATVEC_THREADS / WAVE_SIZE / n_mixed,
        .experts = m->route.n_experts ? NULL : m->experts,
        .mix_weights = m->mix_weights,
        .route = m->route,
        .router = m->router,
        .products = products,
    };
    launch_kernel(m->launcher, kernel_for_types(m, KERNEL_MATVEC, &products, n), n_blocks,
                  token_slots / n_mixed, m->n_tokens, &arguments);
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

static uint32_t run_slots_of(enum kernel kernel) {
    switch (kernel) {
    case KERNEL_MATMUL_FEW_8:
        return 8;
    case KERNEL_MATMUL_FEW_16:
        return 16;
    case KERNEL_MATMUL_FEW_32:
        return 32;
    default:
        return MATMUL_TILE;
    }
}

static void place_halves(struct multiplication *m) {
    m->halves = (struct half_rows){
        .values = scratch_of(m->launcher, SCRATCH_HALVES),
        .scales = scratch_of(m->launcher, SCRATCH_HALF_SCALES),
        .stride = ROUND_UP(m->input.columns, FEW_STEP),
        .interleaved = m->kernel != KERNEL_MATMUL,
    };
    m->n_runs = DIV_ROUND_UP(m->n_tokens, run_slots_of(m->kernel));
}

bool multiplication_take_halves(struct multiplication *m) {
    if (m->kernel == KERNEL_MATVEC || m->experts || m->input.norm ||
        m->input.columns % FEW_STEP != 0)
        return false;
    place_halves(m);
    return true;
}

static void prepare_halves(struct multiplication *m) {
    uint32_t run_slots = run_slots_of(m->kernel), n_list_blocks = 0;

    place_halves(m);
    if (m->experts) {
        m->lists.runs = scratch_of(m->launcher, SCRATCH_LIST_RUNS);
        m->lists.slots = scratch_of(m->launcher, SCRATCH_LIST_SLOTS);
        m->n_runs = count_runs(m->n_slots, m->n_experts, run_slots);
        n_list_blocks = DIV_ROUND_UP(m->n_experts, HALVES_THREADS / WAVE_SIZE);
    }

    const struct list_arguments list = {m->experts,   m->lists,  m->n_tokens, m->n_slots,
                                        m->n_experts, run_slots, m->n_runs};
    launch_kernel(m->launcher, KERNEL_TO_HALVES, n_list_blocks + m->n_slots / m->slots_per_input, 1,
                  1, &(struct halves_arguments){n_list_blocks, m->input, m->halves, list});
}

/* Makes the largest block as small in bytes as it can be, with no more blocks than the processors
 * should get. Returns the number of blocks. */
static uint32_t balance_blocks(const struct multiplication *m, struct products *products,
                               size_t n) {
    const uint32_t step = FEW_PASS_ROWS(true);
    uint32_t n_wanted = m->launcher->n_processors * (m->experts ? EXPERT_BLOCKS_PER_PROCESSOR : 1);
    struct product *each = products->each;
    uint32_t n_blocks;

    n_wanted = MAX(n_wanted / m->n_runs, (uint32_t)n);
    assert(n_wanted > 0);
    uint64_t mean_bytes = total_bytes_of(products, n) / n_wanted;
    for (size_t i = 0; i < n; i++)
        each[i].block_rows = step * (uint32_t)MAX(mean_bytes / each[i].row_bytes / step, 1);

    while ((n_blocks = number_blocks(products, n)) > n_wanted) {
        struct product *smallest = each;

        for (struct product *p = each + 1; p < each + n; p++)
            if ((uint64_t)(p->block_rows + step) * p->row_bytes <
                (uint64_t)(smallest->block_rows + step) * smallest->row_bytes)
                smallest = p;
        smallest->block_rows += step;
    }
    return n_blocks;
}

/* The size of a team with which a block is done soonest, if its rows make so many passes in all.
 * The costs are rough, in tenths of a round. */
static uint32_t choose_team_waves(const struct multiplication *m, uint32_t n_passes) {
    uint32_t n_waves = FEW_WAVES(run_slots_of(m->kernel)), best = 1, least = UINT32_MAX;

    for (uint32_t size = 1; size <= n_waves; size++) {
        uint32_t n_rounds = DIV_ROUND_UP(m->halves.stride / FEW_STEP, size);
        /* With one round, a wave keeps its inputs. */
        uint32_t pass_cost = (n_rounds == 1 ? 8 : 10 * n_rounds) + 1;
        uint32_t cost = DIV_ROUND_UP(n_passes, n_waves / size) * pass_cost;

        if (cost <= least) {
            least = cost;
            best = size;
        }
    }
    return best;
}

static void multiply_halves(struct multiplication *m, struct products products, size_t n) {
    bool paired = products.finish == FINISH_GATE_PAIR;
    uint32_t n_blocks, team_waves = 1;
    struct first_weights first = {0};

    if (!m->halves.values)
        prepare_halves(m);
    if (m->kernel == KERNEL_MATMUL) {
        n_blocks = assign_blocks(&products, n, MATMUL_BLOCK_ROWS(paired));
    } else {
        n_blocks = balance_blocks(m, &products, n);
        team_waves =
            choose_team_waves(m, DIV_ROUND_UP(products.each[0].block_rows, FEW_PASS_ROWS(paired)));
        if (!m->experts)
            first = first_weights_of(&products.each[0]);
    }
    launch_kernel(m->launcher, kernel_for_types(m, m->kernel, &products, n), m->n_runs, n_blocks, 1,
                  &(struct matmul_arguments){
                      first, m->halves, products, m->lists, m->input.columns, m->n_tokens,
                      FEW_WAVES(run_slots_of(m->kernel)) / team_waves, DIVISOR_OF(team_waves)});
}

void multiply(struct multiplication *m, const struct product *each, size_t n, enum finish finish) {
    static const enum kernel kernels[] = {KERNEL_MATVEC,        KERNEL_MATMUL_FLOATS,
                                          KERNEL_MATMUL_FEW_8,  KERNEL_MATMUL_FEW_16,
                                          KERNEL_MATMUL_FEW_32, KERNEL_MATMUL};

    for (size_t k = 0; k < ELEMENTSOF(kernels); k++) {
        struct products products = {
            .finish = finish, .curve = m->curve, .slots_per_input = DIVISOR_OF(m->slots_per_input)};
        size_t count = 0;

        for (size_t i = 0; i < n; i++)
            if (kernel_for_matrix(m, &each[i], n == 1) == kernels[k])
                products.each[count++] = each[i];
        if (count == 0)
            continue;
        for (size_t i = count; i < PRODUCTS_MAX; i++)
            products.first_blocks[i] = UINT32_MAX;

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
                 count_runs(n_slots, matrix->depth, run_slots_of(KERNEL_MATMUL_FEW_8)) *
                     sizeof(struct slot_run));
    scratch_need(sizes, SCRATCH_LIST_SLOTS, (uint64_t)matrix->depth * n_tokens * sizeof(uint32_t));
}
