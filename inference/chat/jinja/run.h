/* One parse or one rendering: its memory, its allowance of work, and its first failure.
 *
 * After a failure every operation still returns, with an undefined value or NULL, and loops end. So
 * the interpreter checks only where going on would be unsafe or slow. */
#pragma once

#include <stdalign.h>

#include "common/error.h"
#include "inference/chat/jinja/types.h"

struct chunk {
    struct chunk *next; /* the one that was allocated before */
    size_t used, size;
    alignas(max_align_t) char data[];
};

struct jinja_run {
    struct chunk *chunks;
    struct value_list *changed; /* see collect.h */
    size_t held_bytes, held_bytes_max;
    uint64_t allowance; /* a comparison or a scanned byte costs 1, and a step 16 */
    unsigned depth, line;
    int status;
    bool is_full; /* the failure is that it needed more than held_bytes_max */
    struct error *error;
};

/* Frees everything that was allocated. */
void run_done(struct jinja_run *run);

/* Zeroed memory, or NULL. */
void *run_alloc(struct jinja_run *run, size_t size);
/* Frees a chain of chunks that the caller has taken off the run, up to `end`. */
void run_free_chunks(struct jinja_run *run, struct chunk *first, const struct chunk *end);

/* The next three return whether to go on. */
bool run_charge(struct jinja_run *run, size_t amount);
/* Counts memory that is held elsewhere against the limit, and charges for filling it. */
bool run_hold(struct jinja_run *run, size_t size);
/* Bounds recursion. Call run_leave() only if it succeeded. */
bool run_enter(struct jinja_run *run);

static inline void run_leave(struct jinja_run *run) {
    run->depth--;
}

static inline void run_release(struct jinja_run *run, size_t size) {
    run->held_bytes -= size;
}

void run_fail(struct jinja_run *run, const char *format, ...) _printf_(2, 3);
void run_fail_oom(struct jinja_run *run);
