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
    return all.each[(block >= all.first_blocks[1]) + (block >= all.first_blocks[2]) +
                    (block >= all.first_blocks[3])];
}

/* `index` counts the threads of a block that touch the same matrix. Together they should ask for no
 * more than the memory delivers before the block's first fetch, or its input would be held up. */
DEVICE uint32_t touch_weights(const first_weights &first, uint32_t expert, uint32_t block,
                              uint32_t index) {
    uint32_t offset = min(block * first.block_bytes + index * TOUCH_BYTES, first.matrix_bytes - 4);

    return touch(first.start + static_cast<uint64_t>(expert) * first.matrix_bytes + offset);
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

/* The slots that a block of matmul or matmul_few takes. Without experts, they are the tokens. */
DEVICE slot_run run_of_block(const matmul_arguments &a, uint32_t run_slots) {
    uint32_t first = block_x() * run_slots;
    u32x4 run = {0, first, min(a.n_tokens - first, run_slots), 0};

    if (a.lists.runs)
        run = load_at<u32x4>(a.lists.runs, block_x());
    return {run.x, run.y, run.z, 0};
}

/* Past the end of the run, this repeats its last slot. */
DEVICE uint32_t slot_of_run(const matmul_arguments &a, const slot_run &run, uint32_t index) {
    uint32_t place = run.first + min(index, run.count - 1);

    return a.lists.slots ? a.lists.slots[place] : place;
}

DEVICE uint32_t input_of_slot(const matmul_arguments &a, uint32_t slot) {
    return quotient(slot, a.products.slots_per_input);
}

DEVICE f32x4 load_bias(const float *bias, uint32_t index) {
    return bias ? load<f32x4>(bias + index) : 0;
}
