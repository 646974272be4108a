/* The core's decisions, in words. Each function fills `out` and returns it, or NULL if there is
 * nothing to say. */
#pragma once

#include "brokerd/core/core.h"

/* Why and behind whom a waiter waits, as of the last core_advance(). */
const char *explain_wait(const struct core *core, const struct lease *waiter,
                         char out[static REASON_SIZE]);

/* What an ended lease is waiting for, and for a stuck one the way out. */
const char *explain_release(const struct core *core, const struct lease *lease,
                            char out[static REASON_SIZE]);

/* What a closed lease left behind. */
const char *explain_residual(const struct lease *lease, char out[static REASON_SIZE]);

/* The stowaway that a lease shares its card with. */
const char *explain_contest(const struct core *core, const struct lease *lease,
                            char out[static REASON_SIZE]);
