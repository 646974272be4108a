/* The inside of a model, for sessions and estimates. */
#pragma once

#include "inference/arch/arch.h"
#include "inference/engine/engine.h"

struct model {
    const struct gguf *gguf;
    const struct architecture *architecture;
    struct parameters parameters;
    float rope_divisors[HEAD_SIZE_MAX / 2];
    struct model_info info;
};

/* Describes the model for a context length, where 0 is the default, in batches that suit a GPU or
 * the CPU. It allocates nothing large: the data of *ret_rotations, if that is asked for, is for the
 * caller to supply. Call program_done() even after a failure. */
int model_build_program(const struct model *model, uint32_t context_length, bool for_gpu,
                        struct program *program, struct tensor **ret_rotations,
                        struct error *error);
