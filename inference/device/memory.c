#include "inference/device/memory.h"

#include <assert.h>

#include "inference/device/call.h"
#include "inference/device/hip.h"

#define PAGE_BYTES (4 * KIB)
#define POOL_BLOCK_BYTES (2 * MIB)

uint64_t memory_footprint_bytes(uint64_t size_bytes) {
    /* No two buffers of more than half a block can share one. */
    return size_bytes > POOL_BLOCK_BYTES / 2 ? ROUND_UP(size_bytes, POOL_BLOCK_BYTES)
                                             : ROUND_UP(size_bytes, PAGE_BYTES);
}

struct memory_placement memory_place(struct device_attributes attributes, enum alloc_mode mode,
                                     enum memory_use use, size_t size_bytes) {
    bool shares_ram = attributes.integrated && mode != ALLOC_DEVICE;
    bool managed = shares_ram && attributes.managed_memory && attributes.concurrent_managed_access;
    bool pageable = shares_ram && attributes.pageable_memory_access;

    /* Where the GPU cannot retry a page fault, managed weights have been seen to hang it. */
    if (use == MEMORY_RESIDENT && mode == ALLOC_AUTO && !pageable)
        managed = false;

    /* hipMallocManaged refuses a size of zero, and hipMalloc does not. */
    if (size_bytes == 0)
        return (struct memory_placement){MEMORY_FROM_DEVICE, pageable};
    if (managed)
        return (struct memory_placement){MEMORY_FROM_MANAGED, true};
    return (struct memory_placement){use == MEMORY_STAGING ? MEMORY_FROM_HOST : MEMORY_FROM_DEVICE,
                                     pageable};
}

/* ROCm 7.2 on an older kernel claims to support managed memory, and then refuses every request as
 * "out of memory". To tell that from a full host, ask for one page as managed and as pinned memory:
 * both come from host RAM, so a full host refuses both. */
static bool runtime_refuses_managed(struct device *device) {
    void *data = NULL;

    if (DEVICE_CALL(device, hip.alloc_managed, &data, PAGE_BYTES, HIP_ATTACH_GLOBAL) ==
        RESULT_SUCCESS) {
        (void)DEVICE_CALL(device, free, data);
        return false;
    }
    if (DEVICE_CALL(device, alloc_host, &data, PAGE_BYTES, 0) != RESULT_SUCCESS)
        return false;
    (void)DEVICE_CALL(device, free_host, data);
    return true;
}

bool device_avoid_refused_managed(struct device *device) {
    struct device_info *info = &device->info;

    if (info->alloc != ALLOC_AUTO ||
        memory_place(info->attributes, info->alloc, MEMORY_SHARED, 1).source !=
            MEMORY_FROM_MANAGED ||
        !runtime_refuses_managed(device))
        return false;
    info->alloc = ALLOC_DEVICE;
    return true;
}

static int take_managed(struct device *device, enum memory_use use, size_t size_bytes, void **ret) {
    int result;

    if (!atomic_exchange(&device->took_managed, true) && device->on_managed)
        device->on_managed(device->userdata);

    result = DEVICE_CALL(device, hip.alloc_managed, ret, size_bytes, HIP_ATTACH_GLOBAL);
    /* Fine-grained memory, the default, bypasses the GPU's caches. Coarse-grained memory is
     * coherent once a stream has been waited for, which is all that Berth needs. If the runtime
     * refuses the advice, only speed suffers. */
    if (result == RESULT_SUCCESS && use != MEMORY_STAGING)
        (void)DEVICE_CALL(device, hip.advise, *ret, size_bytes, HIP_ADVISE_COARSE_GRAIN,
                          device->id);
    return result;
}

static int take(struct device *device, enum memory_source source, enum memory_use use,
                size_t size_bytes, void **ret) {
    if (source == MEMORY_FROM_MANAGED)
        return take_managed(device, use, size_bytes, ret);
    if (source == MEMORY_FROM_HOST)
        return DEVICE_CALL(device, alloc_host, ret, size_bytes, 0);
    /* HIP yields NULL for a size of zero. CUDA's driver would fail, so it is not asked. */
    if (size_bytes == 0 && device->info.kind == DEVICE_CUDA)
        return RESULT_SUCCESS;
    return DEVICE_CALL(device, alloc, ret, size_bytes);
}

