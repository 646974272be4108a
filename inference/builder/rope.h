/* The table of rotations that tells attention where each token stands. */
#pragma once

#include "inference/builder/parameters.h"

/* Writes [n_positions][rope.n_values / 2]{cos, sin}. `divisors` slow each pair
 * down; that is how a file carries Llama 3's scaling. */
void rope_fill(const struct rope *rope, const float *divisors, size_t n_positions, float *table);
