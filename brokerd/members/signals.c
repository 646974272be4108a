#include "brokerd/members/signals.h"

#include <signal.h>

#include "brokerd/leases/members.h"
#include "brokerd/procfs.h"

const char *signals_check(const struct broker_lease *broker_lease, const struct member *member,
                          uid_t uid) {
    struct procfs_identity identity;

    if (member->exited_stamp || !process_is_alive(member->id) ||
        procfs_identity(member->id.pid, &identity) < 0)
        return "it has exited";
    if (member->worker)
        return "it is the worker, which the broker stops itself";
    if (uid != 0 && identity.uid != uid && identity.uid != broker_lease->lease.request.uid)
        return "it is another user's";

    /* Under an owner lives whatever a person runs in that shell, an editor say. */
    if (broker_lease->membership.owner.pid && !member->has_held &&
        !process_id_equal(member->id, broker_lease->membership.named))
        return "it has not used the GPU";
    return NULL;
}

void signals_send(struct broker_lease *broker_lease, uid_t uid, int signal_number,
                  struct process_id spared) {
    const struct lease *lease = &broker_lease->lease;

    members_settle(broker_lease);
    for (size_t i = 0; i < lease->n_members; i++) {
        const struct member *member = &lease->members[i];
        if (process_id_equal(member->id, spared) || signals_check(broker_lease, member, uid))
            continue;

        int r = process_signal(member->id, signal_number);
        if (r < 0 && r != -ESRCH)
            log_warning_errno(r, "cannot signal pid %d of %s: %m", member->id.pid, lease->id);
    }
}

void signals_stop_members(struct broker_lease *broker_lease, uid_t uid, usec_t grace_usec) {
    signals_send(broker_lease, uid, SIGTERM, (struct process_id){0});
    broker_lease->killer = uid;
    broker_lease->kill_usec = saturating_add(broker_now(broker_lease->broker), grace_usec);
    core_touch(&broker_lease->broker->core, &broker_lease->lease);
}
