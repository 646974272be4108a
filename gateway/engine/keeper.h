/* The keeper is a small process between the gateway and one outside engine. It is the process that
 * the lease names, and it makes sure that nothing which the engine started outlives the engine or
 * the gateway, however either of them ends.
 *
 * Its standard input and output are one socket to the gateway. It waits there for one message,
 * {argv, env, folder, container, grant}, and the engine's output goes back the same way. SIGTERM,
 * or the end of that socket, stops the engine. */
#pragma once

#include "common/units.h"

#define KEEPER_VERB "keep-engine"
/* After SIGTERM. It is time enough for the grace, and for killing a container. */
#define KEEPER_EXIT_MAX_USEC (40 * USEC_PER_SEC)

/* Returns the engine's exit status, once no descendant is left. */
int keeper_main(void);
