/* Qwen3's mixtures of experts. */
#include "inference/arch/arch.h"
#include "inference/arch/layers.h"

static void describe_layer(struct builder *builder) {
    layer_attention(builder, (struct attention_style){.pairing = ROPE_HALVES, .head_norms = true});
    layer_experts(builder, "ffn_norm.weight");
}

const struct architecture architecture_qwen3moe = {"qwen3moe", describe_layer};
