/* A builder makes a program from a model's file, and checks each weight's shape as it takes it.
 *
 * It keeps its first failure, and from then on its functions do nothing or return NULL. So the code
 * that describes a layer needs no checks, and builder_finish() reports the failure. */
#pragma once

#include "inference/builder/parameters.h"
#include "inference/program/program.h"

struct builder {
    const struct gguf *gguf;
    const struct parameters *parameters;
    struct program *program; /* with its sizes set */
    struct error *error;
    int status;

    uint32_t layer; /* the one being described */
    const struct tensor *residual;
    bool *taken; /* whether the program uses each of the file's tensors */
};

/* Adds the embedding, which comes before the layers. */
void builder_start(struct builder *builder);
/* Adds the final norm and the logits, which come after the layers. */
void builder_add_head(struct builder *builder);
/* Frees what the builder holds. Refuses a file with a tensor that the program does not use. Returns
 * the builder's status. */
int builder_finish(struct builder *builder);

#define builder_fail(builder, code, ...)                              \
    ((void)((builder)->status < 0 || ((builder)->status = gguf_error( \
                                          (builder)->gguf, (builder)->error, code, __VA_ARGS__))))

static inline const struct layer_parameters *builder_layer(const struct builder *builder) {
    return &builder->parameters->layers[builder->layer];
}

struct shape {
    uint32_t columns, rows, depth;
};

/* These take a weight of the current layer: "attn_q.weight" stands for "blk.N.attn_q.weight". */
const struct tensor *builder_matrix(struct builder *builder, const char *name, struct shape shape);
const struct tensor *builder_vector(struct builder *builder, const char *name, uint32_t size,
                                    enum gguf_need need);
/* Takes an F32 vector for each expert, one in each row. */
const struct tensor *builder_vectors(struct builder *builder, const char *name, struct shape shape);
const struct tensor *builder_scaled_vector(struct builder *builder, const char *name, uint32_t size,
                                           float factor);
/* Accepts a tensor that some files have, although the model does not use it. */
void builder_ignore(struct builder *builder, const char *name);
/* Takes n_rows rows, from first_row on, of each layer of a matrix that joins several. */
const struct tensor *builder_matrix_rows(struct builder *builder, const char *name,
                                         struct shape whole, uint32_t first_row, uint32_t n_rows);
/* Takes `size` values, from `first` on, of a vector that joins several, if the file has it. */
const struct tensor *builder_vector_part(struct builder *builder, const char *name,
                                         uint32_t whole_size, uint32_t first, uint32_t size);
/* Whether the file has a tensor of this name in the current layer. */
bool builder_has(const struct builder *builder, const char *name);

/* These take a weight that belongs to no layer, by its full name. */
const struct tensor *builder_global_matrix(struct builder *builder, const char *name,
                                           struct shape shape);
const struct tensor *builder_global_vector(struct builder *builder, const char *name,
                                           uint32_t size);

/* Adds a paged cache for the current layer's keys or values. */
const struct tensor *builder_cache(struct builder *builder, const char *name);
/* Adds a tensor that the current layer keeps from one batch to the next, with a slot of this shape
 * for each sequence. The shape's depth is ignored. */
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
