/* Qwen2 and Qwen2.5. */
#include "inference/arch/arch.h"
#include "inference/arch/layers.h"

static void describe_layer(struct builder *builder) {
    layer_attention(builder, (struct attention_style){.pairing = ROPE_HALVES});
    layer_feed_forward(builder, "ffn_norm.weight");
}

const struct architecture architecture_qwen2 = {"qwen2", describe_layer};
