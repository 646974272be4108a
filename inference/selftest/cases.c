/* The shapes that the kernels are checked on. Few are round, so that every edge gets used. */
#include "inference/selftest/checks.h"

#define Q4_K TENSOR_Q4_K
#define Q6_K TENSOR_Q6_K
#define Q8_0 TENSOR_Q8_0

/* clang-format off */
const struct kernel_case kernel_cases[] = {
    {"embed", OP_EMBED, .each_type = true, .n_tokens = 3, .columns = 512, .rows = {11}},
    {"embed/ragged", OP_EMBED, .n_tokens = 2, .columns = 172, .rows = {5}},
    {"norm", OP_NORM, .quick = true, .n_tokens = 3, .columns = 301, .norm = true},
    {"damp", OP_DAMP, .n_tokens = 3, .columns = 1100, .rows = {530}, .norm = true},
    {"damp/F16", OP_DAMP, .n_tokens = 1, .columns = 70, .types = {TENSOR_F16}, .rows = {9},
     .norm = true},
    {"damp/BF16", OP_DAMP, .n_tokens = 2, .columns = 64, .types = {TENSOR_BF16}, .rows = {32},
     .norm = true},

    {"vector", OP_PROJECT, .each_type = true, .n_tokens = 1, .columns = 1280, .rows = {37}},
    {"vector/three matrices", OP_PROJECT, .quick = true, .n_tokens = 2, .columns = 256,
     .types = {Q4_K, Q8_0, Q6_K}, .rows = {40, 9, 10}, .norm = true, .bias = true},
    {"vector/ragged", OP_PROJECT, .n_tokens = 3, .columns = 172, .rows = {65}, .accumulate = true},
    {"vector/long rows", OP_PROJECT, .n_tokens = 1, .columns = 16640, .types = {Q4_K}, .rows = {24},
     .norm = true, .accumulate = true},
    {"vector/many rows", OP_PROJECT, .n_tokens = 1, .columns = 32, .types = {Q8_0},
     .rows = {9001}},
    {"vector/gated", OP_GATED, .n_tokens = 1, .columns = 256, .types = {Q4_K, Q4_K},
     .rows = {171, 171}, .norm = true},
    {"vector/gated, two types", OP_GATED, .n_tokens = 1, .columns = 256, .types = {Q4_K, Q6_K},
     .rows = {21, 21}, .norm = true},

    {"tiles", OP_PROJECT, .each_type = true, .n_tokens = 5, .columns = 512, .rows = {36}},
    {"tiles/three matrices", OP_PROJECT, .quick = true, .n_tokens = 19, .columns = 256,
     .types = {Q4_K, Q8_0, Q6_K}, .rows = {132, 8, 12}, .norm = true, .bias = true},
    {"tiles/many tokens", OP_PROJECT, .n_tokens = 131, .columns = 96, .types = {Q8_0},
     .rows = {128}, .accumulate = true},
    {"tiles/ragged", OP_PROJECT, .n_tokens = 4, .columns = 172, .types = {TENSOR_F16},
     .rows = {20}},
    {"tiles/gated", OP_GATED, .n_tokens = 67, .columns = 256, .types = {Q4_K, Q4_K},
     .rows = {76, 76}, .norm = true},
    {"tiles/gated, two types", OP_GATED, .n_tokens = 7, .columns = 256, .types = {Q4_K, Q6_K},
     .rows = {44, 44}, .norm = true},

    {"experts/route", OP_ROUTE, .n_tokens = 3, .columns = 64, .rows = {130}, .n_used = 8,
     .norm = true},
    {"experts/gated vector", OP_GATED, .n_tokens = 2, .columns = 256, .types = {Q4_K, Q4_K},
     .rows = {12, 12}, .n_experts = 7, .n_used = 3, .norm = true},
    {"experts/down vector", OP_PROJECT, .n_tokens = 2, .columns = 256, .types = {Q6_K},
     .rows = {12}, .n_experts = 7, .n_used = 3, .accumulate = true},
    {"experts/gated tiles", OP_GATED, .n_tokens = 21, .columns = 64, .types = {Q8_0, Q8_0},
     .rows = {12, 12}, .n_experts = 5, .n_used = 2, .norm = true},
    {"experts/down tiles", OP_PROJECT, .n_tokens = 21, .columns = 64, .types = {Q8_0},
     .rows = {12}, .n_experts = 5, .n_used = 2, .accumulate = true},

    {"attention/first token", OP_ATTENTION, .n_tokens = 1,
     .n_heads = 4, .n_kv_heads = 2, .head_size = 8, .n_rotated = 8},
    {"attention/shallow", OP_ATTENTION, .quick = true, .n_tokens = 1, .position = 150, .norm = true,
     .n_heads = 2, .n_kv_heads = 1, .head_size = 128, .n_rotated = 128, .pairing = ROPE_HALVES},
    {"attention/deep", OP_ATTENTION, .n_tokens = 1, .position = 601,
     .n_heads = 7, .n_kv_heads = 1, .head_size = 80, .n_rotated = 32, .pairing = ROPE_HALVES},
    {"attention/deep, two KV heads", OP_ATTENTION, .n_tokens = 1, .position = 520,
     .n_heads = 4, .n_kv_heads = 2, .head_size = 64, .n_rotated = 64},
    {"attention/largest heads", OP_ATTENTION, .n_tokens = 3, .position = 9,
     .n_heads = 2, .n_kv_heads = 2, .head_size = 256, .n_rotated = 256},
    {"attention/batch", OP_ATTENTION, .n_tokens = 35,
     .n_heads = 6, .n_kv_heads = 2, .head_size = 40, .n_rotated = 40},
    {"attention/later batch", OP_ATTENTION, .n_tokens = 9, .position = 70, .norm = true,
     .n_heads = 2, .n_kv_heads = 1, .head_size = 128, .n_rotated = 128, .pairing = ROPE_HALVES},
    {0},
};
/* clang-format on */
