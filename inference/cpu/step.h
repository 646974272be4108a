/* What the CPU's operations work with: threads, kernels, scratch memory and addresses. */
#pragma once

#include "inference/cpu/pool.h"
#include "inference/program/backend.h"
#include "kernels/cpu/kernels.h"

struct cpu {
    struct pool *pool;
    const struct cpu_kernels *kernels;

    /* Scratch memory, with room for any of the program's operations on a full batch. */
    float *normed;
    char *rounded;   /* rows of struct rounded, with gaps between them */
    uint32_t *slots; /* see struct expert_share */
};

/* How many items each of those three arrays needs. */
struct cpu_scratch_counts {
    uint64_t normed, rounded_bytes, slots;
};

/* One operation on one batch. */
struct step {
    const struct cpu *cpu;
    const struct op *op;
    const struct batch *batch;
    void *const *addresses; /* by tensor.index, for every tensor that is not a weight */
};

/* A token's row of an F32 activation. */
static inline float *step_row(const struct step *step, const struct tensor *tensor, size_t token) {
    return (float *)step->addresses[tensor->index] + token * tensor->columns;
}

/* A token's row of an operation's input, before the norm. */
static inline const float *step_input(const struct step *step, const struct op_input *input,
                                      size_t token) {
    return step_row(step, input->rows, step->batch->first_input_row + token);
}

/* How the CPU runs one kind of operation: a row of the table in cpu.c. */
struct cpu_op {
    /* Optional. Raises the counts to what the operation needs for a batch of n_tokens. */
    void (*plan)(const struct op *op, uint32_t n_tokens, struct cpu_scratch_counts *counts);
    void (*run)(const struct step *step);
};

extern const struct cpu_op cpu_embed, cpu_norm, cpu_damp;     /* rows.c */
extern const struct cpu_op cpu_layer_norm, cpu_gelu;          /* encoder.c */
extern const struct cpu_op cpu_project, cpu_gated, cpu_route; /* matrix.c */
extern const struct cpu_op cpu_attention;                     /* attention.c */
extern const struct cpu_op cpu_delta;                         /* delta.c */
extern const struct cpu_op cpu_carry;                         /* carry.c */
extern const struct cpu_op cpu_add_norm, cpu_layer_input;     /* residual.c */

/* Returns 1 / sqrt(mean(values²) + epsilon). */
float rms_factor(const float *values, size_t n, float epsilon);
/* Normalises norm->columns values, as struct op_input describes. `out` may be `values`. */
void rms_norm(const float *values, const struct tensor *norm, float epsilon, float *out);
