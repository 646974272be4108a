#include "inference/builder/parameters.h"

#include <math.h>

#include "common/text.h"
#include "inference/program/op.h"

/* These are far past any real model, and small enough that no size overflows. */
#define WIDTH_MAX (1U << 20)
#define COUNT_MAX 1024

static void read_heads(struct metadata *metadata, uint32_t width, struct layer_parameters *p) {
    p->n_heads = metadata_count(metadata, "attention.head_count", 0, 1, COUNT_MAX);
    p->n_kv_heads = metadata_count(metadata, "attention.head_count_kv", p->n_heads, 1, COUNT_MAX);
    if (p->n_heads % p->n_kv_heads != 0)
        metadata_fail(metadata, EBADMSG, "%u heads cannot share %u KV heads", p->n_heads,
                      p->n_kv_heads);

    p->head_size =
        metadata_count(metadata, "attention.key_length", width / p->n_heads, 1, WIDTH_MAX);
    if (p->head_size % 8 != 0 || p->head_size > HEAD_SIZE_MAX)
        metadata_fail(metadata, EOPNOTSUPP,
                      "heads of %u values are not supported, only multiples of 8 up to %d",
                      p->head_size, HEAD_SIZE_MAX);
    if (metadata_count(metadata, "attention.value_length", p->head_size, 1, WIDTH_MAX) !=
        p->head_size)
        metadata_fail(metadata, EOPNOTSUPP,
                      "keys and values of different lengths are not supported");
    p->window = metadata_count(metadata, "attention.sliding_window", 0, 0, UINT32_MAX);
}

static void read_experts(struct metadata *metadata, struct layer_parameters *p) {
    p->n_experts = metadata_count(metadata, "expert_count", 0, 0, EXPERTS_MAX);
    p->feed_forward_width =
        metadata_count(metadata, "feed_forward_length", 0, p->n_experts == 0, WIDTH_MAX);
    if (p->n_experts == 0)
        return;
    p->expert_width =
        metadata_count(metadata, "expert_feed_forward_length", p->feed_forward_width, 1, WIDTH_MAX);
    p->n_experts_used = metadata_count(metadata, "expert_used_count", 0, 1, EXPERTS_USED_MAX);
    if (p->n_experts_used > p->n_experts)
        metadata_fail(metadata, EBADMSG, "it uses %u experts out of %u", p->n_experts_used,
                      p->n_experts);
}

static enum rope_scaling read_rope_scaling(struct metadata *metadata) {
    static const char *const names[] = {
        [ROPE_SCALING_NONE] = "none",
        [ROPE_SCALING_LINEAR] = "linear",
        [ROPE_SCALING_YARN] = "yarn",
    };
    const char *name = metadata_string(metadata, "rope.scaling.type", "linear");
    int scaling = TEXT_LOOKUP(names, name);

    if (scaling < 0)
        metadata_fail(metadata, EOPNOTSUPP, "rope scaling \"%.40s\" is not supported", name);
    return MAX(scaling, ROPE_SCALING_NONE);
}

static void read_rope(struct metadata *metadata, uint32_t context_length,
                      struct layer_parameters *p) {
    struct rope *rope = &p->rope;

    rope->n_values = metadata_count(metadata, "rope.dimension_count", p->head_size, 2, WIDTH_MAX);
    if (rope->n_values % 2 != 0 || rope->n_values > p->head_size)
        metadata_fail(metadata, EBADMSG, "rope cannot turn %u values of a head of %u",
                      rope->n_values, p->head_size);
    rope->base = metadata_positive(metadata, "rope.freq_base", 10000);
    if (rope->base <= 1)
        metadata_fail(metadata, EBADMSG, "%s is %g, and must be more than 1", metadata->key,
                      rope->base);

    rope->scaling = read_rope_scaling(metadata);
    rope->factor = metadata_positive(metadata, "rope.scaling.factor",
                                     metadata_positive(metadata, "rope.scale_linear", 1));
    rope->magnitude = metadata_positive(metadata, "rope.scaling.attn_factor", 1);
    rope->original_context_length =
        metadata_count(metadata, "rope.scaling.original_context_length", 0, 0, UINT32_MAX)
            ?: context_length;
    rope->beta_fast = metadata_positive(metadata, "rope.scaling.yarn_beta_fast", 32);
    rope->beta_slow = metadata_positive(metadata, "rope.scaling.yarn_beta_slow", 1);
    rope->truncates_ramp = metadata_flag(metadata, "rope.scaling.yarn_truncate", true);
}

