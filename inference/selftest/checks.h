/* The checks that selftest_run() goes through. Each returns a negative errno if it could not be
 * carried out, and else leaves its findings in `check`. */
#pragma once

#include "inference/device/device.h"
#include "inference/model/model.h"
#include "inference/program/backend.h"
#include "inference/selftest/check.h"
#include "inference/selftest/synthetic.h"

/* One operation on random operands. The operation does not use a member that is zero. */
struct kernel_case {
    const char *name;
    enum op_kind kind;
    bool quick;
    uint32_t n_tokens, position, n_spans; /* as for synthetic_spans(); 0 spans count as 1 */

    bool each_type; /* run the case once with each weight type as types[0] */
    enum tensor_type types[OP_MATRICES_MAX];
    uint32_t columns, rows[OP_MATRICES_MAX];
    bool norm, bias, accumulate, precise;
    bool odd_scales; /* some blocks of a Q4_K matrix have a scale that is zero or negative */
    enum activation activation;
    uint32_t n_experts, n_used;
    bool routed; /* a route comes first, and chooses the experts */
    /* If this is set, a projection of so many rows makes that route's input. */
    uint32_t projected_rows;
    float residual_scale; /* of what the projection adds to */

    uint32_t n_heads, n_kv_heads, head_size, n_rotated, window;
    bool sinks, gated, bidirectional, byte_cache;
    enum rope_pairing pairing;

    /* For DeltaNet, whose key heads are n_kv_heads. */
    bool interleaved;
    uint32_t n_waiting; /* tokens that the stored matrices have not taken in */
};

extern const struct kernel_case kernel_cases[]; /* ended by a NULL name */

/* Compares one operation's kernels with the CPU. This and the next two also set the kernel_bit() of
 * each kernel that they launch in *launched. */
int check_kernel(struct device *device, const struct kernel_case *spec, uint64_t *launched,
                 struct check *check);
/* Checks that the device selects the same highest logits as the host. */
int check_top(struct device *device, uint64_t *launched, struct check *check);
/* Checks that the kernel which measures bandwidth reads to the end of its memory. */
int check_read(struct device *device, uint64_t *launched, struct check *check);

/* Checks that, on unified memory, the host can write a kernel's inputs and read its output in
 * place. */
int check_no_copy(struct device *device, struct check *check);

/* These run a prompt and then greedy decoding on both back ends, and compare the logits. The first
 * uses a small synthetic model. */
int check_greedy(struct device *device, struct check *check);
int check_model(struct device *device, const struct model *model, struct check *check);

/* The two halves of check_model(). The first builds a program in which every layer's choice of
 * experts outlasts the batch. Call program_done() even after a failure. */
int check_build_program(const struct model *model, struct program *program, struct error *error);
int check_backend(struct backend *backend, const struct program *program, struct check *check);
