#include "inference/scheduler/scheduler.h"

#include <string.h>

#include "common/units.h"
#include "inference/scheduler/prefixes.h"

/* A checkpoint costs a step and a slot, so it must save at least this many tokens. */
#define CHECKPOINT_GAIN_MIN 16

struct scheduler {
    struct engine *engine;
    struct prefixes prefixes;
    struct cache_file *file; /* or NULL */
    /* Every task that has not ended, oldest first. Those that have a sequence are running, and they
     * all come before those that wait. */
    struct task *queue;

    /* The step in hand. A task that ends during the step becomes NULL here. */
    struct task *tasks[BATCH_SPANS_MAX];
    struct span spans[BATCH_SPANS_MAX];
    size_t n_spans;
};

int scheduler_new(struct engine *engine, struct scheduler **ret, struct error *error) {
    _cleanup_(scheduler_freep) struct scheduler *scheduler = calloc(1, sizeof(*scheduler));
    int r;

    if (!scheduler)
        return error_oom(error);
    scheduler->engine = engine;
    r = prefixes_init(&scheduler->prefixes, engine, error);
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
    prefixes_done(&scheduler->prefixes);
    free(scheduler);
}

void scheduler_use_file(struct scheduler *scheduler, struct cache_file *file) {
    scheduler->file = file;
}

int scheduler_save(struct scheduler *scheduler, usec_t deadline_usec, struct error *error) {
    return scheduler->file
               ? prefixes_save(&scheduler->prefixes, scheduler->file, deadline_usec, error)
               : 0;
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
    task->n_cached = SIZE_MAX;
    *find_link(scheduler, NULL) = task;
}

static void take_sequence_back(struct scheduler *scheduler, struct task *task) {
    if (!task->reuses_cache)
        (void)sequence_rewind(task->sequence, 0);
    prefixes_take_back(&scheduler->prefixes, TAKE_PTR(task->sequence));
}

