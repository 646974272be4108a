/* An `acquire` whose "card" is a list, as the Go broker's clients send for a job on several cards.
 */
#pragma once

#include "brokerd/core/companions.h"
#include "brokerd/requests/call.h"

struct listed_card {
    char address[PCI_ADDRESS_SIZE];
    unsigned listed_at;
    uint64_t needs_bytes;
};

/* In order of their addresses. Empty if the request names no card. */
struct listed_cards {
    struct listed_card items[COMPANIONS_MAX];
    size_t n_items;
};

/* Reads "card" and "needs_each", and makes the request one for the first card. */
int listed_cards_read(const struct call *call, struct request *request, struct listed_cards *ret,
                      struct error *error);

/* Refuses what a list of cards cannot be combined with. Call it before the lease is submitted. */
int listed_cards_check(const struct listed_cards *cards, const struct broker_lease *lease,
                       struct error *error);

/* Submits a companion for each further card. Call it right after the lease itself is submitted. */
void listed_cards_submit(const struct listed_cards *cards, const struct broker_lease *lease);
