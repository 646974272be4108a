/* A call into a driver that may never return, made on a thread that the caller can walk away from.
 */
#pragma once

#include "common/units.h"

struct background_call;

struct background_call_type {
    size_t data_size;
    void (*run)(void *data);
    void (*done)(void *data); /* frees what the data points to; may be NULL */
};

/* Runs on a copy of `data`, which it owns from here on, even if it cannot start. */
int background_call_start(const struct background_call_type *type, void *data,
                          struct background_call **ret);
/* The data once the call has returned, or NULL if it has not by that time on CLOCK_MONOTONIC. */
void *background_call_wait(struct background_call *call, usec_t deadline_usec);
/* Never blocks: a call that is still under way cleans up after itself. */
struct background_call *background_call_free(struct background_call *call);
DEFINE_CLEANUP(struct background_call *, background_call_free);
