/* Launches the operation that makes a draft block's input. */
#include "inference/gpu/ops.h"
#include "kernels/gpu/carry-arguments.h"

static void launch_carry(struct launcher *launcher, const struct op *op,
                         const struct batch *batch) {
    const struct carry_op *carry = &op->carry;
    struct carry_arguments arguments = {
        .state = scratch_of(launcher, SCRATCH_BATCH),
        .embeddings = address_of(launcher, carry->embeddings),
        .hidden = address_of(launcher, carry->hidden),
        .embedding_norm = address_of(launcher, carry->embedding_norm),
        .hidden_norm = address_of(launcher, carry->hidden_norm),
        .ring = address_of(launcher, carry->ring),
        .out = address_of(launcher, carry->output),
        .width = carry->hidden->columns,
        .ring_length = carry->ring->rows,
        .epsilon = carry->epsilon,
    };

    launch_kernel(launcher, KERNEL_CARRY, batch->n_tokens, 1, 1, &arguments);
}

const struct gpu_op gpu_carry = {.launch = launch_carry};
