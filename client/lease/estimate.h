/* What a model's worker will take from host RAM, so that the broker's gate can count it. */
#pragma once

#include "client/lease/options.h"

/* Runs `berth-worker estimate`, which also finds a bad model before anyone is drained for it.
 * Returns 0, or the exit status that goes with a failure, which is logged. */
int estimate_host_need(const struct lease_options *options, uint64_t *ret_bytes);
