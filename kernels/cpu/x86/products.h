/* Sums of products of bytes: a weight's q times an input's value, four to a lane. */
#pragma once

#include "kernels/cpu/x86/vector.h"

enum {
    QUADS = BLOCK_VALUES / 4
};

/* AVX2 sums byte products in 16 bits. The smaller q is, the more of them it can add up before it
 * has to widen the sum. */
enum range {
    RANGE_4_BITS,
    RANGE_5_BITS,
    RANGE_6_BITS,
    RANGE_UNSIGNED, /* 0 to 127, or with AVX-512 to 255 */
    RANGE_SIGNED,
};

INLINE enum range range_of(enum tensor_type type) {
    if (HAVE_AVX512 || HAS_POINTS(type))
        return RANGE_UNSIGNED;

    switch (type) {
    case TENSOR_Q2_K:
    case TENSOR_Q3_K:
    case TENSOR_Q4_0:
    case TENSOR_Q4_1:
    case TENSOR_Q4_K:
        return RANGE_4_BITS;
    case TENSOR_Q5_0:
    case TENSOR_Q5_1:
    case TENSOR_Q5_K:
    case TENSOR_MXFP4:
        return RANGE_5_BITS;
    case TENSOR_Q6_K:
        return RANGE_6_BITS;
    default:
        return RANGE_SIGNED;
    }
}

#if !HAVE_AVX512
/* Adds two products to each 16-bit lane. */
INLINE ints narrow_add(ints sum, ints q, ints input) {
    sum = (ints)_mm256_add_epi16((__m256i)sum, _mm256_maddubs_epi16((__m256i)q, (__m256i)input));
    /* If gcc may regroup the additions, it makes all products first and runs out of registers. */
    __asm__("" : "+x"(sum));
    return sum;
}

INLINE ints widen(ints narrow) {
    return (ints)_mm256_madd_epi16((__m256i)narrow, _mm256_set1_epi16(1));
}
#endif

/* Starts as zeros. */
struct byte_sum {
    ints narrow, wide;
};

/* Adds the products of step k of n. After the last step, `wide` has the sum. */
INLINE void byte_sum_add(struct byte_sum *sum, enum range range, size_t k, size_t n, ints q,
                         ints input) {
#if HAVE_AVX512
    (void)range, (void)k, (void)n;
    sum->wide = (ints)_mm512_dpbusd_epi32((__m512i)sum->wide, (__m512i)q, (__m512i)input);
#else
    /* With 4 bits, a whole group fits the narrow sum. Each further bit halves that. */
    size_t n_narrow = range < RANGE_UNSIGNED ? QUADS >> range : 1;

    if (range == RANGE_SIGNED) {
        input = (ints)_mm256_sign_epi8((__m256i)input, (__m256i)q);
        q = (ints)_mm256_abs_epi8((__m256i)q);
    }
    sum->narrow = narrow_add(sum->narrow, q, input);
    if ((k + 1) % n_narrow == 0 || k + 1 == n) {
        sum->wide += widen(sum->narrow);
        sum->narrow = (ints){0};
        __asm__("" : "+x"(sum->wide)); /* as in narrow_add() */
    }
#endif
}

INLINE floats byte_sum_floats(const struct byte_sum *sum) {
    return __builtin_convertvector(sum->wide, floats);
}
