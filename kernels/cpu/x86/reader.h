/* Unpacks Q4_K and Q6_K a vector at a time, with AVX2, for loops that have few registers to spare.
 */
#pragma once

#include "kernels/cpu/x86/span.h"

/* Two words of Q6_K for two groups at a time. Groups 0 and 2 share the words at even places, and
 * groups 1 and 3 those at odd places. The upper lanes have groups 4 to 7 likewise. */
struct q6_k_words {
    __m256i nibbles, top_bits;
};

struct vector_reader {
    ints vector; /* one quad of each group */
    struct q4_k_half q4_k_half;
    struct q6_k_words q6_k_words; /* of the last two quads of a half */
    ints q6_k_odd_vector;         /* the one that follows an even quad */
};

/* Makes the compiler finish a value here. It would put that off until the value is used. */
#define FINISH(value) __asm__ volatile("" : "+x"(value))

INLINE void reader_step_q4_k(struct vector_reader *reader, const struct block_q4_k *block,
                             size_t quad) {
    if (quad % 4 == 0)
        reader->q4_k_half = q4_k_half_read(block, quad / 4);
    reader->vector = q4_k_half_vector(reader->q4_k_half, quad % 4);
}

/* Returns the words of a half's first two quads, and keeps those of its last two. */
INLINE struct q6_k_words reader_start_q6_k_half(struct vector_reader *reader,
                                                const struct block_q6_k *block, size_t half) {
    __m256i even = load_apart(block->nibbles + 16 * half, 64);
    __m256i odd = load_apart(block->nibbles + 32 + 16 * half, 64);
    __m256i even_tops = load_apart(block->top_bits + 16 * half, 32);
    __m256i odd_tops = _mm256_srli_epi16(even_tops, 2);
    struct q6_k_words first = {_mm256_unpacklo_epi32(even, odd),
                               _mm256_unpacklo_epi32(even_tops, odd_tops)};

    reader->q6_k_words.nibbles = _mm256_unpackhi_epi32(even, odd);
    reader->q6_k_words.top_bits = _mm256_unpackhi_epi32(even_tops, odd_tops);
    FINISH(reader->q6_k_words.nibbles);
    FINISH(reader->q6_k_words.top_bits);
    return first;
}

INLINE void reader_step_q6_k(struct vector_reader *reader, const struct block_q6_k *block,
                             size_t quad) {
    if (quad % 2 == 1) {
        reader->vector = reader->q6_k_odd_vector;
        return;
    }

    struct q6_k_words words =
        quad % 4 == 0 ? reader_start_q6_k_half(reader, block, quad / 4) : reader->q6_k_words;
    __m256i low = move_bits(words.nibbles, 0, 0, 15) | move_bits(words.top_bits, 0, 4, 48);
    __m256i high = move_bits(words.nibbles, 4, 0, 15) | move_bits(words.top_bits, 4, 4, 48);

    reader->vector = (ints)_mm256_unpacklo_epi64(low, high);
    reader->q6_k_odd_vector = (ints)_mm256_unpackhi_epi64(low, high);
    FINISH(reader->q6_k_odd_vector);
}

/* Sets reader.vector. A block's quads must be read in order, from 0. */
INLINE void reader_step(struct vector_reader *reader, enum tensor_type type, const void *block,
                        size_t quad) {
    if (type == TENSOR_Q4_K)
        reader_step_q4_k(reader, block, quad);
    else
        reader_step_q6_k(reader, block, quad);
    FINISH(reader->vector);
}
