/* The back end that runs a program on a GPU, and on the CPU any operation that has no kernel. */
#pragma once

#include "inference/device/device.h"
#include "inference/program/backend.h"

/* Loads the weights onto the device. The program must outlive the back end. */
int gpu_backend_new(const struct program *program, struct device *device,
                    const struct backend_options *options, struct backend **ret,
                    struct error *error);

/* What the back end allocates for each enum memory_use, apart from the ring of buffers that uploads
 * the weights. The staging buffers are needed only where the shared ones are not unified. */
struct gpu_needs {
    uint64_t resident_bytes, shared_bytes, staging_bytes;
};

/* Works that out without a device. */
int gpu_backend_needs(const struct program *program, struct gpu_needs *ret, struct error *error);
