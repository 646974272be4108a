/* The architectures that the worker runs. Each is one file, which lists the parts of a layer. */
#pragma once

#include "inference/builder/builder.h"

struct architecture {
    const char *name; /* as in general.architecture */
    /* Adds the operations of builder.layer. It is called for each layer in turn. */
    void (*describe_layer)(struct builder *builder);
    struct own_keys own_keys;
};

extern const struct architecture architecture_bert, architecture_nomic_bert,
    architecture_gemma_embedding;
extern const struct architecture architecture_gemma4, architecture_gpt_oss;
extern const struct architecture architecture_llama, architecture_qwen2, architecture_qwen3,
    architecture_qwen3moe, architecture_qwen35, architecture_qwen35moe, architecture_qwen3next;

/* Returns NULL for an architecture that the worker cannot run. */
const struct architecture *architecture_find(const char *name);
