/* Holds the core's drains, signals and endings against what really happened to each job. */
#include <signal.h>

#include "tests/simulation/simulation.h"

#define WAITER_RETURN_USEC (5 * USEC_PER_SEC)
#define HOLDER_RETURN_USEC (10 * USEC_PER_SEC)
#define UNSTATED_DEADLINE_USEC (5 * USEC_PER_MINUTE)
#define BUSY_USEC (10 * USEC_PER_SEC)
#define PARKED_VRAM_MAX (2 * GIB)

static bool has_passed(const struct sim *sim, usec_t since_usec, usec_t span_usec) {
    return saturating_add(since_usec, span_usec) <= sim->core.now_usec;
}

static bool is_gone(const struct sim *sim, const struct job *job) {
    usec_t patience_usec = job->phase == JOB_WAITING ? WAITER_RETURN_USEC : HOLDER_RETURN_USEC;

    return job->client == CLIENT_GONE ||
           (job->client == CLIENT_EXPECTED &&
            has_passed(sim, MAX(job->client_usec, sim->returned_usec), patience_usec));
}

static bool has_process(const struct sim *sim, const struct job *job, bool with_memory) {
    FOREACH(process, sim->processes)
        if (process->pid && process->job == job &&
            (!with_memory || process->bytes[POOL_VRAM] + process->bytes[POOL_GTT] > 0))
            return true;
    return false;
}

static usec_t grace_of(const struct lease *lease) {
    return lease->request.states_deadline ? lease->request.grace_usec : DEFAULT_GRACE_USEC;
}

static bool may_step_in(const struct sim *sim, const struct job *job) {
    const struct lease *lease = &job->lease;

    if (lease->drain == DRAIN_NONE)
        return false;
    if (is_gone(sim, job) || job->suspended)
        return true;
    if (lease->request.states_deadline)
        return has_passed(sim, job->drained_usec,
                          lease->request.grace_usec + lease->request.drain_max_usec);
    return lease->drain >= DRAIN_MAX_TIME &&
           has_passed(sim, job->drained_usec, UNSTATED_DEADLINE_USEC);
}

static bool has_busy_process(const struct sim *sim, const struct job *job) {
    FOREACH(process, sim->processes)
        if (process->pid && process->job == job && process->busy_usec &&
            !has_passed(sim, process->busy_usec, BUSY_USEC))
            return true;
    return false;
}

void judge_end(struct sim *sim, const struct job *job) {
    const struct lease *lease = &job->lease;
    bool expired = job->owner_exited || job->was_due || may_step_in(sim, job) ||
                   has_passed(sim, lease->granted_usec, lease->request.ttl_usec);
    bool lives_by_members =
        !lease_is_durable(lease) &&
        (lease->request.supervised || is_gone(sim, job) || job->client == CLIENT_EXPECTED);

    if (job->released || (!lease->grant_sent && (job->stopped || is_gone(sim, job))))
        return;
    bool spares = lease->request.owner_is_interactive;
    if (has_process(sim, job, true) || (!spares && has_busy_process(sim, job)))
        judge_fail(sim, job, "ended while a member was at work");
    else if (!spares && lease->stepped_in && has_process(sim, job, false))
        judge_fail(sim, job, "was stopped, and left a member running");
    else if (!expired && (!lives_by_members || has_process(sim, job, false)))
        judge_fail(sim, job, "ended for no cause");
}

void judge_cancellation(struct sim *sim, const struct job *job) {
    if (!job->released && !job->stopped && !job->owner_exited && !is_gone(sim, job) &&
        !(job->lease.request.supervised && !has_process(sim, job, false)))
        judge_fail(sim, job, "lost its place for no cause");
}

static bool has_claimant(const struct sim *sim, const struct job *holder) {
    const struct lease *lease = &holder->lease;

    FOREACH(job, sim->jobs) {
        const struct request *wanted = &job->lease.request;
        bool outranks = wanted->priority >= lease->request.priority;
        bool turn_is_over = has_passed(sim, lease->turn_began_usec, lease->request.min_turn_usec);
        bool is_due =
            lease->went_ahead ? outranks || lease->request.passive : outranks && turn_is_over;

        if (job->phase != JOB_NONE && lease_is_queued(&job->lease) &&
            job->client == CLIENT_PRESENT && (lease->idle || (is_due && !wanted->passive)))
            return true;
    }
    return false;
}

