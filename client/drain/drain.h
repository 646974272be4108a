/* The drain ladder: wait for a request boundary, park if that will do, ask the engine to unload,
 * SIGTERM, the grace, SIGKILL. */
#pragma once

#include "cli/job/supervised-job.h"

enum drain_outcome {
    DRAIN_NEEDLESS, /* it was parked and has the card again, or it exited by itself */
    DRAIN_YIELDED,  /* it was ended for another request, and the supervised is over */
    DRAIN_STOPPED,  /* it was ended for good, and the supervised is over */
};

enum drain_outcome drain_engine(struct supervised_job *supervised);

/* From SIGTERM on. Returns when the supervised is over. */
void drain_terminate(struct supervised_job *supervised);
