/* Leases and cards as saved. Times are CLOCK_MONOTONIC, which holds as long as the boot does. */
#pragma once

#include "brokerd/leases/broker-lease.h"

cJSON *record_from_lease(const struct broker_lease *lease);
/* Makes the lease, all but its parent. -EBADMSG if the record makes no sense. */
int record_to_lease(const cJSON *record, struct leases *leases, struct cards *cards,
                    struct broker_lease **ret);

cJSON *record_from_card(const struct core_card *card);
/* Replaces what an earlier record said. */
void record_to_card(const cJSON *record, struct core_card *card);
