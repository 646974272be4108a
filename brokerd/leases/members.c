#include "brokerd/leases/members.h"

#include <limits.h>

#include "brokerd/leases/procfs.h"
#include "common/text.h"
#include "probe/sys/process.h"

#define REFRESH_INTERVAL_USEC (20 * USEC_PER_MSEC)
/* A process may be looked at between its fork and the exec that gives it BERTH_LEASE, so each is
 * looked at again after this long. */
#define SECOND_LOOK_USEC USEC_PER_SEC
/* A daemon forks twice. More rounds would only chase whatever else the host is starting. */
#define SETTLE_ROUNDS 3

static void test_candidate(struct tenant *tenant, struct candidate *candidate, bool on_gpu) {
    if (kin_includes(&tenant->kin, &tenant->lease, candidate, on_gpu) &&
        !core_add_member(&tenant->broker->core, &tenant->lease, candidate->stat.id,
                         candidate->stat.name))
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
        const struct tenant *tenant = tenant_of(waiter);
        const struct kin *kin = &tenant->kin;

        if (!tenant->unattached || !tenant->client || !kin->supervisor.pid)
            continue;
        cross_out(pids, n_pids, kin->supervisor.pid);
        for (size_t i = 0; i < kin->n_strangers; i++)
            cross_out(pids, n_pids, kin->strangers[i].pid);
    }
}

/* Returns whether every process in the range was still there to be tested. */
static bool test_range(struct tenant *tenant, pid_t above, pid_t up_to) {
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
        cross_out_waiters(tenant->broker, pids, n_pids);

    for (size_t i = 0; i < n_pids; i++) {
        if (pids[i] < 0)
            continue;

        _cleanup_(candidate_done) struct candidate candidate;

        if (candidate_init(&candidate, pids[i], tenant->broker->listener.path) >= 0)
            test_candidate(tenant, &candidate, false);
        else
            complete = false;
    }
    return complete;
}

/* Against every lease, whichever card it is on. Returns false if the process has exited. */
static bool test_gpu_process(struct broker *broker, struct process_id id) {
    _cleanup_(candidate_done) struct candidate candidate;

    if (candidate_init(&candidate, id.pid, broker->listener.path) < 0 ||
        !process_id_equal(candidate.stat.id, id))
        return false;

    LIST_FOREACH(struct lease, lease, &broker->core.granted, granted_link)
        test_candidate(tenant_of(lease), &candidate, true);
    return true;
}

static void retest_gpu_processes(struct tenant *tenant) {
    const struct reading *reading = &tenant->lease.gpu->reading;

    for (size_t i = 0; i < reading->n_processes; i++)
        if (!lease_find_member(&tenant->lease, reading->processes[i].id))
            (void)test_gpu_process(tenant->broker, reading->processes[i].id);
}

static bool was_in(const struct reading *reading, struct process_id id) {
    for (size_t i = 0; i < reading->n_processes; i++)
        if (process_id_equal(reading->processes[i].id, id))
            return true;
    return false;
}

void members_check_reading(struct broker *broker, const struct gpu *gpu, struct reading *reading) {
    if (list_is_empty(&broker->core.granted))
        return;

    for (size_t i = 0; i < reading->n_processes; i++) {
        struct process_id id = reading->processes[i].id;

        if (!was_in(&gpu->reading, id) && !test_gpu_process(broker, id))
            reading->stable = false;
    }
}

static bool check_alive(struct tenant *tenant, struct member *member) {
    if (!member->exited_stamp && !member->worker && !process_is_alive(member->id))
        core_member_exited(&tenant->broker->core, &tenant->lease, member);
    return !member->exited_stamp;
}

struct member *members_find_alive(struct tenant *tenant) {
    for (size_t i = 0; i < tenant->lease.n_members; i++) {
        struct member *member = &tenant->lease.members[i];
        if (!member->worker && check_alive(tenant, member))
            return member;
    }
    return NULL;
}

void members_begin(struct tenant *tenant) {
    struct census *census = &tenant->census;

    census->last_pid = census->recent_pid = census->settled_pid = procfs_last_pid();
    census->last_usec = census->recent_usec = broker_now(tenant->broker);

    /* A supervised job has been held back, but any other has had its wait to fork in. */
    if (tenant->kin.named.pid && !tenant->kin.supervisor.pid)
        (void)members_add(tenant, tenant->kin.named);
    if (tenant->kin.owner.pid || tenant->kin.n_containers > 0)
        retest_gpu_processes(tenant);
}

