/* The drain ladder: wait for a request boundary, park if that will do, ask the engine to unload,
 * SIGTERM, the grace, SIGKILL. */
#pragma once

#include "cli/job/session.h"

/* Returns true if the engine was parked and has the card again, and false once it has been stopped.
 * What is left of the lease is then for the caller to wait out. */
bool drain_engine(struct session *session);

/* The last three rungs alone. */
void drain_terminate(struct session *session);
