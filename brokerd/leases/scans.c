#include "brokerd/leases/scans.h"

#include <signal.h>

#include "brokerd/procfs.h"
#include "common/array.h"
#include "common/text.h"

/* A scan that takes longer than this no longer holds back the next. */
#define SCAN_PATIENCE_USEC USEC_PER_SEC
/* Routine scans rest this many times as long as the last one took, so a huge job costs little. */
#define SCAN_REST_FACTOR 10
/* Up to this many new PIDs are tried on the event loop, at a microsecond each. */
#define QUICK_CHECK_PIDS_MAX 128

struct scan_job {
    struct background_job job;
    struct leases *leases;
    struct member_scan scan;

    /* A reading that waits for the scan; else the card is NULL. */
    struct core_card *card;
    uint64_t reading_stamp;
    struct reading reading;
};

static struct scan_job *scan_job_of(struct background_job *job) {
    return CONTAINER_OF(job, struct scan_job, job);
}

static void want_complete_scan(struct broker_lease *lease) {
    struct core *core = lease->leases->core;

    (void)core_members_are_known(core, &lease->core, core_stamp(core));
    core_touch(core, &lease->core);
}

static void look_for_descendants(struct broker_lease *lease, pid_t pid) {
    lease->scan_also_above_pid = lease->scan_also_above_pid ? SCAN_EVERYTHING : pid;
    lease->scan_gpu_processes = true;
    want_complete_scan(lease);
}

int scans_add_member(struct broker_lease *lease, const struct process_stat *process) {
    if (!core_add_member(lease->leases->core, &lease->core, process->id, process->name))
        return -ENOMEM;
    if (lease->core.card)
        look_for_descendants(lease, process->id.pid);
    return 0;
}

void scans_recover(struct broker_lease *lease) {
    look_for_descendants(lease, SCAN_EVERYTHING);
}

static void begin_scans(struct broker_lease *lease) {
    const struct lease *core_lease = &lease->core;

    lease->scans_begun = true;
    lease->cursor = scan_cursor_now(lease->leases->core->now_usec);

    /* A supervised job has been held back, but any other may have forked while it waited. */
    if (core_lease->job.pid && !core_lease->request.supervised)
        look_for_descendants(lease, core_lease->job.pid);
    else if (core_lease->card->reading.n_processes > 0 &&
             (core_lease->request.has_owner || lease->membership.n_containers > 0)) {
        lease->scan_gpu_processes = true;
        want_complete_scan(lease);
    }
}

static bool is_found(const struct scan_target *target, struct process_id id) {
    for (size_t i = 0; i < target->n_found; i++)
        if (process_id_equal(target->found[i], id))
            return true;
    return false;
}

static void apply_target(struct leases *leases, const struct scan_target *target) {
    struct broker_lease *lease = leases_find_number(leases, target->lease.number);
    struct core *core = leases->core;

    if (!lease || lease->core.state == LEASE_CLOSED)
        return;

    for (const struct process_id *id = target->found; id < target->found + target->n_found; id++)
        if (!core_add_member(core, &lease->core, *id, lease_find_member(&target->lease, *id)->name))
            log_oom();
    for (size_t i = 0; i < target->lease.n_members; i++) {
        const struct member *copy = &target->lease.members[i];
        struct member *member = lease_find_member(&lease->core, copy->id);

        if (!member || copy->exited_stamp)
            continue;
        if (target->kind == SCAN_ROUTINE)
            member->host_bytes = copy->host_bytes;
        if (target->kind == SCAN_NONE && !is_found(target, copy->id))
            continue;

        TEXT_COPY(member->name, copy->name);
        member->uid = copy->uid;
        member->parent_pid = copy->parent_pid;
        core_member_seen(core, member, copy->cpu_ticks, procfs_age_usec(copy->id));
    }
    for (size_t i = 0; i < target->n_exited; i++) {
        struct member *member = lease_find_member(&lease->core, target->exited[i]);
        if (member && !member->exited_stamp)
            core_member_exited(core, &lease->core, member);
    }

    if (target->kind == SCAN_NONE)
        return;
    lease->cursor = target->cursor;
    if (target->kind == SCAN_ROUTINE)
        core_take_routine_scan(core, &lease->core, target->stamp);
    if (lease->connection && process_id_equal(lease->peer, target->peer))
        core_peer_seen(core, &lease->core, target->peer_state);
    if (target->kind == SCAN_COMPLETE)
        core_take_scan(core, &lease->core, target->stamp);
}

