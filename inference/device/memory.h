/* The allocator: which call each kind of buffer comes from, and whether the host may touch it. */
#pragma once

#include "inference/device/handle.h"
#include "inference/device/limit.h"

enum memory_use {
    MEMORY_SHARED,   /* kernels and the host both use it: inputs, activations, results */
    MEMORY_RESIDENT, /* weights and the KV cache */
    MEMORY_STAGING,  /* the host's end of a queued copy; kernels never touch it */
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

/* Chooses where a buffer goes. It needs no device, so that an estimate can call it too. */
struct memory_placement memory_place(struct device_attributes attributes, enum alloc_mode mode,
                                     enum memory_use use, size_t size_bytes);

/* What a buffer takes from the GPU's pool. The runtime takes blocks of 2 MiB from the driver, and
 * packs small buffers into them a page apart. */
uint64_t memory_footprint_bytes(uint64_t size_bytes);

/* Switches a device from ALLOC_AUTO to ALLOC_DEVICE if its runtime refuses managed memory, and
 * returns whether it did. Call it before the first allocation. A lease's worker does not call it:
 * it reports the refusal as a fault, so that the broker chooses the mode and remembers it. */
bool device_avoid_refused_managed(struct device *device);

/* A zeroed struct means that there is no buffer. */
struct device_buffer {
    struct device *device;
    void *data; /* aligned to 256 bytes; kernels take it, or any address inside, as it is */
    size_t size_bytes;
    enum memory_use use;
    enum memory_source source;
    bool unified; /* if so the host may use `data`, while no queued work does */
};

/* The new buffer's contents are undefined. Returns -ENOMEM if it would pass the limit or does not
 * fit, and -EOPNOTSUPP if the runtime refuses managed memory altogether. */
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
