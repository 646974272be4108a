/* Llama 1 to 3, Mistral, Mixtral and SmolLM. */
#include "inference/arch/arch.h"
#include "inference/arch/layers.h"

static void describe_layer(struct builder *builder) {
    layer_attention(builder, (struct attention_style){.pairing = ROPE_ADJACENT});
    if (builder_layer(builder)->n_experts > 0)
        layer_experts(builder, "ffn_norm.weight");
    else
        layer_feed_forward(builder, "ffn_norm.weight");
}

const struct architecture architecture_llama = {"llama", describe_layer};
