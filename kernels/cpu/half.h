/* The 16-bit floating-point formats, without help from the processor. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

static inline float float_from_bits(uint32_t bits) {
    float value;

    memcpy(&value, &bits, sizeof(value));
    return value;
}

static inline uint32_t float_to_bits(float value) {
    uint32_t bits;

    memcpy(&bits, &value, sizeof(bits));
    return bits;
}

static inline float bfloat_to_float(uint16_t bfloat) {
    return float_from_bits((uint32_t)bfloat << 16);
}

static inline float half_to_float(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = half & 0x7fff;

    if (rest >= 0x7c00)
        return float_from_bits(sign | 0x7f800000 | rest << 13);
    if (rest < 0x400)
        return float_from_bits(sign | float_to_bits((float)rest * 0x1p-24F));
    return float_from_bits(sign | (rest + ((127 - 15) << 10)) << 13);
}

/* Rounds to the nearest, and to even on a tie. */
static inline uint16_t half_from_float(float value) {
    uint32_t sign = float_to_bits(value) >> 16 & 0x8000, bits = float_to_bits(fabsf(value));

    if (isnan(value))
        return sign | 0x7e00;
    if (fabsf(value) >= 65520.0F)
        return sign | 0x7c00;
    /* The last place of 0.5 is worth the smallest half, so the addition does the rounding. */
    if (fabsf(value) < 0x1p-14F)
        return sign | (float_to_bits(fabsf(value) + 0.5F) - float_to_bits(0.5F));
    return sign | (((bits + 0xfff + (bits >> 13 & 1)) >> 13) - ((127 - 15) << 10));
}
