/* A model as the back ends see it: a list of tensors, and a list of coarse operations on them.
 *
 * Operations hold no token count, position or address. So one program serves one token and a
 * batch, and a GPU can record it once and replay it. All shapes were checked when it was built. */
#pragma once

#include "common/macro.h"
#include "kernels/blocks.h"

enum tensor_role {
    ROLE_WEIGHT,     /* read only, in the file's layout at `data`; a back end may repack its copy */
    ROLE_STATE,      /* lasts from batch to batch: the KV cache. Starts with any contents. */
    ROLE_ACTIVATION, /* F32 or I32, a row for each token of a batch (the logits have one row) */
};

/* [depth][rows][columns], with no padding. */
struct tensor {
    char name[64];
    size_t index; /* in program.tensors, for the back ends' own tables */
    enum tensor_role role;
    enum tensor_type type;
    uint32_t columns;
    uint32_t rows;
    uint32_t depth; /* experts, or KV heads; else 1 */
    uint64_t bytes;

    /* Weights only. `data` stays valid for as long as the program lives. For a weight from the
     * model's file, it points into the file's mapping. */
    const void *data;
    int fd; /* negative if the weight is in no file */
    uint64_t file_offset;

    /* Set for a weight that is computed, such as a table of rotations. Such a weight may be large,
     * so it has no `data` until program_compute_weights(). The program frees `source` and `data`.
     */
    void (*compute)(const struct tensor *tensor, void *out);
    void *source;
};

/* Below, x is a token's row of `input`; where `norm` is set, x * norm / sqrt(mean(x²) + epsilon).
 * A quantised matrix multiplies x rounded to 8 bits, in blocks of 32 with scale max|x| / 127. */
enum op_kind {
    /* output = matrices[0]'s row for the token */
    OP_EMBED,
    /* output = x */
    OP_NORM,
    /* outputs[i] = matrices[i] x + biases[i], for each matrix there is; += if `accumulate`.
     * With `experts`: input is [n_used][columns] for each token, there is one matrix and no norm,
     * and outputs[0] += the sum over j of expert_weights[j] * matrices[0][experts[j]] input[j]. */
    OP_PROJECT,
    /* output = silu(matrices[0] x) * (matrices[1] x).
     * With `experts`: the output is [n_used][rows] for each token, part j from experts[j]. */
    OP_GATED,
    /* Normalises and rotates the heads of `input` (the queries) and `keys`, stores the keys and
     * `values` in the caches, and attends causally. May overwrite the queries and keys. */
    OP_ATTENTION,
    /* outputs[0] = the experts with the highest scores in matrices[0] x, best first, the lower
     * index on a tie; outputs[1] = the softmax of those scores. Both have n_used columns. */
    OP_ROUTE,
    N_OP_KINDS,
};

enum rope_pairing {
    ROPE_ADJACENT, /* 2i with 2i + 1 */
    ROPE_HALVES,   /* i with i + n / 2, of the n rotated values */
};

struct attention {
    const struct tensor *keys, *values;           /* the batch's, [KV head][head_size] a token */
    const struct tensor *query_norm, *key_norm;   /* F32 [head_size]; both or neither */
    const struct tensor *key_cache, *value_cache; /* F16 [KV head][context][head_size] */
    /* F32 [context][n / 2]{cos, sin}: its columns are the n values of a head that rotate. */
    const struct tensor *rotations;
    enum rope_pairing pairing;
    uint32_t n_heads, n_kv_heads; /* head h uses KV head h / (n_heads / n_kv_heads) */
    uint32_t head_size;           /* a multiple of 8, at most HEAD_SIZE_MAX */
    float scale;                  /* of the scores */
};

enum {
    OP_MATRICES_MAX = 3,
    OP_OPERANDS_MAX = 20,
    HEAD_SIZE_MAX = 256,
    EXPERTS_MAX = 512,
    EXPERTS_USED_MAX = 16,
};

/* What an operation does not use is NULL. Norms and biases are F32 vectors. Each matrix has a type
 * of its own, and a row for each output value. No output is also the input. */
struct op {
    enum op_kind kind;
    const struct tensor *input;
    const struct tensor *norm;
    float epsilon;
    const struct tensor *matrices[OP_MATRICES_MAX];
    const struct tensor *biases[OP_MATRICES_MAX];
    const struct tensor *outputs[OP_MATRICES_MAX];
    bool accumulate;
    const struct tensor *experts, *expert_weights; /* the outputs of an OP_ROUTE */
    struct attention attention;
};

struct program {
    struct tensor **tensors;
    size_t n_tensors;

    struct op *ops; /* the embedding and the layers, run on every token */
    size_t n_ops;
    /* These two are run on demand, on the residual that `ops` leave for the last batch. */
    struct op to_logits; /* an OP_PROJECT of one chosen row, into row 0 of its output */
    struct op to_hidden; /* an OP_NORM of every row */

    uint32_t context_length;
    uint32_t batch_size; /* the most tokens in one batch */
};

/* Adds a copy of `tensor` with its index and bytes filled in, which the program owns. NULL if
 * memory runs out. */
struct tensor *program_add_tensor(struct program *program, const struct tensor *tensor);
void program_done(struct program *program);

uint64_t program_bytes(const struct program *program, enum tensor_role role);

/* Allocates and fills every weight that has a compute() function. Returns 0 or -ENOMEM. */
int program_compute_weights(struct program *program);
/* The host memory that those weights take. */
uint64_t program_computed_bytes(const struct program *program);

struct operand {
    const struct tensor *tensor;
    bool read, written;
};

/* Lists every tensor that the operation touches, and returns how many there are. */
size_t op_operands(const struct op *op, struct operand operands[static OP_OPERANDS_MAX]);
const char *op_kind_name(enum op_kind kind);
