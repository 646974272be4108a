#include "inference/gpu/launcher.h"

#include <assert.h>
#include <string.h>

#include "inference/gpu/repack.h"
#include "kernels/gpu/arguments.h"

static_assert(HEAD_SIZE_MAX <= ATTENTION_HEAD_SIZE_MAX, "a head must fit in a wave");
static_assert(EXPERTS_MAX <= ROUTE_THREADS && EXPERTS_USED_MAX <= WAVE_SIZE,
              "routing takes a thread for each expert");
static_assert(TOP_TOKENS_MAX <= SELECT_WANTED_MAX, "the best tokens must fit in shared memory");

static const struct {
    const char *name;
    unsigned n_threads;
} kernels[N_KERNELS] = {
    [KERNEL_START_BATCH] = {"start_batch", START_THREADS},
    [KERNEL_EMBED] = {"embed", EMBED_THREADS},
    [KERNEL_RMS_NORM] = {"rms_norm", NORM_THREADS},
    [KERNEL_MATVEC] = {"matvec", MATVEC_THREADS},
    [KERNEL_TO_HALVES] = {"to_halves", NORM_THREADS},
    [KERNEL_MATMUL] = {"matmul", MATMUL_THREADS},
    [KERNEL_ROUTE] = {"route", ROUTE_THREADS},
    [KERNEL_LIST_SLOTS] = {"list_slots", WAVE_SIZE},
    [KERNEL_MIX_EXPERTS] = {"mix_experts", MIX_THREADS},
    [KERNEL_ATTEND_WHOLE] = {"attend_whole", ATTENTION_THREADS},
    [KERNEL_ATTEND_SPLIT] = {"attend_split", ATTENTION_THREADS},
    [KERNEL_MERGE_SPLITS] = {"merge_splits", ATTENTION_THREADS},
    [KERNEL_ROTATE_BATCH] = {"rotate_batch", ATTENTION_THREADS},
    [KERNEL_ATTEND_BATCH_64] = {"attend_batch_64", ATTENTION_TILE_THREADS},
    [KERNEL_ATTEND_BATCH_128] = {"attend_batch_128", ATTENTION_TILE_THREADS},
    [KERNEL_SELECT_TOP] = {"select_top", SELECT_THREADS},
    [KERNEL_READ_MEMORY] = {"read_memory", READ_THREADS},
};

const char *kernel_name(enum kernel kernel) {
    return kernels[kernel].name;
}

int launcher_init(struct launcher *launcher, struct device *device, struct stream *stream,
                  const struct tensors *tensors, struct error *error) {
    const struct device_info *info = device_info(device);

    *launcher = (struct launcher){
        .stream = stream,
        .tensors = tensors,
        .n_processors = MAX(info->n_units, 1) * (info->kind == DEVICE_HIP ? 2 : 1),
    };
    for (size_t i = 0; i < N_KERNELS; i++) {
        int r = device_kernel_find(device, kernels[i].name, &launcher->kernels[i], error);
        if (r < 0)
            return r;
    }
    return 0;
}

void launch_kernel(struct launcher *launcher, enum kernel kernel, unsigned x, unsigned y,
                   unsigned z, const void *arguments) {
    launcher->launched |= 1U << kernel;
    stream_launch(launcher->stream, &launcher->kernels[kernel],
                  (struct launch_shape){x, y, z, kernels[kernel].n_threads}, arguments);
}

void launch_batch_start(struct launcher *launcher, const struct batch *batch) {
    struct start_arguments arguments = {
        .state = scratch_of(launcher, SCRATCH_BATCH),
        .batch.position = batch->position,
    };

    assert(batch->n_tokens <= BATCH_TOKENS_MAX);
    memcpy(arguments.batch.tokens, batch->tokens, batch->n_tokens * sizeof(*batch->tokens));
    launch_kernel(launcher, KERNEL_START_BATCH, 1, 1, 1, &arguments);
}

static void launch_embed(struct launcher *launcher, const struct op *op, uint32_t n_tokens) {
    const struct tensor *table = op->matrices[0];
    struct embed_arguments arguments = {
        .state = scratch_of(launcher, SCRATCH_BATCH),
        .table = address_of(launcher, table),
        .out = address_of(launcher, op->outputs[0]),
        .type = table->type,
        .columns = table->columns,
        .row_bytes = packed_row_bytes(table->type, table->columns),
    };

    launch_kernel(launcher, KERNEL_EMBED, n_tokens, 1, 1, &arguments);
}

static void launch_norm(struct launcher *launcher, const struct op *op, const float *input,
                        uint32_t n_tokens) {
    struct norm_arguments arguments = {
        .in = input,
        .weight = address_of(launcher, op->norm),
        .out = address_of(launcher, op->outputs[0]),
        .width = op->input->columns,
        .epsilon = op->epsilon,
    };

    launch_kernel(launcher, KERNEL_RMS_NORM, n_tokens, 1, 1, &arguments);
}

static struct attention_arguments attention_arguments(const struct launcher *launcher,
                                                      const struct op *op, uint32_t n_tokens) {
    const struct attention *attention = &op->attention;

    return (struct attention_arguments){
        .state = scratch_of(launcher, SCRATCH_BATCH),
        .queries = address_of(launcher, op->input),
        .keys = address_of(launcher, attention->keys),
        .values = address_of(launcher, attention->values),
        .query_norm = address_of(launcher, attention->query_norm),
        .key_norm = address_of(launcher, attention->key_norm),
        .rotations = address_of(launcher, attention->rotations),
        .key_cache = address_of(launcher, attention->key_cache),
        .value_cache = address_of(launcher, attention->value_cache),
        .out = address_of(launcher, op->outputs[0]),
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
        .epsilon = op->epsilon,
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

void launch_op(struct launcher *launcher, const struct op *op, const struct batch *batch,
               uint32_t input_row) {
    if (op->kind == OP_EMBED) {
        launch_embed(launcher, op, batch->n_tokens);
        return;
    }

    const float *input = launcher->tensors->on_device[op->input->index];
    input += (size_t)input_row * op->input->columns;
    if (op->kind == OP_ATTENTION)
        launch_attention(launcher, op, batch);
    else if (op->kind == OP_NORM)
        launch_norm(launcher, op, input, batch->n_tokens);
    else
        launch_product(launcher, op, input, batch->n_tokens);
}

void launch_select(struct launcher *launcher, const struct tensor *values, uint32_t n_wanted,
                   uint64_t *out) {
    uint64_t *spare = scratch_of(launcher, SCRATCH_KEYS);
    struct select_arguments pass = {
        .values = address_of(launcher, values),
        .n_inputs = values->columns,
        .n_wanted = n_wanted,
    };

    do {
        pass.n_blocks = DIV_ROUND_UP(pass.n_inputs, SELECT_SPAN);
        pass.out = pass.n_blocks == 1 ? out : spare;
        launch_kernel(launcher, KERNEL_SELECT_TOP, pass.n_blocks, 1, 1, &pass);

        pass.values = NULL;
        pass.keys = pass.out;
        pass.n_inputs = pass.n_blocks * n_wanted;
        spare += pass.n_inputs;
    } while (pass.n_blocks > 1);
}

void launch_read(struct launcher *launcher, const void *memory, uint64_t size_bytes) {
    struct read_arguments arguments = {
        .memory = memory,
        .n_pieces = size_bytes / 16,
        .sink = scratch_of(launcher, SCRATCH_BATCH),
        .n_blocks = 4 * launcher->n_processors,
    };

    launch_kernel(launcher, KERNEL_READ_MEMORY, arguments.n_blocks, 1, 1, &arguments);
}
