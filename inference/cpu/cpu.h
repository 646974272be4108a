/* Operations on the CPU: the whole of the CPU back end, and a GPU's twin for any one of them. */
#pragma once

#include "inference/program/backend.h"

/* Threads, the kernels that suit this processor, and scratch memory for one program. */
struct cpu;

/* With 0 threads, takes one for each core that the process may use. */
int cpu_new(const struct program *program, unsigned n_threads, struct cpu **ret,
            struct error *error);
void cpu_free(struct cpu *cpu);
DEFINE_CLEANUP(struct cpu *, cpu_free);

/* Runs one of the program's operations. Weights are read at tensor.data, and every other operand
 * at addresses[tensor.index]. For program.to_logits, give a batch of one token and the address of
 * the chosen row as the input's. The result does not depend on the number of threads. */
void cpu_run(struct cpu *cpu, const struct op *op, const struct batch *batch,
             void *const *addresses);
/* Does that for program.to_logits and a row of the last batch, and returns its output. */
const float *cpu_logits(struct cpu *cpu, const struct program *program, size_t row,
                        void **addresses);

/* The back end that runs everything here, on the weights where they are mapped. */
int cpu_backend_new(const struct program *program, const struct backend_options *options,
                    struct backend **ret, struct error *error);
/* The host memory that it takes, those weights included. */
uint64_t cpu_backend_bytes(const struct program *program);
