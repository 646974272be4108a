/* A program is a model as the back ends see it: a list of tensors, and a list of operations on
 * them.
 *
 * Operations hold no token count, position or address. So one program serves both a single token
 * and a batch, and a GPU can record its launches once and replay them. The builder has checked
 * every shape, so back ends do not check them again. */
#pragma once

#include "inference/program/op.h"

struct program {
    struct tensor **tensors;
    size_t n_tensors;

    struct op *ops; /* the embedding and the layers, run on every token */
    size_t n_ops;
    /* Only this many first operations add to a sequence's state. In Gemma's E models, the others
     * are more than half of the work. */
    size_t n_keeping_ops;
    /* These two run only when their result is asked for. They read what `ops` left of the last
     * batch. */
    struct op to_logits; /* an OP_PROJECT of some chosen rows, into the first rows of its output */
    struct op to_hidden; /* on every row; it writes one tensor, which it does not read */
    /* Optional. These run a draft block on one token, and leave its guess at the next token in the
     * first row of the logits. */
    struct op *draft_ops;
    size_t n_draft_ops;

    float logit_cap; /* if it is not 0, a logit x is reported as cap * tanh(x / cap) */

    uint32_t context_length;
    uint32_t batch_size; /* the most tokens in one batch */
    uint32_t slice_size; /* the most that one sequence should keep another waiting for */
    uint32_t n_parallel; /* the most sequences in one batch */
    uint32_t n_logit_rows;

    /* The depth of the state tensors in each store. */
    uint32_t n_slots, n_pages[N_PAGED_STORES];
    uint32_t window;             /* how many positions a reader of STORE_WINDOW_PAGES may see */
    enum tensor_type cache_type; /* F16 or Q8_0 */
};

/* Adds a copy of `tensor` to the program, and fills in its index and size. Returns the copy, or
 * NULL if memory runs out. */
struct tensor *program_add_tensor(struct program *program, const struct tensor *tensor);
void program_done(struct program *program);

/* Counts through program.ops, draft_ops, to_logits and to_hidden. Returns NULL after the last. */
const struct op *program_op_at(const struct program *program, size_t index);

static inline const struct tensor *program_logits(const struct program *program) {
    return program->to_logits.project.outputs[0];
}

const struct tensor *program_hidden(const struct program *program);

uint64_t program_bytes(const struct program *program, enum tensor_role role);

/* Allocates and fills every weight that has a compute() function. Returns 0 or -ENOMEM. */
int program_compute_weights(struct program *program);
/* The host memory that those weights take. */
uint64_t program_computed_bytes(const struct program *program);
