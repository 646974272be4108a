/* Reads the host's RAM when the core asks for that, on a thread that never enters a card's driver.
 */
#pragma once

#include "brokerd/background.h"
#include "brokerd/core/core.h"
#include "probe/probe.h"

/* Starts a reading if one is wanted. */
void host_monitor_sync(struct background *thread, struct core *core, const struct probe *probe);
