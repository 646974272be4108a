/* Running a short-lived helper program for its output. */
#pragma once

#include "common/buffer.h"
#include "common/units.h"

#define EXIT_SIGNAL_BASE 128

/* argv[0] is looked up in $PATH. Returns the exit status, -ETIMEDOUT once it has been killed for
 * taking too long, or another negative errno. */
int program_capture(const char *const *argv, usec_t timeout_usec, struct buffer *output,
                    struct buffer *errors);

/* The two halves of that, for a caller that talks to the program in between. */

/* It starts with no signal blocked. A negative input_fd leaves standard input as it is. */
int program_spawn(const char *const *argv, int input_fd, int output_fd, int errors_fd, pid_t *ret);
/* Returns the exit status, 128 plus a signal, or a negative errno. */
int program_wait(pid_t pid);
