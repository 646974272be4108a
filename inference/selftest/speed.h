/* Times the matrix kernels on random weights, so that a report needs no model file. */
#pragma once

#include "inference/device/device.h"

#define SPEED_FEW_TOKENS 8
#define SPEED_MANY_TOKENS 512

/* A figure that was not measured is NaN. */
struct speed {
    uint64_t weight_bytes;
    double read_bytes_per_second; /* a plain read of the weights */
    /* The weights' size over the time of a step of one token, and of SPEED_FEW_TOKENS. */
    double one_bytes_per_second, few_bytes_per_second;
    double many_flops; /* in a step of SPEED_MANY_TOKENS */
};

int speed_measure(struct device *device, struct speed *ret, struct error *error);
