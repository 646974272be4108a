#include "inference/gpu/runner.h"

#include <string.h>

#include "inference/gpu/ops.h"

static size_t activation_bytes(const struct tensor *activation, uint32_t n_rows) {
    return n_rows * tensor_row_bytes(activation->type, activation->columns);
}

static int prepare_cpu(struct runner *runner, unsigned n_threads, struct error *error) {
    const struct program *program = runner->program;

    runner->cpu_addresses = calloc(program->n_tensors, sizeof(*runner->cpu_addresses));
    if (!runner->cpu_addresses)
        return error_oom(error);
    return cpu_new(program, n_threads, &runner->cpu, error);
}

int runner_init(struct runner *runner, const struct program *program,
                const struct gpu_settings *settings, struct device *device,
                const struct backend_options *options, struct error *error) {
    int r;

    *runner = (struct runner){.program = program, .settings = *settings};
    if (plan_make(program, settings, &runner->plan) < 0)
        return error_oom(error);

    r = stream_new(device, &runner->stream, error);
    if (r >= 0)
        r = launcher_init(&runner->launcher, device, runner->stream, error);
    if (r >= 0)
        r = device_buffer_alloc(device, MEMORY_SHARED, TOP_KEYS_BYTES(program),
                                &runner->top_keys.buffer, error);
    if (r >= 0 && runner->plan.uses_cpu)
        r = prepare_cpu(runner, options->n_threads, error);
    if (r < 0)
        return r;

    /* No page has this number, so the first batch of each slot sends its whole table. */
    runner->launcher.page_tables = malloc(page_tables_bytes(program));
    if (!runner->launcher.page_tables)
        return error_oom(error);
    memset(runner->launcher.page_tables, 0xff, page_tables_bytes(program));
    runner->launcher.table_pages = DIV_ROUND_UP(program->context_length, PAGE_TOKENS);

    r = tensors_load(&runner->tensors, program, &runner->plan, device, options, error);
    runner->launcher.addresses = runner->tensors.on_device;
    runner->launcher.scratch = runner->tensors.scratch;
    return r;
}

void runner_done(struct runner *runner) {
    stream_freep(&runner->stream);
    tensors_done(&runner->tensors);
    mirrored_done(&runner->top_keys);
    cpu_freep(&runner->cpu);
    free(runner->cpu_addresses);
    free(runner->launcher.page_tables);
    plan_done(&runner->plan);
    *runner = (struct runner){0};
}

void runner_start_batch(struct runner *runner, const struct batch *batch) {
    if (runner->plan.uses_gpu)
        launch_batch_start(&runner->launcher, batch);
}

/* How much of an operand is copied: all of a state tensor, or n_rows rows of an activation. */
static size_t copied_bytes(const struct tensor *tensor, uint32_t n_rows) {
    return tensor->role == ROLE_STATE ? tensor->bytes
                                      : activation_bytes(tensor, MIN(n_rows, tensor->rows));
}

/* Returns NULL for a tensor that the host does not share with the device. */
static struct mirrored *shared_buffer(struct runner *runner, const struct tensor *tensor) {
    bool shared = runner->plan.tensors[tensor->index].home == HOME_SHARED;

    return shared ? &runner->tensors.buffers[tensor->index] : NULL;
}

/* Finds the host's address for an operand, and queues a download if the operation reads it. */
static int bring_to_host(struct runner *runner, const struct operand *operand, uint32_t n_rows,
                         struct error *error) {
    const struct tensor *tensor = operand->tensor;
    struct mirrored *shared = shared_buffer(runner, tensor);
    int r;

    if (!shared) {
        runner->cpu_addresses[tensor->index] = runner->tensors.host_state[tensor->index];
        return 0;
    }
    r = mirrored_host_side(shared, &runner->cpu_addresses[tensor->index], error);
    if (r >= 0 && (operand->use & OPERAND_READ))
        mirrored_download(shared, runner->stream, copied_bytes(tensor, n_rows));
    return r;
}

