/* The operations with which Gemma 4 joins its parts: add_norm and layer_input. */
#include <math.h>

#include "inference/cpu/step.h"

static void add_norm_tokens(const void *job, size_t begin, size_t end) {
    const struct step *step = job;
    const struct add_norm_op *op = &step->op->add_norm;
    float scale = op->scale ? *(const float *)op->scale->data : 1;
    size_t width = op->residual->columns;

    for (size_t t = begin; t < end; t++) {
        float *sum = step_row(step, op->terms[0], t), *residual = step_row(step, op->residual, t);

        if (op->terms[1]) {
            float *second = step_row(step, op->terms[1], t);

            rms_norm(sum, op->term_norms[0], op->epsilon, sum);
            rms_norm(second, op->term_norms[1], op->epsilon, second);
            for (size_t i = 0; i < width; i++)
                sum[i] += second[i];
        }
        rms_norm(sum, op->norm, op->epsilon, sum);
        for (size_t i = 0; i < width; i++)
            residual[i] = scale * (residual[i] + sum[i]);
    }
}

static void layer_input_tokens(const void *job, size_t begin, size_t end) {
    const struct step *step = job;
    const struct layer_input_op *op = &step->op->layer_input;
    const struct gate_curve gelu = gate_curve_of(ACTIVATION_GELU);
    const float *weights = op->norm->data;

    for (size_t t = begin; t < end; t++) {
        const float *projected = step_row(step, op->projected, t) + op->first_column;
        const float *embedded = step_row(step, op->embedded, t) + op->first_column;
        float factor = rms_factor(projected, op->gates->columns, op->epsilon);
        float *gates = step_row(step, op->gates, t);

        for (size_t i = 0; i < op->gates->columns; i++) {
            float g = gates[i], input = projected[i] * factor * weights[i] + embedded[i];

            gates[i] =
                g / (1 + expf(-g * (gelu.linear + gelu.cubic * g * g))) * input * (float)M_SQRT1_2;
        }
    }
}

static void run_add_norm(const struct step *step) {
    pool_run(step->cpu->pool, add_norm_tokens, step, step->batch->n_tokens);
}

static void run_layer_input(const struct step *step) {
    pool_run(step->cpu->pool, layer_input_tokens, step, step->batch->n_tokens);
}

const struct cpu_op cpu_add_norm = {.run = run_add_norm};
const struct cpu_op cpu_layer_input = {.run = run_layer_input};
