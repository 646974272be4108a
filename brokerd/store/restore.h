/* Brings back the leases, cards and events that a journal holds. */
#pragma once

#include "brokerd/events/events.h"
#include "brokerd/leases/broker-lease.h"
#include "brokerd/store/history.h"
#include "brokerd/store/journal.h"

/* If the journal is damaged, or has been deleted under running jobs, this blocks every card. Only
 * -ENOMEM is a failure. */
int restore_state(struct leases *leases, struct cards *cards, struct events *events,
                  struct history *history, struct journal_contents *contents);
