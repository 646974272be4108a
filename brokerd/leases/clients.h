/* The connections that have to do with a lease: the one that carries it, and its observers. */
#pragma once

#include "brokerd/leases/broker-lease.h"

/* Makes the connection carry the lease, in place of any other. */
void clients_connect(struct broker_lease *lease, struct connection *connection);
/* The lease that the connection carries, or NULL. */
struct broker_lease *clients_lease_of(const struct connection *connection);

/* Has the connection told how the lease ends, or else that it has its card again. */
int clients_observe(struct broker_lease *lease, struct connection *connection, bool awaits_end);
