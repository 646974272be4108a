/* berthd: the lease core, and what connects it to the world. docs/architecture.md lists the parts.
 *
 * Event handlers only report facts to the core. After each one, a turn of the loop lets the core
 * decide, acts on what changed, saves it, and only then sends what clients are to hear. */
#pragma once

#include "brokerd/config/config.h"

/* Serves until SIGTERM or SIGINT, which leave every job and worker running. Errors are logged. */
int broker_run(struct config *config, int argc, char *const *argv);
