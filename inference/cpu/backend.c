#include "inference/cpu/backend.h"

#include <string.h>
#include <sys/mman.h>

#include "common/units.h"
#include "inference/cpu/cpu.h"
#include "inference/cpu/step.h"

struct cpu_backend {
    struct backend backend;
    const struct program *program;
    struct cpu *cpu;
    void **addresses;  /* of each tensor that is not a weight */
    void **read_rows;  /* the same, but each activation from the first row whose output is read */
    uint32_t n_tokens; /* in the last batch */
    uint32_t n_projected;
};

static struct cpu_backend *cpu_backend_of(struct backend *backend) {
    return CONTAINER_OF(backend, struct cpu_backend, backend);
}

/* Returns the batch without its unread rows, which `spans` has room for. */
static struct batch drop_unread(const struct batch *batch, struct batch_span *spans) {
    uint32_t first = batch->n_unread;
    struct batch rest = {batch->tokens + first, batch->n_tokens - first, spans};

    for (const struct batch_span *span = batch_span_of(batch, first);
         span < batch->spans + batch->n_spans; span++) {
        uint32_t n_dropped = (uint32_t)saturating_sub(first, span->first_row);
        struct batch_span *kept = &spans[rest.n_spans++];

        *kept = *span;
        kept->first_row += n_dropped - first;
        kept->position += n_dropped;
        kept->n_tokens -= n_dropped;
    }
    return rest;
}

/* Runs the operations that only lead to outputs, on the rows whose outputs are read. */
static void finish_read_rows(struct cpu_backend *self, const struct batch *batch) {
    const struct program *program = self->program;
    struct batch_span spans[BATCH_SPANS_MAX];
    struct batch rest = drop_unread(batch, spans);

    for (size_t i = 0; i < program->n_tensors; i++) {
        const struct tensor *tensor = program->tensors[i];

        self->read_rows[i] = self->addresses[i];
        if (tensor->role == ROLE_ACTIVATION && tensor->rows > batch->n_unread)
            self->read_rows[i] = (char *)self->addresses[i] +
                                 batch->n_unread * tensor_row_bytes(tensor->type, tensor->columns);
    }
    for (size_t i = program->n_keeping_ops; i < program->n_ops; i++)
        cpu_run(self->cpu, &program->ops[i], &rest, self->read_rows);
}

static int backend_evaluate(struct backend *backend, const struct batch *batch,
                            _unused_ struct error *error) {
    struct cpu_backend *self = cpu_backend_of(backend);

    for (size_t i = 0; i < self->program->n_keeping_ops; i++)
        cpu_run(self->cpu, &self->program->ops[i], batch, self->addresses);
    if (batch->n_unread < batch->n_tokens)
        finish_read_rows(self, batch);
    self->n_tokens = batch->n_tokens;
    return 0;
}

static int backend_wait(_unused_ struct backend *backend, _unused_ struct error *error) {
    return 0;
}

static int backend_project(struct backend *backend, uint32_t first_row, uint32_t n_rows,
                           _unused_ struct error *error) {
    struct cpu_backend *self = cpu_backend_of(backend);

    (void)cpu_logits(self->cpu, self->program, first_row, n_rows, self->addresses);
    self->n_projected = n_rows;
    return 0;
}

static int backend_draft(struct backend *backend, const struct batch *batch,
                         _unused_ struct error *error) {
    struct cpu_backend *self = cpu_backend_of(backend);

    for (size_t i = 0; i < self->program->n_draft_ops; i++)
        cpu_run(self->cpu, &self->program->draft_ops[i], batch, self->addresses);
    self->n_projected = 1;
    return 0;
}

static const float *logits_of(const struct cpu_backend *self, size_t row) {
    const struct tensor *logits = program_logits(self->program);

    return (const float *)self->addresses[logits->index] + row * logits->columns;
}

static int backend_logits(struct backend *backend, uint32_t row, const float **ret_logits,
                          _unused_ struct error *error) {
    *ret_logits = logits_of(cpu_backend_of(backend), row);
    return 0;
}