static int run_on_cpu(struct runner *runner, const struct op *op, const struct batch *batch,
                      struct error *error) {
    struct operand_list operands = op_operands(op);
    int r = 0;

    for (size_t i = 0; r >= 0 && i < operands.count; i++)
        r = bring_to_host(runner, &operands.items[i], batch->first_input_row + batch->n_tokens,
                          error);
    if (r >= 0)
        r = stream_wait(runner->stream, error);
    if (r < 0)
        return r;

    cpu_run(runner->cpu, op, batch, runner->cpu_addresses);

    for (size_t i = 0; i < operands.count; i++) {
        const struct operand *operand = &operands.items[i];
        const struct mirrored *shared = shared_buffer(runner, operand->tensor);

        if (shared && (operand->use & OPERAND_WRITTEN))
            mirrored_upload(shared, runner->stream, copied_bytes(operand->tensor, batch->n_tokens));
    }
    return 0;
}

/* Queues the first operation, and any that share its launches. Returns how many that is. */
static size_t launch_first(struct runner *runner, const struct op *ops, size_t n_ops,
                           const struct batch *batch) {
    const struct gpu_op *row = gpu_op_find(ops[0].kind);
    size_t n_on_gpu = 1, n_queued = 0;

    while (n_on_gpu < MIN(n_ops, OPS_TOGETHER_MAX) &&
           op_runs_on_gpu(&ops[n_on_gpu], &runner->settings))
        n_on_gpu++;
    if (row->launch_together && n_on_gpu > 1)
        n_queued = row->launch_together(&runner->launcher, ops, n_on_gpu, batch);
    if (n_queued == 0)
        row->launch(&runner->launcher, ops, batch);
    return MAX(n_queued, 1);
}

int runner_run(struct runner *runner, const struct op *ops, size_t n_ops, const struct batch *batch,
               struct error *error) {
    int r = 0;

    runner->launcher.n_summed_routers = 0;
    for (size_t i = 0; r >= 0 && i < n_ops;) {
        if (op_runs_on_gpu(&ops[i], &runner->settings))
            i += launch_first(runner, ops + i, n_ops - i, batch);
        else
            r = run_on_cpu(runner, &ops[i++], batch, error);
    }
    return r;
}

static int fetch(struct runner *runner, struct mirrored *mirrored, size_t offset_bytes,
                 size_t size_bytes, const void **ret, struct error *error) {
    void *host;
    int r;

    r = mirrored_host_side(mirrored, &host, error);
    if (r < 0)
        return r;
    host = (char *)host + offset_bytes;
    if (!mirrored->buffer.unified)
        stream_copy(runner->stream, host, (char *)mirrored->buffer.data + offset_bytes, size_bytes);
    *ret = host;
    return stream_wait(runner->stream, error);
}

int runner_fetch(struct runner *runner, const struct tensor *activation, uint32_t first_row,
                 uint32_t n_rows, const void **ret_rows, struct error *error) {
    return fetch(runner, &runner->tensors.buffers[activation->index],
                 activation_bytes(activation, first_row), activation_bytes(activation, n_rows),
                 ret_rows, error);
}

static struct scored_token scored_token_of_key(uint64_t key) {
    struct scored_token scored = {.token = (int32_t)~(uint32_t)key};
    uint32_t bits = (uint32_t)(key >> 32);

    bits ^= bits >> 31 ? 1U << 31 : ~0U;
    memcpy(&scored.logit, &bits, sizeof(bits));
    return scored;
}

int runner_top(struct runner *runner, uint32_t n_rows, struct scored_token *best, size_t n_best,
               struct error *error) {
    const struct op *to_logits = &runner->program->to_logits;
    const struct tensor *logits = program_logits(runner->program);
    const void *fetched;
    int r;

    if (!op_runs_on_gpu(to_logits, &runner->settings)) {
        r = runner_fetch(runner, logits, 0, n_rows, &fetched, error);
        for (size_t row = 0; r >= 0 && row < n_rows; row++)
            scored_tokens_select((const float *)fetched + row * logits->columns, logits->columns,
                                 best + row * n_best, n_best);
        return r;
    }

    launch_select(&runner->launcher, logits, n_rows, (uint32_t)n_best,
                  runner->top_keys.buffer.data);
    r = fetch(runner, &runner->top_keys, 0, n_rows * n_best * sizeof(uint64_t), &fetched, error);
    for (size_t i = 0; r >= 0 && i < n_rows * n_best; i++)
        best[i] = scored_token_of_key(((const uint64_t *)fetched)[i]);
    return r;
}
