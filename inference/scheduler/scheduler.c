#include "inference/scheduler/scheduler.h"

struct scheduler {
    struct engine *engine;
    struct sequence *sequence;
    struct task *queue;   /* every task that has not ended, oldest first */
    struct task *running; /* the one that has the sequence, or NULL */
};

int scheduler_new(struct engine *engine, struct scheduler **ret, struct error *error) {
    _cleanup_(scheduler_freep) struct scheduler *scheduler = calloc(1, sizeof(*scheduler));
    int r;

    if (!scheduler)
        return error_oom(error);
    scheduler->engine = engine;
    r = sequence_new(engine, &scheduler->sequence, error);
    if (r < 0)
        return r;
    *ret = TAKE_PTR(scheduler);
    return 0;
}

void scheduler_free(struct scheduler *scheduler) {
    if (!scheduler)
        return;
    while (scheduler->queue)
        scheduler_cancel(scheduler, scheduler->queue);
    sequence_free(scheduler->sequence);
    free(scheduler);
}

/* Returns the pointer in the queue that points to `task`. For NULL, that is the queue's end. */
static struct task **find_link(struct scheduler *scheduler, const struct task *task) {
    struct task **link = &scheduler->queue;

    while (*link && *link != task)
        link = &(*link)->next;
    return link;
}

void scheduler_submit(struct scheduler *scheduler, struct task *task) {
    task->next = NULL;
    *find_link(scheduler, NULL) = task;
}

static void end_task(struct scheduler *scheduler, struct task *task, int status) {
    *find_link(scheduler, task) = task->next;
    if (scheduler->running == task)
        scheduler->running = NULL;
    task->ended = true;
    task->status = status;
    if (task->on_end)
        task->on_end(task, task->userdata);
}

void scheduler_cancel(struct scheduler *scheduler, struct task *task) {
    if (*find_link(scheduler, task))
        end_task(scheduler, task, error_set(&task->error, ECANCELED, "interrupted"));
}

bool scheduler_is_idle(const struct scheduler *scheduler) {
    return !scheduler->queue;
}

/* Returns 1 if the task is complete. */
static int step_task(struct scheduler *scheduler, struct task *task) {
    struct engine *engine = scheduler->engine;
    int r;

    if (scheduler->running != task) {
        scheduler->running = task;
        r = task->ops->start(task, engine, scheduler->sequence);
        if (r < 0)
            return r;
    }

    struct span span = task->ops->next_span(task, scheduler->sequence, engine_batch_size(engine));
    r = engine_step(engine, &span, 1, &task->error);
    if (r < 0)
        return r;
    /* Without this wait, a whole prompt would be queued on a GPU before it could be cancelled. */
    if (span.n_outputs == 0)
        return engine_wait(engine, &task->error);
    return task->ops->read_outputs(task, engine, &span, 0);
}

void scheduler_step(struct scheduler *scheduler) {
    struct task *task = scheduler->queue;
    int r = task ? step_task(scheduler, task) : 0;

    if (r != 0)
        end_task(scheduler, task, MIN(r, 0));
}
