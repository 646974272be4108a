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
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif

INLINE __m128i load_16(const void *bytes) {
    return _mm_loadu_si128(bytes);
}

INLINE __m256i load_32(const void *bytes) {
    return _mm256_loadu_si256(bytes);
}

INLINE __m128 fold(__m256 v) {
    return _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
}

INLINE float sum_of(__m256 v) {
    __m128 sums = fold(v);

    sums += _mm_movehl_ps(sums, sums);
    return sums[0] + sums[1];
}

INLINE __m128 sums_of_four(const __m256 v[4]) {
    return fold(_mm256_hadd_ps(_mm256_hadd_ps(v[0], v[1]), _mm256_hadd_ps(v[2], v[3])));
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
