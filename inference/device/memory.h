/* The allocator: which call each kind of buffer comes from, and whether the host may touch it. */
#pragma once

#include "inference/device/handle.h"
#include "inference/device/limit.h"

enum memory_use {
    MEMORY_SHARED,   /* kernels and the host both use it: inputs, activations, results */
    MEMORY_RESIDENT, /* weights and the KV cache */
    MEMORY_STAGING,  /* the host's end of a queued copy: always the host's to touch, and never a
                      * kernel's */
};

enum memory_source {
    MEMORY_FROM_DEVICE,  /* hipMalloc */
    MEMORY_FROM_MANAGED, /* hipMallocManaged */
    MEMORY_FROM_HOST,    /* hipHostMalloc */
};

struct memory_placement {
    enum memory_source source;
    bool unified; /* kernels and the host may both touch it, with no copy */
};

/* The rule. It needs no device, so an estimate can apply it too. */
struct memory_placement memory_place(struct device_attributes attributes, enum alloc_mode mode,
                                     enum memory_use use, size_t size_bytes);

/* A zeroed struct is no buffer. */
struct device_buffer {
    struct device *device;
    void *data; /* aligned to 256 bytes; kernels take it, or any address inside, as it is */
    size_t size_bytes;
    enum memory_use use;
    enum memory_source source;
    bool unified; /* if so the host may use `data`, while no queued work does */
};

/* The contents are undefined. -ENOMEM, with the figures, past the limit or the device's memory. */
int device_buffer_alloc(struct device *device, enum memory_use use, size_t size_bytes,
                        struct device_buffer *ret, struct error *error);
/* Waits for queued work first. */
void device_buffer_done(struct device_buffer *buffer);

/* These copy between a buffer and any host memory, and return when that is done. They do not wait
 * for work queued on other streams than the default one. */
int device_buffer_write(const struct device_buffer *buffer, size_t offset_bytes, const void *from,
                        size_t size_bytes, struct error *error);
int device_buffer_read(const struct device_buffer *buffer, size_t offset_bytes, void *to,
                       size_t size_bytes, struct error *error);
