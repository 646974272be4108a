#include "inference/builder/builder.h"

#include <math.h>

#include "common/array.h"
#include "common/text.h"
#include "inference/builder/rope.h"

#define TOKEN_TABLE "token_embd.weight"
/* This is far past any real model, and small enough that no size overflows. */
#define VOCABULARY_MAX (1U << 22)
/* It puts a token below all others. Samplers refuse a logit that is not finite. */
#define SUPPRESSION_BIAS (-1e4F)

static struct tensor *add_tensor(struct builder *builder, const char *name, enum tensor_role role,
                                 enum tensor_type type, struct shape shape) {
    struct tensor description = {
        .role = role,
        .type = type,
        .columns = shape.columns,
        .rows = shape.rows,
        .depth = shape.depth,
        .fd = -EBADF,
    };
    struct tensor *tensor;

    if (builder->status < 0)
        return NULL;
    TEXT_COPY(description.name, name);
    tensor = program_add_tensor(builder->program, &description);
    if (!tensor)
        builder->status = error_oom(builder->error);
    return tensor;
}

/* Finds a tensor of the file, checks its type and shape, and marks it as used. Returns NULL if it
 * is missing or wrong. */
static const struct gguf_tensor *take(struct builder *builder, const char *name, struct shape shape,
                                      enum gguf_need need) {
    const struct gguf_tensor *found = gguf_find_tensor(builder->gguf, name);
    size_t count;

    if (!found) {
        if (need == GGUF_REQUIRED)
            builder_fail(builder, EBADMSG, "tensor %s is missing", name);
        return NULL;
    }
    if (block_format_of(found->type).values == 0 || found->type == TENSOR_I32)
        builder_fail(builder, EOPNOTSUPP, "tensor %s has type %s, which is not supported", name,
                     tensor_type_name(found->type));
    if (found->shape[0] != shape.columns || found->shape[1] != shape.rows ||
        found->shape[2] != shape.depth || found->shape[3] != 1)
        builder_fail(builder, EBADMSG,
                     "tensor %s is %ux%ux%ux%u, but the metadata makes it %ux%ux%ux1", name,
                     found->shape[0], found->shape[1], found->shape[2], found->shape[3],
                     shape.columns, shape.rows, shape.depth);
    if (builder->status < 0)
        return NULL;
    builder->taken[found - gguf_tensors(builder->gguf, &count)] = true;
    return found;
}

static const struct gguf_tensor *take_floats(struct builder *builder, const char *name,
                                             struct shape shape, enum gguf_need need) {
    const struct gguf_tensor *found = take(builder, name, shape, need);

    if (found && found->type != TENSOR_F32)
        builder_fail(builder, EOPNOTSUPP,
                     "tensor %s has type %s, but only F32 is supported for vectors", name,
                     tensor_type_name(found->type));
    return found;
}

static const struct gguf_tensor *take_vector(struct builder *builder, const char *name,
                                             uint32_t size, enum gguf_need need) {
    return take_floats(builder, name, (struct shape){size, 1, 1}, need);
}

static struct tensor *add_weight(struct builder *builder, const struct gguf_tensor *found) {
    struct tensor *tensor;

    if (!found)
        return NULL;
    tensor = add_tensor(builder, found->name, ROLE_WEIGHT, found->type,
                        (struct shape){found->shape[0], found->shape[1], found->shape[2]});
    if (tensor) {
        tensor->data = found->data;
        tensor->fd = found->fd;
        tensor->file_offset = found->offset_bytes;
    }
    return tensor;
}

static const char *layer_name(const struct builder *builder, const char *name,
                              char out[static GGUF_TENSOR_NAME_MAX]) {
    snprintf(out, GGUF_TENSOR_NAME_MAX, "blk.%u.%s", builder->layer, name);
    return out;
}
#define LAYER_NAME(builder, name) layer_name((builder), (name), (char[GGUF_TENSOR_NAME_MAX]){0})

const struct tensor *builder_matrix(struct builder *builder, const char *name, struct shape shape) {
    return add_weight(builder, take(builder, LAYER_NAME(builder, name), shape, GGUF_REQUIRED));
}

