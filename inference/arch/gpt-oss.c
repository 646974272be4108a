/* OpenAI's gpt-oss. */
#include "inference/arch/arch.h"
#include "inference/arch/layers.h"
#include "inference/arch/pieces.h"

/* No key says which layers slide. */
static void read_keys(struct metadata *metadata, struct parameters *parameters) {
    bool truncates = metadata_flag(metadata, "rope.scaling.yarn_truncate", false);
    uint32_t window = metadata_count(metadata, "attention.sliding_window", 0, 1, UINT32_MAX);

    for (size_t i = 0; i < parameters->n_layers; i++) {
        parameters->layers[i].window = i % 2 == 0 ? window : 0;
        parameters->layers[i].rope.truncates_ramp = truncates;
    }
}

static void describe_layer(struct builder *builder) {
    const struct layer_parameters *p = builder_layer(builder);
    struct shape up_bias = {p->expert_width, p->n_experts, 1};
    struct shape down_bias = {builder->parameters->width, p->n_experts, 1};

    layer_attention(builder, (struct attention_style){.pairing = ROPE_HALVES, .sinks = true});

    struct expert_ops experts =
        layer_expert_ops(builder, piece_normed_residual(builder, "post_attention_norm.weight"));
    experts.route.bias = piece_vector(builder, "ffn_gate_inp.bias", p->n_experts);
    experts.gated.activation = ACTIVATION_CLAMPED;
    experts.gated.biases[0] = builder_vectors(builder, "ffn_gate_exps.bias", up_bias);
    experts.gated.biases[1] = builder_vectors(builder, "ffn_up_exps.bias", up_bias);
    experts.down.biases[0] = builder_vectors(builder, "ffn_down_exps.bias", down_bias);
    layer_add_experts(builder, &experts);
}

const struct architecture architecture_gpt_oss = {"gpt-oss", describe_layer, {.read = read_keys}};