struct top_job {
    const struct cpu_backend *self;
    struct scored_token *best;
    size_t n_best;
};

static void select_rows(const void *userdata, size_t begin, size_t end) {
    const struct top_job *job = userdata;

    for (size_t row = begin; row < end; row++)
        scored_tokens_select(logits_of(job->self, row), program_logits(job->self->program)->columns,
                             job->best + row * job->n_best, job->n_best);
}

static int backend_top(struct backend *backend, struct scored_token *best, size_t n_best,
                       _unused_ struct error *error) {
    struct cpu_backend *self = cpu_backend_of(backend);

    pool_run(self->cpu->pool, select_rows, &(struct top_job){self, best, n_best},
             self->n_projected);
    return 0;
}

static int backend_hidden(struct backend *backend, const float **ret_rows,
                          _unused_ struct error *error) {
    struct cpu_backend *self = cpu_backend_of(backend);
    const struct op *op = &self->program->to_hidden;

    cpu_run(self->cpu, op, &(struct batch){.n_tokens = self->n_tokens}, self->addresses);
    *ret_rows = self->addresses[program_hidden(self->program)->index];
    return 0;
}

static int backend_activation(struct backend *backend, const struct tensor *tensor,
                              const void **ret_rows, _unused_ struct error *error) {
    *ret_rows = cpu_backend_of(backend)->addresses[tensor->index];
    return 0;
}

static char *state_layer(struct backend *backend, const struct tensor *tensor, uint32_t layer) {
    return (char *)cpu_backend_of(backend)->addresses[tensor->index] +
           layer * tensor_layer_bytes(tensor);
}

static int backend_read_state(struct backend *backend, const struct tensor *tensor, uint32_t layer,
                              void *out, _unused_ struct error *error) {
    memcpy(out, state_layer(backend, tensor, layer), tensor_layer_bytes(tensor));
    return 0;
}

static int backend_write_state(struct backend *backend, const struct tensor *tensor, uint32_t layer,
                               const void *contents, _unused_ struct error *error) {
    memcpy(state_layer(backend, tensor, layer), contents, tensor_layer_bytes(tensor));
    return 0;
}

static int backend_copy_state(struct backend *backend, const struct tensor *tensor, uint32_t from,
                              uint32_t to, struct error *error) {
    return backend_write_state(backend, tensor, to, state_layer(backend, tensor, from), error);
}

#define READ_ITEM_BYTES (64 * KIB)

/* Memory moves in whole cache lines, so touching one byte of each reads it all. */
static void read_items(const void *job, size_t begin, size_t end) {
    const struct tensor *tensor = job;
    const volatile char *bytes = tensor->data;

    for (size_t i = begin * READ_ITEM_BYTES; i < MIN(end * READ_ITEM_BYTES, tensor->bytes);
         i += 64) {
        __builtin_prefetch((const char *)tensor->data + i + 4 * KIB);
        (void)bytes[i];
    }
}

static int backend_measure_read(struct backend *backend, double *ret_bytes_per_second,
                                _unused_ struct error *error) {
    struct cpu_backend *self = cpu_backend_of(backend);
    usec_t start_usec = now_usec(CLOCK_MONOTONIC);
    uint64_t total_bytes = 0;

    for (size_t i = 0; i < self->program->n_tensors; i++) {
        const struct tensor *tensor = self->program->tensors[i];

        if (tensor->role != ROLE_WEIGHT)
            continue;
        pool_run(self->cpu->pool, read_items, tensor, DIV_ROUND_UP(tensor->bytes, READ_ITEM_BYTES));
        total_bytes += tensor->bytes;
    }
    *ret_bytes_per_second =
        (double)total_bytes / usec_to_seconds(now_usec(CLOCK_MONOTONIC) - start_usec + 1);
    return 0;
}

