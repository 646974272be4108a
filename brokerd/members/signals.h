/* The only place where the broker signals a job. It reaches nothing but a lease's recorded members,
 * and on a user's behalf nothing that the user could not have signalled. */
#pragma once

#include "brokerd/leases/broker-lease.h"

#define SIGNALS_GRACE_USEC (10 * USEC_PER_SEC)

/* Why `uid` may not signal the member, or NULL if it may. */
const char *signals_check(const struct broker_lease *broker_lease, const struct member *member,
                          uid_t uid);

/* To every member but the worker and `spared`. */
void signals_send(struct broker_lease *broker_lease, uid_t uid, int signal_number,
                  struct process_id spared);

/* SIGTERM now, and SIGKILL after the grace. */
void signals_stop_members(struct broker_lease *broker_lease, uid_t uid, usec_t grace_usec);
