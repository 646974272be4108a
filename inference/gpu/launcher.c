#include "inference/gpu/launcher.h"

#include <assert.h>
#include <string.h>

#include "kernels/gpu/arguments.h"
#include "kernels/gpu/carry-arguments.h"
#include "kernels/gpu/delta-arguments.h"

static_assert(N_KERNELS <= 64, "launcher.launched has a bit for each kernel");
static_assert(BATCH_SPANS_MAX <= START_SPANS_MAX, "one launch must take all of a batch");
static_assert(TOP_TOKENS_MAX <= SELECT_WANTED_MAX, "the best tokens must fit in shared memory");

static const struct {
    const char *name;
    unsigned n_threads;
} kernels[N_KERNELS] = {
    [KERNEL_START_BATCH] = {"start_batch", START_THREADS},
    [KERNEL_STORE_WORDS] = {"store_words", STORE_THREADS},
    [KERNEL_EMBED] = {"embed", EMBED_THREADS},
    [KERNEL_RMS_NORM] = {"rms_norm", NORM_THREADS},
    [KERNEL_ADD_NORM] = {"add_norm", ADD_NORM_THREADS},
    [KERNEL_LAYER_INPUT] = {"layer_input", LAYER_INPUT_THREADS},
    [KERNEL_DAMP] = {"damp", DAMP_THREADS},
    [KERNEL_LAYER_NORM] = {"layer_norm", WAVE_SIZE},
    [KERNEL_EXACT_GELU] = {"exact_gelu", GELU_THREADS},
    [KERNEL_MATVEC] = {"matvec", MATVEC_THREADS},
    [KERNEL_MATVEC_COMMON] = {"matvec_common", MATVEC_THREADS},
    [KERNEL_TO_HALVES] = {"to_halves", HALVES_THREADS},
    [KERNEL_MATMUL] = {"matmul", MATMUL_THREADS},
    [KERNEL_MATMUL_FEW_8] = {"matmul_few_8", FEW_THREADS(8)},
    [KERNEL_MATMUL_FEW_8_DENSE] = {"matmul_few_8_dense", FEW_THREADS(8)},
    [KERNEL_MATMUL_FEW_8_EXPERTS] = {"matmul_few_8_experts", FEW_THREADS(8)},
    [KERNEL_MATMUL_FEW_16] = {"matmul_few_16", FEW_THREADS(16)},
    [KERNEL_MATMUL_FEW_32] = {"matmul_few_32", FEW_THREADS(32)},
    [KERNEL_MATVEC_FLOATS] = {"matvec_floats", FLOATS_THREADS},
    [KERNEL_MATMUL_FLOATS] = {"matmul_floats", FLOATS_THREADS},
    [KERNEL_ROUTE] = {"route", WAVE_SIZE},
    [KERNEL_MIX_EXPERTS] = {"mix_experts", MIX_THREADS},
    [KERNEL_ATTEND_WHOLE_128] = {"attend_whole_128", ATTENTION_THREADS},
    [KERNEL_ATTEND_WHOLE_256] = {"attend_whole_256", ATTENTION_THREADS},
    [KERNEL_ATTEND_SPLIT] = {"attend_split", ATTENTION_THREADS},
    [KERNEL_ATTEND_SPLIT_512] = {"attend_split_512", ATTENTION_THREADS},
    [KERNEL_MERGE_SPLITS] = {"merge_splits", ATTENTION_THREADS},
    [KERNEL_ROTATE_BATCH] = {"rotate_batch", ATTENTION_THREADS},
    [KERNEL_ATTEND_SPAN_64] = {"attend_span_64", ATTENTION_THREADS},
    [KERNEL_ATTEND_SPAN_128] = {"attend_span_128", ATTENTION_THREADS},
    [KERNEL_ATTEND_SPAN_256] = {"attend_span_256", ATTENTION_THREADS},
    [KERNEL_ATTEND_SPAN_512] = {"attend_span_512", ATTENTION_THREADS},
    [KERNEL_SELECT_TOP] = {"select_top", SELECT_THREADS},
    [KERNEL_READ_MEMORY] = {"read_memory", READ_THREADS},
    [KERNEL_CARRY] = {"carry", CARRY_THREADS},
    [KERNEL_DELTA_STEP] = {"delta_step", DELTA_STEP_THREADS},
    [KERNEL_DELTA_PREPARE] = {"delta_prepare", DELTA_PREPARE_THREADS},
    [KERNEL_DELTA_SCAN] = {"delta_scan", DELTA_SCAN_THREADS},
    [KERNEL_DELTA_FINISH] = {"delta_finish", DELTA_FINISH_THREADS},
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

/* Sends the parts of a span's page table that differ from what the device has. */
static void update_page_table(struct launcher *launcher, const struct batch_span *span,
                              enum store store) {
    uint32_t *table = page_table_of(launcher, span->slot, store);
    uint32_t *known = launcher->page_tables + (table - page_table_of(launcher, 0, 0));
    uint32_t n_pages = DIV_ROUND_UP(span->position + span->n_tokens, PAGE_TOKENS);

    for (uint32_t first = 0; first < n_pages; first++) {
        if (known[first] == span_page(span, store, first))
            continue;

        struct store_arguments arguments = {
            table + first, MIN(n_pages - first, STORE_THREADS), {0}};
        for (uint32_t i = 0; i < arguments.n_words; i++)
            arguments.words[i] = known[first + i] = span_page(span, store, first + i);
        launch_kernel(launcher, KERNEL_STORE_WORDS, 1, 1, 1, &arguments);
    }
}

void launch_batch_start(struct launcher *launcher, const struct batch *batch) {
    struct start_arguments arguments = {
        .state = scratch_of(launcher, SCRATCH_BATCH),
        .n_spans = batch->n_spans,
    };

    assert(batch->n_tokens <= BATCH_TOKENS_MAX);
    for (size_t i = 0; i < batch->n_spans; i++) {
        const struct batch_span *span = &batch->spans[i];

        arguments.spans[i] =
            (struct span_state){span->first_row, span->n_tokens, span->position, span->slot};
        update_page_table(launcher, span, STORE_PAGES);
        if (span->pages[STORE_WINDOW_PAGES])
            update_page_table(launcher, span, STORE_WINDOW_PAGES);
    }
    for (; arguments.first_row < batch->n_tokens; arguments.first_row += START_THREADS) {
        memcpy(arguments.tokens, batch->tokens + arguments.first_row,
               MIN(batch->n_tokens - arguments.first_row, START_THREADS) * sizeof(*batch->tokens));
        launch_kernel(launcher, KERNEL_START_BATCH, 1, 1, 1, &arguments);
    }
}

void launch_select_plan(const struct tensor *values, struct scratch_sizes *sizes) {
    /* Each pass leaves at most half as many keys as the one before, so all the passes fit in twice
     * the room of the first. */
    uint64_t n_blocks = (uint64_t)values->rows * DIV_ROUND_UP(values->columns, SELECT_SPAN);

    scratch_need(sizes, SCRATCH_KEYS, 2 * n_blocks * SELECT_WANTED_MAX * sizeof(uint64_t));
}

void launch_select(struct launcher *launcher, const struct tensor *values, uint32_t n_rows,
                   uint32_t n_wanted, uint64_t *out) {
    uint64_t *spare = scratch_of(launcher, SCRATCH_KEYS);
    struct select_arguments pass = {
        .values = address_of(launcher, values),
        .n_inputs = values->columns,
        .n_wanted = n_wanted,
    };

    do {
        pass.n_blocks = DIV_ROUND_UP(pass.n_inputs, SELECT_SPAN);
        pass.out = pass.n_blocks == 1 ? out : spare;
        launch_kernel(launcher, KERNEL_SELECT_TOP, pass.n_blocks, n_rows, 1, &pass);

        pass.values = NULL;
        pass.keys = pass.out;
        pass.n_inputs = pass.n_blocks * n_wanted;
        spare += (size_t)n_rows * pass.n_inputs;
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
