/* The table of the operations that have GPU kernels. Any other operation runs on the CPU. */
#pragma once

#include "inference/gpu/launcher.h"

/* The most operations that launch_together() takes. */
#define OPS_TOGETHER_MAX 3

/* How the GPU runs one kind of operation. */
struct gpu_op {
    /* Optional. Returns false if the kernels cannot take this operation's shapes, and then writes
     * the warning for the user to `why_not`, which may be NULL. */
    bool (*supports)(const struct op *op, struct error *why_not);
    /* Optional. Raises the sizes to what the operation needs for a batch of n_tokens. */
    void (*plan)(const struct op *op, uint32_t n_tokens, struct scratch_sizes *sizes);
    /* Queues the kernels. The launches for a small batch are recorded and replayed, so they may
     * depend on the lengths of its spans and on batch_is_deep(), but not on positions or slots. */
    void (*launch)(struct launcher *launcher, const struct op *op, const struct batch *batch);
    /* Optional. Queues ops[0] and some that follow it in fewer launches than they would take apart.
     * Returns how many it has queued, which may be none. There are at least two, all with kernels.
     */
    size_t (*launch_together)(struct launcher *launcher, const struct op *ops, size_t n_ops,
                              const struct batch *batch);
};

/* Returns NULL if the table has no row for this kind. */
const struct gpu_op *gpu_op_find(enum op_kind kind);

extern const struct gpu_op gpu_embed, gpu_norm, gpu_damp;     /* rows.c */
extern const struct gpu_op gpu_layer_norm, gpu_gelu;          /* encoder.c */
extern const struct gpu_op gpu_project, gpu_gated, gpu_route; /* matrix.c */
extern const struct gpu_op gpu_attention;                     /* attention.c */
extern const struct gpu_op gpu_delta;                         /* delta.c */
extern const struct gpu_op gpu_carry;                         /* carry.c */
extern const struct gpu_op gpu_add_norm, gpu_layer_input;     /* residual.c */

/* A supports() function for one matrix. */
bool gpu_supports_matrix(const struct tensor *matrix, struct error *why_not);
