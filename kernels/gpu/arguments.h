/* What the host and the kernels agree on. Each kernel takes one struct by value, and has a fixed
 * number of threads a block. Compiles as C and as HIP.
 *
 * A *slot* is a row of a matrix product's output: a token, or one of the experts that a token
 * uses, numbered token * n_used + choice. */
#pragma once

#include <stdint.h>

#include "kernels/gate.h"
#include "kernels/gpu/layout.h"
#include "kernels/pages.h"

#define WAVE_SIZE 32

/* The batch in hand. It lies in device memory, so that a recorded graph can serve any position. */
#define BATCH_TOKENS_MAX 8192
#define START_SPANS_MAX 64

/* As in struct batch_span. */
struct span_state {
    uint32_t first_row, n_tokens, position, slot;
};

struct row_state {
    uint32_t position, slot;
    uint32_t span_start, span_end; /* the first position of the row's span, and one past its last */
};

#define ROUTE_EXPERTS_MAX 512

/* A router's scores while router-sums.h adds them up, and the squares of its input. Each cache line
 * of scores lies over 4 KiB from the next, so that different parts of the cache take their sums. */
#define SCORE_LINE_EXPERTS 16

struct router_sums {
    struct {
        int64_t scores[SCORE_LINE_EXPERTS] __attribute__((aligned(256)));
        uint8_t gap[4096];
    } lines[ROUTE_EXPERTS_MAX / SCORE_LINE_EXPERTS];
    int64_t squares;
};

struct batch_state {
    int32_t tokens[BATCH_TOKENS_MAX];
    struct span_state spans[START_SPANS_MAX];
    struct row_state rows[BATCH_TOKENS_MAX];
    /* Routers take these in turn. start_batch clears the first, and each router the next one's. */
    struct router_sums router_sums[2];
};

/* start_batch: one block for each run of rows, which stores its own arguments. Unlike a copy from
 * the host, that leaves no staging buffer to keep untouched until the GPU gets round to it. */
#define START_THREADS 512

struct start_arguments {
    struct batch_state *state;
    uint32_t first_row, n_spans;
    struct span_state spans[START_SPANS_MAX];
    int32_t tokens[START_THREADS];
};

/* store_words: one block, which updates a page table in the same way. */
#define STORE_THREADS 256

struct store_arguments {
    uint32_t *out;
    uint32_t n_words, words[STORE_THREADS];
};

/* embed: a block a token. */
#define EMBED_THREADS 128

struct embed_arguments {
    const struct batch_state *state;
    const uint8_t *table;
    float *out;
    uint32_t type, columns, row_bytes, by_position;
    float scale;
};

/* rms_norm: a block a row. */
#define NORM_THREADS 256

struct norm_arguments {
    const float *in, *weight;
    float *out;
    uint32_t width;
    float epsilon;
};

/* add_norm: a block a token. The width is a multiple of 4. */
#define ADD_NORM_THREADS 512
#define ADD_NORM_WIDTH_MAX 6144

struct add_norm_arguments {
    const float *terms[2], *term_norms[2], *norm, *scale;
    float *residual;
    uint32_t width;
    float epsilon;
};

/* layer_input: a block a token. */
#define LAYER_INPUT_THREADS 256

struct layer_input_arguments {
    float *gates;
    const float *projected, *embedded, *norm; /* the first two have rows of `stride` values */
    uint32_t width, stride;
    float epsilon, linear, cubic; /* the last two are as in struct gate_curve */
};

/* layer_norm: a wave a row. */
struct layer_norm_arguments {
    const float *in, *addend, *offset, *weights, *bias;
    float *out;
    uint32_t width;
    float epsilon;
};

/* exact_gelu: a block a row. */
#define GELU_THREADS 256

struct gelu_arguments {
    float *rows;
    uint32_t width;
};

/* damp: a block a token. */
#define DAMP_THREADS 512

struct damp_arguments {
    const float *in, *norm;
    const void *weights;
    float *out;
    uint32_t type, columns, width;
    float epsilon;
};

/* The input of a matrix product: rows of floats, each RMS-normalised if `norm` is set. */
struct product_input {
    const float *rows, *norm;
    uint32_t columns; /* a multiple of 4 */
    float epsilon;
};

/* What becomes of a product's value v. */
enum finish {
    FINISH_STORE,     /* out = v */
    FINISH_ADD,       /* out += v */
    FINISH_GATE,      /* out is the gate of v */
    FINISH_GATE_PAIR, /* v is the gate of the same row of `up`'s product */
};

/* With its inverse, dividing takes two instructions rather than twenty. */
struct divisor {
    uint32_t value, inverse;
};

#define DIVISOR_SHIFT 31
#define DIVISOR_OF(value) ((struct divisor){(value), ((1U << DIVISOR_SHIFT) - 1) / (value) + 1})

