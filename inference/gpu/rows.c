/* Launches the operations that work on each token's row alone. */
#include "inference/gpu/ops.h"
#include "inference/gpu/repack.h"
#include "kernels/gpu/arguments.h"

static bool supports_embed(const struct op *op, struct error *why_not) {
    return gpu_supports_matrix(op->embed.table, why_not);
}

static void launch_embed(struct launcher *launcher, const struct op *op,
                         const struct batch *batch) {
    const struct tensor *table = op->embed.table;
    struct embed_arguments arguments = {
        .state = scratch_of(launcher, SCRATCH_BATCH),
        .table = address_of(launcher, table),
        .out = address_of(launcher, op->embed.output),
        .type = table->type,
        .by_position = op->embed.by_position,
        .columns = table->columns,
        .row_bytes = packed_row_bytes(table->type, table->columns),
        .scale = op->embed.scale ?: 1,
    };

    launch_kernel(launcher, KERNEL_EMBED, batch->n_tokens, 1, 1, &arguments);
}

static void launch_norm(struct launcher *launcher, const struct op *op, const struct batch *batch) {
    const struct op_input *input = &op->norm.input;
    struct norm_arguments arguments = {
        .in = input_address(launcher, input, batch),
        .weight = address_of(launcher, input->norm),
        .out = address_of(launcher, op->norm.output),
        .width = input->rows->columns,
        .epsilon = input->epsilon,
    };

    launch_kernel(launcher, KERNEL_RMS_NORM, batch->n_tokens, 1, 1, &arguments);
}

static void launch_damp(struct launcher *launcher, const struct op *op, const struct batch *batch) {
    const struct damp_op *damp = &op->damp;
    struct damp_arguments arguments = {
        .in = input_address(launcher, &damp->input, batch),
        .norm = address_of(launcher, damp->input.norm),
        .weights = address_of(launcher, damp->weights),
        .out = address_of(launcher, damp->output),
        .type = damp->weights->type,
        .columns = damp->weights->columns,
        .width = damp->output->columns,
        .epsilon = damp->input.epsilon,
    };

    launch_kernel(launcher, KERNEL_DAMP, batch->n_tokens, 1, 1, &arguments);
}

const struct gpu_op gpu_embed = {.supports = supports_embed, .launch = launch_embed};
const struct gpu_op gpu_norm = {.launch = launch_norm};
const struct gpu_op gpu_damp = {.launch = launch_damp};
