/* AVX2 passes for the two commonest types, Q4_K and Q6_K. One input's products form a long chain of
 * additions, which fills the processor's queues with work that has to wait. So here all inputs take
 * their turn at each vector of weights, and neighbouring instructions are independent. Each input's
 * sum needs a register, so the loops are compiled once for each number of inputs. */
#pragma once

#include "kernels/cpu/x86/pass.h"

/* Hides where a pointer came from. Otherwise gcc keeps an address for each offset from it, and runs
 * out of registers. */
#define KEEP_AS_BASE(pointer) __asm__("" : "+r"(pointer))

INLINE void find_spans(const void *const *inputs, size_t n_inputs, size_t index,
                       const struct rounded *spans[]) {
    UNROLL for (size_t i = 0; i < n_inputs; i++) {
        spans[i] = (const struct rounded *)inputs[i] + index;
        KEEP_AS_BASE(spans[i]);
    }
}

/* Q4_K is unpacked one vector ahead of its use, and from one row on into the next. */
struct q4_k_reader {
    struct q4_k_half half;
    ints next;
};

INLINE void q4_k_reader_seek(struct q4_k_reader *reader, const void *block, size_t quad) {
    if (quad % 4 == 0)
        reader->half = q4_k_half_read(block, quad / 4);
    reader->next = q4_k_half_vector(reader->half, quad % 4);
    __asm__ volatile("" : "+x"(reader->next)); /* or the compiler moves this down to its use */
}

/* Adds one block's share to each input's sum, which is at sums[i * PASS_ROWS]. */
INLINE void add_q4_k_block(struct q4_k_reader *reader, const void *block, const void *next_block,
                           const struct factors *factors, const struct rounded *const *spans,
                           size_t n_inputs, floats *sums) {
    ints narrow[SPAN_INPUTS] = {0};

    UNROLL for (size_t k = 0; k < QUADS; k++) {
        size_t j = rounded_place(4 * k) / sizeof(ints);
        ints q = reader->next;

        q4_k_reader_seek(reader, k + 1 < QUADS ? block : next_block, (k + 1) % QUADS);
        narrow_add_each(narrow, q, spans, n_inputs, j);
    }

    floats scales = factors->scales[0], offsets = factors->offsets[0];

    UNROLL for (size_t i = 0; i < n_inputs; i++) {
        floats sum = sums[i * PASS_ROWS] - offsets * *(const floats *)spans[i]->sums;

        sums[i * PASS_ROWS] = add_products(sum, widen(narrow[i]), scales, spans[i]);
    }
}

INLINE void sum_q4_k_by(struct tile tile, const void *const *inputs, size_t n_inputs,
                        floats *sums) {
    const uint8_t *ahead = tile.data + PASS_ROWS * tile.row_bytes;

    for (size_t s = 0; s < tile.n_columns / SUPERBLOCK_VALUES; s++) {
        const uint8_t *block = tile.data + s * sizeof(struct block_q4_k);
        struct factors factors[PASS_ROWS], *end = factors + tile.n_rows;
        const struct rounded *spans[SPAN_INPUTS];
        struct q4_k_reader reader;
        floats *row_sums = sums;

        for (size_t r = 0; r < tile.n_rows; r++) {
            struct factors of_row = unpack_factors(TENSOR_Q4_K, block + r * tile.row_bytes);

            factors[r].scales[0] = of_row.scales[0];
            factors[r].offsets[0] = of_row.offsets[0];
        }
        find_spans(inputs, n_inputs, s, spans);
        q4_k_reader_seek(&reader, block, 0);
        for (const struct factors *of_row = factors; of_row < end; of_row++, row_sums++) {
            /* The file may end with the last row. */
            const uint8_t *next_block = of_row + 1 < end ? block + tile.row_bytes : block;

            KEEP_AS_BASE(row_sums);
            add_q4_k_block(&reader, block, next_block, of_row, spans, n_inputs, row_sums);
            prefetch(ahead, sizeof(struct block_q4_k));
            ahead += sizeof(struct block_q4_k);
            block = next_block;
        }
    }
}

INLINE void add_q6_k_span(const struct weight_span *weights, const struct rounded *const *spans,
                          size_t n_inputs, floats *sums) {
    ints products[SPAN_INPUTS] = {0};

    span_multiply_q6_k(weights, spans, n_inputs, products);

    floats scales = weights->scales[0];

    KEEP_AS_BASE(sums);
    UNROLL for (size_t i = 0; i < n_inputs; i++) sums[i * PASS_ROWS] =
        add_products(sums[i * PASS_ROWS], products[i], scales, spans[i]);
}

/* Unpacking Q6_K needs more registers than the sums leave, so each row's span is stored first. */
INLINE void sum_q6_k_by(struct tile tile, const void *const *inputs, size_t n_inputs,
                        floats *sums) {
    const uint8_t *ahead = tile.data + PASS_ROWS * tile.row_bytes;

    for (size_t s = 0; s < tile.n_columns / SUPERBLOCK_VALUES; s++) {
        _Alignas(64) struct weight_span weights[PASS_ROWS];
        const struct rounded *spans[SPAN_INPUTS];

        for (size_t r = 0; r < tile.n_rows; r++)
            weights[r] = span_read(TENSOR_Q6_K, &tile, r, s);
        find_spans(inputs, n_inputs, s, spans);
        for (size_t r = 0; r < tile.n_rows; r++) {
            add_q6_k_span(&weights[r], spans, n_inputs, sums + r);
            prefetch(ahead, sizeof(struct block_q6_k));
            ahead += sizeof(struct block_q6_k);
        }
    }
}

/* Each count has its own function, because gcc then spills fewer registers. */
typedef void interleaved_pass(const struct tile *tile, const void *const *inputs, floats *sums);

#define DEFINE_PASS(name, n)                                                                   \
    KERNEL void name##_##n(const struct tile *tile, const void *const *inputs, floats *sums) { \
        name##_by(*tile, inputs, n, sums);                                                     \
    }
#define LIST_PASS(name, n) [n] = name##_##n,
#define FROM_THREE(X, name) X(name, 3) X(name, 4) X(name, 5) X(name, 6) X(name, 7) X(name, 8)
#define FROM_ONE(X, name) X(name, 1) X(name, 2) FROM_THREE(X, name)

FROM_ONE(DEFINE_PASS, sum_q4_k)
FROM_THREE(DEFINE_PASS, sum_q6_k)

INLINE void sum_q4_k(const struct tile *tile, const void *const *inputs, size_t n_inputs,
                     struct pass_sums *sums) {
    static interleaved_pass *const passes[SPAN_INPUTS + 1] = {FROM_ONE(LIST_PASS, sum_q4_k)};

    for (size_t i = 0; i < n_inputs; i += SPAN_INPUTS)
        passes[at_most(n_inputs - i, SPAN_INPUTS)](tile, inputs + i, pass_sums_from(sums, i));
}

/* Two inputs do not repay the storing. With more than the registers hold, the general loop is
 * faster too, because it unpacks once for all of them. */
INLINE bool suits_sum_q6_k(size_t n_inputs) {
    return n_inputs > 2 && n_inputs <= SPAN_INPUTS;
}

INLINE void sum_q6_k(const struct tile *tile, const void *const *inputs, size_t n_inputs,
                     struct pass_sums *sums) {
    static interleaved_pass *const passes[SPAN_INPUTS + 1] = {FROM_THREE(LIST_PASS, sum_q6_k)};

    passes[n_inputs](tile, inputs, pass_sums_from(sums, 0));
}
