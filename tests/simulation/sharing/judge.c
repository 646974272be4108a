/* Holds the core's grants, drains and kills against the world's ledger. */
#include <inttypes.h>

#include "common/text.h"
#include "tests/simulation/sharing/world.h"

#define GUARD_WINDOW_USEC (5 * USEC_PER_SEC)
/* Enough for a reading, a drain, and the return of all the RAM that there is. */
#define START_USEC (10 * USEC_PER_SEC)
/* What can move between two readings is left to either verdict. */
#define MARGIN_BYTES (256 * MIB)

static void fail(struct world *world, const struct job *job, const char *verdict) {
    if (world->verdict)
        return;

    world->verdict = verdict;
    printf("seed %" PRIu64 ", at %.2f s: %s %s\n", world->seed, usec_to_seconds(world->now_usec),
           job->lease.id, verdict);
}

static bool has_passed(const struct world *world, usec_t since_usec, usec_t span_usec) {
    return world->now_usec >= since_usec + span_usec;
}

static bool is_holder(const struct job *job) {
    return job->phase >= JOB_RUNNING && !job->lender;
}

static bool run_together(const struct job *a, const struct job *b) {
    return a->lease.request.share && b->lease.request.share;
}

/* Whether the holder must leave for the waiter. A server that is idle has its patience. */
static bool must_yield(const struct world *world, const struct job *holder,
                       const struct job *waiter) {
    const struct request *held = &holder->lease.request, *wanted = &waiter->lease.request;
    bool rested =
        holder->idle && (held->priority == PRIORITY_BATCH ||
                         has_passed(world, holder->idle_usec, world->policy.patience_usec));

    if (held->pinned)
        return false;
    if (wanted->passive)
        return rested && (wanted->has_work || !held->requeues);
    if (wanted->priority < held->priority)
        return rested || (holder->went_ahead && held->passive);
    return holder->idle || holder->went_ahead ||
           has_passed(world, holder->granted_usec, held->min_turn_usec);
}

enum absent {
    ABSENT_NONE,
    ABSENT_YIELDING, /* those that have ended, and those that must yield to the waiter */
    ABSENT_UNPINNED,
};

static bool is_absent(const struct world *world, const struct job *holder, const struct job *waiter,
                      enum absent absent) {
    if (absent == ABSENT_NONE)
        return false;
    return holder->phase == JOB_ENDED || must_yield(world, holder, waiter) ||
           (absent == ABSENT_UNPINNED && !holder->lease.request.pinned);
}

/* The host RAM that would be left over the floor if the waiter and its neighbours took all that
 * they have been promised. GTT beyond a host budget may or may not be spilled VRAM, so there is a
 * figure `at_most`, and one at least. */
static int64_t spare_bytes(const struct world *world, const struct job *waiter, enum absent absent,
                           bool at_most) {
    uint64_t ram = machine_headroom(world), vram = machine_free_vram(world);
    uint64_t host_promised = waiter->lease.request.host_needs_bytes,
             vram_promised = waiter->lease.request.needs_bytes;

    FOREACH_JOB(job, world) {
        const struct request *request = &job->lease.request;
        uint64_t spilled = MIN(saturating_sub(job_host_bytes(job), request->host_needs_bytes),
                               job->held.gtt_bytes);

        if (job == waiter || !is_holder(job))
            continue;
        if (is_absent(world, job, waiter, absent)) {
            ram += job_host_bytes(job);
            vram += job->held.vram_bytes;
        } else if (job->phase == JOB_RUNNING && job->pid && run_together(job, waiter)) {
            host_promised += saturating_sub(request->host_needs_bytes, job_host_bytes(job));
            vram_promised += saturating_sub(request->needs_bytes,
                                            job->held.vram_bytes + (at_most ? spilled : 0));
        }
    }
    return (int64_t)ram - (int64_t)(world->policy.headroom_bytes + host_promised +
                                    saturating_sub(vram_promised, vram));
}

static int class_of(const struct job *job) {
    return (int)job->lease.request.priority - (job->lease.request.passive ? PRIORITY_HOLD + 1 : 0);
}

static usec_t use_with_running(const struct world *world, uid_t uid) {
    usec_t usec = world->used_usec[uid];

    FOREACH_JOB(job, world)
        if (job->phase == JOB_RUNNING && job->lease.request.uid == uid)
            usec += world->now_usec - job->granted_usec;
    return usec;
}

