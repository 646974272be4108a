/* Attention. The batch's keys and values are stored in the caches first, and then each token
 * attends to the cached positions that it sees, a page at a time. */
#include "inference/cpu/step.h"
#include "kernels/cpu/half.h"

/* A thread takes so many tokens of a span through each page while it is in the processor's cache.
 */
#define RUN_TOKENS 8

/* The part of a page that holds one KV head, in the layout of kernels/pages.h. */
static uint8_t *page_part(const struct step *step, const struct tensor *cache,
                          const struct batch_span *span, size_t kv_head, size_t position) {
    size_t page = span_page(span, cache->store, position / PAGE_TOKENS);

    return (uint8_t *)step->addresses[cache->index] +
           (page * cache->rows + kv_head * PAGE_TOKENS) *
               tensor_row_bytes(cache->type, cache->columns);
}

static void rotate(const struct attention_op *attention, size_t position, float *head) {
    const struct tensor *table = attention->rotations;

    if (!table)
        return;

    const float *rotations = (const float *)table->data + position * table->columns;
    bool adjacent = attention->pairing == ROPE_ADJACENT;
    size_t n_pairs = table->columns / 2;

    for (size_t i = 0; i < n_pairs; i++) {
        float *first = head + (adjacent ? 2 * i : i), *second = first + (adjacent ? 1 : n_pairs);
        float x = *first, y = *second, cosine = rotations[2 * i], sine = rotations[2 * i + 1];

        *first = x * cosine - y * sine;
        *second = x * sine + y * cosine;
    }
}

static void norm_and_rotate(const struct attention_op *attention, const struct tensor *norm,
                            size_t position, float *head) {
    if (norm)
        rms_norm(head, norm, attention->epsilon, head);
    rotate(attention, position, head);
}

static void store_group(const float *values, int8_t *levels, uint16_t *scale) {
    float largest = 0x1p-100F;

    for (size_t i = 0; i < PAGE_GROUP_VALUES; i++)
        largest = MAX(fabsf(values[i]), largest);
    for (size_t i = 0; i < PAGE_GROUP_VALUES; i++)
        levels[i] = (int8_t)lrintf(values[i] * (127 / largest));
    *scale = half_from_float(largest / 127);
}

static void store_head(const struct tensor *cache, uint8_t *part, size_t position,
                       const float *head) {
    size_t size = cache->columns, first = position % PAGE_TOKENS * size;
    uint16_t *halves = (uint16_t *)part, *scales = halves + PAGE_TOKENS / 2 * size;

    if (cache->type == TENSOR_F16)
        for (size_t i = 0; i < size; i++)
            halves[first + i] = half_from_float(head[i]);
    else
        for (size_t i = 0; i < size; i += PAGE_GROUP_VALUES)
            store_group(head + i, (int8_t *)part + first + i,
                        scales + (first + i) / PAGE_GROUP_VALUES);
}

static void store_token(const struct step *step, size_t row, size_t kv_head) {
    const struct attention_op *attention = &step->op->attention;
    const struct tensor *keys = attention->key_cache, *values = attention->value_cache;
    const struct batch_span *span = batch_span_of(step->batch, row);
    size_t size = attention->head_size, position = span->position + row - span->first_row;
    float head[HEAD_SIZE_MAX], factor;

    memcpy(head, step_row(step, attention->keys, row) + kv_head * size, size * sizeof(float));
    norm_and_rotate(attention, attention->key_norm, position, head);
    store_head(keys, page_part(step, keys, span, kv_head, position), position, head);

    memcpy(head, step_row(step, attention->values, row) + kv_head * size, size * sizeof(float));
    factor = attention->normalizes_values ? rms_factor(head, size, attention->epsilon) : 1;
    for (size_t i = 0; i < size; i++)
        head[i] *= factor;
    store_head(values, page_part(step, values, span, kv_head, position), position, head);
}

static void store_tokens(const void *job, size_t begin, size_t end) {
    const struct step *step = job;

    for (size_t row = begin; row < end; row++)
        for (size_t kv_head = 0; kv_head < step->op->attention.n_kv_heads; kv_head++)
            store_token(step, row, kv_head);
}

/* Up to RUN_TOKENS tokens of one span, and up to ATTEND_QUERIES of their heads with one KV head. */
struct run {
    const struct step *step;
    const struct batch_span *span;
    size_t first_row, n_rows, kv_head, first_head, n_heads;
    struct head_group groups[RUN_TOKENS];
    size_t firsts[RUN_TOKENS], ends[RUN_TOKENS]; /* of the positions that each token sees */
};

