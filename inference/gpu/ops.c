#include "inference/gpu/ops.h"

static const struct gpu_op *const gpu_ops[N_OP_KINDS] = {
    [OP_EMBED] = &gpu_embed,
    [OP_NORM] = &gpu_norm,
    [OP_PROJECT] = &gpu_project,
    [OP_GATED] = &gpu_gated,
    [OP_ATTENTION] = &gpu_attention,
    [OP_ROUTE] = &gpu_route,
    [OP_DAMP] = &gpu_damp,
    [OP_DELTA] = &gpu_delta,
    [OP_CARRY] = &gpu_carry,
    [OP_ADD_NORM] = &gpu_add_norm,
    [OP_LAYER_INPUT] = &gpu_layer_input,
    [OP_LAYER_NORM] = &gpu_layer_norm,
    [OP_GELU] = &gpu_gelu,
};

const struct gpu_op *gpu_op_find(enum op_kind kind) {
    return gpu_ops[kind];
}