static void cpu_backend_free(struct cpu_backend *self) {
    cpu_free(self->cpu);
    for (size_t i = 0; self->addresses && i < self->program->n_tensors; i++)
        free(self->addresses[i]);
    free((void *)self->addresses);
    free((void *)self->read_rows);
    free(self);
}
DEFINE_CLEANUP(struct cpu_backend *, cpu_backend_free);

static void backend_free(struct backend *backend) {
    cpu_backend_free(cpu_backend_of(backend));
}

static const struct backend_ops cpu_backend_ops = {
    .evaluate = backend_evaluate,
    .wait = backend_wait,
    .project = backend_project,
    .draft = backend_draft,
    .logits = backend_logits,
    .top = backend_top,
    .hidden = backend_hidden,
    .activation = backend_activation,
    .copy_state = backend_copy_state,
    .read_state = backend_read_state,
    .write_state = backend_write_state,
    .measure_read = backend_measure_read,
    .free = backend_free,
};

/* Reads the weights from disk now, while progress can be shown, so that the first request need not
 * wait for them. Where Linux lacks MADV_POPULATE_READ, each page is read when it is first used. */
static int page_in(const struct program *program, const struct backend_options *options,
                   struct error *error) {
    uint64_t done_bytes = 0, total_bytes = program_bytes(program, ROLE_WEIGHT);

    for (size_t i = 0; i < program->n_tensors; i++) {
        const struct tensor *tensor = program->tensors[i];
        size_t lead_bytes = (uintptr_t)tensor->data % (size_t)getpagesize();
        int r;

        if (tensor->role != ROLE_WEIGHT)
            continue;
        uint64_t span_bytes = weight_layer_offset(tensor, tensor->depth) - tensor->layer_gap_bytes;
        if (madvise((char *)tensor->data - lead_bytes, lead_bytes + span_bytes,
                    MADV_POPULATE_READ) < 0 &&
            errno == EFAULT)
            return error_set(error, EIO, "cannot read tensor %s", tensor->name);
        done_bytes += tensor->bytes;
        r = options->on_progress ? options->on_progress(done_bytes, total_bytes, options->userdata)
                                 : 0;
        if (r < 0)
            return error_set(error, r, "loading was stopped: %m");
    }
    return 0;
}

/* The KV cache takes memory as it fills. Every slot and every row of logits is in use after a few
 * requests, so those are taken now, as on a GPU: a lease's peak then does not depend on how many it
 * has served. */
static void *allocate_tensor(const struct program *program, const struct tensor *tensor) {
    void *address = cpu_allocate(tensor->bytes);

    if (address && (tensor_is_in(tensor, STORE_SLOTS) || tensor == program_logits(program)))
        memset(address, 0, tensor->bytes);
    return address;
}

int cpu_backend_new(const struct program *program, const struct backend_options *options,
                    struct backend **ret, struct error *error) {
    _cleanup_(cpu_backend_freep) struct cpu_backend *self = calloc(1, sizeof(*self));
    int r;

    if (!self)
        return error_oom(error);
    self->backend.ops = &cpu_backend_ops;
    self->program = program;
    self->addresses = (void **)calloc(program->n_tensors, sizeof(*self->addresses));
    self->read_rows = (void **)calloc(program->n_tensors, sizeof(*self->read_rows));
    if (!self->addresses || !self->read_rows)
        return error_oom(error);

    for (size_t i = 0; i < program->n_tensors; i++) {
        if (program->tensors[i]->role == ROLE_WEIGHT)
            continue;
        self->addresses[i] = allocate_tensor(program, program->tensors[i]);
        if (!self->addresses[i])
            return error_oom(error);
    }
    r = cpu_new(program, options->n_threads, &self->cpu, error);
    if (r < 0)
        return r;
    r = page_in(program, options, error);
    if (r < 0)
        return r;
    *ret = &TAKE_PTR(self)->backend;
    return 0;
}

uint64_t cpu_backend_bytes(const struct program *program) {
    return program_bytes(program, ROLE_WEIGHT) + program_bytes(program, ROLE_STATE) +
           program_bytes(program, ROLE_ACTIVATION) + cpu_scratch_bytes(program);
}
