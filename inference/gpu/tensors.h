/* A program's tensors in memory, where its plan puts them, and the host's way to the activations.
 */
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
/* The host's side of it. That is the host's to use only while nothing is queued. */
int mirrored_host_side(struct mirrored *mirrored, void **ret, struct error *error);
/* After mirrored_host_side(), these queue a copy of the first bytes, if there is any to make. */
void mirrored_download(const struct mirrored *mirrored, struct stream *stream, size_t size_bytes);
void mirrored_upload(const struct mirrored *mirrored, struct stream *stream, size_t size_bytes);

struct tensors {
    size_t n_tensors;
    /* These three go by tensor.index. */
    void **on_device;
    struct mirrored *activations;
    void **host_state;

    struct device_buffer resident, scratch[N_SCRATCH];
};

/* Allocates everything and loads the weights. On failure, tensors_done() is still due. */
int tensors_load(struct tensors *tensors, const struct program *program, const struct plan *plan,
                 struct device *device, const struct backend_options *options, struct error *error);
void tensors_done(struct tensors *tensors);
