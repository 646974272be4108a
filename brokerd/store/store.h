/* What survives a restart: leases, the queue, recent events, and what was learned about cards.
 * Changes are staged as they happen and committed once a turn, before any client hears of them. */
#pragma once

#include "brokerd/events/events.h"
#include "brokerd/leases/broker-lease.h"
#include "brokerd/store/history.h"
#include "brokerd/store/journal.h"

struct store {
    struct leases *leases;
    struct cards *cards;
    struct events *events;
    struct history *history;

    struct journal journal;
    struct buffer staged;
    uint64_t event_seq; /* of the last event that was staged */
    bool open;
    uint64_t rewritten_size;
    struct error error; /* why the state cannot be saved; empty when it can */
    usec_t failed_usec, checked_usec;
    uint64_t reserved_number; /* as in numbers.h */
    uint64_t *closed;         /* the leases whose close is not saved yet */
    size_t n_closed;
};

/* Locks the state directory and restores what it holds. Errors are logged. */
int store_open(struct store *store);
void store_done(struct store *store);

void store_stage_lease(struct store *store, struct broker_lease *lease);
/* Saves the staged leases, the cards that have changed, and the new events. */
void store_commit(struct store *store);
/* Commits at once, and on failure leaves the lease's record as it was. */
int store_save_grant(struct store *store, struct broker_lease *lease);
/* The last commit before the broker exits. */
void store_close(struct store *store);
/* Rewrites the file if it is mostly stale lines. */
void store_compact(struct store *store);

/* NULL if all is saved. */
const char *store_error(const struct store *store);
