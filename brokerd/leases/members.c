#include "brokerd/leases/members.h"

#include <limits.h>

#include "brokerd/procfs.h"
#include "common/text.h"
#include "probe/sys/process.h"

#define REFRESH_INTERVAL_USEC (20 * USEC_PER_MSEC)
/* A process may be looked at between its fork and the exec that gives it BERTH_LEASE, so each is
 * looked at again after this long. */
#define SECOND_LOOK_USEC USEC_PER_SEC
/* A daemon forks twice. More rounds would only chase whatever else the host is starting. */
#define SETTLE_ROUNDS 3

static void test_process_facts(struct broker_lease *broker_lease,
                               struct process_facts *process_facts, bool on_gpu) {
    if (membership_includes(&broker_lease->membership, &broker_lease->lease, process_facts,
                            on_gpu) &&
        !core_add_member(&broker_lease->broker->core, &broker_lease->lease, process_facts->stat.id,
                         process_facts->stat.name))
        log_oom();
}

static int compare_pids(const void *a, const void *b) {
    return abs(*(const pid_t *)a) - abs(*(const pid_t *)b);
}

static void cross_out(pid_t *pids, size_t n_pids, pid_t pid) {
    pid_t *found = bsearch(&pid, pids, n_pids, sizeof(*pids), compare_pids);

    if (found)
        *found = -pid;
}

/* On a busy broker most new processes are its own waiters, which were tested when they asked. */
static void cross_out_waiters(const struct broker *broker, pid_t *pids, size_t n_pids) {
    LIST_FOREACH(struct lease, waiter, &broker->core.queue, queue_link) {
        const struct broker_lease *broker_lease = broker_lease_of(waiter);
        const struct membership *membership = &broker_lease->membership;

        if (!broker_lease->unattached || !broker_lease->connection || !membership->supervisor.pid)
            continue;
        cross_out(pids, n_pids, membership->supervisor.pid);
        for (size_t i = 0; i < membership->n_prior_children; i++)
            cross_out(pids, n_pids, membership->prior_children[i].pid);
    }
}

/* Returns whether every process in the range was still there to be tested. */
static bool test_range(struct broker_lease *broker_lease, pid_t above, pid_t up_to) {
    _cleanup_free_ pid_t *pids = NULL;
    size_t n_pids = 0;
    bool complete = true;

    if (up_to == 0)
        (void)procfs_list(0, INT_MAX, &pids, &n_pids);
    else if (above < up_to)
        (void)procfs_list(above, up_to, &pids, &n_pids);
    else if (above > up_to) { /* the numbers have wrapped */
        (void)procfs_list(0, up_to, &pids, &n_pids);
        (void)procfs_list(above, INT_MAX, &pids, &n_pids);
    }
    if (n_pids > 0)
        cross_out_waiters(broker_lease->broker, pids, n_pids);

    for (size_t i = 0; i < n_pids; i++) {
        if (pids[i] < 0)
            continue;

        _cleanup_(process_facts_done) struct process_facts process_facts;

        if (process_facts_init(&process_facts, pids[i], broker_lease->broker->listener.path) >= 0)
            test_process_facts(broker_lease, &process_facts, false);
        else
            complete = false;
    }
    return complete;
}

/* Against every lease, whichever card it is on. Returns false if the process has exited. */
static bool test_gpu_process(struct broker *broker, struct process_id id) {
    _cleanup_(process_facts_done) struct process_facts process_facts;

    if (process_facts_init(&process_facts, id.pid, broker->listener.path) < 0 ||
        !process_id_equal(process_facts.stat.id, id))
        return false;

    LIST_FOREACH(struct lease, lease, &broker->core.granted, granted_link)
        test_process_facts(broker_lease_of(lease), &process_facts, true);
    return true;
}

static void retest_gpu_processes(struct broker_lease *broker_lease) {
    const struct reading *reading = &broker_lease->lease.card->reading;

    for (size_t i = 0; i < reading->n_processes; i++)
        if (!lease_find_member(&broker_lease->lease, reading->processes[i].id))
            (void)test_gpu_process(broker_lease->broker, reading->processes[i].id);
}

static bool was_in(const struct reading *reading, struct process_id id) {
    for (size_t i = 0; i < reading->n_processes; i++)
        if (process_id_equal(reading->processes[i].id, id))
            return true;
    return false;
}

void members_check_reading(struct broker *broker, const struct core_card *card,
                           struct reading *reading) {
    if (list_is_empty(&broker->core.granted))
        return;

    for (size_t i = 0; i < reading->n_processes; i++) {
        struct process_id id = reading->processes[i].id;

        if (!was_in(&card->reading, id) && !test_gpu_process(broker, id))
            reading->stable = false;
    }
}

static bool check_alive(struct broker_lease *broker_lease, struct member *member) {
    if (!member->exited_stamp && !member->worker && !process_is_alive(member->id))
        core_member_exited(&broker_lease->broker->core, &broker_lease->lease, member);
    return !member->exited_stamp;
}

struct member *members_find_alive(struct broker_lease *broker_lease) {
    for (size_t i = 0; i < broker_lease->lease.n_members; i++) {
        struct member *member = &broker_lease->lease.members[i];
        if (!member->worker && check_alive(broker_lease, member))
            return member;
    }
    return NULL;
}