/* Staging buffers do not count against the limit: they are small and short-lived, and should not
 * cause the refusal of a model that fits. */
static uint64_t charge_of(enum memory_use use, size_t size_bytes) {
    return use == MEMORY_STAGING ? 0 : size_bytes;
}

static int charge(struct device *device, uint64_t bytes, struct error *error) {
    uint64_t before = device->charged_bytes;

    do {
        if (saturating_add(before, bytes) > device->limit.bytes)
            return error_set(
                error, ENOMEM,
                "cannot allocate %s on the GPU: %s is in use, and the limit is %s (%s)",
                FORMAT_BYTES(bytes), FORMAT_BYTES(before), FORMAT_BYTES(device->limit.bytes),
                device->limit.origin);
    } while (!atomic_compare_exchange_weak(&device->charged_bytes, &before, before + bytes));
    return 0;
}

static int explain_failure(struct device *device, enum memory_source source, size_t size_bytes,
                           int result, struct error *error) {
    char action[192];

    /* The broker answers a fault by starting the worker again with --alloc device. */
    if (source == MEMORY_FROM_MANAGED && !result_is_fault(result) &&
        (result != RESULT_OUT_OF_MEMORY || runtime_refuses_managed(device))) {
        device->faulted = true;
        return error_set(error, EOPNOTSUPP,
                         "managed_refused: HIP refuses managed memory (error %d), as ROCm 7.2 does "
                         "on an older kernel; --alloc device needs none",
                         result);
    }

    (void)snprintf(action, sizeof(action), "allocate %s %s, with %s in use",
                   FORMAT_BYTES(size_bytes),
                   source == MEMORY_FROM_DEVICE ? "for the GPU" : "of host RAM for the GPU",
                   FORMAT_BYTES(device->charged_bytes));
    return device_check(device, result, action, error);
}

int device_buffer_alloc(struct device *device, enum memory_use use, size_t size_bytes,
                        struct device_buffer *ret, struct error *error) {
    struct memory_placement placement =
        memory_place(device->info.attributes, device->info.alloc, use, size_bytes);
    void *data = NULL;
    int result, r;

    r = charge(device, charge_of(use, size_bytes), error);
    if (r < 0)
        return r;

    result = take(device, placement.source, use, size_bytes, &data);
    if (result != RESULT_SUCCESS) {
        device->charged_bytes -= charge_of(use, size_bytes);
        return explain_failure(device, placement.source, size_bytes, result, error);
    }

    *ret = (struct device_buffer){
        .device = device,
        .data = data,
        .size_bytes = size_bytes,
        .use = use,
        .source = placement.source,
        .unified = placement.unified,
    };
    return 0;
}

void device_buffer_done(struct device_buffer *buffer) {
    struct device *device = buffer->device;

    if (buffer->data) {
        if (buffer->source == MEMORY_FROM_HOST)
            (void)DEVICE_CALL(device, free_host, buffer->data);
        else
            (void)DEVICE_CALL(device, free, buffer->data);
        device->charged_bytes -= charge_of(buffer->use, buffer->size_bytes);
    }
    *buffer = (struct device_buffer){0};
}

static int copy_and_wait(struct device *device, void *to, const void *from, size_t size_bytes,
                         struct error *error) {
    int result =
        DEVICE_RUN(device, device->runtime->copy(&device->calls, to, from, size_bytes, NULL)
                               ?: device->calls.stream_wait(NULL));

    return device_check(device, result, "copy between the host and the GPU", error);
}

static char *range_start(const struct device_buffer *buffer, size_t offset_bytes,
                         size_t size_bytes) {
    assert(offset_bytes <= buffer->size_bytes && size_bytes <= buffer->size_bytes - offset_bytes);
    return (char *)buffer->data + offset_bytes;
}

int device_buffer_write(const struct device_buffer *buffer, size_t offset_bytes, const void *from,
                        size_t size_bytes, struct error *error) {
    if (size_bytes == 0)
        return 0;
    return copy_and_wait(buffer->device, range_start(buffer, offset_bytes, size_bytes), from,
                         size_bytes, error);
}

int device_buffer_read(const struct device_buffer *buffer, size_t offset_bytes, void *to,
                       size_t size_bytes, struct error *error) {
    if (size_bytes == 0)
        return 0;
    return copy_and_wait(buffer->device, to, range_start(buffer, offset_bytes, size_bytes),
                         size_bytes, error);
}
