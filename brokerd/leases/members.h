/* Keeping each lease's list of members true, without ever walking all of /proc for a handoff.
 *
 * A new member is a new process, and PIDs are given out in order. So a census looks only at the
 * PIDs given out since the last one. An older process can join as well, by exec or by being in a
 * container; that is caught when it shows on the GPU, which is when it starts to matter. */
#pragma once

#include "brokerd/leases/broker-lease.h"

/* Starts the census at the grant. */
void members_begin(struct broker_lease *broker_lease);
/* Adds a process that a client has named, and the descendants that it has already. */
int members_add(struct broker_lease *broker_lease, struct process_id id);
/* Adds the owner's subshell that the peer runs in, if there is one: the work will run there too. */
int members_add_subshell(struct broker_lease *broker_lease, pid_t peer);
/* Looks at every process on the host, as after a restart. */
void members_recover(struct broker_lease *broker_lease);

/* The census before a reading. Unless an expiry hangs on that, it is skipped if there has just
 * been one. */
void members_refresh(struct broker_lease *broker_lease);
/* The census that a decision may rest on. */
void members_settle(struct broker_lease *broker_lease);
/* A member other than the worker that is alive, or NULL. */
struct member *members_find_alive(struct broker_lease *broker_lease);

/* Tests the processes that are new in a reading. If one has exited too soon for that, its bytes
 * could be anybody's, and the reading is marked as not stable. */
void members_check_reading(struct broker *broker, const struct core_card *card,
                           struct reading *reading);

/* The innermost running lease that the process is a member of, `or_owner` of; else NULL. */
struct broker_lease *members_find_lease(struct broker *broker, pid_t pid, bool or_owner);
/* Has a member's request borrow the card, if that suits it: in the queue it would wait for ever. */
void members_lend(struct broker_lease *lender, struct broker_lease *waiter);
/* The same for the waiters that have become its members since they asked. */
void members_lend_to_waiters(struct broker_lease *lender);
