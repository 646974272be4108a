/* Runs the rules, each of which is in a file of its own, until none has more to do. */
#include "brokerd/core/internal.h"

usec_t core_advance(struct core *core, usec_t now_usec) {
    core_set_time(core, now_usec);

    /* One decision can call for another: a grant starts timers, a timeout moves the queue up. */
    while (core->touched || core->deadline_usec <= core->now_usec) {
        core->touched = false;
        core->deadline_usec = USEC_INFINITY;

        guard_advance(core);
        LIST_FOREACH(struct lease, lease, &core->granted, granted_link) {
            lockstep_advance(core, lease);
            drain_advance(core, lease);
            parking_advance(core, lease);
            stopping_advance(core, lease);
            ending_advance(core, lease);
            release_advance(core, lease);
        }
        admission_run(core);
        LIST_FOREACH(struct core_card, card, &core->cards, link)
            readings_schedule(core, card);
        host_schedule(core);
    }

    LIST_FOREACH(struct core_card, card, &core->cards, link)
        card->fresh = false;
    return core->deadline_usec;
}
