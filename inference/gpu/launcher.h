/* Launches kernels on a stream. Every launch is only queued, and a failure is reported by the next
 * wait for the stream. */
#pragma once

#include "inference/device/memory.h"
#include "inference/device/stream.h"
#include "inference/gpu/scratch.h"
#include "inference/program/backend.h"

enum kernel {
    KERNEL_START_BATCH,
    KERNEL_STORE_WORDS,
    KERNEL_EMBED,
    KERNEL_RMS_NORM,
    KERNEL_ADD_NORM,
    KERNEL_LAYER_INPUT,
    KERNEL_DAMP,
    KERNEL_LAYER_NORM,
    KERNEL_EXACT_GELU,
    KERNEL_MATVEC,
    KERNEL_MATVEC_COMMON,
    KERNEL_TO_HALVES,
    KERNEL_MATMUL,
    KERNEL_MATMUL_FEW_8,
    KERNEL_MATMUL_FEW_8_DENSE,
    KERNEL_MATMUL_FEW_8_EXPERTS,
    KERNEL_MATMUL_FEW_16,
    KERNEL_MATMUL_FEW_32,
    KERNEL_MATVEC_FLOATS,
    KERNEL_MATMUL_FLOATS,
    KERNEL_ROUTE,
    KERNEL_MIX_EXPERTS,
    KERNEL_ATTEND_WHOLE_128,
    KERNEL_ATTEND_WHOLE_256,
    KERNEL_ATTEND_SPLIT,
    KERNEL_ATTEND_SPLIT_512,
    KERNEL_MERGE_SPLITS,
    KERNEL_ROTATE_BATCH,
    KERNEL_ATTEND_SPAN_64,
    KERNEL_ATTEND_SPAN_128,
    KERNEL_ATTEND_SPAN_256,
    KERNEL_ATTEND_SPAN_512,
    KERNEL_SELECT_TOP,
    KERNEL_READ_MEMORY,
    KERNEL_CARRY,
    KERNEL_DELTA_STEP,
    KERNEL_DELTA_PREPARE,
    KERNEL_DELTA_SCAN,
    KERNEL_DELTA_FINISH,
    N_KERNELS,
};

const char *kernel_name(enum kernel kernel);

static inline uint64_t kernel_bit(enum kernel kernel) {
    return UINT64_C(1) << kernel;
}

struct launcher {
    struct stream *stream;
    struct device_kernel kernels[N_KERNELS];
    unsigned n_processors;     /* how many large blocks the device runs at once */
    unsigned n_summed_routers; /* in this runner_run(): see batch_state.router_sums */
    uint64_t launched;         /* the kernel_bit() of each kernel launched so far */

    /* The caller sets these before the first launch, and keeps what they point to. */
    void *const *addresses;              /* on the device, by tensor.index */
    const struct device_buffer *scratch; /* by enum scratch */
    uint32_t table_pages;                /* the length of one page table */
    uint32_t *page_tables;               /* a copy on the host of SCRATCH_PAGE_TABLES */
};

/* Finds the kernels. The caller keeps the stream. */
int launcher_init(struct launcher *launcher, struct device *device, struct stream *stream,
                  struct error *error);

/* Launches a grid of x by y by z blocks. */
void launch_kernel(struct launcher *launcher, enum kernel kernel, unsigned x, unsigned y,
                   unsigned z, const void *arguments);

/* Returns NULL for an operand that is NULL. */
static inline void *address_of(const struct launcher *launcher, const struct tensor *tensor) {
    return tensor ? launcher->addresses[tensor->index] : NULL;
}

/* The row of an operation's input that belongs to the batch's first token. */
static inline const float *input_address(const struct launcher *launcher,
                                         const struct op_input *input, const struct batch *batch) {
    const float *rows = launcher->addresses[input->rows->index];

    return rows + (size_t)batch->first_input_row * input->rows->columns;
}

static inline void *scratch_of(const struct launcher *launcher, enum scratch which) {
    return launcher->scratch[which].data;
}

/* The page table on the device for one slot in one paged store. */
static inline uint32_t *page_table_of(const struct launcher *launcher, size_t slot, size_t store) {
    return (uint32_t *)scratch_of(launcher, SCRATCH_PAGE_TABLES) +
           (slot * N_PAGED_STORES + store) * launcher->table_pages;
}

/* From about this position on, attention for one token is faster if it splits the cache among many
 * blocks, although merging their results takes a second launch. */
#define DEEP_POSITION 384

/* A batch's launches depend on its positions in no other way than this. So two recorded graphs
 * serve for all the batches of one shape. */
static inline bool batch_is_deep(const struct batch *batch) {
    for (size_t i = 0; i < batch->n_spans; i++)
        if (batch->spans[i].position >= DEEP_POSITION)
            return true;
    return false;
}

/* Stores the batch's tokens, spans and pages on the device. It must come before the operations. */
void launch_batch_start(struct launcher *launcher, const struct batch *batch);

/* Writes the keys (see struct select_arguments) of each row's highest values to `out`, best first.
 */
void launch_select(struct launcher *launcher, const struct tensor *values, uint32_t n_rows,
                   uint32_t n_wanted, uint64_t *out);
/* Raises the sizes to what launch_select() needs. */
void launch_select_plan(const struct tensor *values, struct scratch_sizes *sizes);

/* Reads the memory once, to measure bandwidth. */
void launch_read(struct launcher *launcher, const void *memory, uint64_t size_bytes);