/* One matrix of a launch, in the layout of layout.h. */
struct product {
    const uint8_t *weights, *up;
    const float *bias, *up_bias; /* [expert][rows], or NULL */
    float *out;                  /* [slot][rows] */
    uint64_t expert_bytes;       /* from one expert's matrix to the next */
    uint32_t type, rows, row_bytes;
    uint32_t first_block;  /* as in products.first_blocks */
    uint32_t block_rows;   /* how many of its rows a block takes */
    struct divisor chunks; /* matvec only: how many steps it takes to go along a row */
};

#define PRODUCTS_MAX 4

struct products {
    uint32_t first_blocks[PRODUCTS_MAX]; /* of each matrix's share of the grid, or UINT32_MAX */
    uint32_t finish;
    struct gate_curve curve;
    struct divisor slots_per_input; /* how many slots share an input row */
    struct product each[PRODUCTS_MAX];
};

/* Where each block's weights would begin if a launch had only its first matrix. A block touches
 * them before it has worked out anything else, so this comes first among the arguments. */
struct first_weights {
    const uint8_t *start;
    uint32_t block_bytes, matrix_bytes;
};

/* route: a wave for each token. */
#define ROUTE_USED_MAX 16

struct route_arguments {
    uint32_t n_experts, n_used;
    const float *scores;            /* or NULL to make them from the next four */
    const struct router_sums *sums; /* of a single token */
    const float *bias;              /* or NULL */
    float inverse_columns, epsilon;
    const float *scales; /* or NULL */
    int32_t *experts;
    float *weights;
};

/* A router of F32 weights, whose input is the single row that a launch of matvec writes. */
struct next_router {
    const float *weights, *norm;
    struct router_sums *sums, *next_sums;
    uint32_t n_experts, stride;
};

/* matvec: x runs over the matrices' rows, y over a token's slots, and z over tokens. With
 * `mix_weights` y is 1: a block multiplies its rows of all the experts and sums the weighted
 * results. */
#define MATVEC_THREADS 512       /* and at most so many rows in a block, those of `up` counted */
#define MATVEC_COLUMNS_MAX 32768 /* the input takes 40 KiB of shared memory at this width */
#define MATVEC_STEP_ROWS 4
#define MATVEC_STEP_COLUMNS(type) (WAVE_SIZE * (IS_FLOAT_TYPE(type) ? 8U : GROUP_VALUES))
#define MATVEC_STEPS_MAX 448 /* in a block, those of all experts counted */

/* In the order of their first use. */
struct matvec_arguments {
    struct first_weights first;
    uint32_t token_slots;
    uint32_t mixed_waves;         /* how many waves take each of the mixed experts */
    struct divisor n_mixed;       /* 1 without mix_weights */
    const int32_t *experts;       /* of each slot, or NULL */
    struct route_arguments route; /* if it has experts, the launch first makes this choice */
    struct product_input input;
    uint32_t token_values, slot_values; /* from one token's input to the next, and one slot's */
    const float *mix_weights;           /* of each slot, or NULL */
    struct next_router router;          /* if it has experts, the launch adds up its scores */
    struct products products;
};

/* For F32 matrices without experts or pairs. x runs over their rows, and y over tokens. A block of
 * matvec_floats makes one result, and a wave of matmul_floats makes these rows by these tokens. */
#define FLOATS_WAVES 8
#define FLOATS_THREADS (FLOATS_WAVES * WAVE_SIZE)
#define FLOATS_WAVE_ROWS 4
#define FLOATS_TOKENS 8

struct floats_arguments {
    struct product_input input;
    struct products products;
    uint32_t n_tokens;
};

/* matmul and matmul_few: x runs over runs of slots, y over the matrices' rows. Rows are a multiple
 * of 4, and no matrix is F32. With FINISH_GATE_PAIR, half of the rows that a block or a team takes
 * are of the gate, and the others are the same rows of `up`. */
#define MATMUL_THREADS 256
#define MATMUL_TILE 128 /* slots and rows in a block */
#define MATMUL_BLOCK_ROWS(paired) ((paired) ? MATMUL_TILE / 2U : MATMUL_TILE)
#define MATMUL_STEP 64 /* columns at a time */

/* matmul_few_8, _16 and _32 take runs of up to so many slots. More slots take more registers. */
#define FEW_WAVES(slots) ((slots) == 8 ? 16U : (slots) == 16 ? 12U : 8U)
#define FEW_THREADS(slots) (FEW_WAVES(slots) * WAVE_SIZE)
#define FEW_PASS_ROWS(paired) ((paired) ? 16U : 32U)
#define FEW_STEP 256
#define FEW_BUNDLE 8

/* Each row is scaled to suit the range of a half, and padded with zeros to a whole FEW_STEP. If
 * `interleaved`, FEW_BUNDLE rows are mixed, so that what a wave of matmul_few loads together lies
 * together. half-rows.h has the order. */
struct half_rows {
    uint16_t *values;
    float *scales;
    uint32_t stride, interleaved;
};

