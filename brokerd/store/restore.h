/* Brings back the leases, cards and events that a journal holds. */
#pragma once

#include "brokerd/events/events.h"
#include "brokerd/leases/broker-lease.h"
#include "brokerd/store/journal.h"

/* If the journal is damaged, this blocks every card. Only -ENOMEM is a failure. */
int restore_state(struct leases *leases, struct cards *cards, struct events *events,
                  struct journal_contents *contents);
