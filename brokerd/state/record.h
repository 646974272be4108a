/* Leases and cards as saved. Times are CLOCK_MONOTONIC, which holds as long as the boot does. */
#pragma once

#include "brokerd/leases/tenant.h"

cJSON *record_from_tenant(const struct tenant *tenant);

/* Fills a new tenant, all but its parent. -EBADMSG if the record makes no sense. */
int record_to_tenant(const cJSON *record, struct tenant *tenant);

cJSON *record_from_station(const struct station *station);
/* Replaces what an earlier record said. */
void record_to_station(const cJSON *record, struct station *station);
