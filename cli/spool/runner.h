/* A runner is the detached berthctl of one submitted job. It forks the job's supervisor, and itself
 * copies the job's output into the log. */
#pragma once

#include "cli/spool/entry.h"

/* Starts the entry's runner, and waits until the job is in the queue or waits for another job.
 * Returns 0, or the exit status that goes with a failure, with `error` filled. */
int runner_start(const struct entry *entry, struct error *error);

/* What that process runs. Returns its exit status. */
int runner_main(int spool_fd, const char *id);
