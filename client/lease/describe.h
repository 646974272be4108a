/* The sentence for each event of a lease, so that every client says the same. It is only formatted
 * here: the caller prints it. */
#pragma once

#include "client/lease/state.h"

/* Appends the sentence, if the event has one, and returns its syslog priority. LOG_INFO marks what
 * --quiet leaves out. The sentence holds users' text, unescaped. */
int lease_event_describe(const struct client_lease *lease, const struct lease_event *event,
                         struct buffer *out);
