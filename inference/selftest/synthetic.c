#include "inference/selftest/synthetic.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "common/random.h"
#include "kernels/cpu/half.h"
#include "kernels/cpu/spread.h"

/* This is large enough that a kernel which left it out would fail its check. */
#define EPSILON 1e-2F

void synthetic_init(struct synthetic *s, uint32_t batch_size, uint32_t context_length) {
    *s = (struct synthetic){
        .program = {.tensors = s->tensor_list,
                    .ops = s->ops,
                    .context_length = context_length,
                    .batch_size = batch_size,
                    .n_logit_rows = batch_size,
                    .n_slots = 1,
                    .n_pages = {DIV_ROUND_UP(context_length, PAGE_TOKENS)},
                    .cache_type = TENSOR_F16},
    };
}

void synthetic_spans(struct synthetic *s, uint32_t n_tokens, uint32_t n_spans, uint32_t position) {
    uint32_t n_pages = s->program.n_pages[STORE_PAGES], n_first = n_tokens - (n_spans - 1);

    assert(n_spans <= SYNTHETIC_SPANS_MAX && n_pages <= SYNTHETIC_PAGES_MAX);
    s->n_spans = s->program.n_slots = n_spans;
    s->program.n_pages[STORE_PAGES] *= n_spans;
    for (uint32_t i = 0; i < n_spans; i++) {
        s->spans[i] = (struct batch_span){
            .first_row = i == 0 ? 0 : n_first + i - 1,
            .n_tokens = i == 0 ? n_first : 1,
            .position = position / (i + 1),
            .slot = n_spans - 1 - i,
            .pages = {s->pages[i]},
        };
        for (uint32_t k = 0; k < n_pages; k++)
            s->pages[i][k] = (n_pages - 1 - k) * n_spans + i;
    }
}

void synthetic_done(struct synthetic *s) {
    for (size_t i = 0; i < s->program.n_tensors; i++)
        free(s->contents[i]);
}

static const struct tensor *add_tensor(struct synthetic *s, enum tensor_role role,
                                       enum tensor_type type, uint32_t columns, uint32_t rows,
                                       uint32_t depth) {
    size_t index = s->program.n_tensors++;
    uint64_t bytes = tensor_row_bytes(type, columns) * rows * depth;

    assert(index < SYNTHETIC_TENSORS_MAX && bytes > 0);
    s->contents[index] = malloc(bytes);
    s->failed |= !s->contents[index];
    s->tensors[index] = (struct tensor){
        .name = "synthetic",
        .index = index,
        .role = role,
        .type = type,
        .columns = columns,
        .rows = rows,
        .depth = depth,
        .bytes = bytes,
        .data = role == ROLE_WEIGHT ? s->contents[index] : NULL,
        .fd = -EBADF,
    };
    return s->tensor_list[index] = &s->tensors[index];
}

static float between(struct synthetic *s, float low, float high) {
    return low + (high - low) * random_unit(&s->seed);
}

static const struct tensor *fill_floats(struct synthetic *s, const struct tensor *tensor, float low,
                                        float high) {
    void *contents = s->contents[tensor->index];
    size_t n = (size_t)tensor->columns * tensor->rows * tensor->depth;

    for (size_t i = 0; contents && i < n; i++) {
        float value = between(s, low, high);

        if (tensor->type == TENSOR_F32)
            ((float *)contents)[i] = value;
        else if (tensor->type == TENSOR_F16)
            ((uint16_t *)contents)[i] = half_from_float(value);
        else
            memcpy((uint16_t *)contents + i, (uint16_t *)&value + 1, sizeof(uint16_t));
    }
    return tensor;
}

const struct tensor *synthetic_matrix(struct synthetic *s, enum tensor_type type, uint32_t columns,
                                      uint32_t rows, uint32_t depth) {
    const struct tensor *matrix = add_tensor(s, ROLE_WEIGHT, type, columns, rows, depth);
    struct block_format format = block_format_of(type);
    uint8_t *contents = s->contents[matrix->index];
    float peak = sqrtf(3 / (float)columns);

    if (format.values == 1 || !contents)
        return fill_floats(s, matrix, -peak, peak);

    for (size_t i = 0; i < matrix->bytes; i++)
        contents[i] = (uint8_t)random_next(&s->seed);
    for (size_t i = 0; i < matrix->bytes; i += format.bytes)
        block_set_spread(type, contents + i, peak / 2 * between(s, 0.5F, 1.5F),
                         between(s, 0.5F, 1.5F));
    return matrix;
}

