/* What a tokenizer's users need to know about its vocabulary. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define TOKEN_NONE (-1)

struct tokenizer_info {
    int32_t n_tokens;
    int32_t bos, eos; /* or TOKEN_NONE */
    bool add_bos;     /* the model expects `bos`, which then exists, before a prompt */
    bool add_eos;     /* likewise `eos` after one, as some embedding models do */
};
