/* Qwen3-Next and Qwen3-Coder-Next. */
#include "inference/arch/arch.h"
#include "inference/arch/hybrid.h"
#include "inference/arch/layers.h"

static void describe_layer(struct builder *builder) {
    layer_hybrid_mixer(builder, HEADS_GROUPED);
    layer_experts(builder, HYBRID_FEED_FORWARD_NORM);
}

const struct architecture architecture_qwen3next = {
    .name = "qwen3next",
    .describe_layer = describe_layer,
    .own_keys = {hybrid_implemented_keys, hybrid_read_keys},
};