const struct tensor *builder_matrix_rows(struct builder *builder, const char *name,
                                         struct shape whole, uint32_t first_row, uint32_t n_rows) {
    struct tensor *part =
        add_weight(builder, take(builder, LAYER_NAME(builder, name), whole, GGUF_REQUIRED));

    if (!part)
        return NULL;
    uint64_t row_bytes = tensor_row_bytes(part->type, part->columns);
    part->rows = n_rows;
    part->bytes = row_bytes * n_rows * part->depth;
    part->data = (const char *)part->data + first_row * row_bytes;
    part->file_offset += first_row * row_bytes;
    part->layer_gap_bytes = (whole.rows - n_rows) * row_bytes;
    return part;
}

const struct tensor *builder_vector_part(struct builder *builder, const char *name,
                                         uint32_t whole_size, uint32_t first, uint32_t size) {
    struct tensor *part = add_weight(
        builder, take_vector(builder, LAYER_NAME(builder, name), whole_size, GGUF_OPTIONAL));

    if (!part)
        return NULL;
    part->columns = size;
    part->bytes = size * sizeof(float);
    part->data = (const float *)part->data + first;
    part->file_offset += first * sizeof(float);
    return part;
}

bool builder_has(const struct builder *builder, const char *name) {
    return gguf_find_tensor(builder->gguf, LAYER_NAME(builder, name));
}

const struct tensor *builder_vector(struct builder *builder, const char *name, uint32_t size,
                                    enum gguf_need need) {
    return add_weight(builder, take_vector(builder, LAYER_NAME(builder, name), size, need));
}

const struct tensor *builder_vectors(struct builder *builder, const char *name,
                                     struct shape shape) {
    return add_weight(builder,
                      take_floats(builder, LAYER_NAME(builder, name), shape, GGUF_REQUIRED));
}

/* Adds a weight that is computed from a copy of `source`. */
static const struct tensor *add_computed(struct builder *builder, const char *name,
                                         struct shape shape,
                                         void (*compute)(const struct tensor *, void *),
                                         const void *source, size_t source_bytes) {
    struct tensor *tensor = add_tensor(builder, name, ROLE_WEIGHT, TENSOR_F32, shape);

    if (!tensor)
        return NULL;
    tensor->source = malloc(source_bytes);
    if (!tensor->source) {
        builder->status = error_oom(builder->error);
        return NULL;
    }
    memcpy(tensor->source, source, source_bytes);
    tensor->compute = compute;
    return tensor;
}

struct scaled_source {
    const float *values;
    float factor;
};

static void compute_scaled(const struct tensor *tensor, void *out) {
    const struct scaled_source *source = tensor->source;

    for (size_t i = 0; i < tensor->columns; i++)
        ((float *)out)[i] = source->values[i] * source->factor;
}

const struct tensor *builder_scaled_vector(struct builder *builder, const char *name, uint32_t size,
                                           float factor) {
    const struct gguf_tensor *found =
        take_vector(builder, LAYER_NAME(builder, name), size, GGUF_REQUIRED);

    if (!found)
        return NULL;
    return add_computed(builder, found->name, (struct shape){size, 1, 1}, compute_scaled,
                        &(struct scaled_source){found->data, factor}, sizeof(struct scaled_source));
}

void builder_ignore(struct builder *builder, const char *name) {
    const struct gguf_tensor *found = gguf_find_tensor(builder->gguf, LAYER_NAME(builder, name));
    size_t count;

    if (found && builder->status >= 0)
        builder->taken[found - gguf_tensors(builder->gguf, &count)] = true;
}

const struct tensor *builder_global_matrix(struct builder *builder, const char *name,
                                           struct shape shape) {
    return add_weight(builder, take(builder, name, shape, GGUF_REQUIRED));
}

const struct tensor *builder_global_vector(struct builder *builder, const char *name,
                                           uint32_t size) {
    const struct program *program = builder->program;

    for (size_t i = 0; i < program->n_tensors; i++)
        if (program->tensors[i]->columns == size && streq(program->tensors[i]->name, name))
            return program->tensors[i];
    return add_weight(builder, take_vector(builder, name, size, GGUF_REQUIRED));
}

