/* Runs single operations on the CPU. The CPU back end runs all of a program this way, and the GPU
 * back end runs the operations that it has no kernels for. */
#pragma once

#include "inference/program/backend.h"

/* Threads, the kernels that suit this processor, and scratch memory for one program. */
struct cpu;

/* If n_threads is 0, starts a thread for each core that the process may use. */
int cpu_new(const struct program *program, unsigned n_threads, struct cpu **ret,
            struct error *error);
void cpu_free(struct cpu *cpu);
DEFINE_CLEANUP(struct cpu *, cpu_free);

/* The scratch memory that cpu_new() allocates. */
uint64_t cpu_scratch_bytes(const struct program *program);
/* Like malloc(), but aligned to a cache line. */
void *cpu_allocate(size_t size_bytes);

/* Runs one of the program's operations. Weights are read at tensor.data, and every other operand
 * at addresses[tensor.index]. The result does not depend on the number of threads. */
void cpu_run(struct cpu *cpu, const struct op *op, const struct batch *batch,
             void *const *addresses);
/* Runs program.to_logits on some rows of the last batch, and returns the logits. */
const float *cpu_logits(struct cpu *cpu, const struct program *program, uint32_t first_row,
                        uint32_t n_rows, void *const *addresses);
