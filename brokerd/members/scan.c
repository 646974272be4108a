#include "brokerd/members/scan.h"

#include <limits.h>

#include "brokerd/procfs.h"
#include "common/array.h"
#include "common/text.h"
#include "probe/sys/process.h"
#include "probe/sys/sysroot.h"

/* A process may be looked at between its fork and the exec that gives it BERTH_LEASE, so each is
 * looked at again after this long. */
#define SECOND_LOOK_USEC USEC_PER_SEC
/* A daemon forks twice. More rounds would only chase whatever else the host is starting. */
#define ROUNDS_MAX 3
#define SMALL_PROCESS_BYTES MIB

struct scan_cursor scan_cursor_now(usec_t now_usec) {
    pid_t pid = procfs_last_pid();

    return (struct scan_cursor){pid, pid, pid, now_usec};
}

void member_scan_done(struct member_scan *scan) {
    for (struct scan_target *t = scan->targets; t < scan->targets + scan->n_targets; t++) {
        free(t->lease.members);
        membership_done(&t->membership);
        free(t->found);
        free(t->exited);
    }
    free(scan->targets);
    free(scan->gpu_processes);
    free(scan->skipped);
}

struct scan_target *member_scan_add(struct member_scan *scan, const struct lease *lease,
                                    const struct membership *membership) {
    if (ARRAY_GROW(scan->targets, scan->n_targets) < 0)
        return NULL;

    struct scan_target *target = &scan->targets[scan->n_targets++];
    *target = (struct scan_target){
        .lease = {.number = lease->number,
                  .state = lease->state,
                  .job = lease->job,
                  .drain = lease->drain},
    };
    TEXT_COPY(target->lease.id, lease->id);
    target->lease.request.uid = lease->request.uid;
    if (membership_copy(membership, &target->membership) < 0)
        return NULL;

    uint64_t oldest_ticks = membership->since_ticks;
    for (size_t i = 0; i < lease->n_members; i++) {
        oldest_ticks = MIN(oldest_ticks, lease->members[i].id.start_ticks);
        if (ARRAY_APPEND(target->lease.members, target->lease.n_members, lease->members[i]) < 0)
            return NULL;
    }
    target->membership.oldest_ticks = oldest_ticks;
    return target;
}

/* A page that forks have in common must count once. Small processes are not worth the page walk. */
static uint64_t measure_host_bytes(const struct scan_target *target, pid_t pid) {
    uint64_t resident_bytes = process_host_bytes(pid);

    if (target->lease.n_members == 1 || resident_bytes < SMALL_PROCESS_BYTES)
        return resident_bytes;
    uint64_t proportional_bytes = procfs_proportional_bytes(pid);
    return MIN(resident_bytes, proportional_bytes);
}

static void note_stat(struct member *member, const struct process_stat *stat) {
    TEXT_COPY(member->name, stat->name);
    member->parent_pid = stat->parent;
    member->cpu_ticks = stat->cpu_ticks;
}

static void check_member(struct scan_target *target, struct member *member) {
    struct procfs_identity identity;
    struct process_stat stat;

    if (member->exited_stamp || member->worker)
        return;
    if (process_stat_read(member->id.pid, &stat) < 0 || stat.exited ||
        !process_id_equal(stat.id, member->id)) {
        member->exited_stamp = 1;
        (void)ARRAY_APPEND(target->exited, target->n_exited, member->id);
        return;
    }

    note_stat(member, &stat);
    if (target->kind == SCAN_COMPLETE && procfs_identity(member->id.pid, &identity) >= 0)
        member->uid = identity.uid;
}

static enum peer_state check_peer(const struct scan_target *target) {
    struct process_stat stat;

    if (!target->peer.pid)
        return PEER_RUNNING;
    if (process_stat_read(target->peer.pid, &stat) < 0 || stat.exited ||
        !process_id_equal(stat.id, target->peer))
        return PEER_EXITED;
    return stat.stopped || (target->lease.drain != DRAIN_NONE && procfs_is_frozen(stat.id.pid))
               ? PEER_STOPPED
               : PEER_RUNNING;
}

static void test_process(struct scan_target *target, struct process_facts *facts, bool on_gpu) {
    if (lease_find_member(&target->lease, facts->stat.id) ||
        !membership_includes(&target->membership, &target->lease, facts, on_gpu))
        return;

    struct member *member = lease_insert_member(&target->lease, facts->stat.id);
    if (!member || ARRAY_APPEND(target->found, target->n_found, member->id) < 0) {
        log_oom();
        return;
    }
    note_stat(member, &facts->stat);
    member->uid = process_facts_uid(facts);
}

/* How many PIDs ago this one was given out. It holds across the point where the numbers wrap. */
static unsigned age_of(pid_t pid, pid_t last_pid) {
    return pid == SCAN_EVERYTHING || last_pid == 0 ? UINT_MAX : (unsigned)last_pid - (unsigned)pid;
}

