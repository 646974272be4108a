/* What lease.c, which keeps the connection, shares with replies.c. */
#pragma once

#include "cli/lease/lease.h"

/* Acts on one message from the broker, and may take it. */
void lease_dispatch(struct lease *lease, cJSON **message);

void lease_begin_ending(struct lease *lease);
/* May be repeated, for a broker that has restarted. */
void lease_tell_ending(struct lease *lease);
void lease_conclude(struct lease *lease, int exit_status);
