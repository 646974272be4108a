/* The keeper is a small process between the gateway and one outside engine. It is the process that
 * the lease names, and it makes sure that nothing which the engine started outlives the engine or
 * the gateway, however either of them ends.
 *
 * Its standard input and output are one socket to the gateway. It waits there for one message,
 * {argv, env, folder, container, grant}, and the engine's output goes back the same way. SIGTERM,
 * or the end of that socket, stops the engine. */
#pragma once

#define KEEPER_VERB "keep-engine"

/* Returns the engine's exit status, once no descendant is left. */
int keeper_main(void);
