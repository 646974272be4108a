/* The drain ladder: wait for a request boundary, park if that will do, ask the engine to unload,
 * SIGTERM, the grace, SIGKILL. */
#pragma once

#include "cli/job/session.h"

enum drain_outcome {
    DRAIN_NEEDLESS, /* it was parked and has the card again, or it exited by itself */
    DRAIN_YIELDED,  /* it was ended for another request, and the session is over */
    DRAIN_STOPPED,  /* it was ended for good, and the session is over */
};

enum drain_outcome drain_engine(struct session *session);

/* From SIGTERM on. Returns when the session is over. */
void drain_terminate(struct session *session);