static void start_token(struct run *run, size_t t) {
    const struct attention_op *attention = &run->step->op->attention;
    const struct batch_span *span = run->span;
    const float *sinks = attention->sinks ? attention->sinks->data : NULL;
    struct attention_reach reach = attention_reach(attention);
    size_t row = run->first_row + t, position = span->position + row - span->first_row;
    size_t size = attention->head_size, stride = size << attention->gated;
    struct head_group *group = &run->groups[t];

    run->firsts[t] = position - MIN(position, reach.back);
    run->ends[t] = MIN(position + reach.ahead + 1, span->position + span->n_tokens);
    *group = (struct head_group){
        .out = step_row(run->step, attention->output, row) + run->first_head * size,
        .n_queries = run->n_heads,
        .head_size = size,
        .scale = attention->scale,
    };
    memset(group->out, 0, run->n_heads * size * sizeof(float));
    for (size_t q = 0; q < run->n_heads; q++) {
        size_t head = run->first_head + q;
        float *query = step_row(run->step, attention->queries, row) + head * stride;

        norm_and_rotate(attention, attention->query_norm, position, query);
        group->queries[q] = query;
        group->softmaxes[q] = sinks ? (struct softmax){sinks[head] / attention->scale, 1}
                                    : (struct softmax){-INFINITY, 0};
    }
}

static void finish_token(const struct head_group *group, bool gated) {
    size_t size = group->head_size;

    for (size_t q = 0; q < group->n_queries; q++) {
        float *out = group->out + q * size, factor = 1 / group->softmaxes[q].total;

        for (size_t i = 0; i < size; i++)
            out[i] *= gated ? factor / (1 + expf(-group->queries[q][size + i])) : factor;
    }
}

/* Returns n_positions rows of halves, from the start of a page. They may be put in `spare`. */
static const uint16_t *page_halves(const struct run *run, const struct tensor *cache, size_t first,
                                   size_t n_positions, uint16_t *spare) {
    const uint8_t *part = page_part(run->step, cache, run->span, run->kv_head, first);
    size_t size = cache->columns;

    if (cache->type == TENSOR_F16)
        return (const uint16_t *)part;
    run->step->cpu->kernels->expand((const int8_t *)part,
                                    (const uint16_t *)(part + PAGE_TOKENS * size),
                                    n_positions * size, spare);
    return spare;
}

static void attend_run(struct run *run) {
    const struct attention_op *attention = &run->step->op->attention;
    _Alignas(64) uint16_t spare[2][PAGE_TOKENS * HEAD_SIZE_MAX];
    size_t size = attention->head_size;

    for (size_t t = 0; t < run->n_rows; t++)
        start_token(run, t);
    for (size_t page = run->firsts[0] / PAGE_TOKENS * PAGE_TOKENS, last = run->n_rows - 1;
         page < run->ends[last]; page += PAGE_TOKENS) {
        size_t n = MIN(run->ends[last] - page, PAGE_TOKENS);
        const uint16_t *keys = page_halves(run, attention->key_cache, page, n, spare[0]);
        const uint16_t *values = page_halves(run, attention->value_cache, page, n, spare[1]);

        for (size_t t = 0; t < run->n_rows; t++) {
            size_t first = MAX(run->firsts[t], page), end = MIN(run->ends[t], page + n);

            if (first < end)
                run->step->cpu->kernels->attend(&run->groups[t], keys + (first - page) * size,
                                                values + (first - page) * size, end - first);
        }
    }
    for (size_t t = 0; t < run->n_rows; t++)
        finish_token(&run->groups[t], attention->gated);
}

static size_t groups_per_kv_head(const struct attention_op *attention) {
    return DIV_ROUND_UP(attention->n_heads / attention->n_kv_heads, ATTEND_QUERIES);
}

static size_t count_runs(const struct batch *batch) {
    size_t n = 0;

    for (size_t i = 0; i < batch->n_spans; i++)
        n += DIV_ROUND_UP(batch->spans[i].n_tokens, RUN_TOKENS);
    return n;
}

/* Neighbouring items share a KV head, which keeps it in the processor's cache. */
static void attend_runs(const void *job, size_t begin, size_t end) {
    const struct step *step = job;
    const struct attention_op *attention = &step->op->attention;
    size_t sharing = attention->n_heads / attention->n_kv_heads, n_runs = count_runs(step->batch);

    for (size_t item = begin; item < end; item++) {
        size_t group = item / n_runs, token = item % n_runs * RUN_TOKENS;
        size_t first = group % groups_per_kv_head(attention) * ATTEND_QUERIES;
        struct run run = {.step = step, .span = step->batch->spans};

        for (; token >= run.span->n_tokens; run.span++)
            token -= ROUND_UP((size_t)run.span->n_tokens, RUN_TOKENS);
        run.first_row = run.span->first_row + token;
        run.n_rows = MIN(run.span->n_tokens - token, RUN_TOKENS);
        run.kv_head = group / groups_per_kv_head(attention);
        run.first_head = run.kv_head * sharing + first;
        run.n_heads = MIN(sharing - first, ATTEND_QUERIES);
        attend_run(&run);
    }
}

static void run_attention(const struct step *step) {
    const struct attention_op *attention = &step->op->attention;

    if (attention->keys)
        pool_run(step->cpu->pool, store_tokens, step, step->batch->n_tokens);
    if (attention->output)
        pool_run(step->cpu->pool, attend_runs, step,
                 count_runs(step->batch) * attention->n_kv_heads * groups_per_kv_head(attention));
}

const struct cpu_op cpu_attention = {.run = run_attention};
