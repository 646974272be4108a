#include "brokerd/leases/enclosures.h"

#include "common/array.h"

/* Whether the request is for the very process, or comes straight from the very shell or make, that
 * holds a lease with no job. */
static bool is_same_holder(const struct broker_lease *waiter, const struct broker_lease *holder) {
    const struct membership *asking = &waiter->membership, *holding = &holder->membership;
    struct process_id process =
        waiter->core.job.pid ? waiter->core.job : waiter->peer_facts.stat.id;

    if (holder->core.request.supervised || waiter->core.request.from_wrapper)
        return false;
    if (!asking->owner.pid)
        return process_id_equal(process, holder->core.job) ||
               process_id_equal(process, holder->peer);
    if (!process_id_equal(asking->owner, holding->owner))
        return false;

    struct process_id subshell = membership_live_subshell(asking);
    return !subshell.pid || waiter->output_captured ||
           process_id_equal(subshell, membership_live_subshell(holding));
}

/* Returns how many there are. The array is for free(). */
static size_t list_enclosures(const struct core *core, struct process_facts *facts,
                              const struct broker_lease *waiter, struct enclosure **ret) {
    size_t count = 0;

    LIST_FOREACH(struct lease, lease, &core->granted, granted_link) {
        const struct membership *membership = &broker_lease_of(lease)->membership;

        if (!facts->stat.id.pid || !lease_is_running(lease))
            continue;

        bool is_member = membership_includes(membership, lease, facts, false);
        bool is_owner = !is_member && process_id_equal(membership->owner, facts->stat.id) &&
                        !membership_live_subshell(membership).pid;
        if ((is_member || is_owner) &&
            ARRAY_APPEND(
                *ret, count,
                (struct enclosure){lease, is_owner,
                                   waiter && is_same_holder(waiter, broker_lease_of(lease))}) < 0)
            log_oom();
    }
    return count;
}

struct broker_lease *enclosures_find_innermost(const struct leases *leases,
                                               struct process_facts *facts) {
    _cleanup_free_ struct enclosure *enclosures = NULL;
    size_t count = list_enclosures(leases->core, facts, NULL, &enclosures);

    struct lease *lease = core_innermost(enclosures, count, true);
    return lease ? broker_lease_of(lease) : NULL;
}

void enclosures_report(struct broker_lease *waiter) {
    _cleanup_free_ struct enclosure *enclosures = NULL;
    struct core *core = waiter->leases->core;
    size_t count = list_enclosures(core, &waiter->peer_facts, waiter, &enclosures);

    waiter->asked_from_outside = count == 0;
    core_asked_from_inside(core, &waiter->core, enclosures, count);
}
