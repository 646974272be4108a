/* A supervised job's lease can be freed before its client has reaped the job. The connection then
 * stays open a little longer, so that the exit status still reaches the history. */
#pragma once

#include "brokerd/requests/call.h"

/* Takes over the closed lease's connection, if its exit status is still to come. */
void epilogue_begin(struct broker_lease *lease, struct history_entry *entry);
/* Handles the message and returns true, if the connection is in its epilogue. */
bool epilogue_handle(const struct call *call);
