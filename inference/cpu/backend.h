/* The back end that runs a whole program on the CPU. It reads weights where the file is mapped. */
#pragma once

#include "inference/program/backend.h"

/* The program must outlive the back end. */
int cpu_backend_new(const struct program *program, const struct backend_options *options,
                    struct backend **ret, struct error *error);
/* The host memory that the back end uses, with the mapped weights. */
uint64_t cpu_backend_bytes(const struct program *program);