void judge_drain(struct sim *sim, struct job *job) {
    const struct lease *lease = &job->lease;

    job->drained_usec = sim->core.now_usec;
    job->first_drained_usec = job->first_drained_usec ?: job->drained_usec;
    if (lease->drain == DRAIN_YIELD && lease->request.pinned)
        judge_fail(sim, job, "is pinned, and was drained for a waiter");
    if (lease->drain == DRAIN_YIELD && (!has_claimant(sim, job) || job->client != CLIENT_PRESENT))
        judge_fail(sim, job, "was drained for a waiter that had no claim");
    if (lease->drain == DRAIN_MAX_TIME &&
        !has_passed(sim, lease->turn_began_usec, lease->request.max_time_usec))
        judge_fail(sim, job, "was drained before its time was up");
}

void judge_park_allowed(struct sim *sim, const struct job *job) {
    bool nested = job->parent;

    FOREACH(other, sim->jobs)
        nested |= other->phase != JOB_NONE && other->parent == job;
    if (nested || sim->cards[job->card].core_card.info.apu || job->lease.drain != DRAIN_YIELD ||
        sim->core.host.headroom_bytes <= sim->policy.headroom_bytes)
        judge_fail(sim, job, "was allowed to park");
}

void judge_parked(struct sim *sim, const struct job *job) {
    uint64_t kept = job->lease.used_bytes[POOL_VRAM];

    if (kept > PARKED_VRAM_MAX || (kept > 0 && kept == job->lease.unparked_bytes))
        judge_fail(sim, job, "counts as parked, and has moved nothing");
}

void judge_signal(struct sim *sim, struct job *job, const struct signal_order *order) {
    FOREACH(process, sim->processes)
        if (process->pid && process->job == job && process->hidden &&
            process->born_stamp < order->stamp)
            judge_fail(sim, job, "was sent a signal that missed a member");

    FOREACH(process, sim->processes) {
        const struct member *member =
            lease_find_member(&job->lease, (struct process_id){process->pid});
        const struct member *parent = lease_find_member_by_pid(&job->lease, process->parent_pid);

        if (!member || !member->targeted)
            continue;
        if (job->lease.request.owner_is_interactive && !member->has_held)
            judge_fail(sim, job, "had an editor signalled");
        if (order->top_down && parent && member->parent_pid &&
            !job->lease.request.owner_is_interactive &&
            !has_passed(sim, job->due_usec, grace_of(&job->lease) / 2))
            judge_fail(sim, job, "had a child signalled before its parent had gone");
    }

    if (!job->reclaimed && !job->was_due)
        judge_fail(sim, job, "was signalled while its client was at work");
    if (order->number == SIGKILL && !job->reclaimed &&
        !has_passed(sim, job->due_usec, job->suspended || is_gone(sim, job) ? 0 : USEC_PER_SEC / 2))
        judge_fail(sim, job, "was killed with no warning");
    if (order->number == SIGKILL && !job->reclaimed &&
        !has_passed(sim, job->first_drained_usec, grace_of(&job->lease)))
        judge_fail(sim, job, "was killed within its grace");
}

/* What must have been decided by the end of any turn. */
static void check_deadlines(struct sim *sim, const struct job *job) {
    const struct lease *lease = &job->lease;

    if (job->phase == JOB_WAITING && is_gone(sim, job))
        judge_fail(sim, job, "kept its place with no client");
    if (job->phase == JOB_WAITING && (job->owner_exited || job->stopped ||
                                      (lease->request.supervised && !has_process(sim, job, false))))
        judge_fail(sim, job, "kept its place with nothing to run");
    if (job->phase == JOB_RUNNING && lease->request.priority != PRIORITY_HOLD &&
        lease->drain < DRAIN_MAX_TIME &&
        has_passed(sim, lease->turn_began_usec, lease->request.max_time_usec))
        judge_fail(sim, job, "outlived its max-time");
    if (job->phase == JOB_RUNNING && job->stopped && lease->drain != DRAIN_STOP)
        judge_fail(sim, job, "was not drained by stop");
    if (job->phase == JOB_RUNNING && !job->suspended && job->client != CLIENT_EXPECTED &&
        may_step_in(sim, job) && lease->scanned_stamp > lease->drain_stamp && !lease->stepped_in)
        judge_fail(sim, job, "was left to a client that will not drain it");
    if (job->phase == JOB_PARKED && lease->drain == DRAIN_NONE &&
        (sim->core.headroom_low || has_passed(sim, lease->park_usec, lease->request.park_ttl_usec)))
        judge_fail(sim, job, "stayed parked for too long");
}

void judge_turn(struct sim *sim) {
    FOREACH(job, sim->jobs) {
        if (job->phase == JOB_NONE)
            continue;

        if (!job->was_due && may_step_in(sim, job)) {
            job->was_due = true;
            job->due_usec = sim->core.now_usec;
        }
        check_deadlines(sim, job);
    }
}