static const struct tensor *add_state(struct builder *builder, const char *name, enum store store,
                                      enum tensor_type type, struct shape shape) {
    struct tensor *tensor = add_tensor(builder, LAYER_NAME(builder, name), ROLE_STATE, type, shape);

    if (tensor)
        tensor->store = store;
    return tensor;
}

const struct tensor *builder_state(struct builder *builder, const char *name, enum tensor_type type,
                                   struct shape shape) {
    shape.depth = builder->program->n_slots;
    return add_state(builder, name, STORE_SLOTS, type, shape);
}

const struct tensor *builder_cache(struct builder *builder, const char *name) {
    const struct program *program = builder->program;
    const struct layer_parameters *p = builder_layer(builder);
    bool slides = p->window > 0 && program->n_pages[STORE_WINDOW_PAGES] > 0;
    enum store store = slides ? STORE_WINDOW_PAGES : STORE_PAGES;

    if (program->cache_type == TENSOR_Q8_0 && p->head_size % PAGE_GROUP_VALUES != 0)
        builder_fail(builder, EINVAL,
                     "an 8-bit KV cache needs heads of a multiple of %u values, and these have %u",
                     PAGE_GROUP_VALUES, p->head_size);
    return add_state(
        builder, name, store, program->cache_type,
        (struct shape){p->head_size, p->n_kv_heads * PAGE_TOKENS, program->n_pages[store]});
}

const struct tensor *builder_activation(struct builder *builder, const char *name,
                                        enum tensor_type type, uint32_t columns) {
    const struct program *program = builder->program;

    for (size_t i = 0; i < program->n_tensors; i++)
        if (program->tensors[i]->columns == columns && streq(program->tensors[i]->name, name))
            return program->tensors[i];
    return add_tensor(builder, name, ROLE_ACTIVATION, type,
                      (struct shape){columns, program->batch_size, 1});
}

static void read_divisors(struct builder *builder, const char *name, struct rope_source *source) {
    uint32_t n_pairs = source->rope.n_values / 2;
    const struct gguf_tensor *found =
        name ? take_vector(builder, name, n_pairs, GGUF_OPTIONAL) : NULL;

    for (size_t i = 0; i < n_pairs && builder->status >= 0; i++) {
        float divisor = found ? ((const float *)found->data)[i] : 1;

        if (!isfinite(divisor) || divisor <= 0)
            builder_fail(builder, EBADMSG, "tensor %s holds %g, which is no divisor", name,
                         divisor);
        source->divisors[i] = divisor;
    }
}

const struct tensor *builder_rotations(struct builder *builder, const struct rope *rope,
                                       const char *divisors_name) {
    const struct program *program = builder->program;
    struct rope_source source = {.rope = *rope};

    read_divisors(builder, divisors_name, &source);
    if (builder->status < 0)
        return NULL;
    for (size_t i = 0; i < program->n_tensors; i++)
        if (program->tensors[i]->compute == rope_compute_table &&
            rope_source_equal(program->tensors[i]->source, &source))
            return program->tensors[i];

    return add_computed(builder, "rotations",
                        (struct shape){rope->n_values, program->context_length, 1},
                        rope_compute_table, &source, sizeof(source));
}

void builder_add(struct builder *builder, struct op op) {
    if (builder->status >= 0 &&
        ARRAY_APPEND(builder->program->ops, builder->program->n_ops, op) < 0)
        builder->status = error_oom(builder->error);
}

void builder_start(struct builder *builder) {
    const struct gguf_tensor *table = gguf_find_tensor(builder->gguf, TOKEN_TABLE);
    const struct parameters *p = builder->parameters;
    struct shape shape = {p->width, table ? table->shape[1] : 0, 1};
    size_t count;

    (void)gguf_tensors(builder->gguf, &count);
    builder->taken = calloc(count + 1, sizeof(*builder->taken));
    if (!builder->taken)
        builder->status = error_oom(builder->error);
    if (shape.rows > VOCABULARY_MAX)
        builder_fail(builder, EOPNOTSUPP, "a vocabulary of %u tokens is not supported", shape.rows);

    builder->residual = builder_activation(builder, "residual", TENSOR_F32, p->width);
    builder_add(builder, (struct op){
                             .kind = OP_EMBED,
                             .embed.table = add_weight(
                                 builder, take(builder, TOKEN_TABLE, shape, GGUF_REQUIRED)),
                             .embed.output = builder->residual,
                         });
}

