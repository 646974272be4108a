/* The back end that runs a program on a GPU, and on the CPU any operation that has no kernel. */
#pragma once

#include "inference/device/device.h"
#include "inference/program/backend.h"

/* Loads the weights onto device. The program must outlive the back end. */
int gpu_backend_new(const struct program *program, struct device *device,
                    const struct backend_options *options, struct backend **ret,
                    struct error *error);

/* What it allocates, by enum memory_use, besides the ring that the weights go up through. The
 * staging buffers are needed only where the shared ones are not unified. */
struct gpu_needs {
    uint64_t resident_bytes, shared_bytes, staging_bytes;
};

/* Needs no device. */
int gpu_backend_needs(const struct program *program, struct gpu_needs *ret, struct error *error);
