/* Attention. The batch's keys and values are stored in the caches first, and then each token
 * attends to the cached positions up to its own. */
#include "inference/cpu/step.h"
#include "kernels/cpu/half.h"

static uint16_t *cache_row(const struct step *step, const struct tensor *cache, size_t head,
                           size_t position) {
    return (uint16_t *)step->addresses[cache->index] +
           (head * cache->rows + position) * cache->columns;
}

static void norm_and_rotate(const struct attention_op *attention, const struct tensor *norm,
                            size_t position, float *head) {
    const struct tensor *table = attention->rotations;
    const float *rotations = (const float *)table->data + position * table->columns;
    bool adjacent = attention->pairing == ROPE_ADJACENT;
    size_t n_pairs = table->columns / 2;

    if (norm)
        rms_norm(head, norm, attention->epsilon, head);
    for (size_t i = 0; i < n_pairs; i++) {
        float *first = head + (adjacent ? 2 * i : i), *second = first + (adjacent ? 1 : n_pairs);
        float x = *first, y = *second, cosine = rotations[2 * i], sine = rotations[2 * i + 1];

        *first = x * cosine - y * sine;
        *second = x * sine + y * cosine;
    }
}

static void store_tokens(const void *job, size_t begin, size_t end) {
    const struct step *step = job;
    const struct attention_op *attention = &step->op->attention;
    size_t size = attention->head_size;

    for (size_t token = begin; token < end; token++)
        for (size_t head = 0; head < attention->n_kv_heads; head++) {
            size_t position = step->batch->position + token;
            float *key = step_row(step, attention->keys, token) + head * size;
            const float *value = step_row(step, attention->values, token) + head * size;
            uint16_t *cached_key = cache_row(step, attention->key_cache, head, position);
            uint16_t *cached_value = cache_row(step, attention->value_cache, head, position);

            norm_and_rotate(attention, attention->key_norm, position, key);
            for (size_t i = 0; i < size; i++) {
                cached_key[i] = half_from_float(key[i]);
                cached_value[i] = half_from_float(value[i]);
            }
        }
}

static size_t groups_per_kv_head(const struct attention_op *attention) {
    return DIV_ROUND_UP(attention->n_heads / attention->n_kv_heads, ATTEND_QUERIES);
}

static void attend_group(const struct step *step, size_t group, size_t token) {
    const struct attention_op *attention = &step->op->attention;
    size_t sharing = attention->n_heads / attention->n_kv_heads, size = attention->head_size;
    size_t kv_head = group / groups_per_kv_head(attention);
    size_t first = group % groups_per_kv_head(attention) * ATTEND_QUERIES;
    size_t column = (kv_head * sharing + first) * size, position = step->batch->position + token;
    float *queries = step_row(step, attention->queries, token) + column;
    const struct head_group heads = {
        .queries = queries,
        .out = step_row(step, attention->output, token) + column,
        .n_queries = MIN(sharing - first, ATTEND_QUERIES),
        .keys = cache_row(step, attention->key_cache, kv_head, 0),
        .values = cache_row(step, attention->value_cache, kv_head, 0),
        .n_positions = position + 1,
        .head_size = size,
        .scale = attention->scale,
    };

    for (size_t q = 0; q < heads.n_queries; q++)
        norm_and_rotate(attention, attention->query_norm, position, queries + q * size);
    step->cpu->kernels->attend(&heads);
}

/* Neighbouring items share a KV head, which keeps it in the processor's cache. */
static void attend_groups(const void *job, size_t begin, size_t end) {
    const struct step *step = job;

    for (size_t item = begin; item < end; item++)
        attend_group(step, item / step->batch->n_tokens, item % step->batch->n_tokens);
}

static void run_attention(const struct step *step) {
    const struct attention_op *attention = &step->op->attention;
    size_t n_tokens = step->batch->n_tokens;

    pool_run(step->cpu->pool, store_tokens, step, n_tokens);
    pool_run(step->cpu->pool, attend_groups, step,
             n_tokens * attention->n_kv_heads * groups_per_kv_head(attention));
}

const struct cpu_op cpu_attention = {.run = run_attention};
