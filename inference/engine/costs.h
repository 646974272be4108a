/* Estimates what guessing tokens adds to the time of a step, from the bytes that a program reads.
 */
#pragma once

#include "inference/program/program.h"

/* Each is a share of the time that one sequence takes to decode one token. */
struct step_costs {
    float row;   /* one more token in the step */
    float draft; /* one guess of the draft block */
};

/* The bytes that one token reads. */
struct read_bytes {
    uint64_t shared;       /* weights that the rows of a step read once between them */
    uint64_t experts;      /* weights that other rows seldom choose too */
    uint64_t per_position; /* of the KV cache */
};

struct cost_model {
    struct read_bytes step, draft;
    float row_arithmetic; /* a row's work on the shared weights, as a share of reading them */
};

struct cost_model cost_model_of(const struct program *program, bool on_gpu);
struct step_costs costs_at(const struct cost_model *model, size_t position);
