/* What each of the broker's messages does to a lease. */
#pragma once

#include "client/lease/state.h"

/* Acts on one message. It may take the message, and then leaves NULL in its place. */
void replies_dispatch(struct client_lease *lease, cJSON **message);
/* Call once the socket has been read dry. A grant takes effect only here, because a client that
 * was suspended may find its grant and the end of its lease waiting together. */
void replies_settle(struct client_lease *lease);
