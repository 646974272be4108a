#include "inference/scheduler/embedding.h"

#include <math.h>
#include <string.h>

static struct embedding *embedding_of(struct task *task) {
    return CONTAINER_OF(task, struct embedding, task);
}

/* Pooling needs every token's output, so no cached prefix can be reused. */
static int start(struct task *task, struct engine *engine) {
    const struct tokens *input = embedding_of(task)->input;

    task->text = input;
    task->is_indivisible = model_info(engine_model(engine))->is_encoder;
    return engine_check_tokens(engine, 0, input->ids, input->count, &task->error);
}

static struct span next_span(struct task *task, struct sequence *sequence, uint32_t max_tokens) {
    const struct tokens *input = embedding_of(task)->input;
    size_t n_done = sequence_length(sequence);
    uint32_t n = (uint32_t)MIN(input->count - n_done, max_tokens);

    if (task->is_indivisible && n < input->count)
        n = 0;
    return (struct span){sequence, input->ids + n_done, .n_tokens = n, .n_outputs = n};
}

static bool is_pooled(enum pooling pooling, size_t position, size_t n_tokens) {
    if (pooling == POOLING_FIRST)
        return position == 0;
    return pooling != POOLING_LAST || position == n_tokens - 1;
}

static int normalize(float *values, size_t n, struct error *error) {
    double squares = 0, length;

    for (size_t i = 0; i < n; i++)
        squares += (double)values[i] * values[i];
    length = sqrt(squares);
    if (!isfinite(length) || length == 0)
        return error_set(error, EDOM, "the model gave an embedding of length %g", length);
    for (size_t i = 0; i < n; i++)
        values[i] = (float)(values[i] / length);
    return 0;
}

static int read_outputs(struct task *task, struct engine *engine, const struct span *span,
                        size_t first_output) {
    struct embedding *embedding = embedding_of(task);
    const struct model_info *info = model_info(engine_model(engine));
    size_t n_done = sequence_length(span->sequence), n_tokens = embedding->input->count;

    if (n_done == span->n_tokens)
        memset(embedding->vector, 0, info->width * sizeof(float));
    for (size_t i = 0; i < span->n_outputs; i++) {
        const float *hidden;

        int r = engine_hidden(engine, first_output + i, &hidden, &task->error);
        if (r < 0)
            return r;
        if (is_pooled(info->pooling, n_done - span->n_outputs + i, n_tokens))
            for (size_t k = 0; k < info->width; k++)
                embedding->vector[k] += hidden[k];
    }
    if (n_done < n_tokens)
        return 0;
    return normalize(embedding->vector, info->width, &task->error) ?: 1;
}

void embedding_init(struct embedding *embedding, const struct tokens *input, float *vector) {
    static const struct task_ops ops = {start, next_span, read_outputs};

    *embedding = (struct embedding){.task.ops = &ops, .input = input};
    embedding->vector = vector;
}
