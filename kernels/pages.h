/* The layout of a page of the KV cache, which the CPU and the GPU share. Compiles as C and as HIP.
 *
 * A page holds PAGE_TOKENS consecutive positions of one sequence, one KV head after another. In an
 * F16 cache, a head's part is [position][head_size] halves. In a Q8_0 cache it is
 * [position][head_size] signed bytes, and then a half for each PAGE_GROUP_VALUES of those, which is
 * their scale. */
#pragma once

#define PAGE_TOKENS 64U
#define PAGE_GROUP_VALUES 32U
