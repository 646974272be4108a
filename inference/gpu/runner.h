/* A program on a device, run one operation at a time: with kernels, or else on the CPU. */
#pragma once

#include "inference/gpu/launcher.h"

#define TOP_KEYS_BYTES (TOP_TOKENS_MAX * sizeof(uint64_t))

struct runner {
    const struct program *program;
    struct gpu_settings settings;
    struct plan plan;
    struct stream *stream;
    struct tensors tensors;
    struct launcher launcher;
    struct mirrored top_keys;

    /* If any operation runs there. */
    struct cpu *cpu;
    void **cpu_addresses;
};

/* Loads the weights. The runner must not move, and runner_done() is due even on failure. */
int runner_init(struct runner *runner, const struct program *program,
                const struct gpu_settings *settings, struct device *device,
                const struct backend_options *options, struct error *error);
void runner_done(struct runner *runner);

/* Must come before the batch's operations. */
void runner_start_batch(struct runner *runner, const struct batch *batch);
/* Queues the operation's kernels, or waits for the queue and runs it on the CPU. Its input is read
 * from `input_row` onwards. */
int runner_run(struct runner *runner, const struct op *op, const struct batch *batch,
               uint32_t input_row, struct error *error);

/* These two wait. The rows stay valid until more is queued. */
int runner_fetch(struct runner *runner, const struct tensor *activation, uint32_t n_rows,
                 const void **ret_rows, struct error *error);
/* The best of what program.to_logits left, as backend_ops.top() gives them. */
int runner_top(struct runner *runner, struct scored_token *best, size_t n_best,
               struct error *error);
