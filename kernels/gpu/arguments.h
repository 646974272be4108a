/* What the host and the kernels agree on. Each kernel takes one struct by value, and has a fixed
 * number of threads a block. Compiles as C and as HIP. */
#pragma once

#include <stdint.h>

#define WAVE_SIZE 32

/* rms_norm: a block a row. */
#define NORM_THREADS 256

struct norm_arguments {
    const float *in, *weight;
    float *out;
    uint32_t width;
    float epsilon;
};
