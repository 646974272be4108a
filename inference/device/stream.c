#include "inference/device/stream.h"

#include <assert.h>

#include "inference/device/call.h"

struct stream {
    struct device *device;
    void *handle; /* NULL for the default stream */
    bool capturing;
    int failure; /* a negative errno */
    struct error reason;
};

struct stream_event {
    struct device *device;
    void *handle;
};

struct stream_graph {
    struct device *device;
    void *recorded, *executable;
};

int stream_new_default(struct device *device, struct stream **ret, struct error *error) {
    struct stream *stream = calloc(1, sizeof(*stream));

    if (!stream)
        return error_oom(error);
    stream->device = device;
    *ret = stream;
    return 0;
}

int stream_new(struct device *device, struct stream **ret, struct error *error) {
    _cleanup_free_ struct stream *stream = NULL;
    int result, r;

    r = stream_new_default(device, &stream, error);
    if (r < 0)
        return r;
    result = DEVICE_CALL(device, stream_new, &stream->handle, STREAM_NON_BLOCKING);
    if (result != RESULT_SUCCESS)
        return device_check(device, result, "create a stream", error);
    *ret = TAKE_PTR(stream);
    return 0;
}

void stream_free(struct stream *stream) {
    if (!stream)
        return;

    (void)stream_wait(stream, NULL);
    if (stream->handle)
        (void)DEVICE_CALL(stream->device, stream_free, stream->handle);
    free(stream);
}

/* Keeps the first failure, unless a fault follows: the caller must know that the GPU is lost. */
static void remember(struct stream *stream, int result, const char *action) {
    if (stream->failure == 0 || result_is_fault(result))
        stream->failure = device_check(stream->device, result, action, &stream->reason);
}

static int take_failure(struct stream *stream, struct error *error) {
    int r = stream->failure;

    stream->failure = 0;
    return r < 0 ? error_set(error, r, "%s", stream->reason.message) : 0;
}

int stream_wait(struct stream *stream, struct error *error) {
    remember(stream, DEVICE_CALL(stream->device, stream_wait, stream->handle), "wait for the GPU");
    return take_failure(stream, error);
}

int device_kernel_find(struct device *device, const char *name, struct device_kernel *ret,
                       struct error *error) {
    for (size_t i = 0; i < device->n_modules; i++) {
        void *function = NULL;
        int result = DEVICE_CALL(device, module_function, &function, device->modules[i], name);

        if (result == RESULT_NOT_FOUND)
            continue;
        *ret = (struct device_kernel){.function = function, .name = name};
        return device_check(device, result, "load a kernel", error);
    }
    return error_set(error, ENOENT, "the GPU code has no kernel %s", name);
}

void stream_launch(struct stream *stream, const struct device_kernel *kernel,
                   struct launch_shape shape, const void *arguments) {
    void *parameters[] = {(void *)arguments};
    char action[160];
    int result;

    if (stream->failure < 0)
        return;
    result = DEVICE_CALL(stream->device, launch, kernel->function, shape.x, shape.y ?: 1,
                         shape.z ?: 1, shape.n_threads, 1, 1, 0, stream->handle, parameters, NULL);
    if (result == RESULT_SUCCESS)
        return;

    (void)snprintf(action, sizeof(action), "launch %s as %ux%ux%u blocks of %u", kernel->name,
                   shape.x, shape.y ?: 1, shape.z ?: 1, shape.n_threads);
    /* HIP also answers "launch failure" to a block that is larger than the kernel allows. If the
     * code does stand for an earlier fault, the next wait reports that. */
    if (result == RESULT_LAUNCH_FAILURE)
        stream->failure = device_refused(stream->device, result, action, &stream->reason);
    else
        remember(stream, result, action);
}

void stream_copy(struct stream *stream, void *to, const void *from, size_t size_bytes) {
    struct device *device = stream->device;

    if (stream->failure < 0 || size_bytes == 0)
        return;
    remember(stream,
             DEVICE_RUN(device, device->runtime->copy(&device->calls, to, from, size_bytes,
                                                      stream->handle)),
             "copy GPU memory");
}

void stream_fill(struct stream *stream, void *to, uint8_t value, size_t size_bytes) {
    if (stream->failure < 0 || size_bytes == 0)
        return;
    remember(stream, DEVICE_CALL(stream->device, fill, to, value, size_bytes, stream->handle),
             "fill GPU memory");
}

