/* The steps of one turn: from an unloaded model, through its lease, back to unloaded. */
#pragma once

#include "gateway/upstream/state.h"

/* Acts on whatever has changed. Returns whether it moved to another state or refused a waiter. */
bool upstream_step(struct upstream *upstream);
/* Forgets the turn. Closing the lease's connection and the keeper's socket ends what is left. */
void upstream_clear_turn(struct upstream *upstream);

/* How many requests the engine is given at once. */
size_t upstream_request_limit(const struct upstream *upstream);
/* When a loaded model that is not in use leaves by itself, or USEC_INFINITY. */
usec_t upstream_idle_deadline(const struct upstream *upstream);
