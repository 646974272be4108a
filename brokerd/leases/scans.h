/* Runs the scans for members that the core asks for, on a thread, and reports what they find. */
#pragma once

#include "brokerd/leases/broker-lease.h"

/* Starts the scans that are wanted. */
void scans_sync(struct leases *leases);

/* Adds a process that a client has named. The next scan finds its descendants. */
int scans_add_member(struct broker_lease *lease, const struct process_stat *process);
/* Has the next scan look at every process on the host, as after a restart. */
void scans_recover(struct broker_lease *lease);

/* For monitor_setup.on_reading. Passes the reading to the core once the processes that are new in
 * it have been tested. If one has exited too soon for that, its bytes could be anybody's, and the
 * reading is marked as not stable. */
void scans_take_reading(void *userdata, struct core_card *card, uint64_t stamp,
                        struct reading *reading);
