/* The only place where the broker touches a job's processes. It reaches nothing but a lease's
 * recorded members, and on a user's behalf nothing that the user could not have signalled. A job
 * can have thousands of members, so the work is done on a thread. */
#pragma once

#include "brokerd/background.h"
#include "brokerd/core/core.h"

void signals_send(struct background *thread, const struct lease *lease,
                  const struct signal_order *order);
void signals_set_oom_score(struct background *thread, const struct lease *lease, unsigned score);
