/* Making a program from a model's file, checking each weight's shape as it is taken.
 *
 * A builder keeps its first failure, after which its functions do nothing and return NULL. So a
 * layer is described without checks, and builder_finish() reports. */
#pragma once

#include "inference/builder/parameters.h"
#include "inference/program/program.h"

struct builder {
    const struct gguf *gguf;
    const struct parameters *parameters;
    struct program *program; /* with its context length and batch size set */
    struct error *error;
    int status;

    uint32_t layer; /* the one being described */
    const struct tensor *residual;
    bool *taken; /* for each of the file's tensors */
};

/* These two add what comes before the layers and what comes after. The second also refuses a file
 * with a tensor that nothing took, frees what the builder holds, and returns its status. */
void builder_start(struct builder *builder);
int builder_finish(struct builder *builder);

#define builder_fail(builder, code, ...)                              \
    ((void)((builder)->status < 0 || ((builder)->status = gguf_error( \
                                          (builder)->gguf, (builder)->error, code, __VA_ARGS__))))

struct shape {
    uint32_t columns, rows, depth;
};

/* Weights of the layer in hand: "attn_q.weight" is "blk.N.attn_q.weight". */
const struct tensor *builder_matrix(struct builder *builder, const char *name, struct shape shape);
const struct tensor *builder_vector(struct builder *builder, const char *name, uint32_t size,
                                    enum gguf_need need);

/* What the layer in hand keeps from one batch to the next. */
const struct tensor *builder_state(struct builder *builder, const char *name, enum tensor_type type,
                                   struct shape shape);
/* Layers that ask for the same name and width get the same tensor. */
const struct tensor *builder_activation(struct builder *builder, const char *name,
                                        enum tensor_type type, uint32_t columns);

/* Returns the table of rotations for these RoPE settings. Layers whose settings are equal share a
 * table. If the file has a tensor called `divisors_name`, which may be NULL, that tensor holds a
 * divisor for each pair's angle. */
const struct tensor *builder_rotations(struct builder *builder, const struct rope *rope,
                                       const char *divisors_name);

/* Appends an operation to the program. */
void builder_add(struct builder *builder, struct op op);
