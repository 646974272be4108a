/* The operations that work on each token's row alone. */
#include <math.h>

#include "inference/cpu/step.h"
#include "kernels/cpu/dequantize.h"

float rms_factor(const float *values, size_t n, float epsilon) {
    float sums[8] = {0}, total = 0;
    size_t i = 0;

    for (; i + 8 <= n; i += 8)
        for (size_t j = 0; j < 8; j++)
            sums[j] += values[i + j] * values[i + j];
    for (; i < n; i++)
        total += values[i] * values[i];
    for (size_t j = 0; j < 8; j++)
        total += sums[j];
    return 1 / sqrtf(total / (float)n + epsilon);
}

void rms_norm(const float *values, const struct tensor *norm, float epsilon, float *out) {
    const float *weights = norm->data;
    float scale = rms_factor(values, norm->columns, epsilon);

    for (size_t i = 0; i < norm->columns; i++)
        out[i] = values[i] * scale * weights[i];
}

static size_t table_row(const struct step *step, size_t token) {
    if (!step->op->embed.by_position)
        return (size_t)step->batch->tokens[token];

    const struct batch_span *span = batch_span_of(step->batch, token);
    return span->position + token - span->first_row;
}

static void embed_tokens(const void *job, size_t begin, size_t end) {
    const struct step *step = job;
    const struct tensor *table = step->op->embed.table;
    size_t row_bytes = tensor_row_bytes(table->type, table->columns);

    for (size_t t = begin; t < end; t++) {
        float *out = step_row(step, step->op->embed.output, t), scale = step->op->embed.scale;

        dequantize(table->type, (const char *)table->data + table_row(step, t) * row_bytes,
                   table->columns, out);
        for (size_t i = 0; scale != 0 && i < table->columns; i++)
            out[i] *= scale;
    }
}

static void norm_tokens(const void *job, size_t begin, size_t end) {
    const struct step *step = job;
    const struct norm_op *op = &step->op->norm;

    for (size_t t = begin; t < end; t++)
        rms_norm(step_input(step, &op->input, t), op->input.norm, op->input.epsilon,
                 step_row(step, op->output, t));
}

static float damp_score(const struct damp_op *op, const float *row) {
    const float *norm = op->input.norm->data;
    size_t n_columns = op->weights->columns;
    float weights[SUPERBLOCK_VALUES], score = 0, squares = 0;

    for (size_t first = 0; first < n_columns; first += ELEMENTSOF(weights)) {
        size_t n = MIN(n_columns - first, ELEMENTSOF(weights));

        dequantize(op->weights->type,
                   (const char *)op->weights->data + tensor_row_bytes(op->weights->type, first), n,
                   weights);
        for (size_t i = 0; i < n; i++) {
            score += weights[i] * norm[first + i] * row[first + i];
            squares += row[first + i] * row[first + i];
        }
    }
    return score / sqrtf(squares / (float)n_columns + op->input.epsilon);
}

static void damp_tokens(const void *job, size_t begin, size_t end) {
    const struct step *step = job;
    const struct damp_op *op = &step->op->damp;

    for (size_t t = begin; t < end; t++) {
        float gate = 1 / (1 + expf(-damp_score(op, step_input(step, &op->input, t))));
        float *out = step_row(step, op->output, t);

        for (size_t i = 0; i < op->output->columns; i++)
            out[i] *= gate;
    }
}

static void run_embed(const struct step *step) {
    pool_run(step->cpu->pool, embed_tokens, step, step->batch->n_tokens);
}

static void run_norm(const struct step *step) {
    pool_run(step->cpu->pool, norm_tokens, step, step->batch->n_tokens);
}

static void run_damp(const struct step *step) {
    pool_run(step->cpu->pool, damp_tokens, step, step->batch->n_tokens);
}

const struct cpu_op cpu_embed = {.run = run_embed};
const struct cpu_op cpu_norm = {.run = run_norm};
const struct cpu_op cpu_damp = {.run = run_damp};
