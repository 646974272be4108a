/* Puts the x86 kernels together. */
#pragma once

#include "kernels/cpu/x86/attend.h"
#include "kernels/cpu/x86/floats.h"
#include "kernels/cpu/x86/panel.h"
#include "kernels/cpu/x86/round.h"
#include "kernels/cpu/x86/rows.h"

#define DELTA_LANES (HAVE_AVX512 ? 16 : 8)
#include "kernels/cpu/delta.h"

/* Fewer inputs than this do not repay the unpacking of a panel. */
#define PANEL_INPUTS_MIN 12

static void multiply_few(const struct tile *tile, const void *const *inputs, size_t n_inputs,
                         float out[TILE_INPUTS][TILE_ROWS]) {
    if (tensor_type_is_quantized(tile->type))
        dot_rows(tile, inputs, n_inputs, out);
    else
        multiply_floats(tile, inputs, n_inputs, 0, out);
}

static void multiply(const struct tile *tile, const void *const *inputs, size_t n_inputs,
                     float out[TILE_INPUTS][TILE_ROWS]) {
    if (!tensor_type_is_quantized(tile->type))
        multiply_floats(tile, inputs, n_inputs, n_inputs / FLOAT_INPUTS * FLOAT_INPUTS, out);
    else if (n_inputs >= PANEL_INPUTS_MIN)
        multiply_panels(tile, inputs, n_inputs, out);
    else
        dot_rows(tile, inputs, n_inputs, out);
}

/* Not every compiler can ask about F16C, but every processor with AVX2 and FMA has it. */
static bool supported(void) {
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return false;
    return !HAVE_AVX512 ||
           (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
            __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni"));
}

#define X86_KERNELS(set_name)         \
    {                                 \
        .name = (set_name),           \
        .supported = supported,       \
        .delta = delta,               \
        .round = round_row,           \
        .multiply = multiply,         \
        .multiply_few = multiply_few, \
        .gate = gate,                 \
        .expand = expand,             \
        .attend = attend,             \
    }
