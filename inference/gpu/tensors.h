/* Allocates a program's tensors where its plan puts them, and loads the weights. */
#pragma once

#include "inference/device/memory.h"
#include "inference/device/stream.h"
#include "inference/gpu/plan.h"
#include "inference/program/backend.h"

/* A device buffer that the host can reach: in place if it is unified, else through a staging
 * buffer, which is allocated when it is first needed. */
struct mirrored {
    struct device_buffer buffer, staging;
};

void mirrored_done(struct mirrored *mirrored);
/* Gives the buffer's address for the host, which may use it only while the stream is idle. */
int mirrored_host_side(struct mirrored *mirrored, void **ret, struct error *error);
/* These queue a copy of the first size_bytes, or do nothing for a unified buffer. Call
 * mirrored_host_side() first. */
void mirrored_download(const struct mirrored *mirrored, struct stream *stream, size_t size_bytes);
void mirrored_upload(const struct mirrored *mirrored, struct stream *stream, size_t size_bytes);

struct tensors {
    size_t n_tensors;
    /* These three arrays are indexed by tensor.index. */
    void **on_device;
    struct mirrored *buffers; /* for HOME_PRIVATE and HOME_SHARED */
    void **host_state;        /* for HOME_HOST */

    struct device_buffer resident, scratch[N_SCRATCH];
};

/* Allocates everything and loads the weights. Call tensors_done() even after a failure. */
int tensors_load(struct tensors *tensors, const struct program *program, const struct plan *plan,
                 struct device *device, const struct backend_options *options, struct error *error);
void tensors_done(struct tensors *tensors);
