/* Asking for a card's load, temperature, power and clocks, which its firmware may never give. */
#pragma once

#include "probe/errand.h"
#include "probe/reading.h"

/* Runs `query` as an errand. Its data starts with the double[N_SENSORS] that it fills.
 *
 * One that is not answered promptly is left in `pending`, for errand_free(). Until it is, all are
 * unknown, and no later call waits or asks again. The query is taken over either way. */
void sensors_ask(struct errand **pending, const struct errand_type *type, void *query,
                 double ret[static N_SENSORS]);
