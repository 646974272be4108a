/* Launches gated DeltaNet: one kernel for all spans, and three more for each long one. */
#include "inference/gpu/ops.h"
#include "kernels/gpu/delta-arguments.h"

static void plan_delta(const struct op *op, uint32_t n_tokens, struct scratch_sizes *sizes) {
    scratch_need(sizes, SCRATCH_DELTA_TERMS,
                 (uint64_t)DIV_ROUND_UP(n_tokens, DELTA_CHUNK_TOKENS) * op->delta.n_value_heads *
                     sizeof(struct delta_terms));
}

static struct delta_arguments delta_arguments(const struct launcher *launcher,
                                              const struct delta_op *op) {
    struct delta_arguments arguments = {
        .state = scratch_of(launcher, SCRATCH_BATCH),
        .convolution = address_of(launcher, op->convolution),
        .decay_rates = address_of(launcher, op->decay_rates),
        .alpha_biases = address_of(launcher, op->alpha_biases),
        .norm = address_of(launcher, op->norm),
        .matrices = address_of(launcher, op->matrices),
        .rings = address_of(launcher, op->rings),
        .out = address_of(launcher, op->output),
        .terms = scratch_of(launcher, SCRATCH_DELTA_TERMS),
        .n_key_heads = op->n_key_heads,
        .n_value_heads = op->n_value_heads,
        .n_sharers = op->n_value_heads / op->n_key_heads,
        .head_size = op->head_size,
        .interleaved = op->interleaved,
        .epsilon = op->epsilon,
    };

    for (size_t i = 0; i < N_DELTA_INPUTS; i++) {
        const struct head_columns *input = &op->inputs[i];

        arguments.inputs[i] =
            (struct delta_source){address_of(launcher, input->rows), input->rows->columns,
                                  input->first, input->key_head_step, input->sharer_step};
    }
    return arguments;
}

static void launch_delta(struct launcher *launcher, const struct op *op,
                         const struct batch *batch) {
    struct delta_arguments a = delta_arguments(launcher, &op->delta);

    launch_kernel(launcher, KERNEL_DELTA_STEP, a.n_value_heads, batch->n_spans, 1, &a);
    for (; a.span < batch->n_spans; a.span++) {
        uint32_t n_tokens = batch->spans[a.span].n_tokens;

        if (n_tokens <= DELTA_SHORT_SPAN_MAX)
            continue;
        launch_kernel(launcher, KERNEL_DELTA_PREPARE, a.n_value_heads,
                      DIV_ROUND_UP(n_tokens, DELTA_CHUNK_TOKENS), 1, &a);
        launch_kernel(launcher, KERNEL_DELTA_SCAN, DELTA_STRIPS(a.head_size), a.n_value_heads, 1,
                      &a);
        launch_kernel(launcher, KERNEL_DELTA_FINISH, a.n_value_heads,
                      DIV_ROUND_UP(n_tokens, DELTA_FINISH_THREADS / WAVE_SIZE), 1, &a);
    }
}

const struct gpu_op gpu_delta = {.plan = plan_delta, .launch = launch_delta};
