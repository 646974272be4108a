/* The status object of berth-protocol(7). */
#pragma once

#include "brokerd/requests/call.h"

cJSON *status_build(const struct requests *requests);
