/* A span of weights in registers, times an input. Each lane has one group, or with AVX-512 half of
 * one, so a lane's products are summed as integers and scaled once. */
#pragma once

#include "kernels/cpu/x86/products.h"
#include "kernels/cpu/x86/unpack.h"

enum {
    SPAN_VECTORS = SUPERBLOCK_VALUES / sizeof(ints)
};

struct weight_span {
    ints vectors[SPAN_VECTORS]; /* q, in the order of rounded_place() */
    floats scales[2], offsets[2];
    ints q6_k_factors[2]; /* of each half of a group, in both 16-bit lanes */
};

INLINE ints input_vector(const struct rounded *input, size_t j) {
    return ((const ints *)input->values)[j];
}

#if HAVE_AVX512
#define INTERLEAVE(how, a, b) ((ints)_mm512_unpack##how((__m512i)(a), (__m512i)(b)))
#else
#define INTERLEAVE(how, a, b) ((ints)_mm256_unpack##how((__m256i)(a), (__m256i)(b)))
#endif

/* Transposes every four lanes of the vectors v[0], v[stride], v[2 * stride] and v[3 * stride]. */
INLINE void transpose_fours(ints *v, size_t stride) {
    ints low[2], high[2];

    UNROLL for (size_t i = 0; i < 2; i++) {
        low[i] = INTERLEAVE(lo_epi32, v[2 * i * stride], v[(2 * i + 1) * stride]);
        high[i] = INTERLEAVE(hi_epi32, v[2 * i * stride], v[(2 * i + 1) * stride]);
    }
    v[0] = INTERLEAVE(lo_epi64, low[0], low[1]);
    v[stride] = INTERLEAVE(hi_epi64, low[0], low[1]);
    v[2 * stride] = INTERLEAVE(lo_epi64, high[0], high[1]);
    v[3 * stride] = INTERLEAVE(hi_epi64, high[0], high[1]);
}

#if HAVE_AVX512

INLINE floats join(__m256 first, __m256 last) {
    return _mm512_insertf32x8(_mm512_castps256_ps512(first), last, 1);
}

/* Q4_K is the commonest type, and has so few bytes to a weight that the general way would not keep
 * up with memory. One permutation takes each lane's word from the block. */
INLINE ints vector_q4_k(const struct block_q4_k *block, int k) {
    const ints lane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const ints words = lane % 8 / 2 * 8 + lane / 8 * 4 + k;
    ints both = (ints)_mm512_permutex2var_epi32(_mm512_loadu_si512(block->nibbles), (__m512i)words,
                                                _mm512_loadu_si512(block->nibbles + 64));

    return both >> lane % 2 * 4 & 0x0f0f0f0f;
}

INLINE struct weight_span span_unpack(enum tensor_type type, const void *blocks) {
    struct factors factors = unpack_factors(type, blocks);
    struct weight_span span = {
        .scales = {join(factors.scales[0], factors.scales[parts_of(type) - 1])},
        .offsets = {join(factors.offsets[0], factors.offsets[parts_of(type) - 1])},
    };

    UNROLL for (size_t j = 0; j < SPAN_VECTORS; j++) span.vectors[j] =
        type == TENSOR_Q4_K ? vector_q4_k(blocks, (int)j)
                            : (ints)join((__m256)unpack_halves(type, blocks, j, 0),
                                         (__m256)unpack_halves(type, blocks, j, 1));
    if (type != TENSOR_Q4_K)
        transpose_fours(span.vectors, 1);
    return span;
}

INLINE floats input_scales(const struct rounded *input) {
    return _mm512_broadcast_f32x8(_mm256_loadu_ps(input->scales));
}

#else

INLINE void span_take_q6_k_factors(struct weight_span *span, const struct block_q6_k *block) {
    const ints first = (ints){0, 4, 8, 12, 0, 4, 8, 12} * 0x01010101 + 0x01000100;
    __m256i both = _mm256_cvtepi8_epi16(load_16(block->factors));

    span->scales[0] = broadcast_half(block->scale);
    span->q6_k_factors[0] = (ints)_mm256_shuffle_epi8(both, (__m256i)first);
    span->q6_k_factors[1] = (ints)_mm256_shuffle_epi8(both, (__m256i)(first + 0x02020202));
}

/* The words that hold the first or the last 16 weights of every group of Q4_K. */
struct q4_k_half {
    __m256 first, second;
};

