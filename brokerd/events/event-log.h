/* Writes events to the log, on a thread of its own, because a pipe or the journal can be full. */
#pragma once

#include "brokerd/background.h"
#include "brokerd/events/events.h"

struct event_log {
    struct background *thread;
    uint64_t seq; /* of the last event handed to the thread */
    bool writing;
};

/* Hands over the events that are new. While the log is blocked they stay in the ring, and those
 * that fall out of it are never logged. `last_call` does not wait for the previous batch. */
void event_log_catch_up(struct event_log *log, const struct events *events, bool last_call);
