/* The one place where berthctl sleeps for the client library. */
#pragma once

#include "common/units.h"

/* Sleeps until one of the descriptors is readable, or until the CLOCK_MONOTONIC deadline. Negative
 * descriptors are skipped. Returns whether the first is readable. */
bool wait_for_any(const int *fds, size_t n_fds, usec_t deadline_usec);

#define WAIT_FOR(deadline_usec, ...)                                                   \
    wait_for_any((const int[]){__VA_ARGS__}, ELEMENTSOF(((const int[]){__VA_ARGS__})), \
                 (deadline_usec))
