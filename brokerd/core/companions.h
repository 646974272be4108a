/* A request for a list of cards. A lease covers one card, so the request becomes a lease for each,
 * and these companions have consecutive numbers. The first has the client, and the others follow
 * it: they have its members, they are drained together, and they end together.
 *
 * Each waits until the one before it has its card. The cards are in order of their addresses, so
 * two such requests can never each hold a card that the other waits for. */
#pragma once

#include "brokerd/core/state.h"

#define COMPANIONS_MAX 8

/* The lease for the card before this one's, or after it. NULL if there is none, or it has closed.
 */
struct lease *companions_previous(const struct core *core, const struct lease *lease);
struct lease *companions_next(const struct core *core, const struct lease *lease);

static inline bool lease_has_companions(const struct lease *lease) {
    return lease->request.follows || lease->request.is_followed;
}
