/* Makes a call into a driver on a thread of its own, so that the caller can give up on a call that
 * never returns. */
#pragma once

#include "common/units.h"

struct background_call;

struct background_call_type {
    size_t data_size;
    void (*run)(void *data);
    void (*done)(void *data); /* frees what the data points to; may be NULL */
};

/* Starts the call on a copy of `data`. It takes over whatever `data` points to, even if it
 * fails. */
int background_call_start(const struct background_call_type *type, void *data,
                          struct background_call **ret);
/* Returns the data once the call has ended, or NULL if it has not by that CLOCK_MONOTONIC time. */
void *background_call_wait(struct background_call *call, usec_t deadline_usec);
/* Never blocks: a call that is still under way cleans up after itself. */
struct background_call *background_call_free(struct background_call *call);
DEFINE_CLEANUP(struct background_call *, background_call_free);
