/* Launches attention: with tiles for a long span, and token by token for the short ones. */
#include <assert.h>

#include "inference/gpu/matrix.h"
#include "inference/gpu/ops.h"
#include "kernels/gpu/arguments.h"

static_assert(HEAD_SIZE_MAX <= ATTENTION_HEAD_SIZE_MAX, "a head must fit in a wave");

/* The scratch buffers hold this many splits of each head, for all the rows of a launch together. */
#define SPLIT_ROWS_MAX 256

static void plan_attention(const struct op *op, _unused_ uint32_t n_tokens,
                           struct scratch_sizes *sizes) {
    uint64_t n_parts = (uint64_t)op->attention.n_heads * SPLIT_ROWS_MAX;

    scratch_need(sizes, SCRATCH_SPLIT_VALUES, n_parts * op->attention.head_size * sizeof(float));
    scratch_need(sizes, SCRATCH_SPLIT_STATES, n_parts * sizeof(struct softmax_state));
}

static struct head_rows head_rows_of(const struct launcher *launcher,
                                     const struct attention_op *attention,
                                     const struct tensor *rows, const struct tensor *norm,
                                     uint32_t n_rotated) {
    return (struct head_rows){
        .values = address_of(launcher, rows),
        .norm = address_of(launcher, norm),
        .row_values = rows ? rows->columns : 0,
        .head_values = attention->head_size,
        .normalized = norm != NULL,
        .n_rotated = n_rotated,
    };
}

static struct attention_arguments attention_arguments(const struct launcher *launcher,
                                                      const struct attention_op *attention) {
    const struct tensor *cache = attention->key_cache;
    struct attention_reach reach = attention_reach(attention);
    uint32_t n_rotated = attention->rotations ? attention->rotations->columns : 0;
    struct attention_arguments a = {
        .state = scratch_of(launcher, SCRATCH_BATCH),
        .pages = page_table_of(launcher, 0, cache->store),
        .heads =
            {
                head_rows_of(launcher, attention, attention->queries, attention->query_norm,
                             n_rotated),
                head_rows_of(launcher, attention, attention->keys, attention->key_norm, n_rotated),
                head_rows_of(launcher, attention, attention->values, NULL, 0),
            },
        .sinks = address_of(launcher, attention->sinks),
        .rotations = address_of(launcher, attention->rotations),
        .key_cache = address_of(launcher, cache),
        .value_cache = address_of(launcher, attention->value_cache),
        .out = address_of(launcher, attention->output),
        .split_values = scratch_of(launcher, SCRATCH_SPLIT_VALUES),
        .split_states = scratch_of(launcher, SCRATCH_SPLIT_STATES),
        .n_heads = attention->n_heads,
        .n_kv_heads = attention->n_kv_heads,
        .group_size = attention->n_heads / attention->n_kv_heads,
        .head_size = attention->head_size,
        .rotate_halves = attention->pairing == ROPE_HALVES,
        .gated = attention->gated,
        .byte_cache = cache->type == TENSOR_Q8_0,
        .head_page_bytes = (uint32_t)(PAGE_TOKENS * tensor_row_bytes(cache->type, cache->columns)),
        .slot_pages = N_PAGED_STORES * launcher->table_pages,
        .reach_back = reach.back,
        .reach_ahead = reach.ahead,
        .scale = attention->scale,
        .epsilon = attention->epsilon,
    };

    a.heads[HEAD_QUERY].head_values <<= attention->gated;
    a.heads[HEAD_VALUE].normalized = attention->normalizes_values;
    return a;
}

/* Into how many parts to split the positions, so that about n_wanted blocks run. */
static uint32_t count_splits(uint32_t n_wanted, uint32_t n_blocks, uint32_t n_rows) {
    return MAX(MIN(MIN(n_wanted / n_blocks, ATTENTION_SPLITS_MAX), SPLIT_ROWS_MAX / n_rows), 1);
}

static void merge(struct launcher *launcher, const struct attention_arguments *a, uint32_t n_rows) {
    if (a->n_splits > 1)
        launch_kernel(launcher, KERNEL_MERGE_SPLITS, a->n_heads, n_rows,
                      DIV_ROUND_UP(a->head_size, ATTENTION_THREADS), a);
}

static bool takes_whole_heads(const struct launcher *launcher, const struct attention_arguments *a,
                              uint32_t n_rows, bool deep) {
    return !deep && a->head_size <= 256 && n_rows * a->n_heads <= 2 * launcher->n_processors;
}

