/* The status object of berth-protocol(7). */
#pragma once

#include "brokerd/requests/call.h"

/* `reader` decides whose commands are shown in full. */
cJSON *status_build(const struct requests *requests, uid_t reader);
