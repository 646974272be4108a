/* What clients are told about a lease. */
#pragma once

#include "brokerd/leases/broker-lease.h"

/* Queues for its client and its observers whatever they have not heard yet. */
void messages_catch_up(struct broker_lease *broker_lease);
/* Whether a granted lease's client may hear of it: its worker and its companions are there. */
bool messages_grant_is_ready(const struct broker_lease *broker_lease);

cJSON *message_granted(const struct broker_lease *broker_lease);
/* The record of a closed lease, for the history and the metrics. */
cJSON *message_history(const struct broker_lease *broker_lease);

/* Sets `key` and gtt_`key`. The second is null on a card with no such pool. */
void message_set_pools(cJSON *object, const struct core_card *card, const char *key,
                       const uint64_t bytes[static N_POOLS]);
/* Sets the peaks and the residuals. */
void message_set_memory(cJSON *object, const struct lease *lease);
/* Whether it shares, its two budgets, and where they came from. */
void message_set_budget(cJSON *object, const struct request *request);
/* Sets why, where and behind whom it waits, and how much longer if that is not USEC_INFINITY. */
void message_set_obstacle(cJSON *object, const struct broker_lease *broker_lease, size_t position,
                          usec_t start_usec);
