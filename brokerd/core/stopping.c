/* When the broker itself signals a lease's members. A drain is the client's to carry out, and the
 * broker steps in only when that cannot be relied on. */
#include "brokerd/core/internal.h"
#include "common/array.h"

#include <signal.h>

/* A cap on time would be no cap if a client could ignore its drain for ever. */
#define MAX_TIME_PATIENCE_USEC (5 * USEC_PER_MINUTE)

int core_signal(struct core *core, struct lease *lease, struct signal_order order) {
    if (!lease->card)
        return 0;
    if (lease->n_signals == ELEMENTSOF(lease->signals))
        return -ENOBUFS;

    order.stamp = core_stamp(core);
    lease->signals[lease->n_signals++] = order;
    core_touch(core, lease);
    return 0;
}

/* A signal waits for a scan, so that it reaches the members that have only just started. */
bool core_take_signal(struct core *core, struct lease *lease, struct signal_order *ret) {
    if (lease->n_signals == 0 || lease->scanned_stamp < lease->signals[0].stamp)
        return false;

    *ret = lease->signals[0];
    ARRAY_REMOVE(lease->signals, lease->n_signals, 0);
    core_touch(core, NULL);
    return true;
}

const char *core_signal_objection(const struct lease *lease, const struct member *member,
                                  uid_t uid) {
    if (member->exited_stamp)
        return "it has exited";
    if (member->worker)
        return "it is the worker, which the broker stops itself";
    if (uid != 0 && member->uid != uid && member->uid != lease->request.uid)
        return "it is another user's";

    /* Whatever a person runs in the owner's shell is a member, an editor for one. */
    if (lease->request.has_owner && !member->has_held && !process_id_equal(member->id, lease->job))
        return "it has not used the GPU";
    return NULL;
}

void core_reclaim(struct core *core, struct lease *lease, uid_t uid, usec_t grace_usec) {
    (void)core_signal(core, lease, (struct signal_order){SIGTERM, uid});
    lease->kill_uid = uid;
    lease->kill_usec = saturating_add(core->now_usec, grace_usec);
}

void core_stop(struct core *core, struct lease *lease) {
    if (lease->grant_sent)
        drain_begin(core, lease, DRAIN_STOP, "stopped on request");
    else
        ending_end(core, lease, "on request");
}

static bool must_step_in(struct core *core, const struct lease *lease) {
    if (!lease_is_running(lease) || lease->drain < DRAIN_EVICT)
        return false;
    if (lease->client == CLIENT_GONE)
        return true;
    return lease->drain == DRAIN_MAX_TIME &&
           core_is_due(core, lease->drain_usec, MAX_TIME_PATIENCE_USEC);
}

void stopping_advance(struct core *core, struct lease *lease) {
    if (lease->kill_usec == USEC_INFINITY && must_step_in(core, lease)) {
        core_reclaim(core, lease, lease->request.uid, DEFAULT_GRACE_USEC);
        ending_expire(core, lease);
    }
    if (core_is_due(core, lease->kill_usec, 0)) {
        lease->kill_usec = USEC_INFINITY;
        (void)core_signal(core, lease, (struct signal_order){SIGKILL, lease->kill_uid});
    }
    if (lease->n_signals > 0)
        (void)core_members_are_known(core, lease, lease->signals[lease->n_signals - 1].stamp);
}
