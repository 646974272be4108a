/* The operations that a program is made of. The comment on each struct defines its arithmetic.
 *
 * An optional operand is NULL when it is not used. Norms and biases are F32 vectors. No output is
 * also an input. */
#pragma once

#include "inference/program/tensor.h"
#include "kernels/delta.h"
#include "kernels/gate.h"

enum {
    HEAD_SIZE_MAX = 512,
    OP_MATRICES_MAX = 4,
    EXPERTS_MAX = 512,
    EXPERTS_USED_MAX = 16,
};

/* What an operation reads for each token, called x below. It is the token's row r of `rows`. If
 * `norm` is set, it is r * norm / sqrt(mean(r²) + epsilon). */
struct op_input {
    const struct tensor *rows;
    const struct tensor *norm;
    float epsilon;
};

/* What the operations that multiply by matrices have in common. Each matrix has its own type, and
 * a row for each output value. A quantised matrix may multiply x rounded to 8 bits, in blocks of 32
 * values with the scale max|x| / 127. */
struct op_product {
    struct op_input input;
    const struct tensor *matrices[OP_MATRICES_MAX]; /* the unused ones come last */
    /* Optional: a route's choice of n_used experts for each token. Each matrix then holds one
     * layer of depth for each expert. */
    const struct tensor *experts;
    bool precise; /* x keeps at least the 11 bits of a half, which is slower */
};

/* output = the table's row for the token, times `scale` unless that is 0 */
struct embed_op {
    const struct tensor *table, *output;
    float scale;
    bool by_position; /* the row is that of the token's position */
};

/* output = x */
struct norm_op {
    struct op_input input;
    const struct tensor *output;
};

/* outputs[i] = matrices[i] x + biases[i], for each matrix. With `accumulate`, += replaces =.
 *
 * With experts there is one matrix and no norm, and the input is [n_used][columns] for each token.
 * With e = experts[j], the result is the sum over j of
 * expert_weights[j] * (matrices[0][e] input[j] + biases[0][e]). */
struct project_op {
    struct op_product product;
    const struct tensor *biases[OP_MATRICES_MAX];
    const struct tensor *outputs[OP_MATRICES_MAX];
    const struct tensor *expert_weights;
    bool accumulate;
};

/* output = activation(matrices[0] x + biases[0], matrices[1] x + biases[1]), as in kernels/gate.h
 *
 * With experts, the output is [n_used][rows] for each token, and part j comes from experts[j]. A
 * bias is then [expert][rows]. */
struct gated_op {
    struct op_product product;
    const struct tensor *output;
    const struct tensor *biases[2];
    enum activation activation;
};

enum rope_pairing {
    ROPE_ADJACENT, /* value 2i turns with value 2i + 1 */
    ROPE_HALVES,   /* of the n values that turn, value i turns with value i + n / 2 */
};

/* Normalises and rotates each head of the queries and keys, stores the keys and values in the
 * caches, and attends to the positions that each token sees. It may overwrite the queries. With no
 * output it only fills the caches. */
struct attention_op {
    const struct tensor *queries, *output; /* [head][head_size] for each token */
    /* [KV head][head_size] for each token. They may be one tensor. Both are NULL if an earlier
     * operation fills the caches. */
    const struct tensor *keys, *values;
    const struct tensor *query_norm, *key_norm; /* optional; [head_size] */
    /* Optional: for each head, one more score, which is not scaled and has no value. */
    const struct tensor *sinks;
    /* F16 or Q8_0 [page][KV head * PAGE_TOKENS][head_size], as kernels/pages.h describes. */
    const struct tensor *key_cache, *value_cache;
    /* Optional: F32 [context][n / 2]{cos, sin}. The first n values of each head turn. */
    const struct tensor *rotations;
    enum rope_pairing pairing;
    uint32_t n_heads, n_kv_heads; /* head h uses KV head h / (n_heads / n_kv_heads) */
    uint32_t head_size;           /* a multiple of 8, at most HEAD_SIZE_MAX */
    uint32_t window;              /* see attention_reach(); 0 for no limit */
    float scale;                  /* multiplies the scores; it is positive */
    float epsilon;                /* of the norms */
    bool normalizes_values;       /* each head of the values is normalised, with no weights */
    bool gated; /* each head of the queries is followed by as many gates: output *= sigmoid(gate) */
    bool bidirectional;
};

/* How many positions a token sees before its own, and how many after it within its span. */
struct attention_reach {
    uint32_t back, ahead;
};

static inline struct attention_reach attention_reach(const struct attention_op *attention) {
    uint32_t window = MIN(attention->window ?: INT32_MAX, INT32_MAX);

    return attention->bidirectional ? (struct attention_reach){window / 2, window / 2}
                                    : (struct attention_reach){window - 1, 0};
}

/* Chooses each token's experts. Both outputs have n_used columns.
 *
 * experts = the indices of the highest scores in matrices[0] x + bias: best first, and the lower
 *           on a tie
 * weights = the softmax of those scores, each then multiplied by its expert's entry in `scales` */
struct route_op {
    struct op_product product;
    const struct tensor *experts, *weights;
    const struct tensor *bias, *scales; /* optional */
};

/* output *= sigmoid(weights · x). The weights are one row of F32, F16 or BF16, and x has a norm. */
struct damp_op {
    struct op_input input;
    const struct tensor *weights, *output;
};

/* Where the heads' values lie in an activation. Of the value heads that share key head k, the j-th
 * finds its own from column first + k * key_head_step + j * sharer_step on. */
struct head_columns {
    const struct tensor *rows;
    uint32_t first, key_head_step, sharer_step;
};

