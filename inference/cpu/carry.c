/* Joins each token's embedding with the hidden values of the token before, for a draft block. */
#include <string.h>

#include "inference/cpu/step.h"

static float *ring_row(const struct step *step, const struct batch_span *span, size_t position) {
    const struct tensor *ring = step->op->carry.ring;

    return step_row(step, ring, (size_t)span->slot * ring->rows + position % ring->rows);
}

static void join_tokens(const void *job, size_t begin, size_t end) {
    const struct step *step = job;
    const struct carry_op *op = &step->op->carry;
    size_t width = op->hidden->columns;

    for (size_t row = begin; row < end; row++) {
        const struct batch_span *span = batch_span_of(step->batch, row);
        float *out = step_row(step, op->output, row);

        if (row == span->first_row && span->position == 0) {
            memset(out, 0, 2 * width * sizeof(*out));
            continue;
        }
        rms_norm(step_row(step, op->embeddings, row), op->embedding_norm, op->epsilon, out);
        rms_norm(row > span->first_row ? step_row(step, op->hidden, row - 1)
                                       : ring_row(step, span, span->position - 1),
                 op->hidden_norm, op->epsilon, out + width);
    }
}

static void run_carry(const struct step *step) {
    const struct carry_op *op = &step->op->carry;
    const struct batch *batch = step->batch;

    if (op->output)
        pool_run(step->cpu->pool, join_tokens, step, batch->n_tokens);
    for (const struct batch_span *span = batch->spans; span < batch->spans + batch->n_spans; span++)
        for (size_t t = span->n_tokens - MIN(span->n_tokens, op->ring->rows); t < span->n_tokens;
             t++)
            memcpy(ring_row(step, span, span->position + t),
                   step_row(step, op->hidden, span->first_row + t),
                   op->hidden->columns * sizeof(float));
}

const struct cpu_op cpu_carry = {.run = run_carry};
