#include "inference/builder/parameters.h"

#include <math.h>

#include "common/text.h"
#include "inference/program/program.h"

/* Far past any real model, and small enough that no size overflows. */
#define WIDTH_MAX (1U << 20)
#define COUNT_MAX 1024

/* Keeps the first failure and skips what follows, so that a run of reads is checked once. */
struct reader {
    const struct gguf *gguf;
    const char *architecture;
    struct error *error;
    int status;
    uint32_t n_layers; /* once that is known, a count may be given for each layer */
    char key[96];
};

#define reader_fail(reader, code, ...) \
    ((void)((reader)->status < 0 ||    \
            ((reader)->status = gguf_error((reader)->gguf, (reader)->error, code, __VA_ARGS__))))

static const char *key_of(struct reader *reader, const char *name) {
    snprintf(reader->key, sizeof(reader->key), "%s.%s", reader->architecture, name);
    return reader->key;
}

/* A fallback below the minimum makes the key required. */
static uint32_t read_count(struct reader *reader, const char *name, uint32_t fallback,
                           uint32_t minimum, uint32_t maximum) {
    uint32_t value = fallback;

    if (reader->status >= 0)
        reader->status = gguf_get_layers_u32(reader->gguf, key_of(reader, name),
                                             fallback < minimum ? GGUF_REQUIRED : GGUF_OPTIONAL,
                                             reader->n_layers, &value, reader->error);
    if (value < minimum)
        reader_fail(reader, EBADMSG, "%s is %u, and must be at least %u", reader->key, value,
                    minimum);
    if (value > maximum)
        reader_fail(reader, EOPNOTSUPP, "%s is %u, and only up to %u is supported", reader->key,
                    value, maximum);
    return reader->status < 0 ? minimum : value;
}

/* Some converters write 0 for a value that is not set. A fallback of 0 makes the key required. */
static float read_positive(struct reader *reader, const char *name, float fallback) {
    float value = 0;

    if (reader->status >= 0)
        reader->status =
            gguf_get_float(reader->gguf, key_of(reader, name),
                           fallback > 0 ? GGUF_OPTIONAL : GGUF_REQUIRED, &value, reader->error);
    if (value == 0)
        value = fallback;
    if (value <= 0)
        reader_fail(reader, EBADMSG, "%s is %g, and must be positive", reader->key, value);
    return value;
}

static void read_heads(struct reader *reader, struct parameters *p) {
    p->n_heads = read_count(reader, "attention.head_count", 0, 1, COUNT_MAX);
    p->n_kv_heads = read_count(reader, "attention.head_count_kv", p->n_heads, 1, COUNT_MAX);
    if (p->n_heads % p->n_kv_heads != 0)
        reader_fail(reader, EBADMSG, "%u heads cannot share %u KV heads", p->n_heads,
                    p->n_kv_heads);

    p->head_size = read_count(reader, "attention.key_length", p->width / p->n_heads, 1, WIDTH_MAX);
    if (p->head_size % 8 != 0 || p->head_size > HEAD_SIZE_MAX)
        reader_fail(reader, EOPNOTSUPP,
                    "heads of %u values are not supported, only multiples of 8 up to %d",
                    p->head_size, HEAD_SIZE_MAX);
    if (read_count(reader, "attention.value_length", p->head_size, 1, WIDTH_MAX) != p->head_size)
        reader_fail(reader, EOPNOTSUPP, "keys and values of different lengths are not supported");
    p->window = read_count(reader, "attention.sliding_window", 0, 0, UINT32_MAX);
}

static void read_experts(struct reader *reader, struct parameters *p) {
    p->n_experts = read_count(reader, "expert_count", 0, 0, EXPERTS_MAX);
    p->feed_forward_width =
        read_count(reader, "feed_forward_length", 0, p->n_experts == 0, WIDTH_MAX);
    if (p->n_experts == 0)
        return;
    p->expert_width =
        read_count(reader, "expert_feed_forward_length", p->feed_forward_width, 1, WIDTH_MAX);
    p->n_experts_used = read_count(reader, "expert_used_count", 0, 1, EXPERTS_USED_MAX);
    if (p->n_experts_used > p->n_experts)
        reader_fail(reader, EBADMSG, "it uses %u experts out of %u", p->n_experts_used,
                    p->n_experts);
}