/* Gated DeltaNet. Each value head has a square matrix M, which is zero where a sequence starts.
 * The head's query, key and value are each convolved with those of the last three tokens and pass
 * through silu, which gives q, k and v. Then, for each token in turn:
 *
 *     k = k / |k|,  q = q / (|q| sqrt(head_size))
 *     M = M exp(decay_rate * softplus(alpha + alpha_bias))
 *     M = M + sigmoid(beta) (v - M k) kᵀ
 *     output = M q, normalised with `norm`, times silu(gate)
 *
 * A span continues from where its sequence's last span ended. If that span had at most
 * DELTA_SHORT_SPAN_MAX tokens, it may also continue from after any one of them. */
struct delta_op {
    struct head_columns inputs[N_DELTA_INPUTS];
    /* F32 [channel][DELTA_TAPS], oldest tap first: all the queries' channels, the keys', the
     * values'. */
    const struct tensor *convolution;
    const struct tensor *decay_rates, *alpha_biases; /* [value head] */
    const struct tensor *norm;                       /* [head_size] */
    const struct tensor *matrices, *rings; /* F32 [slot][value head], as in kernels/delta.h */
    const struct tensor *output;           /* [value head][head_size] for each token */
    uint32_t n_key_heads, n_value_heads;
    uint32_t head_size; /* a multiple of 8, at most DELTA_HEAD_SIZE_MAX */
    /* Value head n uses key head n % n_key_heads, and else n / (n_value_heads / n_key_heads). */
    bool interleaved;
    float epsilon; /* of the norm */
};

/* Makes the input of a draft block, which is zero at position 0:
 *
 *     output = the token's embedding, normalised | the hidden values of the token before,
 * normalised
 *
 * It then keeps each span's last hidden values in the ring, where the next span finds them. Without
 * an output it does only that. */
struct carry_op {
    const struct tensor *embeddings, *hidden, *output;
    const struct tensor *embedding_norm, *hidden_norm;
    const struct tensor *ring; /* F32 [slot][position % rows] */
    float epsilon;
};

/* residual = scale * (residual + norm(y; norm)), where norm(r; w) is as in struct op_input
 *
 * y = terms[0], or with two terms, norm(terms[0]; term_norms[0]) + norm(terms[1]; term_norms[1]).
 * The operation may overwrite the terms. */
struct add_norm_op {
    const struct tensor *terms[2], *term_norms[2], *norm;
    const struct tensor *scale; /* optional; one value */
    const struct tensor *residual;
    float epsilon;
};

/* gates = gelu(gates) * (norm(a; norm) + b) / sqrt(2)
 *
 * a and b are as many columns of `projected` and of `embedded`, from first_column on. */
struct layer_input_op {
    const struct tensor *gates, *projected, *embedded, *norm;
    uint32_t first_column;
    float epsilon;
};

/* output = weights * (y - mean(y)) / sqrt(variance(y) + epsilon) + bias
 *
 * y = input + addend + offset. The last two are optional: an activation, and the first row of an
 * F32 weight. The output may be the input. */
struct layer_norm_op {
    const struct tensor *input, *addend, *offset, *weights, *bias, *output;
    float epsilon;
};

/* rows = rows / 2 * (1 + erf(rows / sqrt(2))), in place */
struct gelu_op {
    const struct tensor *rows;
};

enum op_kind {
    OP_EMBED,
    OP_NORM,
    OP_PROJECT,
    OP_GATED,
    OP_ATTENTION,
    OP_ROUTE,
    OP_ADD_NORM,
    OP_LAYER_INPUT,
    OP_DAMP,
    OP_DELTA,
    OP_CARRY,
    OP_LAYER_NORM,
    OP_GELU,
    N_OP_KINDS,
};

struct op {
    enum op_kind kind;
    union {
        struct embed_op embed;
        struct norm_op norm;
        struct project_op project;
        struct gated_op gated;
        struct attention_op attention;
        struct route_op route;
        struct add_norm_op add_norm;
        struct layer_input_op layer_input;
        struct damp_op damp;
        struct layer_norm_op layer_norm;
        struct gelu_op gelu;
        struct delta_op delta;
        struct carry_op carry;
    };
};

/* The name that BERTH_CPU_OPS and BERTH_TRACE_OPS use. */
const char *op_kind_name(enum op_kind kind);

/* Returns NULL if the operation multiplies by no matrix. */
const struct op_product *op_product(const struct op *op);
size_t product_n_matrices(const struct op_product *product);

/* A slot is one row of a product's result. A token has one, or one for each expert that it uses. */
static inline uint32_t product_slots_per_token(const struct op_product *product) {
    return product->experts ? product->experts->columns : 1;
}

/* Gives a projection one more matrix. Returns -E2BIG if it already has OP_MATRICES_MAX. */
int project_add_matrix(struct project_op *project, const struct tensor *matrix,
                       const struct tensor *bias, const struct tensor *output);

/* How an operation uses a tensor. These are bits. */
enum operand_use {
    /* An operation that writes only a part of a tensor's rows must also say that it reads them. */
    OPERAND_READ = 1 << 0,
    OPERAND_WRITTEN = 1 << 1,
    OPERAND_SPOILED = 1 << 2, /* left with undefined contents */
    OPERAND_MATRIX = 1 << 3,  /* a weight that a GPU holds in its own layout */
};

struct operand {
    const struct tensor *tensor;
    unsigned use;
};

/* Each operand is a pointer in struct op, so no operation can have more than this. */
#define OP_OPERANDS_MAX (sizeof(struct op) / sizeof(void *))

struct operand_list {
    struct operand items[OP_OPERANDS_MAX];
    size_t count;
};

/* Lists every tensor that the operation touches. A GPU back end plans its memory from this list,
 * and copies by it when the operation runs on the CPU. */
struct operand_list op_operands(const struct op *op);
bool op_writes_state(const struct op *op);
