#include "inference/gpu/launcher.h"

#include <assert.h>
#include <string.h>

#include "kernels/gpu/arguments.h"

static_assert(N_KERNELS <= 64, "launcher.launched has a bit for each kernel");
static_assert(TOP_TOKENS_MAX <= SELECT_WANTED_MAX, "the best tokens must fit in shared memory");

static const struct {
    const char *name;
    unsigned n_threads;
} kernels[N_KERNELS] = {
    [KERNEL_START_BATCH] = {"start_batch", START_THREADS},
    [KERNEL_EMBED] = {"embed", EMBED_THREADS},
    [KERNEL_RMS_NORM] = {"rms_norm", NORM_THREADS},
    [KERNEL_DAMP] = {"damp", DAMP_THREADS},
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
                  struct error *error) {
    const struct device_info *info = device_info(device);

    *launcher = (struct launcher){
        .stream = stream,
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
    launcher->launched |= kernel_bit(kernel);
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

void launch_select_plan(const struct tensor *values, struct scratch_sizes *sizes) {
    /* Each pass leaves at most half as many keys as the one before, so all the passes fit in twice
     * the room of the first. */
    uint64_t n_blocks = DIV_ROUND_UP(values->columns, SELECT_SPAN);

    scratch_need(sizes, SCRATCH_KEYS, 2 * n_blocks * SELECT_WANTED_MAX * sizeof(uint64_t));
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
