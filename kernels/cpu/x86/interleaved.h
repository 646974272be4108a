/* AVX2 passes for the two commonest types, Q4_K and Q6_K. One input's products form a long chain of
 * additions, which fills the processor's queues with work that has to wait. So here all inputs take
 * their turn at each vector of weights, and neighbouring instructions are independent. Each input's
 * sum needs a register, so the loops are compiled once for each number of inputs. */
#pragma once

#include "kernels/cpu/x86/pass.h"
#include "kernels/cpu/x86/reader.h"

#define INTERLEAVED_INPUTS 8 /* the most whose sums the registers can hold */

/* Hides where a pointer came from. Otherwise gcc keeps an address for each offset from it, and runs
 * out of registers. */
#define KEEP_AS_BASE(pointer) __asm__("" : "+r"(pointer))

/* A place among the blocks that the rows have in one span of columns. */
struct row_cursor {
    const uint8_t *block, *next_block;
    struct vector_reader reader; /* a vector ahead of the products, and so on into the next block */
    floats *sums;                /* of this row: input i's is at i * PASS_ROWS */
};

/* Adds one quad's products to each input's narrow sum. Zen 3 is fastest when two products are
 * followed by their two additions, so the compiler is held to that order. */
INLINE void multiply_quad(enum tensor_type type, struct row_cursor *cursor,
                          const struct rounded *const *inputs, size_t n_inputs, size_t quad,
                          ints narrow[]) {
    size_t j = rounded_place(4 * quad) / sizeof(ints);
    __m256i q = (__m256i)cursor->reader.vector;

    reader_step(&cursor->reader, type, quad + 1 < QUADS ? cursor->block : cursor->next_block,
                (quad + 1) % QUADS);
    UNROLL for (size_t i = 0; i + 1 < n_inputs; i += 2) {
        __m256i first = _mm256_maddubs_epi16(q, (__m256i)input_vector(inputs[i], j));
        __m256i second = _mm256_maddubs_epi16(q, (__m256i)input_vector(inputs[i + 1], j));

        __asm__ volatile("" : "+x"(first), "+x"(second));
        first = _mm256_add_epi16((__m256i)narrow[i], first);
        second = _mm256_add_epi16((__m256i)narrow[i + 1], second);
        __asm__ volatile("" : "+x"(first), "+x"(second));
        narrow[i] = (ints)first;
        narrow[i + 1] = (ints)second;
    }
    if (n_inputs % 2 == 1)
        narrow[n_inputs - 1] =
            narrow_add(narrow[n_inputs - 1], (ints)q, input_vector(inputs[n_inputs - 1], j));
}

/* Puts a value in memory, and has it read from there, to leave the registers to the sums. */
#define SET_ASIDE(value) __asm__ volatile("" : "+m"(value))

INLINE void add_q4_k_block(struct row_cursor *cursor, const struct rounded *const *inputs,
                           size_t n_inputs) {
    struct factors factors = unpack_factors(TENSOR_Q4_K, cursor->block);
    _Alignas(32) floats aside[] = {factors.scales[0], factors.offsets[0]};
    ints narrow[INTERLEAVED_INPUTS] = {0};

    SET_ASIDE(aside);
    UNROLL for (size_t quad = 0; quad < QUADS; quad++)
        multiply_quad(TENSOR_Q4_K, cursor, inputs, n_inputs, quad, narrow);

    floats scales = aside[0], offsets = aside[1];

    UNROLL for (size_t i = 0; i < n_inputs; i++) {
        const struct rounded *input = inputs[i];
        floats *sum = &cursor->sums[i * PASS_ROWS];

        *sum = add_products(*sum - offsets * *(const floats *)input->sums, widen(narrow[i]), scales,
                            input);
    }
}

/* The sums start from the bias, as in span_multiply_q6_k(). */
INLINE void multiply_q6_k_half(struct row_cursor *cursor, const struct rounded *const *inputs,
                               size_t n_inputs, size_t half, ints narrow[]) {
    UNROLL for (size_t i = 0; i < n_inputs; i++) narrow[i] =
        (ints)load_32(inputs[i]->q6_k_biases[half]);
    UNROLL for (size_t k = 0; k < QUADS / 2; k++)
        multiply_quad(TENSOR_Q6_K, cursor, inputs, n_inputs, half * QUADS / 2 + k, narrow);
}

