/* Launches the operations with which Gemma 4 joins its parts: add_norm and layer_input. */
#include "inference/gpu/ops.h"
#include "kernels/gpu/arguments.h"

static bool supports_add_norm(const struct op *op, struct error *why_not) {
    uint32_t width = op->add_norm.residual->columns;

    if (width % 4 == 0 && width <= ADD_NORM_WIDTH_MAX)
        return true;
    error_format(why_not, 0, "add_norm will run on the CPU: its kernel takes no rows of %u values",
                 width);
    return false;
}

static void launch_add_norm(struct launcher *launcher, const struct op *op,
                            const struct batch *batch) {
    const struct add_norm_op *add = &op->add_norm;
    struct add_norm_arguments arguments = {
        .terms = {address_of(launcher, add->terms[0]), address_of(launcher, add->terms[1])},
        .term_norms = {address_of(launcher, add->term_norms[0]),
                       address_of(launcher, add->term_norms[1])},
        .norm = address_of(launcher, add->norm),
        .scale = address_of(launcher, add->scale),
        .residual = address_of(launcher, add->residual),
        .width = add->residual->columns,
        .epsilon = add->epsilon,
    };

    launch_kernel(launcher, KERNEL_ADD_NORM, batch->n_tokens, 1, 1, &arguments);
}

static void launch_layer_input(struct launcher *launcher, const struct op *op,
                               const struct batch *batch) {
    const struct layer_input_op *input = &op->layer_input;
    const struct gate_curve gelu = gate_curve_of(ACTIVATION_GELU);
    struct layer_input_arguments arguments = {
        .gates = address_of(launcher, input->gates),
        .projected = (const float *)address_of(launcher, input->projected) + input->first_column,
        .embedded = (const float *)address_of(launcher, input->embedded) + input->first_column,
        .norm = address_of(launcher, input->norm),
        .width = input->gates->columns,
        .stride = input->projected->columns,
        .epsilon = input->epsilon,
        .linear = gelu.linear,
        .cubic = gelu.cubic,
    };

    launch_kernel(launcher, KERNEL_LAYER_INPUT, batch->n_tokens, 1, 1, &arguments);
}

const struct gpu_op gpu_add_norm = {.supports = supports_add_norm, .launch = launch_add_norm};
const struct gpu_op gpu_layer_input = {.launch = launch_layer_input};