/* Fills each block of 32 values with whole multiples of a random step. The first value of a block
 * is its largest, at `peak` steps. */
static const struct tensor *fill_levels(struct synthetic *s, const struct tensor *tensor,
                                        int peak) {
    float *contents = s->contents[tensor->index], step = 0;

    for (size_t i = 0; contents && i < tensor->bytes / sizeof(float); i++) {
        bool first = i % tensor->columns % BLOCK_VALUES == 0;
        int level = first ? peak : 1 + (int)random_below(&s->seed, peak);

        if (first)
            step = between(s, 0.5F, 1.5F) / (float)peak;
        contents[i] = (float)(random_below(&s->seed, 2) ? level : -level) * step;
    }
    return tensor;
}

const struct tensor *synthetic_vector(struct synthetic *s, uint32_t columns) {
    return fill_levels(s, add_tensor(s, ROLE_WEIGHT, TENSOR_F32, columns, 1, 1), 1);
}

const struct tensor *synthetic_activation(struct synthetic *s, uint32_t columns) {
    return fill_levels(
        s, add_tensor(s, ROLE_ACTIVATION, TENSOR_F32, columns, s->program.batch_size, 1), INT8_MAX);
}

void synthetic_amplify(struct synthetic *s, const struct tensor *tensor, float factor) {
    float *contents = s->contents[tensor->index];

    for (size_t i = 0; contents && i < tensor->bytes / sizeof(float); i++)
        contents[i] *= factor;
}

const struct tensor *synthetic_choices(struct synthetic *s, uint32_t n_used, uint32_t n_experts) {
    const struct tensor *choices =
        add_tensor(s, ROLE_ACTIVATION, TENSOR_I32, n_used, s->program.batch_size, 1);
    int32_t *experts = s->contents[choices->index];

    /* The last expert is never chosen, as happens in real batches. */
    for (size_t token = 0; experts && token < choices->rows; token++) {
        uint64_t first = random_below(&s->seed, n_experts - 1);

        for (size_t j = 0; j < n_used; j++)
            experts[token * n_used + j] = (int32_t)((first + j) % (n_experts - 1));
    }
    return choices;
}

/* Fills one position of a KV head's part of a page. */
static void fill_cached(struct synthetic *s, const struct tensor *cache, uint8_t *part,
                        size_t position) {
    size_t size = cache->columns, first = position % PAGE_TOKENS * size;
    uint16_t *halves = (uint16_t *)part, *scales = halves + PAGE_TOKENS / 2 * size;

    for (size_t i = first; i < first + size; i++) {
        if (cache->type == TENSOR_F16) {
            halves[i] = half_from_float(between(s, -2, 2));
        } else {
            part[i] = (uint8_t)random_next(&s->seed);
            scales[i / PAGE_GROUP_VALUES] = half_from_float(between(s, 1, 2) / 128);
        }
    }
}

static const struct tensor *add_cache(struct synthetic *s, const struct attention_op *attention) {
    const struct tensor *cache =
        add_tensor(s, ROLE_STATE, s->program.cache_type, attention->head_size,
                   attention->n_kv_heads * PAGE_TOKENS, s->program.n_pages[STORE_PAGES]);
    uint8_t *contents = s->contents[cache->index];
    size_t part_bytes = tensor_layer_bytes(cache) / attention->n_kv_heads;

    if (!contents)
        return cache;
    memset(contents, 0xff, cache->bytes);
    for (const struct batch_span *span = s->spans; span < s->spans + s->n_spans; span++)
        for (size_t i = 0; i < (size_t)span->position * attention->n_kv_heads; i++) {
            size_t position = i / attention->n_kv_heads, head = i % attention->n_kv_heads;
            size_t page = span_page(span, STORE_PAGES, position / PAGE_TOKENS);

            fill_cached(s, cache, contents + (page * attention->n_kv_heads + head) * part_bytes,
                        position);
        }
    return cache;
}