static bool is_in_range(const struct scan_target *target, pid_t pid, pid_t last_pid) {
    unsigned range = age_of(target->above_pid, last_pid);

    return target->kind != SCAN_NONE && (range == UINT_MAX || age_of(pid, last_pid) < range);
}

static int compare_pids(const void *a, const void *b) {
    return *(const pid_t *)a - *(const pid_t *)b;
}

static void list_new_pids(const struct member_scan *scan, pid_t last_pid, pid_t **pids,
                          size_t *n_pids) {
    pid_t above = last_pid;

    for (const struct scan_target *t = scan->targets; t < scan->targets + scan->n_targets; t++)
        if (t->kind != SCAN_NONE && age_of(t->above_pid, last_pid) >= age_of(above, last_pid))
            above = last_pid == 0 ? SCAN_EVERYTHING : t->above_pid;

    if (above == SCAN_EVERYTHING)
        (void)procfs_list(0, INT_MAX, pids, n_pids);
    else if (above < last_pid)
        (void)procfs_list(above, last_pid, pids, n_pids);
    else if (above > last_pid) { /* the numbers have wrapped */
        (void)procfs_list(above, INT_MAX, pids, n_pids);
        (void)procfs_list(0, last_pid, pids, n_pids);
    }
}

static void test_new_processes(struct member_scan *scan, pid_t last_pid) {
    _cleanup_free_ pid_t *pids = NULL;
    size_t n_pids = 0;

    list_new_pids(scan, last_pid, &pids, &n_pids);
    for (size_t i = 0; i < n_pids; i++) {
        if (scan->n_skipped > 0 &&
            bsearch(&pids[i], scan->skipped, scan->n_skipped, sizeof(pid_t), compare_pids))
            continue;

        _cleanup_(process_facts_done) struct process_facts facts;
        if (process_facts_init(&facts, pids[i], scan->socket_path) < 0)
            continue;
        for (struct scan_target *t = scan->targets; t < scan->targets + scan->n_targets; t++)
            if (is_in_range(t, pids[i], last_pid))
                test_process(t, &facts, false);
    }
}

static void test_gpu_process(struct member_scan *scan, struct process_id id) {
    _cleanup_(process_facts_done) struct process_facts facts;

    if (process_facts_init(&facts, id.pid, scan->socket_path) < 0 ||
        !process_id_equal(facts.stat.id, id)) {
        scan->missed_gpu_process = true;
        return;
    }

    facts.may_hang = true;
    for (struct scan_target *t = scan->targets; t < scan->targets + scan->n_targets; t++)
        test_process(t, &facts, true);
}

/* Checks the known members, and works out which PIDs are new. */
static void begin_target(struct scan_target *target, pid_t last_pid, usec_t now_usec) {
    struct scan_cursor *cursor = &target->cursor;
    bool second_look = now_usec - cursor->recent_usec >= SECOND_LOOK_USEC;

    for (size_t i = 0; i < target->lease.n_members; i++)
        check_member(target, &target->lease.members[i]);
    target->peer_state = check_peer(target);

    target->above_pid =
        second_look || target->kind == SCAN_COMPLETE ? cursor->settled_pid : cursor->last_pid;
    if (target->also_above_pid &&
        age_of(target->also_above_pid, last_pid) > age_of(target->above_pid, last_pid))
        target->above_pid = target->also_above_pid;

    if (second_look) {
        cursor->settled_pid = cursor->recent_pid;
        cursor->recent_pid = last_pid;
        cursor->recent_usec = now_usec;
    }
}

/* A process that exits during a round may leave a child that the listing has missed. So a complete
 * scan goes round again until no new PID has been given out. */
void member_scan_run(struct member_scan *scan) {
    struct scan_target *end = scan->targets + scan->n_targets;
    pid_t last_pid = procfs_last_pid();
    enum scan_kind kind = SCAN_NONE;

    sort_numbers(scan->skipped, scan->n_skipped);
    for (struct scan_target *t = scan->targets; t < end; t++)
        if (t->kind != SCAN_NONE) {
            begin_target(t, last_pid, scan->now_usec);
            kind = MAX(kind, t->kind);
        }

    for (int round = 0; kind != SCAN_NONE && round < ROUNDS_MAX; round++) {
        pid_t tested_pid = last_pid;

        test_new_processes(scan, tested_pid);

        for (struct scan_target *t = scan->targets; t < end; t++) {
            t->cursor.last_pid = tested_pid;
            t->above_pid = tested_pid;
        }
        last_pid = procfs_last_pid();
        if (kind != SCAN_COMPLETE || last_pid == tested_pid)
            break;
    }

    for (size_t i = 0; i < scan->n_gpu_processes; i++)
        test_gpu_process(scan, scan->gpu_processes[i]);

    /* This is slow, so a scan that a decision waits for leaves it out. */
    for (struct scan_target *t = scan->targets; t < end && kind == SCAN_ROUTINE; t++)
        for (struct member *m = t->lease.members; m < t->lease.members + t->lease.n_members; m++)
            if (!m->exited_stamp)
                m->host_bytes = measure_host_bytes(t, m->id.pid);
}
