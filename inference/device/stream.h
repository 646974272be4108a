/* Queued work: kernels, copies and fills in order on a stream, events that time them, and graphs
 * that replay them.
 *
 * Queueing reports nothing. A stream remembers its first failure and drops what follows, so a
 * caller queues freely and checks once, with stream_wait(). One thread uses a stream at a time. */
#pragma once

#include "inference/device/handle.h"

struct stream;
struct stream_event;
struct stream_graph;

/* The new stream does not wait for any other, not even the default one. */
int stream_new(struct device *device, struct stream **ret, struct error *error);
/* The runtime's default stream on that device, which cannot be captured. Free it as any other. */
int stream_new_default(struct device *device, struct stream **ret, struct error *error);
/* Waits for its work first. */
void stream_free(struct stream *stream);
DEFINE_CLEANUP(struct stream *, stream_free);

/* Returns once all that was queued has run, with the first failure since the last wait. */
int stream_wait(struct stream *stream, struct error *error);

/* An extern "C" function of the embedded GPU code. It lives as long as its device. */
struct device_kernel {
    void *function;
    const char *name; /* the caller's string */
};

/* Returns -ENOENT if no .hip file defines it. */
int device_kernel_find(struct device *device, const char *name, struct device_kernel *ret,
                       struct error *error);

/* A grid of blocks, in which a y or z of 0 counts as 1. Shared memory is declared by the kernel. */
struct launch_shape {
    unsigned x, y, z;
    unsigned n_threads; /* in a block */
};

/* A kernel has one parameter, a struct, which is copied from `arguments` before this returns. */
void stream_launch(struct stream *stream, const struct device_kernel *kernel,
                   struct launch_shape shape, const void *arguments);
/* `to` and `from` must lie in buffers of the stream's device. */
void stream_copy(struct stream *stream, void *to, const void *from, size_t size_bytes);
void stream_fill(struct stream *stream, void *to, uint8_t value, size_t size_bytes);

int stream_event_new(struct device *device, struct stream_event **ret, struct error *error);
void stream_event_free(struct stream_event *event);
DEFINE_CLEANUP(struct stream_event *, stream_event_free);
void stream_record(struct stream *stream, struct stream_event *event);
/* Returns once the work queued before the event has run; at once if it was never recorded. */
int stream_event_wait(struct stream_event *event, struct error *error);
/* The device's own time between two events that have both passed. */
int stream_event_elapsed(const struct stream_event *start, const struct stream_event *end,
                         double *ret_seconds, struct error *error);

/* Launches, copies and fills between these two go into a graph, with their arguments as they are
 * now, and do not run. Meanwhile this thread must not allocate, free or wait. If the capture
 * fails, the stream can still be used for ordinary work. */
void stream_capture_begin(struct stream *stream);
int stream_capture_end(struct stream *stream, struct stream_graph **ret, struct error *error);
/* A graph runs on any stream of its device, and may outlive the stream that captured it. */
void stream_replay(struct stream *stream, const struct stream_graph *graph);
/* Waits for queued work first. */
void stream_graph_free(struct stream_graph *graph);
DEFINE_CLEANUP(struct stream_graph *, stream_graph_free);