void synthetic_attention(struct synthetic *s, struct attention_op *attention, uint32_t n_rotated) {
    const struct tensor *rotations =
        add_tensor(s, ROLE_WEIGHT, TENSOR_F32, n_rotated, s->program.context_length, 1);
    float *turns = s->contents[rotations->index];

    for (size_t i = 0; turns && i < rotations->bytes / sizeof(float); i += 2)
        sincosf(between(s, -3, 3), &turns[i + 1], &turns[i]);

    attention->queries =
        synthetic_activation(s, attention->n_heads * attention->head_size << attention->gated);
    attention->output = synthetic_activation(s, attention->n_heads * attention->head_size);
    attention->keys = synthetic_activation(s, attention->n_kv_heads * attention->head_size);
    attention->values = synthetic_activation(s, attention->n_kv_heads * attention->head_size);
    attention->rotations = rotations;
    attention->epsilon = EPSILON;
    attention->key_cache = add_cache(s, attention);
    attention->value_cache = add_cache(s, attention);
    attention->scale = 1 / sqrtf((float)attention->head_size);
}

const struct tensor *synthetic_slots(struct synthetic *s, uint32_t columns, uint32_t rows) {
    struct tensor *slots = &s->tensors[s->program.n_tensors];

    fill_floats(s, add_tensor(s, ROLE_STATE, TENSOR_F32, columns, rows, s->program.n_slots), -1, 1);
    slots->store = STORE_SLOTS;
    return slots;
}

void synthetic_delta(struct synthetic *s, struct delta_op *delta, uint32_t n_waiting) {
    uint32_t n_heads = delta->n_value_heads, size = delta->head_size;

    for (size_t i = 0; i < N_DELTA_INPUTS; i++) {
        uint32_t width = i == DELTA_BETA || i == DELTA_ALPHA ? 1 : size;

        delta->inputs[i] =
            (struct head_columns){synthetic_activation(s, (n_heads + 1) * width), width, width,
                                  i <= DELTA_KEY ? 0 : delta->n_key_heads * width};
    }
    delta->convolution =
        synthetic_matrix(s, TENSOR_F32, DELTA_TAPS, (2 * delta->n_key_heads + n_heads) * size, 1);
    delta->decay_rates =
        fill_floats(s, add_tensor(s, ROLE_WEIGHT, TENSOR_F32, n_heads, 1, 1), -2, -0.1F);
    delta->alpha_biases =
        fill_floats(s, add_tensor(s, ROLE_WEIGHT, TENSOR_F32, n_heads, 1, 1), -6, 0);
    delta->norm = synthetic_vector(s, size);
    delta->epsilon = EPSILON;
    delta->matrices = synthetic_slots(s, DELTA_MATRIX_VALUES(size), n_heads);
    delta->rings = synthetic_slots(s, DELTA_RING_VALUES(size), n_heads);
    delta->output = synthetic_activation(s, n_heads * size);

    for (size_t i = 0; !s->failed && i < (size_t)s->n_spans * n_heads; i++) {
        const struct batch_span *span = &s->spans[i / n_heads];
        size_t row = (size_t)span->slot * n_heads + i % n_heads, n = delta->matrices->columns;
        float *matrix = (float *)s->contents[delta->matrices->index] + row * n;
        float *ring = (float *)s->contents[delta->rings->index] + row * delta->rings->columns;

        ring[0] = (float)(span->position - MIN(span->position, n_waiting));
        for (size_t k = 0; k < n; k++) {
            size_t column = k / ((size_t)size * DELTA_STRIP) * DELTA_STRIP + k % DELTA_STRIP;

            if (column >= size || span->position == 0)
                matrix[k] = column >= size ? 0 : NAN;
        }
    }
}

struct op_input synthetic_input(const struct tensor *rows, const struct tensor *norm) {
    return (struct op_input){rows, norm, EPSILON};
}

void synthetic_op(struct synthetic *s, const struct op *op) {
    assert(s->program.n_ops < SYNTHETIC_OPS_MAX);
    s->ops[s->program.n_ops++] = *op;
}

int synthetic_finish(struct synthetic *s, const struct tensor *residual, uint32_t n_vocabulary) {
    struct op_input input = synthetic_input(residual, synthetic_vector(s, residual->columns));
    struct project_op project = {.product.input = input};

    project.product.matrices[0] =
        synthetic_matrix(s, TENSOR_F32, residual->columns, n_vocabulary, 1);
    project.outputs[0] =
        add_tensor(s, ROLE_ACTIVATION, TENSOR_F32, n_vocabulary, s->program.n_logit_rows, 1);
    s->program.to_logits = (struct op){OP_PROJECT, .project = project};
    s->program.to_hidden =
        (struct op){OP_NORM, .norm = {input, synthetic_activation(s, residual->columns)}};
    return s->failed ? -ENOMEM : 0;
}
