/* An AMD card's load, temperature, power and clocks, which its firmware may be slow to give. */
#pragma once

#include "probe/errand.h"
#include "probe/reading.h"

/* `path` is the directory of a card that is awake: on older kernels, a sensor wakes it.
 *
 * A query that is not answered promptly is left in `pending`, for errand_free(). Until it is, all
 * are unknown, and no later call waits or asks again. */
void amd_read_sensors(struct errand **pending, const char *path, double ret[static N_SENSORS]);
