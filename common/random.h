/* Secret keys from the kernel, and a seeded generator for whatever must replay. */
#pragma once

#include "common/macro.h"

#define KEY_SIZE 49 /* 192 bits in hex, and a NUL */

int key_generate(char key[static KEY_SIZE]);
/* Compares in constant time, so that timing does not show how much of a guess was right. */
bool key_matches(const char *key, const char *offered);

/* SplitMix64. Any value is a good seed. */
static inline uint64_t random_next(uint64_t *state) {
    uint64_t z = *state += UINT64_C(0x9e3779b97f4a7c15);

    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    return z ^ z >> 31;
}

static inline uint64_t random_below(uint64_t *state, uint64_t limit) {
    return random_next(state) % limit;
}

/* In [0, 1). */
static inline float random_unit(uint64_t *state) {
    return (float)(random_next(state) >> 40) * 0x1p-24F;
}
