/* Keeps the leases of a request for several cards in step. companions.h describes them. */
#include "brokerd/core/internal.h"

static bool is_over(const struct lease *lease) {
    return !lease || lease_is_ending(lease);
}

static void follow(struct core *core, struct lease *lease, struct lease *previous) {
    if (lease->client != previous->client || lease->idle != previous->idle ||
        lease->grant_sent != previous->grant_sent)
        core_touch(core, lease);
    lease->client = previous->client;
    lease->client_usec = previous->client_usec;
    lease->idle = previous->idle;
    lease->grant_sent = previous->grant_sent;
    lease->orphan_reported = true; /* the first lease reports that */

    if (previous->drain > lease->drain)
        drain_begin(core, lease, previous->drain, "%s", previous->reason);
    else if (lease->drain > previous->drain)
        drain_begin(core, previous, lease->drain, "%s", lease->reason);
}

static void lead(struct core *core, struct lease *lease, const struct lease *next) {
    if (is_over(next) && lease->grant_sent)
        drain_begin(core, lease, DRAIN_STOP, "the lease of another of its cards has ended");
    else if (is_over(next))
        ending_end(core, lease, "it did not get all its cards");
    else if (lease->has_all_cards !=
             (next->card && (!next->request.is_followed || next->has_all_cards))) {
        lease->has_all_cards = !lease->has_all_cards;
        core_touch(core, lease);
    }
}

void lockstep_advance(struct core *core, struct lease *lease) {
    if (!lease_has_companions(lease) || lease_is_ending(lease))
        return;

    struct lease *previous = companions_previous(core, lease);
    if (lease->request.follows && is_over(previous)) {
        ending_end(core, lease, "the lease that it went with has ended");
        return;
    }

    if (previous)
        follow(core, lease, previous);
    if (lease->request.is_followed)
        lead(core, lease, companions_next(core, lease));
}
