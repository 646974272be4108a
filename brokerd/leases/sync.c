#include "brokerd/leases/sync.h"

#include <sys/wait.h>

#include "brokerd/leases/enclosures.h"
#include "brokerd/leases/messages.h"
#include "brokerd/leases/oom-scores.h"
#include "brokerd/leases/scans.h"
#include "brokerd/loop.h"
#include "brokerd/members/signals.h"
#include "common/array.h"

/* If this many members in a row turn out to have exited, a scan sorts out the rest. */
#define WATCH_TRIES_MAX 8

static int on_owner_exit(_unused_ sd_event_source *source, _unused_ int fd,
                         _unused_ uint32_t events, void *userdata) {
    struct broker_lease *lease = userdata;

    core_owner_exited(lease->leases->core, &lease->core);
    return 0;
}

static void watch_owner(struct broker_lease *lease) {
    const struct leases *leases = lease->leases;

    if (lease->membership.owner.pid && !lease->owner_watch &&
        loop_watch_exit(leases->loop, &lease->owner_watch, lease->membership.owner, on_owner_exit,
                        lease) == -ESRCH)
        core_owner_exited(leases->core, &lease->core);
}

static int on_member_exit(_unused_ sd_event_source *source, _unused_ int fd,
                          _unused_ uint32_t events, void *userdata) {
    struct broker_lease *lease = userdata;
    struct member *member = lease_find_member(&lease->core, lease->watched);

    if (member && !member->exited_stamp)
        core_member_exited(lease->leases->core, &lease->core, member);
    lease->watched = (struct process_id){0};
    core_touch(lease->leases->core, &lease->core);
    return 0;
}

/* Without a pidfd, a routine scan notices the exit a little later. */
static void watch_a_member(struct broker_lease *lease) {
    struct core *core = lease->leases->core;

    if (lease->watched.pid || lease->core.scan_wanted == SCAN_COMPLETE ||
        lease->core.scan_begun_stamp > lease->core.scanned_stamp)
        return;

    for (int tries = 0; tries < WATCH_TRIES_MAX; tries++) {
        struct member *member = lease_find_live_member(&lease->core);
        int r = member ? loop_watch_exit(lease->leases->loop, &lease->member_watch, member->id,
                                         on_member_exit, lease)
                       : -ENOENT;
        if (r >= 0)
            lease->watched = member->id;
        if (r != -ESRCH)
            return;
        core_member_exited(core, &lease->core, member);
    }
    if (lease->core.card)
        (void)core_members_are_known(core, &lease->core, core_stamp(core));
}

static int on_subshell_exit(_unused_ sd_event_source *source, _unused_ int fd,
                            _unused_ uint32_t events, void *userdata) {
    struct broker_lease *lease = userdata;

    loop_drop(&lease->subshell_watch);
    core_touch(lease->leases->core, &lease->core);
    return 0;
}

/* A subshell that exits leaves its lease to the shell around it, which may be waiting by then. */
static void follow_subshells(struct broker_lease *lease) {
    struct membership *membership = &lease->membership;
    size_t n_before = membership->n_subshells;

    while (membership->n_subshells > 0 && !lease->subshell_watch &&
           loop_watch_exit(lease->leases->loop, &lease->subshell_watch, membership->subshells[0],
                           on_subshell_exit, lease) == -ESRCH)
        ARRAY_REMOVE(membership->subshells, membership->n_subshells, 0);
    if (membership->n_subshells == n_before)
        return;

    LIST_FOREACH(struct lease, waiter, &lease->leases->core->queue, queue_link)
        if (waiter->state == LEASE_WAITING)
            enclosures_report(broker_lease_of(waiter));
}

bool broker_lease_sync(struct broker_lease *lease) {
    struct leases *leases = lease->leases;
    struct lease *core_lease = &lease->core;
    struct signal_order order;

    while (core_take_signal(leases->core, core_lease, &order))
        signals_send(order.urgent ? leases->guard_thread : leases->scan_thread, core_lease, &order);

    if (core_lease->state == LEASE_WAITING) {
        watch_owner(lease);
        if (core_lease->request.supervised)
            watch_a_member(lease);
    } else if (lease_is_running(core_lease)) {
        watch_owner(lease);
        watch_a_member(lease);
        follow_subshells(lease);
    }
    oom_scores_follow_parking(lease);
    if (lease->worker)
        worker_sync(lease->worker);
    if (!list_is_empty(&core_lease->changed_link))
        return false;

    if (core_lease->state == LEASE_CLOSED)
        oom_scores_restore(lease);
    messages_catch_up(lease);
    if (core_lease->state == LEASE_CLOSED && core_lease->outcome == OUTCOME_REFUSED)
        leases->n_refusals[core_lease->refusal]++;
    return true;
}

void broker_lease_resume_after_restart(struct broker_lease *lease) {
    bool may_return = !lease->peer.pid || process_is_alive(lease->peer);

    if (lease->worker)
        worker_adopt(lease->worker);
    if (lease->core.card)
        scans_recover(lease);
    core_client_changed(lease->leases->core, &lease->core,
                        may_return ? CLIENT_EXPECTED : CLIENT_GONE);
}

/* __WNOTHREAD leaves alone any child that a library forked on a card's reading thread, because
 * that library waits for it. */
void leases_reap_workers(struct leases *leases) {
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | __WNOTHREAD)) > 0;)
        LIST_FOREACH(struct lease, lease, &leases->core->granted, granted_link) {
            struct worker *worker = broker_lease_of(lease)->worker;

            if (worker && worker->id.pid == pid) {
                worker->reaped = true;
                worker->wait_status = status;
            }
        }
}
