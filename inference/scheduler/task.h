/* A task is one request's work for the scheduler: a generation or an embedding. */
#pragma once

#include "inference/engine/engine.h"

/* The first member of each kind of task. The caller owns its memory, which must not move between
 * scheduler_submit() and the task's end. */
struct task {
    const struct task_ops *ops;

    /* Optional, and set by the caller. The scheduler calls it once, when the task has ended in any
     * way, and does not touch the task again. So it may free the task, or submit another. */
    void (*on_end)(struct task *task, void *userdata);
    void *userdata;

    /* The outcome. `status` is 0 or a negative errno, which `error` then explains. */
    bool ended;
    int status;
    struct error error;

    struct task *next; /* the scheduler's queue */
};

/* What the scheduler asks of a task. A call that fails fills task.error, and the task ends. */
struct task_ops {
    /* The task now has the sequence, as the last task left it. It rewinds to what it can reuse. */
    int (*start)(struct task *task, struct engine *engine, struct sequence *sequence);
    /* Returns the task's part of the next step: from 1 to max_tokens tokens. */
    struct span (*next_span)(struct task *task, struct sequence *sequence, uint32_t max_tokens);
    /* Reads that span's outputs, which are numbered from first_output. Returns 1 if the task is
     * complete, and 0 if it needs another step. */
    int (*read_outputs)(struct task *task, struct engine *engine, const struct span *span,
                        size_t first_output);
};
