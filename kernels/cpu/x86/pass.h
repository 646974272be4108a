/* A pass: a few quantised rows times a few inputs, summed a span at a time. */
#pragma once

#include "kernels/cpu/x86/vector.h"

enum {
    /* The most in one pass. */
    PASS_ROWS = 8,
    PASS_INPUTS = 16,
};

/* For each input and row, a vector whose lanes add up to their product. */
struct pass_sums {
    _Alignas(64) floats of[PASS_INPUTS][PASS_ROWS];
};