void members_begin(struct broker_lease *broker_lease) {
    struct member_scan *member_scan = &broker_lease->member_scan;

    member_scan->last_pid = member_scan->recent_pid = member_scan->settled_pid = procfs_last_pid();
    member_scan->last_usec = member_scan->recent_usec = broker_now(broker_lease->broker);

    /* A supervised job has been held back, but any other has had its wait to fork in. */
    if (broker_lease->membership.named.pid && !broker_lease->membership.supervisor.pid)
        (void)members_add(broker_lease, broker_lease->membership.named);
    if (broker_lease->membership.owner.pid || broker_lease->membership.n_containers > 0)
        retest_gpu_processes(broker_lease);
}

int members_add(struct broker_lease *broker_lease, struct process_id id) {
    struct process_stat stat = {0};

    (void)process_stat_read(id.pid, &stat);
    if (!core_add_member(&broker_lease->broker->core, &broker_lease->lease, id, stat.name))
        return -ENOMEM;

    if (broker_lease->lease.card) {
        (void)test_range(broker_lease, id.pid, procfs_last_pid());
        retest_gpu_processes(broker_lease);
    }
    return 0;
}

int members_add_subshell(struct broker_lease *broker_lease, pid_t peer) {
    int r = membership_note_subshells(&broker_lease->membership, peer);

    return r < 0 || broker_lease->membership.n_subshells == 0
               ? r
               : members_add(broker_lease, broker_lease->membership.subshells[0]);
}

void members_recover(struct broker_lease *broker_lease) {
    members_begin(broker_lease);
    (void)test_range(broker_lease, 0, 0);
}

void members_refresh(struct broker_lease *broker_lease) {
    struct member_scan *member_scan = &broker_lease->member_scan;
    usec_t now = broker_now(broker_lease->broker);

    if (broker_lease->lease.expired_stamp &&
        broker_lease->lease.expired_stamp > broker_lease->lease.card->reading_stamp)
        members_settle(broker_lease);
    if (!broker_lease->begun || now - member_scan->last_usec < REFRESH_INTERVAL_USEC)
        return;

    for (size_t i = 0; i < broker_lease->lease.n_members; i++) {
        struct member *member = &broker_lease->lease.members[i];
        if (check_alive(broker_lease, member))
            member->host_bytes = process_host_bytes(member->id.pid);
    }

    pid_t last_pid = procfs_last_pid();
    if (now - member_scan->recent_usec < SECOND_LOOK_USEC)
        (void)test_range(broker_lease, member_scan->last_pid, last_pid);
    else {
        (void)test_range(broker_lease, member_scan->settled_pid, last_pid);
        member_scan->settled_pid = member_scan->recent_pid;
        member_scan->recent_pid = last_pid;
        member_scan->recent_usec = now;
        broker_lease_check_peer(broker_lease);
    }
    member_scan->last_pid = last_pid;
    member_scan->last_usec = now;
}

/* A process that exits while the census runs may leave a child that the listing has missed. */
void members_settle(struct broker_lease *broker_lease) {
    struct member_scan *member_scan = &broker_lease->member_scan;
    pid_t above = member_scan->settled_pid, last_pid = procfs_last_pid();

    if (!broker_lease->begun)
        return;

    for (int round = 0; round < SETTLE_ROUNDS && (round == 0 || above != last_pid); round++) {
        if (test_range(broker_lease, above, last_pid))
            above = last_pid;
        member_scan->last_pid = last_pid;
        last_pid = procfs_last_pid();
    }
    member_scan->last_usec = broker_now(broker_lease->broker);

    if (broker_lease->membership.n_containers > 0)
        retest_gpu_processes(broker_lease);
}

static bool is_inside(const struct lease *lease, const struct lease *outer) {
    while (lease && lease != outer)
        lease = lease->parent;
    return lease != NULL;
}

static bool is_held_for(const struct membership *membership, struct process_id id) {
    return process_id_equal(membership->owner, id) && !membership_live_subshell(membership).pid;
}

struct broker_lease *members_find_lease(struct broker *broker, pid_t pid, bool or_owner) {
    _cleanup_(process_facts_done) struct process_facts process_facts;
    struct lease *found = NULL;

    if (process_facts_init(&process_facts, pid, broker->listener.path) < 0)
        return NULL;

    LIST_FOREACH(struct lease, lease, &broker->core.granted, granted_link)
        if (lease_is_running(lease) && !(found && is_inside(found, lease)) &&
            ((or_owner &&
              is_held_for(&broker_lease_of(lease)->membership, process_facts.stat.id)) ||
             membership_includes(&broker_lease_of(lease)->membership, lease, &process_facts,
                                 false)))
            found = lease;
    return found ? broker_lease_of(found) : NULL;
}

void members_lend(struct broker_lease *lender, struct broker_lease *waiter) {
    const struct request *request = &waiter->lease.request;
    const struct card *info = &lender->lease.card->info;
    bool suits = (isempty(request->address) || streq(request->address, info->address)) &&
                 (request->vendor < 0 || request->vendor == (int)info->vendor);

    waiter->unattached = false;
    if (suits && !lender->lease.request.vfio && lender->lease.state != LEASE_PARKED)
        waiter->lease.parent = &lender->lease;
}

void members_lend_to_waiters(struct broker_lease *lender) {
    struct broker *broker = lender->broker;

    LIST_FOREACH(struct lease, lease, &broker->core.queue, queue_link) {
        struct broker_lease *waiter = broker_lease_of(lease);

        if (lease->state == LEASE_WAITING && lease->parent != &lender->lease &&
            members_find_lease(broker, waiter->peer.pid, true) == lender) {
            members_lend(lender, waiter);
            core_touch(&broker->core, lease);
        }
    }
}
