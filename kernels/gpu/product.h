/* What the matrix-vector and matrix-matrix kernels share: their input, and how they finish. */
#pragma once

#include "kernels/gpu/weights.h"

/* Eight columns of a row, with `absent` for those past its end or for a NULL row. */
DEVICE f32x8 load_columns(const float *row, uint32_t column, uint32_t columns, float absent) {
    f32x4 low = absent, high = absent;

    if (row && column < columns)
        low = load<f32x4>(row + column);
    if (row && column + 4 < columns)
        high = load<f32x4>(row + column + 4);
    return join(low, high);
}

struct input_piece {
    f32x8 values, norm;
};

DEVICE input_piece load_input(const product_input &input, uint32_t row, uint32_t column) {
    const float *values = input.rows + static_cast<uint64_t>(row) * input.columns;

    __builtin_assume(values != nullptr);
    return {load_columns(values, column, input.columns, 0),
            load_columns(input.norm, column, input.columns, 1)};
}

/* The factor that RMS normalisation applies to a whole row. It can as well be applied to the
 * product, so no kernel has to wait for it before it starts to multiply. */
DEVICE float norm_factor(const product_input &input, float squares) {
    if (!input.norm)
        return 1;
    return fast_rsqrt(squares * fast_reciprocal(static_cast<float>(input.columns)) + input.epsilon);
}

DEVICE const product &product_of_block(const products &all, uint32_t block) {
    return all.each[(block >= all.each[1].first_block) + (block >= all.each[2].first_block) +
                    (block >= all.each[3].first_block)];
}

DEVICE float apply_gate(const gate_curve &curve, float gate, float up) {
    float g = gate > curve.limit ? curve.limit : gate;
    float u = __builtin_fabsf(up) > curve.limit ? __builtin_copysignf(curve.limit, up) : up;
    float exponent = -LOG2_E * g * (curve.linear + curve.cubic * g * g);

    return g * fast_reciprocal(1 + fast_exp2(exponent)) * (u + curve.shift);
}

DEVICE bool finish_reads_output(uint32_t finish) {
    return finish == FINISH_ADD || finish == FINISH_GATE;
}

/* `previous` is what the output held, or the gate of a pair, or else 0. */
DEVICE float finish_value(const products &all, float value, float previous) {
    if (all.finish == FINISH_GATE || all.finish == FINISH_GATE_PAIR)
        return apply_gate(all.curve, previous, value);
    return previous + value;
}
