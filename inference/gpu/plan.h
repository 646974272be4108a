/* Decides which of a program's operations run on the GPU, and what memory that takes. Making a plan
 * needs no device, so estimates use it too. */
#pragma once

#include "common/error.h"
#include "inference/gpu/scratch.h"
#include "inference/program/program.h"

struct gpu_settings {
    bool on_cpu[N_OP_KINDS]; /* the kinds whose kernels the user has switched off */
    bool no_graphs, trace;
};

/* Reads $BERTH_CPU_OPS, $BERTH_GPU_GRAPHS and $BERTH_TRACE_OPS. */
int gpu_settings_read(struct gpu_settings *ret, struct error *error);

/* False if the operation's kind is switched off or has no kernels, or if they cannot take it. */
bool op_runs_on_gpu(const struct op *op, const struct gpu_settings *settings);

/* Where a tensor's memory is. That depends on whether kernels use it, the host does, or both. */
enum tensor_home {
    HOME_NONE,     /* a weight that no kernel reads */
    HOME_HOST,     /* state that no kernel uses */
    HOME_RESIDENT, /* weights, and state that only kernels use: all in one buffer */
    HOME_PRIVATE,  /* an activation that only kernels use */
    HOME_SHARED,   /* an activation that the host uses, or state that both use */
};

struct tensor_plan {
    bool used_by_kernels, used_by_host;
    enum tensor_home home;
    bool packed;           /* a matrix, in the layout of kernels/gpu/layout.h */
    uint64_t bytes;        /* at its home */
    uint64_t offset_bytes; /* in the resident buffer */
};

struct plan {
    struct tensor_plan *tensors; /* by tensor.index */
    uint64_t resident_bytes;
    uint64_t weight_bytes; /* the weights come first in the resident buffer */
    struct scratch_sizes scratch;
    bool uses_gpu, uses_cpu;
};

static inline uint64_t page_tables_bytes(const struct program *program) {
    return (uint64_t)program->n_slots * N_PAGED_STORES *
           DIV_ROUND_UP(program->context_length, PAGE_TOKENS) * sizeof(uint32_t);
}

/* Returns 0 or -ENOMEM. */
int plan_make(const struct program *program, const struct gpu_settings *settings, struct plan *ret);
void plan_done(struct plan *plan);

/* Warns once for each kind of operation that must run on the CPU. With BERTH_TRACE_OPS, also logs
 * where each kind runs. */
void plan_report(const struct program *program, const struct gpu_settings *settings, bool unified);
