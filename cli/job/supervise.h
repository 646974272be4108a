/* Running a command under a lease, from the request to the closing report. */
#pragma once

#include "cli/blocking/lease.h"
#include "cli/job/options.h"

/* The lease is prepared. Returns the exit status, unless a signal is to end berthctl. */
int supervise(const struct job_options *options, struct client_lease *lease, char *const *argv);
