#include "inference/gpu/gpu.h"

#include <string.h>

#include "inference/gpu/runner.h"

/* The fastest of this many reads counts, because the first is slow while the memory's clocks rise.
 */
#define READ_ATTEMPTS 4
/* A larger batch takes so long that launching its kernels one by one does not hold it up. */
#define GRAPH_TOKENS_MAX 32

struct gpu {
    struct backend backend;
    struct runner runner;
    struct device *device;
    uint32_t n_tokens; /* in the last batch */
    uint32_t n_projected;

    /* The launches of program.ops for small batches, by graph_index(). Each graph is recorded
     * when it is first needed. */
    struct stream_graph *graphs[4 * GRAPH_TOKENS_MAX];
    bool uses_graphs;
};

static struct gpu *gpu_of(struct backend *backend) {
    return CONTAINER_OF(backend, struct gpu, backend);
}

/* Graphs are kept for batches of one span, and for those whose spans are all single tokens. Returns
 * -ENOENT for any other. */
static int graph_index(const struct batch *batch) {
    if (batch->n_tokens > GRAPH_TOKENS_MAX ||
        (batch->n_spans > 1 && batch->n_spans < batch->n_tokens))
        return -ENOENT;
    return 4 * ((int)batch->n_tokens - 1) + 2 * (batch->n_spans > 1) + batch_is_deep(batch);
}

/* Returns NULL if the batch must be launched kernel by kernel. */
static const struct stream_graph *graph_for(struct gpu *gpu, const struct batch *batch) {
    const struct program *program = gpu->runner.program;
    int index = graph_index(batch);
    struct error error;

    if (!gpu->uses_graphs || index < 0)
        return NULL;

    struct stream_graph **graph = &gpu->graphs[index];
    if (*graph)
        return *graph;

    stream_capture_begin(gpu->runner.stream);
    /* This cannot fail, since it only queues launches. */
    (void)runner_run(&gpu->runner, program->ops, program->n_ops, batch, NULL);
    if (stream_capture_end(gpu->runner.stream, graph, &error) < 0) {
        log_warning("decoding without graphs: %s", error.message);
        gpu->uses_graphs = false;
    }
    return *graph;
}

static int gpu_evaluate(struct backend *backend, const struct batch *batch, struct error *error) {
    struct gpu *gpu = gpu_of(backend);
    const struct program *program = gpu->runner.program;
    const struct stream_graph *graph = graph_for(gpu, batch);
    size_t n_ops = batch->n_unread < batch->n_tokens ? program->n_ops : program->n_keeping_ops;

    gpu->n_tokens = batch->n_tokens;
    runner_start_batch(&gpu->runner, batch);
    if (!graph)
        return runner_run(&gpu->runner, program->ops, n_ops, batch, error);
    stream_replay(gpu->runner.stream, graph);
    return 0;
}

static int gpu_wait(struct backend *backend, struct error *error) {
    return stream_wait(gpu_of(backend)->runner.stream, error);
}

static int gpu_project_rows(struct backend *backend, uint32_t first_row, uint32_t n_rows,
                            struct error *error) {
    struct gpu *gpu = gpu_of(backend);

    gpu->n_projected = n_rows;
    return runner_run(&gpu->runner, &gpu->runner.program->to_logits, 1,
                      &(struct batch){.n_tokens = n_rows, .first_input_row = first_row}, error);
}

static int gpu_draft(struct backend *backend, const struct batch *batch, struct error *error) {
    struct gpu *gpu = gpu_of(backend);
    const struct program *program = gpu->runner.program;

    gpu->n_projected = 1;
    runner_start_batch(&gpu->runner, batch);
    return runner_run(&gpu->runner, program->draft_ops, program->n_draft_ops, batch, error);
}

static int gpu_logits(struct backend *backend, uint32_t row, const float **ret_logits,
                      struct error *error) {
    struct runner *runner = &gpu_of(backend)->runner;

    return runner_fetch(runner, program_logits(runner->program), row, 1, (const void **)ret_logits,
                        error);
}