static enum rope_scaling read_rope_scaling(struct reader *reader) {
    static const char *const names[] = {
        [ROPE_SCALING_NONE] = "none",
        [ROPE_SCALING_LINEAR] = "linear",
        [ROPE_SCALING_YARN] = "yarn",
    };
    const char *name = "linear";
    int scaling;

    if (reader->status >= 0)
        reader->status = gguf_get_string(reader->gguf, key_of(reader, "rope.scaling.type"),
                                         GGUF_OPTIONAL, &name, reader->error);
    scaling = TEXT_LOOKUP(names, name);
    if (scaling < 0)
        reader_fail(reader, EOPNOTSUPP, "rope scaling \"%.40s\" is not supported", name);
    return MAX(scaling, ROPE_SCALING_NONE);
}

static void read_rope(struct reader *reader, struct parameters *p) {
    struct rope *rope = &p->rope;

    rope->n_values = read_count(reader, "rope.dimension_count", p->head_size, 2, WIDTH_MAX);
    if (rope->n_values % 2 != 0 || rope->n_values > p->head_size)
        reader_fail(reader, EBADMSG, "rope cannot turn %u values of a head of %u", rope->n_values,
                    p->head_size);
    rope->base = read_positive(reader, "rope.freq_base", 10000);
    if (rope->base <= 1)
        reader_fail(reader, EBADMSG, "%s is %g, and must be more than 1", reader->key, rope->base);

    rope->scaling = read_rope_scaling(reader);
    rope->factor =
        read_positive(reader, "rope.scaling.factor", read_positive(reader, "rope.scale_linear", 1));
    rope->magnitude = read_positive(reader, "rope.scaling.attn_factor", 1);
    rope->original_context_length =
        read_count(reader, "rope.scaling.original_context_length", 0, 0, UINT32_MAX)
            ?: p->context_length;
    rope->beta_fast = read_positive(reader, "rope.scaling.yarn_beta_fast", 32);
    rope->beta_slow = read_positive(reader, "rope.scaling.yarn_beta_slow", 1);
}

/* Settings that change a model's answers and are not implemented. Each may be present as 0, or with
 * the value given here, which changes nothing. */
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

static void require_flag(struct reader *reader, const char *name, bool implemented) {
    bool value = implemented;

    if (reader->status >= 0)
        reader->status =
            gguf_get_bool(reader->gguf, key_of(reader, name), GGUF_OPTIONAL, &value, reader->error);
    if (value != implemented)
        reader_fail(reader, EOPNOTSUPP, "%s = %s is not supported", reader->key,
                    value ? "true" : "false");
}

static void refuse_unimplemented(struct reader *reader) {
    for (size_t i = 0; i < ELEMENTSOF(unimplemented); i++)
        if (!is_neutral(reader->gguf, key_of(reader, unimplemented[i].name),
                        unimplemented[i].neutral))
            reader_fail(reader, EOPNOTSUPP, "%s is not supported", reader->key);
    require_flag(reader, "attention.causal", true);
    require_flag(reader, "expert_weights_norm", true);
    require_flag(reader, "use_parallel_residual", false);
}

int parameters_read(const struct gguf *gguf, const char *architecture, struct parameters *ret,
                    struct error *error) {
    struct reader reader = {.gguf = gguf, .architecture = architecture, .error = error};
    struct parameters p = {0};

    p.n_layers = reader.n_layers = read_count(&reader, "block_count", 0, 1, COUNT_MAX);
    p.width = read_count(&reader, "embedding_length", 0, 1, WIDTH_MAX);
    p.context_length = read_count(&reader, "context_length", 0, 1, UINT32_MAX);
    p.pooling = read_count(&reader, "pooling_type", POOLING_NONE, POOLING_NONE, POOLING_LAST);
    p.epsilon = read_positive(&reader, "attention.layer_norm_rms_epsilon", 0);
    read_heads(&reader, &p);
    read_experts(&reader, &p);
    read_rope(&reader, &p);
    refuse_unimplemented(&reader);
    if (reader.status < 0)
        return reader.status;
    *ret = p;
    return 0;
}
