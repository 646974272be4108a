/* Small programs with seeded random contents, for checks that need no model file. */
#pragma once

#include "inference/program/batch.h"
#include "inference/program/program.h"

enum {
    SYNTHETIC_TENSORS_MAX = 32,
    SYNTHETIC_OPS_MAX = 8,
    SYNTHETIC_SPANS_MAX = 4,
    SYNTHETIC_PAGES_MAX = 32, /* of a sequence */
};

/* A failed allocation is remembered in `failed`, so a builder adds freely and checks once. */
struct synthetic {
    struct program program;
    uint64_t seed;
    bool failed;

    void *contents[SYNTHETIC_TENSORS_MAX]; /* by tensor.index, for every role */
    struct tensor tensors[SYNTHETIC_TENSORS_MAX], *tensor_list[SYNTHETIC_TENSORS_MAX];
    struct op ops[SYNTHETIC_OPS_MAX];

    struct batch_span spans[SYNTHETIC_SPANS_MAX];
    uint32_t n_spans, pages[SYNTHETIC_SPANS_MAX][SYNTHETIC_PAGES_MAX];
};

/* The struct must not move afterwards. */
void synthetic_init(struct synthetic *s, uint32_t batch_size, uint32_t context_length);
void synthetic_done(struct synthetic *s);

/* Divides a batch among n_spans sequences, whose slots and pages are out of order. The first is at
 * `position`. Each of the others has one token, at an earlier position. */
void synthetic_spans(struct synthetic *s, uint32_t n_tokens, uint32_t n_spans, uint32_t position);

/* Weights are scaled so that a product is about as large as its input. */
const struct tensor *synthetic_matrix(struct synthetic *s, enum tensor_type type, uint32_t columns,
                                      uint32_t rows, uint32_t depth);
/* These two choose values so that an activation rounds to 8 bits without loss, even after it is
 * multiplied by a vector. So kernels that round their input, and those that do not, can be held to
 * one close tolerance. */
const struct tensor *synthetic_vector(struct synthetic *s, uint32_t columns);
const struct tensor *synthetic_activation(struct synthetic *s, uint32_t columns);
/* Multiplies an F32 tensor's values by the factor. */
void synthetic_amplify(struct synthetic *s, const struct tensor *tensor, float factor);
/* Each token's choice of n_used different experts. */
const struct tensor *synthetic_choices(struct synthetic *s, uint32_t n_used, uint32_t n_experts);

/* Adds the activations, the rotations and the caches to an attention whose sizes are set. The
 * caches hold NaN except at the positions before each span, which gives away a kernel that reads
 * the wrong page or too far. */
void synthetic_attention(struct synthetic *s, struct attention_op *attention, uint32_t n_rotated);

/* F32 state, with this shape in each slot. */
const struct tensor *synthetic_slots(struct synthetic *s, uint32_t columns, uint32_t rows);
/* Adds the operands to a DeltaNet whose sizes are set. Each span's state is n_waiting tokens behind
 * its position. The matrices hold NaN for a span that starts its sequence. */
void synthetic_delta(struct synthetic *s, struct delta_op *delta, uint32_t n_waiting);

struct op_input synthetic_input(const struct tensor *rows, const struct tensor *norm);
void synthetic_op(struct synthetic *s, const struct op *op);
/* Ends the program with logits of `residual`. Returns 0 or -ENOMEM. */
int synthetic_finish(struct synthetic *s, const struct tensor *residual, uint32_t n_vocabulary);
