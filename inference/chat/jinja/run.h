/* One parse or one rendering: its memory, its allowance of work, and its first failure.
 *
 * After a failure every operation still returns, with an undefined value or NULL, and loops end. So
 * the interpreter checks only where going on would be unsafe or slow. */
#pragma once

#include "common/error.h"

struct run {
    struct chunk *chunks;
    size_t allowance; /* in bytes allocated or scanned, with a charge for each step */
    unsigned depth, line;
    int status;
    struct error *error;
};

/* Frees everything that was allocated. */
void run_done(struct run *run);

/* Zeroed memory, or NULL. */
void *run_alloc(struct run *run, size_t size);

/* These return whether to go on. */
bool run_charge(struct run *run, size_t amount);
/* Bounds recursion. Call run_leave() only if it succeeded. */
bool run_enter(struct run *run);

static inline void run_leave(struct run *run) {
    run->depth--;
}

void run_fail(struct run *run, const char *format, ...) _printf_(2, 3);
void run_fail_oom(struct run *run);
