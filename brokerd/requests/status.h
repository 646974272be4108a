/* The status object of berth-protocol(7). */
#pragma once

#include "brokerd/broker.h"

/* From what is already known: it reads no file and asks no driver. */
cJSON *status_build(const struct broker *broker);