static void compute_suppression(const struct tensor *tensor, void *out) {
    struct gguf_array tokens = *(const struct gguf_array *)tensor->source;

    memset(out, 0, tensor->bytes);
    while (tokens.count > 0) {
        uint32_t token = (uint32_t)gguf_array_take_i32(&tokens);

        if (token < tensor->columns)
            ((float *)out)[token] = SUPPRESSION_BIAS;
    }
}

/* Returns a bias for the logits, or NULL if the file lists no token that must never be chosen. */
static const struct tensor *add_suppression(struct builder *builder, uint32_t n_vocabulary) {
    struct gguf_array tokens = {0};

    if (builder->status >= 0)
        builder->status = MIN(gguf_get_array(builder->gguf, "tokenizer.ggml.suppress_tokens",
                                             GGUF_OPTIONAL, GGUF_I32, &tokens, builder->error),
                              0);
    if (tokens.count == 0)
        return NULL;
    return add_computed(builder, "suppression", (struct shape){n_vocabulary, 1, 1},
                        compute_suppression, &tokens, sizeof(tokens));
}

void builder_add_head(struct builder *builder) {
    if (builder->status < 0)
        return;

    struct program *program = builder->program;
    const struct tensor *table = program->ops[0].embed.table;
    struct shape shape = {table->columns, table->rows, 1};
    struct op_input input = {builder->residual, .epsilon = builder->parameters->epsilon};
    /* A model with no output matrix uses its token table for that too. */
    const struct tensor *output =
        add_weight(builder, take(builder, "output.weight", shape, GGUF_OPTIONAL)) ?: table;
    const struct tensor *logits = add_tensor(builder, "logits", ROLE_ACTIVATION, TENSOR_F32,
                                             (struct shape){shape.rows, program->n_logit_rows, 1});

    program->logit_cap = builder->parameters->logit_cap;
    if (builder->parameters->is_encoder) {
        program->to_hidden = program->ops[--program->n_ops];
    } else {
        input.norm = builder_global_vector(builder, "output_norm.weight", shape.columns);
        program->to_hidden = (struct op){
            OP_NORM,
            .norm = {input, builder_activation(builder, "hidden", TENSOR_F32, shape.columns)}};
    }
    program->to_logits =
        (struct op){OP_PROJECT, .project = {.product = {input, {output}}, .outputs = {logits}}};
    program->to_logits.project.biases[0] = add_suppression(builder, shape.rows);
}

/* A draft block changes no answer, so the program may leave it out. */
static bool is_in_draft_block(const struct builder *builder, const char *name) {
    const struct parameters *p = builder->parameters;
    const char *number = startswith(name, "blk.");
    unsigned long layer = number ? strtoul(number, NULL, 10) : 0;

    return layer >= p->n_layers && layer - p->n_layers < p->n_draft_layers;
}

/* A multimodal file may hold encoders for images and sound, and the projectors that follow them.
 * Text does not pass through those. */
static bool is_for_other_media(const char *name) {
    return startswith(name, "v.") || startswith(name, "a.") || startswith(name, "mm.");
}

int builder_finish(struct builder *builder) {
    size_t count;
    const struct gguf_tensor *tensors = gguf_tensors(builder->gguf, &count);

    for (size_t i = 0; i < count && builder->status >= 0; i++)
        if (!builder->taken[i] && !is_in_draft_block(builder, tensors[i].name) &&
            !is_for_other_media(tensors[i].name))
            builder_fail(builder, EOPNOTSUPP, "tensor %s is not supported in this architecture",
                         tensors[i].name);
    free(TAKE_PTR(builder->taken));
    return builder->status;
}
