/* The file in which a model's worker leaves its KV cache for the next worker.
 *
 * The file has no name, so no other user can open it, and it goes when the gateway does. */
#pragma once

#include "gateway/upstream/state.h"

#define SAVED_CACHE_DEFAULT_BYTES (8 * GIB)

/* Puts the file into the lease's options, and makes it if there is none yet. */
void saved_cache_offer(struct upstream *upstream);
/* Asks the worker to save, if another worker may follow it. */
void saved_cache_begin(struct upstream *upstream);
/* Whether the worker is still saving. Call it again after the HTTP client has been processed. */
bool saved_cache_is_busy(struct upstream *upstream);