int stream_event_new(struct device *device, struct stream_event **ret, struct error *error) {
    _cleanup_free_ struct stream_event *event = calloc(1, sizeof(*event));
    int result;

    if (!event)
        return error_oom(error);
    event->device = device;
    result = DEVICE_CALL(device, event_new, &event->handle, 0);
    if (result != RESULT_SUCCESS)
        return device_check(device, result, "create an event", error);
    *ret = TAKE_PTR(event);
    return 0;
}

void stream_event_free(struct stream_event *event) {
    if (!event)
        return;

    (void)DEVICE_CALL(event->device, event_free, event->handle);
    free(event);
}

/* Records the event even after a failure. A caller that has waited for it goes on to reuse the
 * buffers of earlier work, so that work must have finished. */
void stream_record(struct stream *stream, struct stream_event *event) {
    remember(stream, DEVICE_CALL(stream->device, event_record, event->handle, stream->handle),
             "record an event");
}

int stream_event_wait(struct stream_event *event, struct error *error) {
    return device_check(event->device, DEVICE_CALL(event->device, event_wait, event->handle),
                        "wait for the GPU", error);
}

int stream_event_elapsed(const struct stream_event *start, const struct stream_event *end,
                         double *ret_seconds, struct error *error) {
    float msec = 0;
    int result = DEVICE_CALL(end->device, event_elapsed, &msec, start->handle, end->handle);

    *ret_seconds = msec / 1000.0;
    return device_check(end->device, result, "time two events", error);
}

void stream_capture_begin(struct stream *stream) {
    int result;

    assert(!stream->capturing);
    result = DEVICE_CALL(stream->device, capture_begin, stream->handle, CAPTURE_THREAD_LOCAL);
    stream->capturing = result == RESULT_SUCCESS;
    remember(stream, result, "begin a graph");
}

/* After a capture that a forbidden call has invalidated, HIP fails all work on the stream until
 * another capture has begun and ended. An empty one is enough. */
static void recover_from_capture(struct stream *stream) {
    struct device *device = stream->device;
    void *empty = NULL;

    if (DEVICE_CALL(device, capture_begin, stream->handle, CAPTURE_THREAD_LOCAL) ==
            RESULT_SUCCESS &&
        DEVICE_CALL(device, capture_end, stream->handle, &empty) == RESULT_SUCCESS)
        (void)DEVICE_CALL(device, graph_free, empty);
}

int stream_capture_end(struct stream *stream, struct stream_graph **ret, struct error *error) {
    _cleanup_(stream_graph_freep) struct stream_graph *graph = NULL;
    struct device *device = stream->device;
    void *recorded = NULL;
    int r;

    /* End the capture even after a failure, or the stream could never run anything again. */
    if (stream->capturing) {
        int result = DEVICE_CALL(device, capture_end, stream->handle, &recorded);

        stream->capturing = false;
        remember(stream, result, "end a graph");
        if (result != RESULT_SUCCESS)
            recover_from_capture(stream);
    }

    graph = malloc(sizeof(*graph));
    if (!graph) {
        (void)DEVICE_CALL(device, graph_free, recorded);
        return error_oom(error);
    }
    /* The recording is kept: in some releases of HIP the executable goes on pointing into it. */
    *graph = (struct stream_graph){.device = device, .recorded = recorded};

    if (stream->failure == 0)
        remember(stream, DEVICE_CALL(device, graph_instantiate, &graph->executable, recorded, 0),
                 "prepare a graph");
    r = take_failure(stream, error);
    if (r < 0)
        return r;
    *ret = TAKE_PTR(graph);
    return 0;
}

void stream_replay(struct stream *stream, const struct stream_graph *graph) {
    if (stream->failure < 0)
        return;
    remember(stream,
             DEVICE_CALL(stream->device, executable_launch, graph->executable, stream->handle),
             "launch a graph");
}

void stream_graph_free(struct stream_graph *graph) {
    if (!graph)
        return;

    if (graph->executable) {
        (void)DEVICE_CALL(graph->device, device_wait);
        (void)DEVICE_CALL(graph->device, executable_free, graph->executable);
    }
    if (graph->recorded)
        (void)DEVICE_CALL(graph->device, graph_free, graph->recorded);
    free(graph);
}
