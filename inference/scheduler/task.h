/* A task is one request's work for the scheduler: a generation or an embedding. */
#pragma once

#include "inference/engine/engine.h"
#include "inference/tokenizer/tokens.h"

#define TASK_CHECKPOINTS_MAX 2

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

    /* Set by start(). The text is every token that the task's sequence must hold before its next
     * output. It may grow from step to step. */
    const struct tokens *text;
    bool reuses_cache;   /* the task needs no outputs for the text's earlier tokens */
    bool is_indivisible; /* all of the text must be in one span */
    size_t checkpoints[TASK_CHECKPOINTS_MAX]; /* where later prompts may part from the text, or 0 */

    /* The rest is the scheduler's. */
    struct task *next;
    struct sequence *sequence; /* NULL while the task waits */
    size_t n_cached;           /* how many of the text's first tokens the task never evaluated */
    size_t branch_point;       /* where the text parts from the most similar cached one */
    size_t last_checkpoint, next_checkpoint;
};

/* What the scheduler asks of a task. A call that fails fills task.error, and the task ends. */
struct task_ops {
    /* Called once, when the task's turn has come. */
    int (*start)(struct task *task, struct engine *engine);
    /* Returns the task's part of the next step: up to max_tokens tokens, or none to sit it out. The
     * step may not happen, and when the cache is full the sequence may lose tokens between steps.
     * So this goes on from the sequence's length. */
    struct span (*next_span)(struct task *task, struct sequence *sequence, uint32_t max_tokens);
    /* Reads that span's outputs, which are numbered from first_output. Returns 1 if the task is
     * complete, and 0 if it needs another step. */
    int (*read_outputs)(struct task *task, struct engine *engine, const struct span *span,
                        size_t first_output);
    /* Optional. Called before each step, which n_running tasks will share. It may use the engine.
     */
    int (*prepare)(struct task *task, size_t n_running);
};
