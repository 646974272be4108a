/* Tells the user, on standard error, what happens to an upstream's lease. */
#pragma once

#include "client/lease/lease.h"

lease_event_handler report_lease_event;

/* Logs a line that --quiet leaves out. */
#define report_info(lease, ...) \
    log_message((lease)->options->quiet ? LOG_DEBUG : LOG_INFO, 0, __VA_ARGS__)
