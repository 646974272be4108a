/* The state of a gated DeltaNet head, which the CPU and the GPU kernels lay out alike. Compiles as
 * C and as HIP. struct delta_op describes the arithmetic. */
#pragma once

#define DELTA_HEAD_SIZE_MAX 128U
#define DELTA_TAPS 4U /* of the convolution */
/* Added to the squared length of a query or a key, before it is scaled to length 1. */
#define DELTA_LENGTH_EPSILON 1e-6F

/* A head's matrix is stored in strips, as [strip][key index][DELTA_STRIP values]. Each strip
 * evolves without the others, and fits in a CPU's first cache or in one block's registers. */
#define DELTA_STRIP 32U
#define DELTA_STRIPS(head_size) (((head_size) + DELTA_STRIP - 1) / DELTA_STRIP)
#define DELTA_MATRIX_VALUES(head_size) (DELTA_STRIPS(head_size) * (head_size) * DELTA_STRIP)

/* An update of the matrix cannot be undone, yet the guessed tokens of a short span may have to be
 * taken back. So the stored matrix takes in only the first token of such a span. The inputs of the
 * others wait in a ring, and the next span first applies those that precede its own position. */
#define DELTA_SHORT_SPAN_MAX 8U

/* A head's ring starts with the number of tokens that the stored matrix has taken in. An entry for
 * each recent position follows: its query, key and value before the convolution, and then its beta
 * and its alpha. The convolution finds its earlier inputs there too. */
#define DELTA_RING_LENGTH (DELTA_TAPS - 1 + DELTA_SHORT_SPAN_MAX - 1)
#define DELTA_ENTRY_VALUES(head_size) (3 * (head_size) + 2)
#define DELTA_ENTRY_START(head_size, position) \
    (1 + (position) % DELTA_RING_LENGTH * DELTA_ENTRY_VALUES(head_size))
#define DELTA_RING_VALUES(head_size) (1 + DELTA_RING_LENGTH * DELTA_ENTRY_VALUES(head_size))

/* What a head reads for each token. The first three go through the convolution. */
enum delta_input {
    DELTA_QUERY,
    DELTA_KEY,
    DELTA_VALUE,
    DELTA_BETA,
    DELTA_ALPHA,
    DELTA_GATE,
    N_DELTA_INPUTS,
};
