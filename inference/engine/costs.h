/* Estimates what guessing tokens adds to the time of a step, from the bytes that a program reads
 * and, on a GPU, from the time that its steps take. */
#pragma once

#include "common/units.h"
#include "inference/program/program.h"

/* Each is a share of the time that one sequence takes to decode one token. */
struct step_costs {
    float batch; /* having several tokens in the step at all, which takes other kernels */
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
    float batch;          /* as in struct step_costs */
    float usec_per_byte;  /* in a step of one token; 0 until one has been timed */
};

/* A step of one sequence. It is not timed if it has no tokens. */
struct timed_step {
    uint32_t n_tokens, position;
    usec_t start_usec;
};

struct cost_model cost_model_of(const struct program *program, bool on_gpu);
struct step_costs costs_at(const struct cost_model *model, size_t position);
void cost_model_learn(struct cost_model *model, struct timed_step step, usec_t end_usec);