static void run_job(struct background_job *job) {
    member_scan_run(&scan_job_of(job)->scan);
}

static void finish_job(struct background_job *base) {
    struct scan_job *job = scan_job_of(base);
    struct leases *leases = job->leases;
    usec_t now = leases->core->now_usec;

    for (size_t i = 0; i < job->scan.n_targets; i++)
        apply_target(leases, &job->scan.targets[i]);

    if (job->card) {
        job->reading.stable &= !job->scan.missed_gpu_process;
        card_monitor_of(job->card)->reading_held = false;
        core_take_reading(leases->core, job->card, job->reading_stamp, &job->reading);
    } else {
        leases->n_scans--;
        leases->scan_rest_usec =
            now + SCAN_REST_FACTOR * MIN(now - job->scan.now_usec, SCAN_PATIENCE_USEC);
    }
}

static void free_job(struct background_job *base) {
    struct scan_job *job = scan_job_of(base);

    member_scan_done(&job->scan);
    reading_done(&job->reading);
    free(job);
}

static const struct background_job_type job_type = {run_job, finish_job, free_job};

static struct scan_job *new_job(struct leases *leases) {
    struct scan_job *job = calloc(1, sizeof(*job));

    if (job) {
        job->leases = leases;
        job->scan = (struct member_scan){leases->socket_path, leases->core->now_usec};
    }
    return job;
}

/* On a busy broker most new processes are its own waiters, which were tested when they asked. */
static void skip_new_waiters(struct member_scan *scan, const struct leases *leases,
                             usec_t since_usec) {
    for (const struct list *link = leases->all.prev; link != &leases->all; link = link->prev) {
        const struct broker_lease *lease = CONTAINER_OF(link, struct broker_lease, link);
        const struct membership *membership = &lease->membership;

        if (lease->core.queued_usec < since_usec)
            return;
        if (lease->core.state != LEASE_WAITING || !lease->asked_from_outside ||
            !lease->connection || !membership->supervisor.pid)
            continue;

        (void)ARRAY_APPEND(scan->skipped, scan->n_skipped, membership->supervisor.pid);
        if (lease_find_live_member(&lease->core))
            (void)ARRAY_APPEND(scan->skipped, scan->n_skipped, lease->core.job.pid);
        for (size_t i = 0; i < membership->n_prior_children; i++)
            (void)ARRAY_APPEND(scan->skipped, scan->n_skipped, membership->prior_children[i].pid);
    }
}

static void add_target(struct member_scan *scan, struct broker_lease *lease) {
    const struct reading *reading = &lease->core.card->reading;

    struct scan_target *target = member_scan_add(scan, &lease->core, &lease->membership);
    if (!target) {
        log_oom();
        return;
    }

    target->kind = lease->core.scan_wanted;
    target->cursor = lease->cursor;
    target->peer = lease->peer;
    target->also_above_pid = TAKE_VALUE(lease->scan_also_above_pid, 0);
    target->stamp = core_begin_scan(lease->leases->core, &lease->core);

    if (lease->scan_gpu_processes ||
        (target->kind == SCAN_COMPLETE && lease->membership.n_containers > 0))
        for (size_t i = 0; i < reading->n_processes; i++)
            (void)ARRAY_APPEND(scan->gpu_processes, scan->n_gpu_processes,
                               reading->processes[i].id);
    lease->scan_gpu_processes = false;
}

