/* What survives a restart: leases, the queue, recent events, and what was learned about cards.
 * Changes are staged as they happen and committed once a turn, before any client hears of them. */
#pragma once

#include "brokerd/store/journal.h"
#include "common/units.h"

struct broker;
struct card_monitor;
struct broker_lease;

struct state {
    struct journal journal;
    struct buffer staged;
    bool open;
    uint64_t rewritten_size;
    struct error error; /* why it cannot be saved; empty when it can */
    usec_t failed_usec;
};

void state_init(struct state *state);
void state_done(struct state *state);

/* Locks the state directory and restores what it holds. Errors are logged. */
int state_open(struct broker *broker);

void state_stage_lease(struct state *state, struct broker_lease *broker_lease);
void state_stage_event(struct state *state, const char *event);
void state_stage_card(struct state *state, const struct card_monitor *card_monitor);
void state_commit(struct broker *broker);
/* Commits at once, and on failure leaves the lease's record as it was. */
int state_save_grant(struct broker *broker, struct broker_lease *broker_lease);
/* Rewrites the file if it is mostly stale lines. */
void state_compact(struct broker *broker);

/* NULL if all is saved. */
const char *state_error(const struct broker *broker);
