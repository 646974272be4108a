/* The dense models of Qwen3.5 and its successors. */
#include "inference/arch/arch.h"
#include "inference/arch/hybrid.h"
#include "inference/arch/layers.h"

static void describe_layer(struct builder *builder) {
    layer_hybrid_mixer(builder, HEADS_INTERLEAVED);
    layer_feed_forward(builder, HYBRID_FEED_FORWARD_NORM);
}

const struct architecture architecture_qwen35 = {
    .name = "qwen35",
    .describe_layer = describe_layer,
    .own_keys = {hybrid_implemented_keys, hybrid_read_keys},
};
