/* The checks that selftest_run() goes through. Each returns a negative errno if it could not be
 * carried out, and else leaves its findings in `check`. */
#pragma once

#include "inference/program/backend.h"
#include "inference/selftest/selftest.h"
#include "inference/selftest/synthetic.h"

/* Raises the check's deviation to that of these values. A NaN deviates without bound. */
void check_compare(struct check *check, const float *found, const float *expected, size_t n);

/* One operation on random operands. What is zero or NULL is left out. */
struct kernel_case {
    const char *name;
    enum op_kind kind;
    bool quick;
    uint32_t n_tokens, position;

    bool each_type; /* stands for a case for each weight type, which replaces types[0] */
    enum tensor_type types[OP_MATRICES_MAX];
    uint32_t columns, rows[OP_MATRICES_MAX];
    bool norm, bias, accumulate;
    uint32_t n_experts, n_used;

    uint32_t n_heads, n_kv_heads, head_size, n_rotated;
    enum rope_pairing pairing;
};

extern const struct kernel_case kernel_cases[]; /* ended by a NULL name */

/* Also sets a bit in *launched for each enum kernel that it used. */
int check_kernel(struct device *device, const struct kernel_case *spec, unsigned *launched,
                 struct check *check);
/* The highest logits, as the device picks them and as the host does. */
int check_top(struct device *device, unsigned *launched, struct check *check);
/* That the read which measures bandwidth finds a mark near the end of its memory. */
int check_read(struct device *device, unsigned *launched, struct check *check);

/* On unified memory the host writes a kernel's inputs and reads its output with no copy. */
int check_no_copy(struct device *device, struct check *check);

/* A prompt and then greedy decoding, on both back ends: of a small synthetic model, or of one
 * from a file. */
int check_greedy(struct device *device, struct check *check);
int check_model(struct device *device, const struct model *model, struct check *check);

/* The two halves of check_model(). The first builds a program in which every layer's choice of
 * experts outlasts the batch. Call program_done() even after a failure. */
int check_build_program(const struct model *model, struct program *program, struct error *error);
int check_backend(struct backend *backend, const struct program *program, struct check *check);
