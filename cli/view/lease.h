/* Tells the user, on standard error, what happens to a lease. */
#pragma once

#include "client/lease/lease.h"

lease_event_handler view_lease_event;

/* As log_message(), but --quiet leaves out what has the priority LOG_INFO. */
#define lease_log(lease, priority, ...)                                                        \
    log_message((priority) == LOG_INFO && (lease)->options->quiet ? LOG_DEBUG : (priority), 0, \
                __VA_ARGS__)
#define lease_say(lease, ...) lease_log(lease, LOG_INFO, __VA_ARGS__)
