/* Reading the broker's numbered events. */
#pragma once

#include "cli/blocking/broker.h"

/* Returns 0 to go on, or an exit status. */
typedef int event_handler(const cJSON *event, void *userdata);

/* Passes on each event numbered above *since, which it advances, and with `watch` each new one.
 * Returns 0 when the broker closes the connection, or else an exit status. */
int events_read(struct wire *wire, uint64_t *since, bool watch, event_handler *handle,
                void *userdata);
