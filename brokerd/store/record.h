/* Leases and cards as saved. Times are CLOCK_MONOTONIC, which holds as long as the boot does. */
#pragma once

#include "brokerd/leases/broker-lease.h"

cJSON *record_from_broker_lease(const struct broker_lease *broker_lease);

/* Fills a new tenant, all but its parent. -EBADMSG if the record makes no sense. */
int record_to_broker_lease(const cJSON *record, struct broker_lease *broker_lease);

cJSON *record_from_card_monitor(const struct card_monitor *card_monitor);
/* Replaces what an earlier record said. */
void record_to_card_monitor(const cJSON *record, struct card_monitor *card_monitor);