/* Whether each process started since `above` has exited again, or is one of the skipped. */
static bool only_skipped_are_new(const struct member_scan *scan, pid_t above, pid_t last_pid) {
    for (pid_t pid = above + 1; pid <= last_pid; pid++) {
        bool skipped = false;

        for (size_t i = 0; i < scan->n_skipped; i++)
            skipped |= scan->skipped[i] == pid;
        if (!skipped && (kill(pid, 0) == 0 || errno != ESRCH))
            return false;
    }
    /* One that has exited meanwhile may have left a child. */
    return last_pid == above || procfs_last_pid() == last_pid;
}

/* When a job has exited and no new process is left that could be its, the scan needs no thread and
 * no walk of /proc. That keeps two wake-ups out of the handoff. */
static bool has_nothing_to_find(const struct broker_lease *lease) {
    _cleanup_(member_scan_done) struct member_scan scan = {0};
    pid_t above = lease->cursor.settled_pid;

    if (lease_find_live_member(&lease->core) || lease->scan_also_above_pid ||
        lease->scan_gpu_processes || lease->membership.n_containers > 0 || above == 0)
        return false;

    pid_t last_pid = procfs_last_pid();
    if (last_pid < above || last_pid - above > QUICK_CHECK_PIDS_MAX)
        return false;

    skip_new_waiters(&scan, lease->leases, lease->core.granted_usec);
    return only_skipped_are_new(&scan, above, last_pid);
}

void scans_sync(struct leases *leases) {
    struct core *core = leases->core;
    bool busy =
        leases->n_scans > 0 && core->now_usec - leases->scan_began_usec < SCAN_PATIENCE_USEC;
    bool resting = core->now_usec < leases->scan_rest_usec;
    usec_t since_usec = USEC_INFINITY;
    struct scan_job *job = NULL;

    LIST_FOREACH(struct lease, core_lease, &core->granted, granted_link) {
        struct broker_lease *lease = broker_lease_of(core_lease);
        enum scan_kind needed = resting && !core_lease->scan_urgent ? SCAN_COMPLETE : SCAN_ROUTINE;

        if (!lease->scans_begun)
            begin_scans(lease);
        if (core_lease->scan_wanted == SCAN_COMPLETE && has_nothing_to_find(lease))
            core_take_scan(core, core_lease, core_begin_scan(core, core_lease));
        if (busy || core_lease->scan_wanted < needed || !(job = job ?: new_job(leases)))
            continue;

        add_target(&job->scan, lease);
        since_usec = MIN(since_usec, core_lease->granted_usec);
    }
    if (!job)
        return;

    skip_new_waiters(&job->scan, leases, since_usec);
    leases->n_scans++;
    leases->scan_began_usec = core->now_usec;
    background_submit(leases->scan_thread, &job->job, &job_type);
}

static bool needs_test(const struct core *core, const struct core_card *card,
                       struct process_id id) {
    for (size_t i = 0; i < card->reading.n_processes; i++)
        if (process_id_equal(card->reading.processes[i].id, id))
            return false;

    LIST_FOREACH(struct lease, lease, &core->granted, granted_link)
        if (!lease_find_member(lease, id))
            return true;
    return false;
}

void scans_take_reading(void *userdata, struct core_card *card, uint64_t stamp,
                        struct reading *reading) {
    struct leases *leases = userdata;
    struct core *core = leases->core;
    struct scan_job *job = NULL;

    for (size_t i = 0; i < reading->n_processes; i++) {
        struct process_id id = reading->processes[i].id;

        if (needs_test(core, card, id) &&
            (!(job = job ?: new_job(leases)) ||
             ARRAY_APPEND(job->scan.gpu_processes, job->scan.n_gpu_processes, id) < 0))
            reading->stable = false;
    }
    if (!job) {
        core_take_reading(core, card, stamp, reading);
        return;
    }

    /* Leases on other cards count too: HIP opens every card, whichever one it is told to use. */
    LIST_FOREACH(struct lease, lease, &core->granted, granted_link)
        if (!member_scan_add(&job->scan, lease, &broker_lease_of(lease)->membership))
            reading->stable = false;

    job->card = card;
    job->reading_stamp = stamp;
    job->reading = TAKE_VALUE(*reading, (struct reading){0});
    card_monitor_of(card)->reading_held = true;
    background_submit(leases->scan_thread, &job->job, &job_type);
}
