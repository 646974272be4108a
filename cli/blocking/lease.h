/* A lease for a verb that has nothing else to do while it waits. Its events are printed.
 *
 *     _cleanup_client_lease_ struct client_lease lease = CLIENT_LEASE_INIT;
 *     status = lease_prepare(&lease, &options, NULL) ?: lease_acquire(&lease);
 *     ...
 *     lease_finish(&lease); */
#pragma once

#include "cli/view/lease.h"
#include "client/broker/exit-status.h"

/* These three return 0, or the exit status that goes with a failure, which has been logged. */

/* Opens and estimates the model, and builds the request. `job` names the lease, and may be NULL. */
int lease_prepare(struct client_lease *lease, const struct lease_options *options,
                  char *const *job);
/* The same, with a handler of the caller's, which should pass each event to view_lease_event(). */
int lease_prepare_with(struct client_lease *lease, const struct lease_options *options,
                       char *const *job, lease_event_handler *on_event, void *userdata);
/* Submits the request, and waits for the grant. */
int lease_acquire(struct client_lease *lease);

/* Waits for the broker or for `other_fd`, which may be negative, and then processes the lease.
 * Returns whether `other_fd` is readable. */
bool lease_wait(struct client_lease *lease, int other_fd);

/* Ends the lease, and waits for the closing report. */
void lease_finish(struct client_lease *lease);