INLINE struct q4_k_half q4_k_half_read(const struct block_q4_k *block, size_t half) {
    return (struct q4_k_half){
        .first = (__m256)load_apart(block->nibbles + 16 * half, 64),
        .second = (__m256)load_apart(block->nibbles + 32 + 16 * half, 64),
    };
}

/* Quad k of that half. Two groups share each word, so one shuffle gives every lane its word. That
 * is less work than a transposition. */
INLINE ints q4_k_half_vector(struct q4_k_half half, size_t k) {
    const __m256i shifts = _mm256_setr_epi32(0, 4, 0, 4, 0, 4, 0, 4);
    const __m256 words[] = {
        _mm256_shuffle_ps(half.first, half.second, _MM_SHUFFLE(0, 0, 0, 0)),
        _mm256_shuffle_ps(half.first, half.second, _MM_SHUFFLE(1, 1, 1, 1)),
        _mm256_shuffle_ps(half.first, half.second, _MM_SHUFFLE(2, 2, 2, 2)),
        _mm256_shuffle_ps(half.first, half.second, _MM_SHUFFLE(3, 3, 3, 3)),
    };

    return (ints)_mm256_srlv_epi32((__m256i)words[k], shifts) & 0x0f0f0f0f;
}

INLINE struct weight_span span_unpack(enum tensor_type type, const void *blocks) {
    struct factors factors = unpack_factors(type, blocks);
    struct weight_span span;

    UNROLL for (size_t half = 0; half < 2; half++) {
        if (type == TENSOR_Q4_K) {
            UNROLL for (size_t k = 0; k < 4; k++) span.vectors[2 * k + half] =
                q4_k_half_vector(q4_k_half_read(blocks, half), k);
        } else {
            UNROLL for (size_t g = 0; g < 4; g++) span.vectors[2 * g + half] =
                (ints)unpack_halves(type, blocks, g, half);
            transpose_fours(span.vectors + half, 2);
        }
        span.scales[half] = factors.scales[half];
        span.offsets[half] = factors.offsets[half];
    }
    if (type == TENSOR_Q6_K)
        span_take_q6_k_factors(&span, blocks);
    return span;
}

INLINE floats input_scales(const struct rounded *input) {
    return _mm256_loadu_ps(input->scales);
}

/* Q6_K is a third of a common model. Eight of its products fit 16 bits only once the bias is taken
 * off, so the sums start from that, and may wrap on the way. Widening them applies the factors. */
INLINE ints span_multiply_q6_k(const struct weight_span *span, const struct rounded *input) {
    ints wide = {0};

    UNROLL for (size_t half = 0; half < 2; half++) {
        ints narrow = (ints)load_32(input->q6_k_biases[half]);

        UNROLL for (size_t j = half; j < SPAN_VECTORS; j += 2) narrow =
            narrow_add(narrow, span->vectors[j], input_vector(input, j));
        wide += (ints)_mm256_madd_epi16((__m256i)narrow, (__m256i)span->q6_k_factors[half]);
    }
    return wide;
}

#endif

/* Every kernel for a few inputs scales its products here, so that they all round alike. */
INLINE floats add_products(floats sum, ints products, floats scales, const struct rounded *input) {
    return sum + __builtin_convertvector(products, floats) * (scales * input_scales(input));
}

/* Adds the span's share of a product to the lanes of `sum`. */
INLINE floats span_multiply(enum tensor_type type, const struct weight_span *span,
                            const struct rounded *input, floats sum) {
    size_t n_parts = HAVE_AVX512 ? 1 : parts_of(type), n = SPAN_VECTORS / n_parts;
    const floats *input_sums = HAVE_AVX512 || n_parts == 2 ? (const floats *)input->half_sums
                                                           : (const floats *)input->sums;

#if !HAVE_AVX512
    if (type == TENSOR_Q6_K)
        return add_products(sum, span_multiply_q6_k(span, input), span->scales[0], input);
#endif
    UNROLL for (size_t part = 0; part < n_parts; part++) {
        struct byte_sum products = {0};

        UNROLL for (size_t k = 0; k < n; k++) {
            size_t j = k * n_parts + part;

            byte_sum_add(&products, range_of(type), k, n, span->vectors[j], input_vector(input, j));
        }
        sum -= span->offsets[part] * input_sums[part];
        sum = add_products(sum, products.wide, span->scales[part], input);
    }
    return sum;
}
