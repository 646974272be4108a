/* Rotary position embedding (RoPE): the table of angles by which attention turns each head. */
#pragma once

#include "inference/builder/parameters.h"
#include "inference/program/program.h"

/* Everything that a table is computed from. */
struct rope_source {
    struct rope rope;
    /* Each pair's angle is divided by its divisor. That is how a file holds Llama 3's scaling. */
    float divisors[HEAD_SIZE_MAX / 2];
};

bool rope_source_equal(const struct rope_source *a, const struct rope_source *b);

/* A tensor's compute() function, whose `source` is a struct rope_source. Writes F32
 * [position][rope.n_values / 2]{cos, sin}. */
void rope_compute_table(const struct tensor *tensor, void *out);
