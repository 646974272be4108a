/* The operations that only encoders such as BERT have. */
#include <math.h>

#include "inference/cpu/step.h"

static void layer_norm_row(const struct step *step, size_t token) {
    const struct layer_norm_op *op = &step->op->layer_norm;
    const float *in = step_row(step, op->input, token);
    const float *addend = op->addend ? step_row(step, op->addend, token) : NULL;
    const float *offset = op->offset ? op->offset->data : NULL;
    const float *weights = op->weights->data, *bias = op->bias->data;
    float *out = step_row(step, op->output, token), sum = 0, squares = 0;
    size_t n = op->output->columns;

    for (size_t i = 0; i < n; i++) {
        out[i] = in[i] + (addend ? addend[i] : 0) + (offset ? offset[i] : 0);
        sum += out[i];
    }
    float mean = sum / (float)n;
    for (size_t i = 0; i < n; i++)
        squares += (out[i] - mean) * (out[i] - mean);

    float scale = 1 / sqrtf(squares / (float)n + op->epsilon);
    for (size_t i = 0; i < n; i++)
        out[i] = (out[i] - mean) * scale * weights[i] + bias[i];
}

static void layer_norm_tokens(const void *job, size_t begin, size_t end) {
    for (size_t token = begin; token < end; token++)
        layer_norm_row(job, token);
}

static void gelu_tokens(const void *job, size_t begin, size_t end) {
    const struct step *step = job;
    const struct tensor *rows = step->op->gelu.rows;
    float *values = step_row(step, rows, begin);

    for (size_t i = 0; i < (end - begin) * rows->columns; i++)
        values[i] *= 0.5F + 0.5F * erff(values[i] * (float)M_SQRT1_2);
}

static void run_layer_norm(const struct step *step) {
    pool_run(step->cpu->pool, layer_norm_tokens, step, step->batch->n_tokens);
}

static void run_gelu(const struct step *step) {
    pool_run(step->cpu->pool, gelu_tokens, step, step->batch->n_tokens);
}

const struct cpu_op cpu_layer_norm = {.run = run_layer_norm};
const struct cpu_op cpu_gelu = {.run = run_gelu};
