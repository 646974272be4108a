/* Launches the operations that only encoders such as BERT have. */
#include "inference/gpu/ops.h"
#include "kernels/gpu/arguments.h"

static void launch_layer_norm(struct launcher *launcher, const struct op *op,
                              const struct batch *batch) {
    const struct layer_norm_op *norm = &op->layer_norm;
    struct layer_norm_arguments arguments = {
        .in = address_of(launcher, norm->input),
        .addend = address_of(launcher, norm->addend),
        .offset = address_of(launcher, norm->offset),
        .weights = address_of(launcher, norm->weights),
        .bias = address_of(launcher, norm->bias),
        .out = address_of(launcher, norm->output),
        .width = norm->output->columns,
        .epsilon = norm->epsilon,
    };

    launch_kernel(launcher, KERNEL_LAYER_NORM, batch->n_tokens, 1, 1, &arguments);
}

static void launch_gelu(struct launcher *launcher, const struct op *op, const struct batch *batch) {
    struct gelu_arguments arguments = {address_of(launcher, op->gelu.rows), op->gelu.rows->columns};

    launch_kernel(launcher, KERNEL_EXACT_GELU, batch->n_tokens, 1, 1, &arguments);
}

const struct gpu_op gpu_layer_norm = {.launch = launch_layer_norm};
const struct gpu_op gpu_gelu = {.launch = launch_gelu};