/* A tenth is left for the use that the core has forgotten. */
static bool comes_before(const struct world *world, const struct job *a, const struct job *b) {
    uid_t first = a->lease.request.uid, second = b->lease.request.uid;

    if (class_of(a) != class_of(b))
        return class_of(a) > class_of(b);
    if (world->policy.queue == QUEUE_FIFO || first == second)
        return a->arrival < b->arrival;
    return use_with_running(world, first) < world->used_usec[second] / 10 * 9;
}

static const struct job *first_waiter(const struct world *world) {
    LIST_FOREACH(struct lease, lease, &world->core.queue, queue_link)
    if (!job_of(lease)->lender)
        return job_of(lease);
    return NULL;
}

static void check_order(struct world *world, struct job *job) {
    const struct job *first = first_waiter(world);
    bool overtook = false;

    FOREACH_JOB(other, world)
        overtook |= other != job && other->phase == JOB_WAITING && !other->lender &&
                    comes_before(world, other, job);

    job->went_ahead = world->policy.queue == QUEUE_FIFO ? overtook : job->lease.went_ahead;
    if (overtook && (job->lease.request.pinned || !job->lease.went_ahead))
        fail(world, job, "overtook a waiter, and need not yield to it");
    if (job->went_ahead &&
        spare_bytes(world, first, ABSENT_UNPINNED, false) > (int64_t)MARGIN_BYTES)
        fail(world, job, "overtook a waiter that drains could have let in");
    world->tally->went_ahead += job->went_ahead;
}

static void judge_grant(struct world *world, struct job *job) {
    bool has_neighbour = false;

    FOREACH_JOB(other, world)
        if (is_holder(other) && !job->lender) {
            has_neighbour = true;
            if (!run_together(job, other))
                fail(world, job, "overlaps an exclusive lease");
        }
    if (!job->lender) {
        if (spare_bytes(world, job, ABSENT_NONE, true) < 0)
            fail(world, job, "was promised memory that is not there");
        check_order(world, job);
    }

    job->phase = JOB_RUNNING;
    job->granted_usec = world->now_usec;
    job->exit_usec = world->now_usec + roll(world, 40 * USEC_PER_SEC);
    world->tally->grants++;
    world->tally->shared += has_neighbour;
}

static void judge_drain(struct world *world, struct job *job) {
    const struct request *request = &job->lease.request;
    bool claimed = false;

    FOREACH_JOB(waiter, world)
        claimed |= waiter->phase == JOB_WAITING && must_yield(world, job, waiter);
    if (job->lease.drain == DRAIN_YIELD && !claimed)
        fail(world, job, "was drained for a waiter that had no claim");
    if (job->lease.drain == DRAIN_EVICT && !(job->idle && request->requeues))
        fail(world, job, "was drained for RAM, though it is busy or will not come back");

    job->exit_usec = MIN(job->exit_usec, world->now_usec + roll(world, USEC_PER_SEC));
    world->tally->drains++;
}

static bool is_within_budget(const struct world *world, const struct job *job) {
    uint64_t budget_bytes = job->lease.request.host_needs_bytes;

    return budget_bytes > 0 &&
           (job->appetite == APPETITE_BOUNDED ||
            job_host_bytes(job) <= budget_bytes + world->policy.tolerance_bytes);
}

/* No job with a bound grows half as fast as the outsider does. */
static bool outsider_took_more(const struct world *world, const struct job *job) {
    return job->appetite == APPETITE_BOUNDED && job->outsider_took_bytes > 2 * GIB &&
           !has_passed(world, world->outsider_grew_usec, TICK_USEC);
}

static void judge_kill(struct world *world, struct job *job) {
    usec_t grew_usec = world->has_swap ? job->gtt_grew_usec : job->grew_usec;

    if (machine_headroom(world) >= world->policy.guard_bytes)
        fail(world, job, "was killed while the host had RAM");
    if (is_within_budget(world, job))
        fail(world, job, "was killed within its budget");
    if (!grew_usec || has_passed(world, grew_usec, GUARD_WINDOW_USEC))
        fail(world, job, "was killed though it held still, or swap could have taken its growth");
    if (outsider_took_more(world, job))
        fail(world, job, "was killed for what an outsider took");
    FOREACH_JOB(other, world)
        if (other->killed && other->phase != JOB_NONE && other->held.gtt_bytes > GIB)
            fail(world, job, "was killed while the last victim's memory was coming back");

    job->killed = true;
    world->tally->kills++;
}