static int gpu_top(struct backend *backend, struct scored_token *best, size_t n_best,
                   struct error *error) {
    struct gpu *gpu = gpu_of(backend);

    return runner_top(&gpu->runner, gpu->n_projected, best, n_best, error);
}

static int gpu_activation(struct backend *backend, const struct tensor *tensor,
                          const void **ret_rows, struct error *error) {
    struct gpu *gpu = gpu_of(backend);

    return runner_fetch(&gpu->runner, tensor, 0, gpu->n_tokens, ret_rows, error);
}

static int gpu_hidden(struct backend *backend, const float **ret_rows, struct error *error) {
    struct gpu *gpu = gpu_of(backend);
    const struct op *op = &gpu->runner.program->to_hidden;
    int r;

    r = runner_run(&gpu->runner, op, 1, &(struct batch){.n_tokens = gpu->n_tokens}, error);
    if (r < 0)
        return r;
    return gpu_activation(backend, program_hidden(gpu->runner.program), (const void **)ret_rows,
                          error);
}

/* Where one layer of a state tensor is: at an offset in a buffer, or else on the host. */
struct state_place {
    const struct device_buffer *buffer;
    uint64_t offset_bytes;
    char *address;
};

static struct state_place find_state(const struct runner *runner, const struct tensor *tensor,
                                     uint32_t layer) {
    const struct tensor_plan *planned = &runner->plan.tensors[tensor->index];
    const struct tensors *tensors = &runner->tensors;
    uint64_t offset_bytes = planned->offset_bytes + layer * tensor_layer_bytes(tensor);

    if (planned->home == HOME_HOST)
        return (struct state_place){.address =
                                        (char *)tensors->host_state[tensor->index] + offset_bytes};

    const struct device_buffer *buffer = planned->home == HOME_RESIDENT
                                             ? &tensors->resident
                                             : &tensors->buffers[tensor->index].buffer;
    return (struct state_place){buffer, offset_bytes, (char *)buffer->data + offset_bytes};
}

static int gpu_copy_state(struct backend *backend, const struct tensor *tensor, uint32_t from,
                          uint32_t to, _unused_ struct error *error) {
    struct runner *runner = &gpu_of(backend)->runner;
    struct state_place source = find_state(runner, tensor, from);
    char *target = find_state(runner, tensor, to).address;

    if (source.buffer)
        stream_copy(runner->stream, target, source.address, tensor_layer_bytes(tensor));
    else
        memcpy(target, source.address, tensor_layer_bytes(tensor));
    return 0;
}

static int gpu_read_state(struct backend *backend, const struct tensor *tensor, uint32_t layer,
                          void *out, struct error *error) {
    struct state_place place = find_state(&gpu_of(backend)->runner, tensor, layer);

    if (place.buffer)
        return gpu_wait(backend, error)
                   ?: device_buffer_read(place.buffer, place.offset_bytes, out,
                                         tensor_layer_bytes(tensor), error);
    memcpy(out, place.address, tensor_layer_bytes(tensor));
    return 0;
}

static int gpu_write_state(struct backend *backend, const struct tensor *tensor, uint32_t layer,
                           const void *contents, struct error *error) {
    struct state_place place = find_state(&gpu_of(backend)->runner, tensor, layer);

    if (place.buffer)
        return gpu_wait(backend, error)
                   ?: device_buffer_write(place.buffer, place.offset_bytes, contents,
                                          tensor_layer_bytes(tensor), error);
    memcpy(place.address, contents, tensor_layer_bytes(tensor));
    return 0;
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
    .project = gpu_project_rows,
    .draft = gpu_draft,
    .logits = gpu_logits,
    .top = gpu_top,
    .hidden = gpu_hidden,
    .activation = gpu_activation,
    .copy_state = gpu_copy_state,
    .read_state = gpu_read_state,
    .write_state = gpu_write_state,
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
                              .shared_bytes = memory_footprint_bytes(TOP_KEYS_BYTES(program))};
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
