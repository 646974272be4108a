#include "inference/arch/arch.h"

#include "common/text.h"

static const struct architecture *const architectures[] = {
    &architecture_bert,      &architecture_nomic_bert, &architecture_gemma_embedding,
    &architecture_llama,     &architecture_qwen2,      &architecture_qwen3,
    &architecture_qwen3moe,  &architecture_qwen35,     &architecture_qwen35moe,
    &architecture_qwen3next, &architecture_gemma4,     &architecture_gpt_oss,
};

const struct architecture *architecture_find(const char *name) {
    for (size_t i = 0; i < ELEMENTSOF(architectures); i++)
        if (streq(architectures[i]->name, name))
            return architectures[i];
    return NULL;
}