static void attend_rows(struct launcher *launcher, struct attention_arguments a, uint32_t n_rows,
                        bool deep) {
    unsigned n_sets = DIV_ROUND_UP(a.group_size, ATTENTION_SHARED_HEADS(a.head_size));
    bool large = a.head_size > 256;

    a.n_splits = 1;
    if (takes_whole_heads(launcher, &a, n_rows, deep)) {
        launch_kernel(launcher,
                      a.head_size <= 128 ? KERNEL_ATTEND_WHOLE_128 : KERNEL_ATTEND_WHOLE_256,
                      a.group_size, a.n_kv_heads, n_rows, &a);
        return;
    }
    /* Rows differ in length, so several of them get more, smaller blocks. */
    if (deep)
        a.n_splits = count_splits(launcher->n_processors * MIN(n_rows, 2),
                                  n_sets * a.n_kv_heads * n_rows, n_rows);
    launch_kernel(launcher, large ? KERNEL_ATTEND_SPLIT_512 : KERNEL_ATTEND_SPLIT, n_sets,
                  a.n_kv_heads, n_rows * a.n_splits, &a);
    merge(launcher, &a, n_rows);
}

static void attend_span(struct launcher *launcher, struct attention_arguments a, uint32_t n_rows,
                        bool deep) {
    enum kernel kernel = a.head_size <= 64    ? KERNEL_ATTEND_SPAN_64
                         : a.head_size <= 128 ? KERNEL_ATTEND_SPAN_128
                         : a.head_size <= 256 ? KERNEL_ATTEND_SPAN_256
                                              : KERNEL_ATTEND_SPAN_512;
    uint32_t n_blocks = DIV_ROUND_UP(n_rows * a.group_size, ATTENTION_TILE_QUERIES(a.head_size));

    a.n_splits = deep ? count_splits(launcher->n_processors, n_blocks * a.n_kv_heads, n_rows) : 1;
    launch_kernel(launcher, kernel, n_blocks, a.n_kv_heads, a.n_splits, &a);
    merge(launcher, &a, n_rows);
}

/* Leaves the arguments as those of an attention whose heads are all in place. */
static void rotate_batch(struct launcher *launcher, struct attention_arguments *a,
                         uint32_t n_rows) {
    launch_kernel(launcher, KERNEL_ROTATE_BATCH,
                  DIV_ROUND_UP(a->n_heads + 2 * a->n_kv_heads, ATTENTION_THREADS / WAVE_SIZE),
                  n_rows, 1, a);
    a->heads[HEAD_KEY].values = a->heads[HEAD_VALUE].values = NULL;
    a->heads[HEAD_QUERY].norm = NULL;
    a->heads[HEAD_QUERY].normalized = a->heads[HEAD_QUERY].n_rotated = 0;
}

static uint32_t longest_span(const struct batch *batch) {
    uint32_t n_tokens = 0;

    for (size_t i = 0; i < batch->n_spans; i++)
        n_tokens = MAX(n_tokens, batch->spans[i].n_tokens);
    return n_tokens;
}

static void attend(struct launcher *launcher, struct attention_arguments a,
                   const struct batch *batch) {
    bool deep = batch_is_deep(batch) && a.reach_back >= DEEP_POSITION;

    /* Tokens of one span read each other's keys. If they are more than a block can rotate for
     * itself, they must be in the cache first. */
    bool whole = takes_whole_heads(launcher, &a, batch->n_tokens, deep);
    if (longest_span(batch) > (whole ? ATTENTION_SHORT_SPAN_MAX : 1) || !a.out)
        rotate_batch(launcher, &a, batch->n_tokens);

    while (a.out && a.span < batch->n_spans) {
        uint32_t n_rows = 0;

        a.first_row = batch->spans[a.span].first_row;
        while (a.span < batch->n_spans && batch->spans[a.span].n_tokens <= ATTENTION_SHORT_SPAN_MAX)
            n_rows += batch->spans[a.span++].n_tokens;
        if (n_rows > 0) {
            attend_rows(launcher, a, n_rows, deep);
        } else {
            attend_span(launcher, a, batch->spans[a.span].n_tokens, deep);
            a.span++;
        }
    }
}

static void launch_attention(struct launcher *launcher, const struct op *op,
                             const struct batch *batch) {
    attend(launcher, attention_arguments(launcher, &op->attention), batch);
}

/* The kernels for short spans can write their output as halves too, which spares the projection
 * that follows its launch of to_halves. */
static size_t launch_attention_and_project(struct launcher *launcher, const struct op *op,
                                           _unused_ size_t n_ops, const struct batch *batch) {
    const struct op *next = op + 1;

    if (next->kind != OP_PROJECT || next->project.product.input.rows != op->attention.output ||
        longest_span(batch) > ATTENTION_SHORT_SPAN_MAX)
        return 0;

    struct attention_arguments a = attention_arguments(launcher, &op->attention);
    struct multiplication m = multiplication_start(launcher, &next->project.product, batch, 1);
    if (!multiplication_take_halves(&m))
        return 0;
    a.halves = m.halves;
    attend(launcher, a, batch);
    multiply_projection(&m, &next->project);
    return 2;
}

const struct gpu_op gpu_attention = {.plan = plan_attention,
                                     .launch = launch_attention,
                                     .launch_together = launch_attention_and_project};
