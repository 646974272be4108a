/* Which of a program's operations run on the GPU, and what memory that takes. Needs no device. */
#pragma once

#include "common/error.h"
#include "inference/program/program.h"

struct gpu_settings {
    unsigned cpu_kinds; /* a bit for each enum op_kind whose kernels are switched off */
    bool no_graphs, trace;
};

#define ALL_OP_KINDS ((1U << N_OP_KINDS) - 1)

/* From $BERTH_CPU_OPS, $BERTH_GPU_GRAPHS and $BERTH_TRACE_OPS. */
int gpu_settings_read(struct gpu_settings *ret, struct error *error);

/* The program's operations, followed by to_logits and to_hidden; NULL after the last. */
const struct op *program_op_at(const struct program *program, size_t index);

/* Why there is no kernel for it, or NULL if there is one. */
const char *op_lacks_kernel(const struct op *op);
bool op_runs_on_gpu(const struct op *op, const struct gpu_settings *settings);

/* How many rows of output a matrix product makes from each token: one, or one for each expert. */
static inline uint32_t op_slots_per_token(const struct op *op) {
    return op->experts ? op->experts->columns : 1;
}

enum tensor_home {
    HOME_NONE,     /* a weight that no kernel reads */
    HOME_HOST,     /* state that no kernel touches */
    HOME_RESIDENT, /* weights and state, which share one buffer */
    HOME_PRIVATE,  /* an activation that only kernels touch: the host need not reach it */
    HOME_SHARED,   /* an activation that the host touches too */
};

struct tensor_plan {
    enum tensor_home home;
    bool packed;           /* a matrix, in the layout of kernels/gpu/layout.h */
    uint64_t bytes;        /* at its home */
    uint64_t offset_bytes; /* in the resident buffer */
};

/* What the kernels of one operation pass to one another. */
enum scratch {
    SCRATCH_BATCH,        /* struct batch_state */
    SCRATCH_HALVES,       /* struct half_rows */
    SCRATCH_HALF_SCALES,  /* likewise */
    SCRATCH_PRODUCT,      /* a router's scores, or the experts' outputs before they are mixed */
    SCRATCH_LIST_COUNTS,  /* struct expert_lists */
    SCRATCH_LIST_SLOTS,   /* likewise */
    SCRATCH_SPLIT_VALUES, /* struct attention_arguments */
    SCRATCH_SPLIT_STATES, /* likewise */
    SCRATCH_KEYS,         /* select_top's passes before its last */
    N_SCRATCH,
};

struct plan {
    struct tensor_plan *tensors; /* by tensor.index */
    uint64_t resident_bytes;
    uint64_t weight_bytes; /* the weights open the resident buffer */
    uint64_t scratch_bytes[N_SCRATCH];
    bool uses_gpu, uses_cpu;
};

/* Returns 0 or -ENOMEM. */
int plan_make(const struct program *program, const struct gpu_settings *settings, struct plan *ret);
void plan_done(struct plan *plan);

/* With BERTH_TRACE_OPS, a line for each kind of operation; else only for what lacks a kernel. */
void plan_report(const struct program *program, const struct gpu_settings *settings, bool unified);
