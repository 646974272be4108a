/* What lease.c, which keeps the connection, shares with replies.c. */
#pragma once

#include "client/lease/lease.h"

/* Acts on one message from the broker, and may take it. */
void client_lease_dispatch(struct client_lease *lease, cJSON **message);

void client_lease_begin_ending(struct client_lease *lease);
/* May be repeated, for a broker that has restarted. */
void client_lease_tell_ending(struct client_lease *lease);
void client_lease_conclude(struct client_lease *lease, int exit_status);
