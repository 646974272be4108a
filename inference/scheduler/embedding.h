/* An embedding is the task that turns a text's tokens into one vector. */
#pragma once

#include "inference/scheduler/task.h"
#include "inference/tokenizer/tokens.h"

struct embedding {
    struct task task;
    const struct tokens *input;
    float *vector;
};

/* Prepares an embedding for scheduler_submit(). It borrows both arguments, and needs no cleanup.
 *
 * The task writes model_info.width values to `vector`: the last layer's output, pooled as the model
 * says (the mean if it does not say) and scaled to length 1. It fails with -EDOM if they are not
 * finite, or as engine_check_tokens() does. */
void embedding_init(struct embedding *embedding, const struct tokens *input, float *vector);
