/* The few shapes of event source that berthd needs. */
#pragma once

#include <systemd/sd-event.h>

#include "common/process.h"
#include "common/units.h"

/* Creates or moves a one-shot CLOCK_MONOTONIC timer. USEC_INFINITY turns it off. */
int loop_set_timer(sd_event *loop, sd_event_source **timer, usec_t at_usec,
                   sd_event_time_handler_t handler, void *userdata);

/* Replaces `*source` with one that fires once, when the process exits. -ESRCH if it has. */
int loop_watch_exit(sd_event *loop, sd_event_source **source, struct process_id id,
                    sd_event_io_handler_t handler, void *userdata);

static inline void loop_drop(sd_event_source **source) {
    *source = sd_event_source_disable_unref(*source);
}
