/* A call into a driver that may never return, made on a thread that the caller can walk away from.
 */
#pragma once

#include "common/units.h"

struct errand;

struct errand_type {
    size_t data_size;
    void (*run)(void *data);
    void (*done)(void *data); /* frees what the data points to; may be NULL */
};

/* Runs on a copy of `data`, which it owns from here on, even if it cannot start. */
int errand_start(const struct errand_type *type, void *data, struct errand **ret);
/* The data once the call has returned, or NULL if it has not by that time on CLOCK_MONOTONIC. */
void *errand_wait(struct errand *errand, usec_t deadline_usec);
/* Never blocks: a call that is still under way cleans up after itself. */
struct errand *errand_free(struct errand *errand);
DEFINE_CLEANUP(struct errand *, errand_free);
