/* The OOM killer cannot see GTT, so a lease's processes get a higher score while it lasts. */
#pragma once

#include "brokerd/leases/broker-lease.h"

void oom_scores_raise(struct broker_lease *lease, struct process_id id);
/* Gives a parked lease's members the highest score, and takes it away again. */
void oom_scores_follow_parking(struct broker_lease *lease);
/* Puts back the scores of the processes that outlive the lease. */
void oom_scores_restore(const struct broker_lease *lease);
