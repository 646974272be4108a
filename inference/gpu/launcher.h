/* Turns operations into kernel launches. Everything here is queued, and reports as streams do. */
#pragma once

#include "inference/gpu/tensors.h"
#include "inference/program/backend.h"

enum kernel {
    KERNEL_START_BATCH,
    KERNEL_EMBED,
    KERNEL_RMS_NORM,
    KERNEL_MATVEC,
    KERNEL_TO_HALVES,
    KERNEL_MATMUL,
    KERNEL_ROUTE,
    KERNEL_LIST_SLOTS,
    KERNEL_MIX_EXPERTS,
    KERNEL_ATTEND_WHOLE,
    KERNEL_ATTEND_SPLIT,
    KERNEL_MERGE_SPLITS,
    KERNEL_ROTATE_BATCH,
    KERNEL_ATTEND_BATCH_64,
    KERNEL_ATTEND_BATCH_128,
    KERNEL_SELECT_TOP,
    KERNEL_READ_MEMORY,
    N_KERNELS,
};

const char *kernel_name(enum kernel kernel);

struct launcher {
    struct stream *stream;
    const struct tensors *tensors;
    struct device_kernel kernels[N_KERNELS];
    unsigned n_processors; /* each of which runs a large block at a time */
    unsigned launched;     /* a bit for each kernel that has been */
};

/* The stream and the tensors stay the caller's. */
int launcher_init(struct launcher *launcher, struct device *device, struct stream *stream,
                  const struct tensors *tensors, struct error *error);

/* From about here, reading the cache with few blocks costs more than a second launch does. */
#define DEEP_POSITION 384

/* Whether one token at this position splits its attention over the GPU. The launches for one token
 * depend on its position in no other way, so two graphs serve for all of decoding. */
static inline bool position_is_deep(uint32_t position) {
    return position >= DEEP_POSITION;
}

/* Must come before the batch's operations. */
void launch_batch_start(struct launcher *launcher, const struct batch *batch);
/* The input is read from `input_row` onwards. */
void launch_op(struct launcher *launcher, const struct op *op, const struct batch *batch,
               uint32_t input_row);
/* Writes the keys of the highest values to `out`, best first. */
void launch_select(struct launcher *launcher, const struct tensor *values, uint32_t n_wanted,
                   uint64_t *out);
void launch_read(struct launcher *launcher, const void *memory, uint64_t size_bytes);

/* For the files that launch_op() calls. */

void launch_kernel(struct launcher *launcher, enum kernel kernel, unsigned x, unsigned y,
                   unsigned z, const void *arguments);

static inline void *address_of(const struct launcher *launcher, const struct tensor *tensor) {
    return tensor ? launcher->tensors->on_device[tensor->index] : NULL;
}

static inline void *scratch_of(const struct launcher *launcher, enum scratch which) {
    return launcher->tensors->scratch[which].data;
}

/* OP_PROJECT, OP_GATED and OP_ROUTE. */
void launch_product(struct launcher *launcher, const struct op *op, const float *input,
                    uint32_t n_tokens);
