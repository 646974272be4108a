/* The scheduler decides which tasks go into an engine's next step. It runs up to
 * engine_n_parallel() of them in one batch, and the others wait in the order of their submission.
 *
 * No call runs more than one step, so the caller can serve its clients in between. */
#pragma once

#include "inference/engine/cache-file.h"
#include "inference/scheduler/task.h"

struct scheduler;

/* Takes all the sequences of the engine, which must outlive the scheduler. */
int scheduler_new(struct engine *engine, struct scheduler **ret, struct error *error);
/* Cancels the tasks that have not ended. */
void scheduler_free(struct scheduler *scheduler);
DEFINE_CLEANUP(struct scheduler *, scheduler_free);

/* From now on a task starts from what the file has of its text, if that is more than the cache has.
 * The file must outlive the scheduler. */
void scheduler_use_file(struct scheduler *scheduler, struct cache_file *file);
/* Adds the sequences to that file, the last used first, until it is full or the deadline on
 * CLOCK_MONOTONIC has passed. Does nothing if there is no file. */
int scheduler_save(struct scheduler *scheduler, usec_t deadline_usec, struct error *error);

/* Queues a task, such as &generation.task. */
void scheduler_submit(struct scheduler *scheduler, struct task *task);
/* Ends a submitted task with -ECANCELED, unless it has ended already. The tokens that it evaluated
 * stay in the cache, for a later task to reuse. Call this between steps, not from on_text(). */
void scheduler_cancel(struct scheduler *scheduler, struct task *task);

bool scheduler_is_idle(const struct scheduler *scheduler);
/* Runs one step, and calls the tasks' callbacks. A step has the next token of every task that is
 * decoding, and fills the rest of the batch with slices of prompts. Does nothing if the scheduler
 * is idle. A failure ends the tasks that it concerns, and is reported there. */
void scheduler_step(struct scheduler *scheduler);
