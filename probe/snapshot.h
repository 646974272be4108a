/* One reading of every card, each on a thread, for a program with no event loop. */
#pragma once

#include "common/json.h"
#include "probe/probe.h"

/* The whole status object of a host with no broker. It reads every card once, search included, and
 * gives up on one that hangs. */
int report_snapshot(const struct probe *probe, cJSON **ret, struct error *error);
