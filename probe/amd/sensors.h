/* An AMD card's load, temperature, power and clocks, which its firmware may be slow to give. */
#pragma once

#include "probe/sensors.h"

/* `path` is the directory of a card that is awake: on older kernels, a sensor wakes it.
 * The rest is as for sensors_ask(). */
void amd_read_sensors(struct background_call **pending, const char *path,
                      double ret[static N_SENSORS]);
