#include "brokerd/leases/signals.h"

#include <signal.h>

#include "brokerd/leases/members.h"
#include "brokerd/leases/procfs.h"

const char *signals_check(const struct tenant *tenant, const struct member *member, uid_t uid) {
    struct procfs_identity identity;

    if (member->exited_stamp || !process_is_alive(member->id) ||
        procfs_identity(member->id.pid, &identity) < 0)
        return "it has exited";
    if (member->worker)
        return "it is the worker, which the broker stops itself";
    if (uid != 0 && identity.uid != uid && identity.uid != tenant->lease.request.uid)
        return "it is another user's";

    /* Under an owner lives whatever a person runs in that shell, an editor say. */
    if (tenant->kin.owner.pid && !member->has_held &&
        !process_id_equal(member->id, tenant->kin.named))
        return "it has not used the GPU";
    return NULL;
}

void signals_send(struct tenant *tenant, uid_t uid, int signal_number, struct process_id spared) {
    const struct lease *lease = &tenant->lease;

    members_settle(tenant);
    for (size_t i = 0; i < lease->n_members; i++) {
        const struct member *member = &lease->members[i];
        if (process_id_equal(member->id, spared) || signals_check(tenant, member, uid))
            continue;

        int r = process_signal(member->id, signal_number);
        if (r < 0 && r != -ESRCH)
            log_warning_errno(r, "cannot signal pid %d of %s: %m", member->id.pid, lease->id);
    }
}

void signals_stop_members(struct tenant *tenant, uid_t uid, usec_t grace_usec) {
    signals_send(tenant, uid, SIGTERM, (struct process_id){0});
    tenant->killer = uid;
    tenant->kill_usec = saturating_add(broker_now(tenant->broker), grace_usec);
    core_touch(&tenant->broker->core, &tenant->lease);
}
