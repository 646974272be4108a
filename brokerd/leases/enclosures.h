/* Which running leases a process is inside. The facts must have been read in full beforehand. */
#pragma once

#include "brokerd/leases/broker-lease.h"

/* The innermost running lease that the process is a member or the owner of, or NULL. */
struct broker_lease *enclosures_find_innermost(const struct leases *leases,
                                               struct process_facts *facts);
/* Tells the core which leases a waiter's peer is inside, so that it may borrow. */
void enclosures_report(struct broker_lease *waiter);
