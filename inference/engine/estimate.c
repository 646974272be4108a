#include "inference/engine/estimate.h"

#include "inference/cpu/backend.h"
#include "inference/device/memory.h"
#include "inference/gpu/gpu.h"
#include "inference/model/model.h"

/* Adds the buffers to the pool that they would come from. Returns whether they would be unified. */
static bool add_buffers(struct estimate *estimate, const struct device_info *device,
                        enum memory_use use, uint64_t size_bytes) {
    struct memory_placement placement =
        memory_place(device->attributes, device->alloc, use, size_bytes);

    if (placement.source == MEMORY_FROM_DEVICE)
        estimate->device_bytes += size_bytes;
    else
        estimate->process_bytes += size_bytes;
    return placement.unified;
}

int model_estimate(const struct model *model, struct program_options options,
                   const struct device_info *device, struct estimate *ret, struct error *error) {
    _cleanup_(program_done) struct program program = {0};
    struct gpu_needs needs;
    int r;

    options.for_gpu = device != NULL;
    r = model_build_program(model, options, &program, error);
    if (r < 0)
        return r;
    *ret = (struct estimate){
        .context_length = program.context_length,
        .cache_bytes = program_bytes(&program, ROLE_STATE),
    };
    if (!device) {
        ret->process_bytes = cpu_backend_bytes(&program);
        return 0;
    }

    r = gpu_backend_needs(&program, &needs, error);
    if (r < 0)
        return r;
    ret->process_bytes = program_computed_bytes(&program);
    (void)add_buffers(ret, device, MEMORY_RESIDENT, needs.resident_bytes);
    if (!add_buffers(ret, device, MEMORY_SHARED, needs.shared_bytes))
        (void)add_buffers(ret, device, MEMORY_STAGING, needs.staging_bytes);
    return 0;
}