/* Up to a block's worth of the slots that chose one expert: expert_lists.slots[first] and on. */
struct slot_run {
    uint32_t expert, first, count, unused;
};

struct expert_lists {
    struct slot_run *runs; /* some are empty */
    uint32_t *slots;       /* [expert][n_tokens] */
};

struct matmul_arguments {
    struct first_weights first; /* for matmul_few without experts */
    struct half_rows input;
    struct products products;
    struct expert_lists lists; /* or NULLs */
    uint32_t columns, n_tokens;
    /* matmul_few only: a block's waves form teams, and those of a team share the same rows. */
    uint32_t n_teams;
    struct divisor team_waves;
};

/* to_halves: the first `n_list_blocks` fill the lists, with a wave for each expert. Each of the
 * other blocks converts a row. */
#define HALVES_THREADS 512

struct list_arguments {
    const int32_t *experts;
    struct expert_lists lists;
    uint32_t n_tokens, n_slots, n_experts;
    uint32_t run_slots; /* the most in a run */
    uint32_t n_runs;    /* n_slots, or else n_slots / run_slots + n_experts */
};

struct halves_arguments {
    uint32_t n_list_blocks;
    struct product_input input;
    struct half_rows out;
    struct list_arguments list;
};

/* mix_experts: x runs over the width, y over tokens. Sums the weighted slots. */
#define MIX_THREADS 256

struct mix_arguments {
    const float *slots, *weights;
    float *out;
    uint32_t width, n_used, accumulate;
};

/* The attention kernels, whose grids are described beside them. */
#define ATTENTION_THREADS 256
#define ATTENTION_HEAD_SIZE_MAX 512
#define ATTENTION_SPLITS_MAX 32
/* A span of up to this many tokens would leave most of a tile empty. */
#define ATTENTION_SHORT_SPAN_MAX 8
/* How many heads a block of attend_split takes. */
#define ATTENTION_SHARED_HEADS(head_size) ((head_size) > 256 ? 2U : 4U)
/* Among how many waves attend_span divides a head, and how many queries that leaves to a block. */
#define ATTENTION_TILE_PARTS(head_size) ((head_size) > 256 ? 4U : 1U + ((head_size) > 128))
#define ATTENTION_TILE_QUERIES(head_size) (128 / ATTENTION_TILE_PARTS(head_size))

/* A softmax over some of the positions: the highest score, and the sum of 2^(score - highest). */
struct softmax_state {
    float highest, total;
};

enum head_kind {
    HEAD_QUERY,
    HEAD_KEY,
    HEAD_VALUE,
    N_HEAD_KINDS,
};

/* The heads of one kind in a batch, and what is done to each before it is used. */
struct head_rows {
    float *values;
    const float *norm;                /* or NULL */
    uint32_t row_values, head_values; /* from one row to the next, and one head */
    uint32_t normalized, n_rotated;   /* the first may be set with no `norm` */
};

struct attention_arguments {
    const struct batch_state *state;
    const uint32_t *pages; /* the first slot's page table; each next one is slot_pages further */
    struct head_rows heads[N_HEAD_KINDS]; /* keys and values are NULL if the caches hold them */
    const float *sinks;                   /* or NULL */
    const float *rotations;
    uint8_t *key_cache, *value_cache;
    float *out;
    struct half_rows halves; /* or NULLs: for short spans, a copy of `out` for the next product */
    float *split_values;     /* [row][head][split][head_size] */
    struct softmax_state *split_states;       /* [row][head][split] */
    uint32_t n_heads, n_kv_heads, group_size; /* the last is the ratio of the others */
    uint32_t head_size, rotate_halves, gated;
    uint32_t byte_cache, head_page_bytes, slot_pages;
    uint32_t reach_back, reach_ahead;
    uint32_t span, first_row, n_splits; /* the part of the batch that this launch takes */
    float scale, epsilon;
};

/* select_top: each block finds the highest `n_wanted` of its SELECT_SPAN inputs, and writes their
 * keys to out[rank * n_blocks + block]. Further launches reduce those to one block's. y runs over
 * rows, which follow each other in the input and in the output. */
#define SELECT_THREADS 128
#define SELECT_SPAN 4096
#define SELECT_WANTED_MAX 64

/* A key orders by value and then by the lower index. Its high word is the float's bits, with the
 * sign flipped if that was clear and all of them if not; its low word is ~index. 0 is no key. */
struct select_arguments {
    const float *values; /* or NULL to read `keys` */
    const uint64_t *keys;
    uint64_t *out;
    uint32_t n_inputs, n_wanted, n_blocks;
};

/* read_memory: any number of blocks. It sets *sink if all that one thread read XORs to the mark,
 * which next to never happens, but keeps the compiler from dropping the loads. */
#define READ_MARK 0x9e3779b9U
#define READ_THREADS 512

struct read_arguments {
    const void *memory;
    uint64_t n_pieces; /* of 16 bytes */
    uint32_t *sink;
    uint32_t n_blocks;
};
