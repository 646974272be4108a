/* Makes the world follow the core: watches a lease's processes, sends its signals, runs its worker
 * and tells its client. */
#pragma once

#include "brokerd/leases/broker-lease.h"

/* Acts on whatever the core has changed. Returns false if that has changed the lease again, so
 * that the core must decide before the lease is saved. */
bool broker_lease_sync(struct broker_lease *lease);

/* Call after the lease's record has been read back. */
void broker_lease_resume_after_restart(struct broker_lease *lease);

/* For SIGCHLD. A child that exits while it is traced can be waited for only when the tracer lets
 * go, which may be long after its lease has closed. */
void leases_reap_workers(struct leases *leases);