/* These settings would change a model's answers, and the worker does not implement them. A file may
 * have them only with a value that changes nothing: 0, or the one given here. */
static const struct {
    const char *name;
    float neutral;
} unimplemented[] = {
    {"attention.clamp_kqv", 0},
    {"attention.max_alibi_bias", 0},
    {"attention.output_scale", 1},
    {"attention.scale", 0},
    {"attention.temperature_scale", 0},
    {"attention.value_scale", 1},
    {"attn_logit_softcapping", 0},
    {"embedding_scale", 1},
    {"expert_gating_func", 1},
    {"expert_group_count", 1},
    {"expert_shared_count", 0},
    {"expert_weights_scale", 1},
    {"final_logit_softcapping", 0},
    {"logit_scale", 1},
    {"residual_scale", 1},
    {"rope.dimension_sections", 0},
    {"rope.scaling.alpha", 1},
    {"rope.scaling.yarn_attn_factor", 1},
    {"rope.scaling.yarn_ext_factor", 1},
    {"rope.scaling.yarn_log_multiplier", 0},
    {"router_logit_softcapping", 0},
    {"swiglu_clamp", 0},
};

static bool is_neutral(const struct gguf *gguf, const char *key, float neutral) {
    uint32_t count = 0;
    float value = 0;

    if (gguf_get_float(gguf, key, GGUF_OPTIONAL, &value, NULL) < 0)
        value = gguf_get_u32(gguf, key, GGUF_OPTIONAL, &count, NULL) < 0 ? NAN : (float)count;
    return value == 0 || value == neutral;
}

static void require_flag(struct metadata *metadata, const char *name, bool implemented) {
    bool value = metadata_flag(metadata, name, implemented);

    if (value != implemented)
        metadata_fail(metadata, EOPNOTSUPP, "%s = %s is not supported", metadata->key,
                      value ? "true" : "false");
}

static bool implements(const struct own_keys *own, const char *name) {
    for (const char *const *key = own->implemented; key && *key; key++)
        if (streq(*key, name))
            return true;
    return false;
}

static void refuse_unimplemented(struct metadata *metadata, const struct own_keys *own) {
    for (size_t i = 0; i < ELEMENTSOF(unimplemented); i++)
        if (!implements(own, unimplemented[i].name) &&
            !is_neutral(metadata->gguf, metadata_key(metadata, unimplemented[i].name),
                        unimplemented[i].neutral))
            metadata_fail(metadata, EOPNOTSUPP, "%s is not supported", metadata->key);
    if (!implements(own, "attention.causal"))
        require_flag(metadata, "attention.causal", true);
    require_flag(metadata, "expert_weights_norm", true);
    require_flag(metadata, "use_parallel_residual", false);
}

int parameters_read(const struct gguf *gguf, const char *architecture, const struct own_keys *own,
                    struct parameters *ret, struct error *error) {
    struct metadata metadata = {.gguf = gguf, .architecture = architecture, .error = error};
    struct parameters p = {0};

    p.n_layers = metadata_count(&metadata, "block_count", 0, 1, COUNT_MAX);
    p.width = metadata_count(&metadata, "embedding_length", 0, 1, WIDTH_MAX);
    p.context_length = metadata_count(&metadata, "context_length", 0, 1, UINT32_MAX);
    p.pooling = metadata_count(&metadata, "pooling_type", POOLING_NONE, POOLING_NONE, POOLING_LAST);
    p.epsilon = metadata_positive(&metadata, own->epsilon ?: "attention.layer_norm_rms_epsilon", 0);

    p.layers = calloc(p.n_layers, sizeof(*p.layers));
    if (!p.layers)
        return error_oom(error);
    for (metadata.n_layers = p.n_layers; metadata.layer < p.n_layers; metadata.layer++) {
        read_heads(&metadata, p.width, &p.layers[metadata.layer]);
        read_experts(&metadata, &p.layers[metadata.layer]);
        read_rope(&metadata, p.context_length, &p.layers[metadata.layer]);
    }

    if (own->read && metadata.status >= 0)
        own->read(&metadata, &p);
    refuse_unimplemented(&metadata, own);
    if (metadata.status < 0) {
        parameters_done(&p);
        return metadata.status;
    }
    *ret = p;
    return 0;
}

void parameters_done(struct parameters *parameters) {
    free(TAKE_PTR(parameters->layers));
}
