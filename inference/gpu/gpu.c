#include "inference/gpu/gpu.h"

#include "inference/gpu/runner.h"

/* The fastest of this many reads counts, because the first is slow while the memory's clocks rise.
 */
#define READ_ATTEMPTS 4

struct gpu {
    struct backend backend;
    struct runner runner;
    struct device *device;
    uint32_t n_tokens; /* in the last batch */

    /* The launches of program.ops for one token, indexed by position_is_deep(). Each graph is
     * recorded when it is first needed. */
    struct stream_graph *graphs[2];
    bool uses_graphs;
};

static struct gpu *gpu_of(struct backend *backend) {
    return CONTAINER_OF(backend, struct gpu, backend);
}

static int run_ops(struct gpu *gpu, const struct batch *batch, struct error *error) {
    const struct program *program = gpu->runner.program;
    int r = 0;

    for (size_t i = 0; r >= 0 && i < program->n_ops; i++)
        r = runner_run(&gpu->runner, &program->ops[i], batch, error);
    return r;
}

/* Returns NULL if the batch must be launched kernel by kernel. */
static const struct stream_graph *graph_for(struct gpu *gpu, const struct batch *batch) {
    struct stream_graph **graph = &gpu->graphs[position_is_deep(batch->position)];
    struct error error;

    if (!gpu->uses_graphs || batch->n_tokens > 1)
        return NULL;
    if (*graph)
        return *graph;

    stream_capture_begin(gpu->runner.stream);
    (void)run_ops(gpu, batch, NULL); /* cannot fail, since it only queues launches */
    if (stream_capture_end(gpu->runner.stream, graph, &error) < 0) {
        log_warning("decoding without graphs: %s", error.message);
        gpu->uses_graphs = false;
    }
    return *graph;
}

static int gpu_evaluate(struct backend *backend, const struct batch *batch, struct error *error) {
    struct gpu *gpu = gpu_of(backend);
    const struct stream_graph *graph = graph_for(gpu, batch);

    gpu->n_tokens = batch->n_tokens;
    runner_start_batch(&gpu->runner, batch);
    if (!graph)
        return run_ops(gpu, batch, error);
    stream_replay(gpu->runner.stream, graph);
    return 0;
}

static int gpu_wait(struct backend *backend, struct error *error) {
    return stream_wait(gpu_of(backend)->runner.stream, error);
}

static int run_to_logits(struct runner *runner, uint32_t row, struct error *error) {
    return runner_run(runner, &runner->program->to_logits,
                      &(struct batch){.n_tokens = 1, .first_input_row = row}, error);
}

static int gpu_logits(struct backend *backend, uint32_t row, const float **ret_logits,
                      struct error *error) {
    struct runner *runner = &gpu_of(backend)->runner;
    int r;

    r = run_to_logits(runner, row, error);
    if (r < 0)
        return r;
    return runner_fetch(runner, program_logits(runner->program), 1, (const void **)ret_logits,
                        error);
}

static int gpu_top(struct backend *backend, uint32_t row, struct scored_token *best, size_t n_best,
                   struct error *error) {
    struct runner *runner = &gpu_of(backend)->runner;
    int r;

    r = run_to_logits(runner, row, error);
    if (r < 0)
        return r;
    return runner_top(runner, best, n_best, error);
}

static int gpu_activation(struct backend *backend, const struct tensor *tensor,
                          const void **ret_rows, struct error *error) {
    struct gpu *gpu = gpu_of(backend);

    return runner_fetch(&gpu->runner, tensor, gpu->n_tokens, ret_rows, error);
}

static int gpu_hidden(struct backend *backend, const float **ret_rows, struct error *error) {
    struct gpu *gpu = gpu_of(backend);
    const struct op *op = &gpu->runner.program->to_hidden;
    int r;

    r = runner_run(&gpu->runner, op, &(struct batch){.n_tokens = gpu->n_tokens}, error);
    if (r < 0)
        return r;
    return gpu_activation(backend, op->norm.output, (const void **)ret_rows, error);
}