INLINE void add_q6_k_block(struct row_cursor *cursor, const struct rounded *const *inputs,
                           size_t n_inputs) {
    ints narrow[INTERLEAVED_INPUTS], factors;
    _Alignas(32) ints first_half[INTERLEAVED_INPUTS];
    _Alignas(32) struct weight_span aside;

    span_take_q6_k_factors(&aside, (const void *)cursor->block);
    SET_ASIDE(aside);

    multiply_q6_k_half(cursor, inputs, n_inputs, 0, narrow);
    factors = aside.q6_k_factors[0];
    UNROLL for (size_t i = 0; i < n_inputs; i++) first_half[i] =
        (ints)_mm256_madd_epi16((__m256i)narrow[i], (__m256i)factors);
    SET_ASIDE(first_half);

    multiply_q6_k_half(cursor, inputs, n_inputs, 1, narrow);
    factors = aside.q6_k_factors[1];
    floats scales = aside.scales[0];

    UNROLL for (size_t i = 0; i < n_inputs; i++) {
        ints both = first_half[i] + (ints)_mm256_madd_epi16((__m256i)narrow[i], (__m256i)factors);
        floats *sum = &cursor->sums[i * PASS_ROWS];

        *sum = add_products(*sum, both, scales, inputs[i]);
    }
}

/* Meanwhile the rows of the next pass are fetched in order. */
INLINE void sum_interleaved_of(enum tensor_type type, struct tile tile, const void *const *inputs,
                               size_t n_inputs, floats *sums) {
    size_t block_bytes = block_format_of(type).bytes;
    const uint8_t *ahead = tile.data + PASS_ROWS * tile.row_bytes;

    for (size_t s = 0; s < tile.n_columns / SUPERBLOCK_VALUES; s++) {
        struct row_cursor cursor = {.block = tile.data + s * block_bytes, .sums = sums};
        const uint8_t *last = cursor.block + (tile.n_rows - 1) * tile.row_bytes;
        const struct rounded *spans[INTERLEAVED_INPUTS];

        UNROLL for (size_t i = 0; i < n_inputs; i++) {
            spans[i] = (const struct rounded *)inputs[i] + s;
            KEEP_AS_BASE(spans[i]);
        }
        reader_step(&cursor.reader, type, cursor.block, 0);
        for (; cursor.sums < sums + tile.n_rows; cursor.sums++) {
            /* The file may end with the last row. */
            cursor.next_block = cursor.block < last ? cursor.block + tile.row_bytes : last;
            KEEP_AS_BASE(cursor.sums);
            if (type == TENSOR_Q4_K)
                add_q4_k_block(&cursor, spans, n_inputs);
            else
                add_q6_k_block(&cursor, spans, n_inputs);
            prefetch(ahead, block_bytes);
            ahead += block_bytes;
            cursor.block = cursor.next_block;
        }
    }
}

/* Each type and count has its own function, because gcc then spills fewer registers. */
typedef void interleaved_pass(const struct tile *tile, const void *const *inputs, floats *sums);

#define EACH_COUNT(X, type) \
    X(type, 1) X(type, 2) X(type, 3) X(type, 4) X(type, 5) X(type, 6) X(type, 7) X(type, 8)
#define DEFINE_PASS(type, n)                                                         \
    KERNEL void sum_##type##_##n(const struct tile *tile, const void *const *inputs, \
                                 floats *sums) {                                     \
        sum_interleaved_of(TENSOR_##type, *tile, inputs, n, sums);                   \
    }
#define NAME_PASS(type, n) sum_##type##_##n,

EACH_COUNT(DEFINE_PASS, Q4_K)
EACH_COUNT(DEFINE_PASS, Q6_K)

/* Unpacking Q6_K twice costs more than interleaving gains. */
INLINE bool suits_interleaving(enum tensor_type type, size_t n_inputs) {
    return type == TENSOR_Q4_K || (type == TENSOR_Q6_K && n_inputs <= INTERLEAVED_INPUTS);
}

INLINE void sum_interleaved(const struct tile *tile, const void *const *inputs, size_t n_inputs,
                            struct pass_sums *sums) {
    static interleaved_pass *const q4_k[INTERLEAVED_INPUTS] = {EACH_COUNT(NAME_PASS, Q4_K)};
    static interleaved_pass *const q6_k[INTERLEAVED_INPUTS] = {EACH_COUNT(NAME_PASS, Q6_K)};
    interleaved_pass *const *passes = tile->type == TENSOR_Q4_K ? q4_k : q6_k;

    for (size_t i = 0; i < n_inputs; i += INTERLEAVED_INPUTS)
        passes[at_most(n_inputs - i, INTERLEAVED_INPUTS) - 1](tile, inputs + i,
                                                              (floats *)sums + i * PASS_ROWS);
}
