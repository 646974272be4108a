/* Asking for a card's load, temperature, power and clocks, which its firmware may never give. */
#pragma once

#include "probe/reading.h"
#include "probe/sys/background-call.h"

/* Runs `query` as a background call. Its data starts with the double[N_SENSORS] that it fills.
 *
 * One that is not answered promptly is left in `pending`, for background_call_free(). Until it is,
 * all are unknown, and no later call waits or asks again. The query is taken over either way. */
void sensors_ask(struct background_call **pending, const struct background_call_type *type,
                 void *query, double ret[static N_SENSORS]);