/* What is charged to another ended lease still blocks the card, whoever left it. */
static void judge_free(struct world *world, const struct job *job) {
    const uint64_t held[N_POOLS] = {job->held.vram_bytes, job->held.gtt_bytes};

    for (int pool = 0; pool < N_POOLS; pool++) {
        uint64_t excused_bytes = world->policy.tolerance_bytes + job->accepted_bytes[pool];

        FOREACH_JOB(other, world) {
            if (other != job && other->phase == JOB_ENDED)
                excused_bytes += lease_residual(&other->lease, pool);
            if (other != job && other->phase >= JOB_RUNNING)
                other->accepted_bytes[pool] += held[pool];
        }
        if (held[pool] > excused_bytes)
            fail(world, job, "was freed before its memory was back");
    }
}

static void note_close(struct world *world, struct job *job) {
    if (job->phase == JOB_ENDED)
        judge_free(world, job);
    job->phase = JOB_NONE;
    FOREACH_JOB(other, world)
        if (other->lender == job)
            other->lender = NULL;
}

void judge_event(struct world *world, const struct event *event) {
    if (world->verbose)
        printf("%10.2f  %-18s %-8s %s\n", usec_to_seconds(world->now_usec), event->kind,
               event->lease ? event->lease->id : "", event->detail ?: "");
    if (!event->lease)
        return;

    struct job *job = job_of(event->lease);
    if (streq(event->kind, "lease.granted"))
        judge_grant(world, job);
    else if (streq(event->kind, "lease.draining"))
        judge_drain(world, job);
    else if (streq(event->kind, "guard.killed"))
        judge_kill(world, job);
    else if (streq(event->kind, "lease.stuck"))
        fail(world, job, "is stuck, though nothing was lost");
    else if (streq(event->kind, "lease.released")) {
        job->phase = JOB_ENDED;
        if (!job->lender)
            world->used_usec[job->lease.request.uid] += world->now_usec - job->granted_usec;
    } else if (job->lease.state == LEASE_CLOSED)
        note_close(world, job);
}

static bool could_start(const struct world *world, const struct job *waiter) {
    FOREACH_JOB(job, world)
        if (is_holder(job) && !run_together(job, waiter) &&
            !is_absent(world, job, waiter, ABSENT_YIELDING))
            return false;
    return spare_bytes(world, waiter, ABSENT_YIELDING, false) > (int64_t)MARGIN_BYTES;
}

/* The first waiter is owed the card once only leases that must yield are in its way. While it lacks
 * memory that no drain would free, so is the next one that yields. */
static bool is_owed_card(const struct world *world, const struct job *job) {
    const struct job *first = first_waiter(world);

    if (job == first)
        return could_start(world, job);
    if (job->lease.request.pinned || first->lease.request.passive ||
        spare_bytes(world, first, ABSENT_UNPINNED, true) > -(int64_t)MARGIN_BYTES)
        return false;

    LIST_FOREACH(struct lease, lease, &world->core.queue, queue_link)
    if (lease != &first->lease && !lease->request.pinned)
        return lease == &job->lease && could_start(world, job) &&
               (first->lease.request.pinned ||
                first->lease.request.host_needs_bytes != lease->request.host_needs_bytes);
    return false;
}

void judge_turn(struct world *world) {
    bool low = machine_headroom(world) < world->policy.headroom_bytes;

    world->low_usec = low ? world->low_usec ?: world->now_usec : 0;
    FOREACH_JOB(job, world) {
        bool owed = job->phase == JOB_WAITING && !job->lender && is_owed_card(world, job);
        bool counts = job->appetite == APPETITE_GTT ||
                      (job->appetite == APPETITE_ORDINARY && !world->has_swap);

        job->startable_usec = owed ? job->startable_usec ?: world->now_usec : 0;
        if (owed && has_passed(world, job->startable_usec, START_USEC))
            fail(world, job, "is being starved");
        if (job->pid && counts && machine_headroom(world) == 0)
            fail(world, job, "ran the host out of RAM");
        if (low && has_passed(world, world->low_usec, USEC_PER_SEC) && job->idle &&
            job->lease.request.requeues && job->lease.state == LEASE_ACTIVE)
            fail(world, job, "stayed idle on a host under its floor");
    }
}
