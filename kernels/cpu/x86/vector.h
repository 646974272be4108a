/* The ground for the x86 kernels, which are written once, in the headers beside this one, and
 * compiled for each instruction set. The file that includes them defines HAVE_AVX512 as 0 or 1. */
#pragma once

#include <immintrin.h>

#include "kernels/cpu/dequantize.h"
#include "kernels/cpu/internal.h"

#if HAVE_AVX512
#define TARGET target("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")
#else
#define TARGET target("avx2,fma,f16c")
#endif

#define KERNEL static __attribute__((TARGET, noinline))
/* Callers pass types and counts as constants, and get code for just that case. */
#define INLINE static inline __attribute__((TARGET, always_inline))
#ifdef __SANITIZE_ADDRESS__
#define UNROLL /* with every access checked, unrolled loops are very slow to compile */
#define UNROLL_BY_FOUR
#else
#define UNROLL _Pragma("GCC unroll 16")
#define UNROLL_BY_FOUR _Pragma("GCC unroll 4") /* for a count that is not a constant */
#endif

/* The widest vectors. */
enum {
    LANES = HAVE_AVX512 ? 16 : 8
};
typedef float floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t ints __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

INLINE __m128i load_16(const void *bytes) {
    return _mm_loadu_si128(bytes);
}

INLINE __m256i load_32(const void *bytes) {
    return _mm256_loadu_si256(bytes);
}

/* Stores lane j of the eight vectors at out + j % 4 * near_bytes + j / 4 * far_bytes. */
INLINE void store_transposed(const __m256 v[8], void *out, size_t near_bytes, size_t far_bytes) {
    __m256 pairs[8], quads[8];

    UNROLL for (size_t i = 0; i < 8; i += 2) {
        pairs[i] = _mm256_unpacklo_ps(v[i], v[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps(v[i], v[i + 1]);
    }
    UNROLL for (size_t i = 0; i < 8; i += 2) {
        size_t from = i / 4 * 4 + i / 2 % 2;

        quads[i] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0x44);
        quads[i + 1] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0xee);
    }
    UNROLL for (size_t j = 0; j < 4; j++) {
        char *near = (char *)out + j * near_bytes;

        _mm256_storeu_ps((void *)near, _mm256_permute2f128_ps(quads[j], quads[j + 4], 0x20));
        _mm256_storeu_ps((void *)(near + far_bytes),
                         _mm256_permute2f128_ps(quads[j], quads[j + 4], 0x31));
    }
}

INLINE __m128 fold(__m256 v) {
    return _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
}

INLINE float sum_of(__m256 v) {
    __m128 sums = fold(v);

    sums += _mm_movehl_ps(sums, sums);
    return sums[0] + sums[1];
}

/* The same as _mm256_hadd_ps(), but faster on Zen 3. */
INLINE __m256 add_neighbours(__m256 a, __m256 b) {
    return _mm256_shuffle_ps(a, b, _MM_SHUFFLE(2, 0, 2, 0)) +
           _mm256_shuffle_ps(a, b, _MM_SHUFFLE(3, 1, 3, 1));
}

INLINE __m128 sums_of_four(const __m256 v[4]) {
    return fold(add_neighbours(add_neighbours(v[0], v[1]), add_neighbours(v[2], v[3])));
}

INLINE float max_of(__m256 v) {
    __m128 m = _mm_max_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));

    m = _mm_max_ps(m, _mm_movehl_ps(m, m));
    return _mm_max_ss(m, _mm_movehdup_ps(m))[0];
}

INLINE void prefetch(const uint8_t *data, size_t size_bytes) {
    UNROLL for (size_t i = 0; i < size_bytes; i += 64) __builtin_prefetch(data + i);
}

/* A page ahead hides a trip to memory, and the walk through the page tables before it. */
#define PREFETCH_AHEAD_BYTES 4096

INLINE void prefetch_ahead(const uint8_t *data, size_t size_bytes) {
    prefetch(data + PREFETCH_AHEAD_BYTES, size_bytes);
}

/* For weights that are read once, and so are not worth keeping in the caches. */
INLINE void prefetch_passing(const uint8_t *data, size_t size_bytes) {
    UNROLL for (size_t i = 0; i < size_bytes; i += 64)
        __builtin_prefetch(data + PREFETCH_AHEAD_BYTES + i, 0, 0);
}
