/* What the CPU's operations share. */
#pragma once

#include "inference/cpu/cpu.h"
#include "inference/cpu/pool.h"
#include "kernels/cpu/kernels.h"

struct cpu {
    struct pool *pool;
    const struct cpu_kernels *kernels;

    /* Scratch, with room for any of the program's operations on a full batch. */
    float *normed;
    struct rounded *rounded;
    uint32_t *products; /* see struct expert_share */
};

uint64_t cpu_scratch_bytes(const struct program *program);
/* malloc(), aligned to a cache line. */
void *cpu_allocate(size_t size_bytes);

/* One operation on one batch. */
struct step {
    const struct cpu *cpu;
    const struct op *op;
    const struct batch *batch;
    void *const *addresses;
};

/* A token's row of an F32 activation. */
static inline float *step_row(const struct step *step, const struct tensor *tensor, size_t token) {
    return (float *)step->addresses[tensor->index] + token * tensor->columns;
}

/* `out` may be `values`. */
void rms_norm(const float *values, const struct tensor *norm, float epsilon, float *out);

void cpu_project(const struct step *step);
void cpu_gated(const struct step *step);
void cpu_route(const struct step *step);
void cpu_attention(const struct step *step);