static int gpu_measure_read(struct backend *backend, double *ret_bytes_per_second,
                            struct error *error) {
    struct gpu *gpu = gpu_of(backend);
    struct runner *runner = &gpu->runner;
    _cleanup_(stream_event_freep) struct stream_event *start = NULL, *end = NULL;
    uint64_t size_bytes = runner->plan.weight_bytes;
    double seconds, best = 0;
    int r;

    if (size_bytes == 0)
        return error_set(error, ENODATA, "no weights are on the GPU");
    r = stream_event_new(gpu->device, &start, error);
    if (r >= 0)
        r = stream_event_new(gpu->device, &end, error);

    for (int i = 0; r >= 0 && i < READ_ATTEMPTS; i++) {
        stream_record(runner->stream, start);
        launch_read(&runner->launcher, runner->tensors.resident.data, size_bytes);
        stream_record(runner->stream, end);
        r = stream_wait(runner->stream, error);
        if (r >= 0)
            r = stream_event_elapsed(start, end, &seconds, error);
        if (r >= 0 && seconds > 0)
            best = MAX(best, (double)size_bytes / seconds);
    }
    *ret_bytes_per_second = best;
    return r;
}

static void gpu_free(struct backend *backend) {
    struct gpu *gpu = gpu_of(backend);

    for (size_t i = 0; i < ELEMENTSOF(gpu->graphs); i++)
        stream_graph_freep(&gpu->graphs[i]);
    runner_done(&gpu->runner);
    free(gpu);
}

static const struct backend_ops gpu_backend_ops = {
    .evaluate = gpu_evaluate,
    .wait = gpu_wait,
    .logits = gpu_logits,
    .top = gpu_top,
    .hidden = gpu_hidden,
    .activation = gpu_activation,
    .measure_read = gpu_measure_read,
    .free = gpu_free,
};

int gpu_backend_new(const struct program *program, struct device *device,
                    const struct backend_options *options, struct backend **ret,
                    struct error *error) {
    struct gpu_settings settings;
    struct gpu *gpu;
    int r;

    r = gpu_settings_read(&settings, error);
    if (r < 0)
        return r;
    gpu = calloc(1, sizeof(*gpu));
    if (!gpu)
        return error_oom(error);
    gpu->backend.ops = &gpu_backend_ops;
    gpu->device = device;

    r = runner_init(&gpu->runner, program, &settings, device, options, error);
    if (r < 0) {
        gpu_free(&gpu->backend);
        return r;
    }
    gpu->uses_graphs = !settings.no_graphs && !gpu->runner.plan.uses_cpu;
    plan_report(program, &settings, gpu->runner.top_keys.buffer.unified);
    *ret = &gpu->backend;
    return 0;
}

int gpu_backend_needs(const struct program *program, struct gpu_needs *ret, struct error *error) {
    _cleanup_(plan_done) struct plan plan = {0};
    struct gpu_settings settings;
    int r;

    r = gpu_settings_read(&settings, error);
    if (r < 0)
        return r;
    if (plan_make(program, &settings, &plan) < 0)
        return error_oom(error);

    *ret = (struct gpu_needs){.resident_bytes = memory_footprint_bytes(plan.resident_bytes),
                              .shared_bytes = memory_footprint_bytes(TOP_KEYS_BYTES)};
    for (size_t i = 0; i < N_SCRATCH; i++)
        ret->resident_bytes += memory_footprint_bytes(plan.scratch.bytes[i]);
    for (size_t i = 0; i < program->n_tensors; i++) {
        if (plan.tensors[i].home == HOME_PRIVATE)
            ret->resident_bytes += memory_footprint_bytes(plan.tensors[i].bytes);
        if (plan.tensors[i].home == HOME_SHARED)
            ret->shared_bytes += memory_footprint_bytes(plan.tensors[i].bytes);
    }
    ret->staging_bytes = ret->shared_bytes;
    return 0;
}
