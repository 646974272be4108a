/* An upstream's dealings with the broker: what it asks for, and what it learns from the answers. */
#pragma once

#include "gateway/upstream/state.h"

/* Opens the turn's model afresh and begins to estimate it, or starts the keeper of its command. A
 * failure leaves the lease in CLIENT_LEASE_OVER, or is returned. */
int upstream_prepare_lease(struct upstream *upstream, struct error *error);
void upstream_submit_lease(struct upstream *upstream);
/* Names each new waiter's process to the broker, which may then lend the card of that one's job. */
void upstream_offer_callers(struct upstream *upstream);
void upstream_close_lease(struct upstream *upstream);
