/* Launches attention, for one token or for a batch. */
#include <assert.h>

#include "inference/gpu/ops.h"
#include "kernels/gpu/arguments.h"

static_assert(HEAD_SIZE_MAX <= ATTENTION_HEAD_SIZE_MAX, "a head must fit in a wave");

static void plan_attention(const struct op *op, _unused_ uint32_t n_tokens,
                           struct scratch_sizes *sizes) {
    uint64_t n_parts = (uint64_t)op->attention.n_heads * ATTENTION_SPLITS_MAX;

    scratch_need(sizes, SCRATCH_SPLIT_VALUES, n_parts * op->attention.head_size * sizeof(float));
    scratch_need(sizes, SCRATCH_SPLIT_STATES, n_parts * sizeof(struct softmax_state));
}

static struct attention_arguments attention_arguments(const struct launcher *launcher,
                                                      const struct op *op, uint32_t n_tokens) {
    const struct attention_op *attention = &op->attention;

    return (struct attention_arguments){
        .state = scratch_of(launcher, SCRATCH_BATCH),
        .queries = address_of(launcher, attention->queries),
        .keys = address_of(launcher, attention->keys),
        .values = address_of(launcher, attention->values),
        .query_norm = address_of(launcher, attention->query_norm),
        .key_norm = address_of(launcher, attention->key_norm),
        .rotations = address_of(launcher, attention->rotations),
        .key_cache = address_of(launcher, attention->key_cache),
        .value_cache = address_of(launcher, attention->value_cache),
        .out = address_of(launcher, attention->output),
        .split_values = scratch_of(launcher, SCRATCH_SPLIT_VALUES),
        .split_states = scratch_of(launcher, SCRATCH_SPLIT_STATES),
        .n_heads = attention->n_heads,
        .n_kv_heads = attention->n_kv_heads,
        .group_size = attention->n_heads / attention->n_kv_heads,
        .head_size = attention->head_size,
        .n_rotated = attention->rotations->columns,
        .rotate_halves = attention->pairing == ROPE_HALVES,
        .context_length = attention->key_cache->rows,
        .n_tokens = n_tokens,
        .scale = attention->scale,
        .epsilon = attention->epsilon,
    };
}

static void attend_token(struct launcher *launcher, struct attention_arguments *a, bool deep) {
    if (!deep) {
        launch_kernel(launcher, KERNEL_ATTEND_WHOLE, a->group_size, a->n_kv_heads, 1, a);
        return;
    }

    unsigned n_sets = DIV_ROUND_UP(a->group_size, ATTENTION_SHARED_HEADS);
    unsigned n_splits = launcher->n_processors / (n_sets * a->n_kv_heads);

    a->n_splits = MIN(MAX(n_splits, 1), ATTENTION_SPLITS_MAX);
    launch_kernel(launcher, KERNEL_ATTEND_SPLIT, n_sets, a->n_kv_heads, a->n_splits, a);
    launch_kernel(launcher, KERNEL_MERGE_SPLITS, a->n_heads, 1, 1, a);
}

static void attend_batch(struct launcher *launcher, const struct attention_arguments *a) {
    launch_kernel(launcher, KERNEL_ROTATE_BATCH,
                  DIV_ROUND_UP(a->n_heads + 2 * a->n_kv_heads, ATTENTION_THREADS / WAVE_SIZE),
                  a->n_tokens, 1, a);
    launch_kernel(launcher, a->head_size <= 64 ? KERNEL_ATTEND_BATCH_64 : KERNEL_ATTEND_BATCH_128,
                  DIV_ROUND_UP(a->n_tokens * a->group_size, ATTENTION_TILE_QUERIES), a->n_kv_heads,
                  1, a);
}

static void launch_attention(struct launcher *launcher, const struct op *op,
                             const struct batch *batch) {
    struct attention_arguments arguments = attention_arguments(launcher, op, batch->n_tokens);

    if (batch->n_tokens > 1 && arguments.head_size <= 128) {
        attend_batch(launcher, &arguments);
        return;
    }
    /* A larger head's tiles do not fit in a wave's registers, so its batch goes token by token. */
    for (; arguments.token < batch->n_tokens; arguments.token++)
        attend_token(launcher, &arguments, position_is_deep(batch->position + arguments.token));
}

const struct gpu_op gpu_attention = {.plan = plan_attention, .launch = launch_attention};
