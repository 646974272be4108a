/* The sentence that goes with a negative errno, for failures that a user must be told about by a
 * caller: on a terminal, in a refusal, or in an HTTP reply. */
#pragma once

#include "common/log.h"

struct error {
    char message[512];
};

void error_format(struct error *error, int code, const char *format, ...) _printf_(3, 4);

/* Fills `error`, which may be NULL, and yields the negative code. %m prints the code, and the old
 * message may be an argument: return error_set(error, r, "%s: %s", path, error->message); */
#define error_set(error, code, ...)                      \
    ({                                                   \
        int error_code_ = errno_negated(code);           \
        error_format((error), error_code_, __VA_ARGS__); \
        error_code_;                                     \
    })
#define error_oom(error) error_set(error, ENOMEM, "out of memory")