int members_add(struct tenant *tenant, struct process_id id) {
    struct process_stat stat = {0};

    (void)process_stat_read(id.pid, &stat);
    if (!core_add_member(&tenant->broker->core, &tenant->lease, id, stat.name))
        return -ENOMEM;

    if (tenant->lease.gpu) {
        (void)test_range(tenant, id.pid, procfs_last_pid());
        retest_gpu_processes(tenant);
    }
    return 0;
}

int members_add_subshell(struct tenant *tenant, pid_t peer) {
    int r = kin_note_subshells(&tenant->kin, peer);

    return r < 0 || tenant->kin.n_subshells == 0 ? r
                                                 : members_add(tenant, tenant->kin.subshells[0]);
}

void members_recover(struct tenant *tenant) {
    members_begin(tenant);
    (void)test_range(tenant, 0, 0);
}

void members_refresh(struct tenant *tenant) {
    struct census *census = &tenant->census;
    usec_t now = broker_now(tenant->broker);

    if (tenant->lease.expired_stamp &&
        tenant->lease.expired_stamp > tenant->lease.gpu->reading_stamp)
        members_settle(tenant);
    if (!tenant->begun || now - census->last_usec < REFRESH_INTERVAL_USEC)
        return;

    for (size_t i = 0; i < tenant->lease.n_members; i++) {
        struct member *member = &tenant->lease.members[i];
        if (check_alive(tenant, member))
            member->host_bytes = process_host_bytes(member->id.pid);
    }

    pid_t last_pid = procfs_last_pid();
    if (now - census->recent_usec < SECOND_LOOK_USEC)
        (void)test_range(tenant, census->last_pid, last_pid);
    else {
        (void)test_range(tenant, census->settled_pid, last_pid);
        census->settled_pid = census->recent_pid;
        census->recent_pid = last_pid;
        census->recent_usec = now;
        tenant_check_peer(tenant);
    }
    census->last_pid = last_pid;
    census->last_usec = now;
}

/* A process that exits while the census runs may leave a child that the listing has missed. */
void members_settle(struct tenant *tenant) {
    struct census *census = &tenant->census;
    pid_t above = census->settled_pid, last_pid = procfs_last_pid();

    if (!tenant->begun)
        return;

    for (int round = 0; round < SETTLE_ROUNDS && (round == 0 || above != last_pid); round++) {
        if (test_range(tenant, above, last_pid))
            above = last_pid;
        census->last_pid = last_pid;
        last_pid = procfs_last_pid();
    }
    census->last_usec = broker_now(tenant->broker);

    if (tenant->kin.n_containers > 0)
        retest_gpu_processes(tenant);
}

static bool is_inside(const struct lease *lease, const struct lease *outer) {
    while (lease && lease != outer)
        lease = lease->parent;
    return lease != NULL;
}

static bool is_held_for(const struct kin *kin, struct process_id id) {
    return process_id_equal(kin->owner, id) && !kin_live_subshell(kin).pid;
}

struct tenant *members_find_lease(struct broker *broker, pid_t pid, bool or_owner) {
    _cleanup_(candidate_done) struct candidate candidate;
    struct lease *found = NULL;

    if (candidate_init(&candidate, pid, broker->listener.path) < 0)
        return NULL;

    LIST_FOREACH(struct lease, lease, &broker->core.granted, granted_link)
        if (lease_is_running(lease) && !(found && is_inside(found, lease)) &&
            ((or_owner && is_held_for(&tenant_of(lease)->kin, candidate.stat.id)) ||
             kin_includes(&tenant_of(lease)->kin, lease, &candidate, false)))
            found = lease;
    return found ? tenant_of(found) : NULL;
}

void members_lend(struct tenant *lender, struct tenant *waiter) {
    const struct request *request = &waiter->lease.request;
    const struct card *card = &lender->lease.gpu->card;
    bool suits = (isempty(request->address) || streq(request->address, card->address)) &&
                 (request->vendor < 0 || request->vendor == (int)card->vendor);

    waiter->unattached = false;
    if (suits && !lender->lease.request.vfio && lender->lease.state != LEASE_PARKED)
        waiter->lease.parent = &lender->lease;
}

void members_lend_to_waiters(struct tenant *lender) {
    struct broker *broker = lender->broker;

    LIST_FOREACH(struct lease, lease, &broker->core.queue, queue_link) {
        struct tenant *waiter = tenant_of(lease);

        if (lease->state == LEASE_WAITING && lease->parent != &lender->lease &&
            members_find_lease(broker, waiter->peer.pid, true) == lender) {
            members_lend(lender, waiter);
            core_touch(&broker->core, lease);
        }
    }
}
