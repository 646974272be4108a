/* Qwen3's dense models. */
#include <string.h>

#include "inference/arch/arch.h"
#include "inference/arch/layers.h"

/* Qwen3-Embedding is pooled at an <|endoftext|> after the text. Early files do not say so, or name
 * another token as the end. */
static void read_keys(struct metadata *metadata, struct parameters *parameters) {
    const char *name = "";

    (void)gguf_get_string(metadata->gguf, "general.name", GGUF_OPTIONAL, &name, NULL);
    if (parameters->pooling == POOLING_NONE && strcasestr(name, "embedding"))
        parameters->pooling = POOLING_LAST;
    if (parameters->pooling == POOLING_LAST)
        parameters->text_end = "<|endoftext|>";
}

static void describe_layer(struct builder *builder) {
    layer_attention(builder, (struct attention_style){.pairing = ROPE_HALVES, .head_norms = true});
    layer_feed_forward(builder, "ffn_norm.weight");
}

const struct architecture architecture_qwen3 = {"qwen3", describe_layer, {.read = read_keys}};
