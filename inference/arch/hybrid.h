/* What Qwen3-Next and Qwen3.5 share: most layers are gated DeltaNet, whose state has a fixed size,
 * and every few is gated attention. */
#pragma once

#include "inference/builder/builder.h"

extern const char *const hybrid_implemented_keys[];
void hybrid_read_keys(struct metadata *metadata, struct parameters *parameters);

/* Which key head a DeltaNet value head uses. Converters reorder the heads of Qwen3.5. */
enum head_order {
    HEADS_GROUPED,     /* value head n uses key head n / (value heads / key heads) */
    HEADS_INTERLEAVED, /* it uses key head n % key heads */
};

/* The first half of a layer: DeltaNet or attention, as the layer's parameters say. */
void layer_hybrid_mixer(struct builder *builder, enum head_order order);

/* The norm that comes before the second half, whatever its name suggests. */
#define HYBRID_FEED_FORWARD_NORM "post_attention_norm.weight"
