/* How a gated product joins the results of its two matrices, `gate` and `up`.
 *
 * This header is C and freestanding C++. */
#pragma once

enum activation {
    ACTIVATION_SILU,
    ACTIVATION_GELU,    /* in its tanh form */
    ACTIVATION_CLAMPED, /* gpt-oss's */
};

/* One formula serves all of them. With g = min(gate, limit) and u = clamp(up, -limit, limit), the
 * result is g * sigmoid(linear * g + cubic * g³) * (u + shift). */
struct gate_curve {
    float linear, cubic, limit, shift;
};

/* For the host. */
static inline struct gate_curve gate_curve_of(enum activation activation) {
    const struct gate_curve curves[] = {
        {1, 0, __builtin_inff(), 0},
        {1.59576912F, 1.59576912F * 0.044715F, __builtin_inff(), 0},
        {1.702F, 0, 7, 1},
    };

    return curves[activation];
}
