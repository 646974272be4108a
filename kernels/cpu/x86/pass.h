/* A pass: a few quantised rows times a few inputs, summed a span at a time. */
#pragma once

#include "kernels/cpu/x86/span.h"

enum {
    /* The most in one pass. */
    PASS_ROWS = 8,
    PASS_INPUTS = 16,
};

/* For each input and row, a vector whose lanes add up to their product. */
struct pass_sums {
    _Alignas(64) floats of[PASS_INPUTS][PASS_ROWS];
};

INLINE struct weight_span span_read(enum tensor_type type, const struct tile *tile, size_t row,
                                    size_t index) {
    struct span_copy copy;

    return span_unpack(type, span_at(type, tile, tile->data + row * tile->row_bytes, index, &copy));
}
