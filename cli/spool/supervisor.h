/* The process that takes a submitted job through its states. It waits for the jobs that must come
 * first, runs the job as `berthctl lease` would, and records the result. */
#pragma once

#include "cli/spool/entry.h"
#include "cli/spool/options.h"

/* Set the first four, and zero the rest. */
struct supervisor {
    int spool_fd;
    struct entry *entry; /* claimed */
    struct submit_options *options;
    int report_fd; /* `submit` waits on it for one line: an exit status and a reason */

    bool killed_waiting, started, told_to_end;
};

void supervisor_run(struct supervisor *supervisor);

/* Lets `submit` return. Only the first call has any effect. */
void supervisor_report(struct supervisor *supervisor, int status, const char *reason);
