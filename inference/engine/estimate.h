/* Works out what an engine would allocate, without opening a GPU. */
#pragma once

#include "inference/device/device.h"
#include "inference/model/model.h"

struct estimate {
    uint32_t context_length;
    uint64_t cache_bytes; /* a part of one of the two below */
    /* From the GPU's own pool, which on an APU is the carve-out or GTT. */
    uint64_t device_bytes;
    /* Host RAM in the worker's name: managed and pinned memory, the heap, and weights that the CPU
     * reads. It leaves out the tokenizer, the runtime itself, and the ring used while loading. */
    uint64_t process_bytes;
};

/* `device` is NULL for the CPU, and decides options.for_gpu. Only its attributes and its allocation
 * mode are read. */
int model_estimate(const struct model *model, struct program_options options,
                   const struct device_info *device, struct estimate *ret, struct error *error);