static void end_task(struct scheduler *scheduler, struct task *task, int status) {
    *find_link(scheduler, task) = task->next;
    for (size_t i = 0; i < scheduler->n_spans; i++)
        if (scheduler->tasks[i] == task)
            scheduler->tasks[i] = NULL;
    if (task->sequence)
        take_sequence_back(scheduler, task);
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

/* Whether a running task is about to evaluate at least a page that `task` could then share. */
static bool will_share(const struct task *running, const struct task *task, size_t n_reusable) {
    size_t n = MAX(sequence_length(running->sequence), n_reusable) + PAGE_TOKENS;

    return running->reuses_cache && task->reuses_cache && n < running->text->count &&
           n < task->text->count &&
           memcmp(running->text->ids, task->text->ids, n * sizeof(int32_t)) == 0;
}

/* Gives a sequence to the first task that waits. Returns 1 if it did, and 0 if it must wait. */
static int admit(struct scheduler *scheduler, struct task *task) {
    struct claim claims[BATCH_SPANS_MAX];
    size_t n_claims = 0;

    int r = task->text ? 0 : task->ops->start(task, scheduler->engine);
    if (r < 0)
        return r;

    /* The text's last token is always evaluated, because the next output comes from it. */
    struct prefix_match match = prefixes_match(&scheduler->prefixes, task->text->ids,
                                               task->reuses_cache ? task->text->count - 1 : 0);
    for (const struct task *other = scheduler->queue; other != task; other = other->next) {
        size_t n_done = sequence_length(other->sequence);

        if (will_share(other, task, match.n_reusable))
            return 0;
        claims[n_claims++] =
            (struct claim){other->sequence, n_done, MAX(other->text->count, n_done)};
    }
    claims[n_claims++] = (struct claim){match.source ? match.source->sequence : NULL,
                                        match.n_reusable, task->text->count};
    if (!cache_has_room(engine_cache(scheduler->engine), claims, n_claims))
        return 0;

    r = prefixes_lend(&scheduler->prefixes, match, &task->sequence, &task->error);
    if (r >= 0 && scheduler->file && task->reuses_cache)
        r = prefixes_restore(&scheduler->prefixes, scheduler->file, task->sequence, task->text->ids,
                             task->text->count - 1, &task->error);
    if (r < 0)
        return r;
    task->last_checkpoint = sequence_length(task->sequence);
    task->n_cached = MIN(task->n_cached, task->last_checkpoint);
    task->branch_point = match.n_shared;
    return 1;
}

static void admit_tasks(struct scheduler *scheduler) {
    struct task *task = scheduler->queue;

    for (size_t n = 0; task && n < engine_n_parallel(scheduler->engine); n++, task = task->next) {
        if (task->sequence)
            continue;
        int r = admit(scheduler, task);
        if (r < 0)
            end_task(scheduler, task, r);
        if (r <= 0)
            return;
    }
}

static void prepare_tasks(struct scheduler *scheduler) {
    size_t n_running = 0;

    for (const struct task *task = scheduler->queue; task && task->sequence; task = task->next)
        n_running++;
    for (struct task *task = scheduler->queue; task && task->sequence; task = task->next) {
        int r = task->ops->prepare ? task->ops->prepare(task, n_running) : 0;

        if (r < 0) {
            end_task(scheduler, task, r);
            return;
        }
    }
}

/* Returns the next position at which the task's sequence should be copied, or SIZE_MAX. */
static size_t find_checkpoint(const struct scheduler *scheduler, const struct task *task) {
    size_t next = SIZE_MAX, earliest = task->last_checkpoint + CHECKPOINT_GAIN_MIN;

    if (cache_rewinds_freely(engine_cache(scheduler->engine)))
        return next;
    for (size_t i = 0; i <= TASK_CHECKPOINTS_MAX; i++) {
        size_t position = i < TASK_CHECKPOINTS_MAX ? task->checkpoints[i] : task->branch_point;

        if (position >= earliest && position > sequence_length(task->sequence))
            next = MIN(next, position);
    }
    return next;
}

/* Indivisible texts go in order of arrival, or short ones could keep a long one out for ever. */
static size_t tokens_left(const struct task *task) {
    if (task->is_indivisible)
        return 0;
    return saturating_sub(task->text->count, sequence_length(task->sequence));
}

/* The tasks with the fewest tokens left choose first, so a long prompt gets only the room that the
 * others leave. Its slice comes first in the batch, where its last row is next to theirs: the
 * engine computes the logits of neighbouring rows in one pass. */
static void choose_spans(struct scheduler *scheduler) {
    struct task *running[BATCH_SPANS_MAX];
    size_t n_running = 0, first = BATCH_SPANS_MAX;

    for (struct task *task = scheduler->queue; task && task->sequence; task = task->next) {
        size_t i = n_running++;

        for (; i > 0 && tokens_left(running[i - 1]) > tokens_left(task); i--)
            running[i] = running[i - 1];
        running[i] = task;
    }

    size_t room =
        n_running > 1 ? engine_slice_size(scheduler->engine) : engine_batch_size(scheduler->engine);
    for (size_t i = 0; i < n_running && room > 0; i++) {
        struct task *task = running[i];

        task->next_checkpoint = find_checkpoint(scheduler, task);
        size_t n = MIN(room, task->next_checkpoint - sequence_length(task->sequence));
        struct span span = task->ops->next_span(task, task->sequence, (uint32_t)n);

        if (span.n_tokens == 0)
            continue;
        scheduler->tasks[--first] = task;
        scheduler->spans[first] = span;
        room -= span.n_tokens;
    }
    scheduler->n_spans = BATCH_SPANS_MAX - first;
    for (size_t i = 0; i < scheduler->n_spans; i++) {
        scheduler->tasks[i] = scheduler->tasks[first + i];
        scheduler->spans[i] = scheduler->spans[first + i];
    }
}

/* Makes the youngest running task wait again. It keeps its text, and later evaluates whatever the
 * cache has lost of it. Returns false if it is the only one. */
static bool suspend_youngest(struct scheduler *scheduler) {
    struct task *task = scheduler->queue;

    while (task->next && task->next->sequence)
        task = task->next;
    if (task == scheduler->queue)
        return false;
    take_sequence_back(scheduler, task);
    return true;
}

static int run_spans(struct scheduler *scheduler, struct error *error) {
    choose_spans(scheduler);
    while (scheduler->n_spans > 0) {
        int r = engine_step(scheduler->engine, scheduler->spans, scheduler->n_spans, error);

        if (r != -ENOSPC)
            return r;
        if (prefixes_evict(&scheduler->prefixes))
            continue;
        if (!suspend_youngest(scheduler))
            return r;
        choose_spans(scheduler);
    }
    return 0;
}

/* Returns 1 if the task is complete. */
static int finish_span(struct scheduler *scheduler, struct task *task, const struct span *span,
                       size_t first_output) {
    int r = 0;

    if (sequence_length(task->sequence) == task->next_checkpoint) {
        task->last_checkpoint = task->next_checkpoint;
        r = prefixes_checkpoint(&scheduler->prefixes, task->sequence, &task->error);
    }
    if (r < 0 || span->n_outputs == 0)
        return r;
    return task->ops->read_outputs(task, scheduler->engine, span, first_output);
}

void scheduler_step(struct scheduler *scheduler) {
    size_t n_outputs = 0;
    struct error error;

    admit_tasks(scheduler);
    prepare_tasks(scheduler);
    int status = run_spans(scheduler, &error);

    for (size_t i = 0; i < scheduler->n_spans; i++)
        n_outputs += scheduler->spans[i].n_outputs;
    /* Without this wait, a whole prompt would be queued on a GPU before it could be cancelled. */
    if (status >= 0 && n_outputs == 0)
        status = engine_wait(scheduler->engine, &error);

    for (size_t i = 0, output = 0; i < scheduler->n_spans;
         output += scheduler->spans[i++].n_outputs) {
        struct task *task = scheduler->tasks[i];
        int r = status;

        if (!task)
            continue;
        if (r < 0)
            task->error = error;
        else
            r = finish_span(scheduler, task, &scheduler->spans[i], output);
        if (r != 0)
            end_task(scheduler, task, MIN(r, 0));
    }
    scheduler->n_spans = 0;
}
