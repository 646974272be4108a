/* Reads a card's load, temperature, power and clocks in the background, because its firmware may
 * never answer. */
#pragma once

#include "probe/reading.h"
#include "probe/sys/background-call.h"

/* Runs `query` as a background call, and takes it over. Its data starts with the double[N_SENSORS]
 * that the call fills.
 *
 * A call that does not end promptly is left in `pending`, which the caller must free. Until it
 * ends, every sensor is unknown, and later calls to this function neither wait nor ask again. */
void sensors_ask(struct background_call **pending, const struct background_call_type *type,
                 void *query, double ret[static N_SENSORS]);
