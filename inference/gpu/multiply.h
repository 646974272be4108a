/* Chooses the kernels for an operation's matrices by the size of the batch, and launches them. */
#pragma once

#include "inference/gpu/launcher.h"
#include "kernels/gpu/arguments.h"

/* One operation's input, which may serve several calls of multiply(). */
struct multiplication {
    struct launcher *launcher;
    struct product_input input;
    const int32_t *experts;
    uint32_t n_tokens, n_slots, n_experts, slots_per_input;
    enum kernel kernel; /* the one that suits the batch; a matrix may still need another */

    struct gate_curve curve;      /* the caller sets this for a gate */
    const float *mix_weights;     /* and this if multiplication_can_mix() */
    struct route_arguments route; /* and this if the kernel is matvec, to have it choose experts */
    struct next_router router;    /* or this, to have it add up scores */

    struct half_rows halves; /* these three are empty until a kernel needs them */
    struct expert_lists lists;
    uint32_t n_runs;
};

/* `slots_per_input` is how many slots share one row of the input. */
struct multiplication multiplication_start(struct launcher *launcher,
                                           const struct op_product *product,
                                           const struct batch *batch, uint32_t slots_per_input);

/* Whether the launch that multiplies by the experts can also sum each token's weighted results. */
bool multiplication_can_mix(const struct multiplication *m);

/* Lets the caller fill m->halves in place of a launch of to_halves. Returns false if the kernel
 * needs no halves, or if they would need a norm, padding or lists of experts. */
bool multiplication_take_halves(struct multiplication *m);

void multiply(struct multiplication *m, const struct product *each, size_t n, enum finish finish);

/* Raises the sizes to what multiply() needs for a batch of n_tokens, with so many input rows. */
void multiply_plan(const struct op_product *product, uint32_t n_tokens, uint64_t n_inputs,
                   struct scratch_sizes *sizes);
