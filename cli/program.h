/* Running a short-lived helper program for its output. */
#pragma once

#include "common/buffer.h"
#include "common/units.h"

/* argv[0] is looked up in $PATH. Returns the exit status, -ETIMEDOUT once it has been killed for
 * taking too long, or another negative errno. */
int program_capture(const char *const *argv, usec_t timeout_usec, struct buffer *output,
                    struct buffer *errors);
