/* What users, jobs and the rest of the host do. */
#include "tests/simulation/sharing/world.h"

#define RUNAWAYS_MAX 3

static struct job *any_job(struct world *world, enum phase phase) {
    uint64_t start = roll(world, JOBS_MAX);

    for (size_t i = 0; i < JOBS_MAX; i++) {
        struct job *job = &world->jobs[(start + i) % JOBS_MAX];
        bool empty = job_host_bytes(job) + job->held.vram_bytes == 0;

        if (job->phase == phase && (phase == JOB_NONE ? empty : job->pid != 0))
            return job;
    }
    return NULL;
}

static void choose_terms(struct world *world, struct job *job) {
    struct request *request = &job->lease.request;

    request->uid = (uid_t)(one_in(world, 2) ? 0 : roll(world, N_USERS));
    request->priority = one_in(world, 3) ? PRIORITY_BATCH : PRIORITY_INTERACTIVE;
    request->pinned = one_in(world, 3);
    request->requeues = !request->pinned && one_in(world, 2);
    request->passive = request->requeues && one_in(world, 4);
    request->has_work = request->passive && one_in(world, 2);
    request->min_turn_usec = one_in(world, 3) ? roll(world, USEC_PER_MINUTE) : 0;
    request->wait_usec = 2 * USEC_PER_MINUTE;
    request->share = !one_in(world, 6);
    if (request->share || one_in(world, 2))
        request->host_needs_bytes = (1 + roll(world, one_in(world, 4) ? 30 : 6)) * GIB;
    if (request->share && one_in(world, 2))
        request->needs_bytes = (1 + roll(world, 6)) * GIB;

    uint64_t host_bytes = roll(world, request->host_needs_bytes ?: GIB);
    uint64_t gtt_bytes = one_in(world, 2) ? host_bytes : roll(world, host_bytes + 1);
    job->planned = (struct holding){request->needs_bytes, gtt_bytes, host_bytes - gtt_bytes};
    job->bytes_per_tick = (1 + roll(world, 8)) * MIB;
}

static void submit(struct world *world, struct job *lender) {
    struct job *job = any_job(world, JOB_NONE);
    if (!job)
        return;

    *job = (struct job){JOB_WAITING, .lender = lender, .arrival = ++world->n_arrivals};
    job->pid = (pid_t)job->arrival;
    lease_init(&job->lease);
    job->lease.request.supervised = true;
    job->lease.job.pid = job->pid;
    if (lender) {
        job->lease.request.uid = lender->lease.request.uid;
        job->lease.request.pinned = true;
        (void)core_add_member(&world->core, &lender->lease, job->lease.job, "");
        core_asked_from_inside(&world->core, &job->lease, &(struct enclosure){&lender->lease}, 1);
    } else
        choose_terms(world, job);

    (void)core_add_member(&world->core, &job->lease, job->lease.job, "");
    job->lease.request.name = (char *)"job";
    core_submit(&world->core, &job->lease);
    job->lease.request.name = NULL; /* it was only needed for the id */
}

static void user_submits(struct world *world) {
    submit(world, NULL);
}

static void job_submits(struct world *world) {
    struct job *job = any_job(world, JOB_RUNNING);

    if (job && !job->lender && !job->lease.has_lent && job->lease.request.pinned &&
        job->lease.request.host_needs_bytes == 0)
        submit(world, job);
}

static void user_changes_priority(struct world *world) {
    struct job *job = any_job(world, JOB_WAITING);

    if (job && world->policy.queue == QUEUE_FIFO)
        core_change_priority(&world->core, &job->lease, (enum priority)roll(world, PRIORITY_HOLD));
}

static void server_rests_or_works(struct world *world) {
    struct job *job = any_job(world, JOB_RUNNING);

    if (!job || job->appetite != APPETITE_BOUNDED)
        return;
    job->idle = !job->idle;
    job->idle_usec = world->now_usec;
    core_client_said(&world->core, &job->lease, job->idle ? SAID_IDLE : SAID_BUSY);
}

/* It takes what it has let go of again. */
static void job_shrinks(struct world *world) {
    struct job *job = any_job(world, JOB_RUNNING);

    if (!job || job->appetite != APPETITE_BOUNDED || job->lease.request.host_needs_bytes == 0)
        return;
    uint64_t bytes = roll(world, job->held.vram_bytes + 1);
    job->held.vram_bytes -= bytes;
    job->planned.vram_bytes += bytes;
    if (job->lease.request.needs_bytes == 0) {
        bytes = roll(world, job->held.gtt_bytes + 1);
        job->held.gtt_bytes -= bytes;
        job->planned.gtt_bytes += bytes;
    }
}

static size_t count_runaways(const struct world *world) {
    size_t count = 0;

    FOREACH_JOB(job, world)
        count += job->pid && job->appetite != APPETITE_BOUNDED && job->appetite != APPETITE_SATED;
    return count;
}

/* Whether a job that ran away now would be the only one to blame, and soon over its budget. */
static bool may_run_away(const struct world *world) {
    uint64_t promised_bytes = 0;

    FOREACH_JOB(job, world)
        if (job->phase == JOB_RUNNING)
            promised_bytes += job->lease.request.needs_bytes + job->lease.request.host_needs_bytes;
    return count_runaways(world) == 0 && world->outsider_bytes == world->outsider_goal_bytes &&
           machine_headroom(world) > promised_bytes + 4 * GIB;
}

/* One at 4 GiB a second, or several at 2. */
static void jobs_run_away(struct world *world) {
    size_t count = one_in(world, 2) ? 1 : RUNAWAYS_MAX;
    enum appetite appetite = one_in(world, 3) ? APPETITE_ORDINARY : APPETITE_GTT;

    for (size_t i = 0; i < count && (i > 0 || may_run_away(world)); i++) {
        struct job *job = any_job(world, JOB_RUNNING);
        if (!job || job->lease.drain != DRAIN_NONE)
            return;

        job->appetite = appetite;
        job->spared_bytes = count == 1 && one_in(world, 2) ? GIB : 0;
        job->bytes_per_tick = (count == 1 ? 41 : 20) * MIB;
        job->exit_usec = world->now_usec + 30 * USEC_PER_SEC;
    }
}

/* Now and then it squeezes the host under the guard's floor, through no fault of any job's. */
static void outsider_changes(struct world *world) {
    bool squeezes = one_in(world, 4);

    if (count_runaways(world) > 0)
        return;
    world->outsider_goal_bytes =
        squeezes ? IDLE_RAM_BYTES : roll(world, one_in(world, 2) ? 20 * GIB : GIB);
    world->tally->squeezes += squeezes;
}

void actors_act(struct world *world) {
    static void (*const actions[])(struct world *world) = {
        user_submits,          user_submits,     user_submits,          user_submits,
        job_submits,           job_submits,      server_rests_or_works, server_rests_or_works,
        user_changes_priority, outsider_changes, jobs_run_away,         job_shrinks,
    };

    actions[roll(world, ELEMENTSOF(actions))](world);
}
