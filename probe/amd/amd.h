/* The parts of the AMD probe that have no state. */
#pragma once

#include "probe/probe.h"

int amd_identify(const struct probe *probe, const struct card_list *previous,
                 struct card_list *list);

/* `path` is the directory of a card that is awake: on older kernels, a sensor wakes it. */
void amd_read_sensors(const char *path, double ret[static N_SENSORS]);
