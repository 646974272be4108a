/* A lease as it is saved. Times are CLOCK_MONOTONIC, which holds for as long as the boot does. */
#pragma once

#include "brokerd/leases/tenant.h"

cJSON *record_from_tenant(const struct tenant *tenant);

/* Fills a new tenant, all but its parent. -EBADMSG if the record makes no sense. */
int record_to_tenant(const cJSON *record, struct tenant *tenant);
