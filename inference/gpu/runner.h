/* Runs a program's operations in order: with kernels where it can, and else on the CPU. */
#pragma once

#include "inference/cpu/cpu.h"
#include "inference/gpu/launcher.h"
#include "inference/gpu/tensors.h"

#define TOP_KEYS_BYTES(program) \
    ((uint64_t)(program)->n_logit_rows * TOP_TOKENS_MAX * sizeof(uint64_t))

struct runner {
    const struct program *program;
    struct gpu_settings settings;
    struct plan plan;
    struct stream *stream;
    struct tensors tensors;
    struct launcher launcher;
    struct mirrored top_keys;

    /* These are set only if some operation runs on the CPU. */
    struct cpu *cpu;
    void **cpu_addresses;
};

/* Loads the weights. The runner must not move afterwards. Call runner_done() even after a failure.
 */
int runner_init(struct runner *runner, const struct program *program,
                const struct gpu_settings *settings, struct device *device,
                const struct backend_options *options, struct error *error);
void runner_done(struct runner *runner);

/* Call this before the batch's operations. */
void runner_start_batch(struct runner *runner, const struct batch *batch);
/* Queues each operation's kernels, or waits for the queue and runs it on the CPU. */
int runner_run(struct runner *runner, const struct op *ops, size_t n_ops, const struct batch *batch,
               struct error *error);

/* Waits for the stream, and gives some rows of an activation. They are valid until more is queued.
 */
int runner_fetch(struct runner *runner, const struct tensor *activation, uint32_t first_row,
                 uint32_t n_rows, const void **ret_rows, struct error *error);
/* Waits for the stream, and selects from the result of program.to_logits as backend_ops.top() does.
 */
int runner_top(struct runner *runner, uint32_t n_rows, struct scored_token *best, size_t n_best,
               struct error *error);
