/* What clients and administrators do: ask, leave, come back, obey, stop and reclaim. */
#include "common/text.h"
#include "tests/simulation/simulation.h"

/* Its weights are GTT on an APU and VRAM elsewhere, and either may be too much for a card. */
static void choose_model(struct sim *sim, struct request *request) {
    uint64_t gtt_bytes = roll(sim, 60) * GIB, vram_bytes = roll(sim, 60) * GIB;

    request->needs_bytes = 0;
    request->host_needs_bytes = gtt_bytes + GIB;
    request->estimates[CARD_KIND_APU] = (struct card_estimate){0, gtt_bytes + GIB, {0, gtt_bytes}};
    request->estimates[CARD_KIND_AMD] = (struct card_estimate){0, GIB, {vram_bytes, 0}};
}

static void choose_terms(struct sim *sim, struct request *request) {
    request->priority = (enum priority)roll(sim, PRIORITY_HOLD + 1);
    request->pinned = one_in(sim, 2);
    request->passive = one_in(sim, 10);
    request->needs_bytes = one_in(sim, 3) ? (1 + roll(sim, 24)) * GIB : 0;
    request->host_needs_bytes = one_in(sim, 5) ? roll(sim, 16) * GIB : 0;
    request->min_turn_usec = one_in(sim, 5) ? roll(sim, 5 * USEC_PER_SEC) : 0;
    request->supervised = one_in(sim, 3);
    request->has_owner = !request->supervised && one_in(sim, 5);
    request->from_wrapper = one_in(sim, 2);
    request->owner_is_interactive = request->has_owner && one_in(sim, 3);
    request->states_deadline = one_in(sim, 2);
    request->grace_usec = roll(sim, 4 * USEC_PER_SEC);
    request->drain_max_usec = roll(sim, 2 * USEC_PER_SEC);
    if (one_in(sim, 3))
        request->wait_usec = roll(sim, 20 * USEC_PER_SEC);
    if (one_in(sim, 8))
        request->ttl_usec = roll(sim, 5 * USEC_PER_SEC);
    if (one_in(sim, 8))
        request->max_time_usec = roll(sim, 5 * USEC_PER_SEC);
    if (one_in(sim, 2))
        request->park_ttl_usec = roll(sim, 2 * USEC_PER_SEC);
    if (one_in(sim, 2))
        TEXT_COPY(request->address, sim->cards[any_card(sim)].core_card.info.address);
    if (one_in(sim, 10))
        choose_model(sim, request);
}

/* The request comes from a process that is a member of the lender, or else only its owner. */
static void ask_from_inside(struct sim *sim, struct job *job, struct job *lender) {
    struct enclosure enclosures[2];
    size_t count = 0;
    bool is_owner = one_in(sim, 4), same_holder = one_in(sim, 5);
    struct job *outer =
        lender->parent && lender->parent->phase == JOB_RUNNING ? lender->parent : NULL;

    if (outer)
        enclosures[count++] = (struct enclosure){&outer->lease};
    enclosures[count++] = (struct enclosure){&lender->lease, is_owner, same_holder};
    core_asked_from_inside(&sim->core, &job->lease, enclosures, count);

    const char *address = job->lease.request.address;
    job->parent = (!is_owner || job->lease.request.from_wrapper) && !same_holder ? lender : outer;
    if (!isempty(address) && !streq(address, sim->cards[lender->card].core_card.info.address))
        job->parent = NULL;
    if (job->lease.parent != (job->parent ? &job->parent->lease : NULL))
        judge_fail(sim, job, "borrows from the wrong lease");
}

void client_submits(struct sim *sim) {
    struct job *job = any_job(sim, JOB_NONE), *lender = any_job(sim, JOB_RUNNING);
    if (!job)
        return;

    *job = (struct job){.phase = JOB_WAITING,
                        .asked_step = sim->step,
                        .client = CLIENT_PRESENT,
                        .deaf = one_in(sim, 8)};
    lease_init(&job->lease);
    choose_terms(sim, &job->lease.request);
    if (lender && one_in(sim, 8))
        ask_from_inside(sim, job, lender);

    /* A supervised job exists, held back, from the request on. */
    struct process *process = job->lease.request.supervised ? machine_spawn(sim, -1, job) : NULL;
    job->lease.request.supervised = process != NULL;
    if (process) {
        job->lease.job.pid = process->pid;
        (void)core_add_member(&sim->core, &job->lease, job->lease.job, "");
    }

    job->lease.request.name = (char *)"job";
    core_submit(&sim->core, &job->lease);
    job->lease.request.name = NULL; /* it was only needed for the id */
    sim->tally->requests++;
}

static struct job *any_open_job(struct sim *sim) {
    return any_job(sim, (enum phase)(JOB_WAITING + roll(sim, JOB_ENDED)));
}

void client_set(struct sim *sim, struct job *job, enum client_state state) {
    if (state == CLIENT_PRESENT)
        sim->returned_usec = sim->core.now_usec;
    job->client = state;
    job->client_usec = sim->core.now_usec;
    core_client_changed(&sim->core, &job->lease, state);
}

void client_leaves(struct sim *sim) {
    struct job *job = any_open_job(sim);

    if (job && job->client == CLIENT_PRESENT)
        client_set(sim, job, CLIENT_GONE);
}

void client_is_suspended(struct sim *sim) {
    struct job *job = any_open_job(sim);

    if (job)
        job->suspended = job->deaf = true;
}

void clients_return(struct sim *sim) {
    FOREACH(job, sim->jobs)
        if (job->phase != JOB_NONE && job->client == CLIENT_EXPECTED && !job->deaf)
            client_set(sim, job, CLIENT_PRESENT);
}

void client_finishes(struct sim *sim, struct job *job) {
    /* Usually the job exits first. Sometimes the lease is released under it. */
    if (!one_in(sim, 5))
        machine_kill_all(sim, job);

    if (job->lease.request.has_owner && one_in(sim, 2)) {
        job->owner_exited = true;
        core_owner_exited(&sim->core, &job->lease);
    } else if (!job->lease.request.supervised || one_in(sim, 4)) {
        job->released = true;
        core_client_said(&sim->core, &job->lease, SAID_RELEASE);
    }
}

void client_finishes_any(struct sim *sim) {
    struct job *job = any_job(sim, one_in(sim, 8)    ? JOB_PARKED
                                   : one_in(sim, 12) ? JOB_WAITING
                                                     : JOB_RUNNING);

    if (job)
        client_finishes(sim, job);
}

/* Now and then an engine claims to have parked, and has moved nothing. */
static bool park(struct sim *sim, struct job *job) {
    bool honest = !one_in(sim, 4);
    struct error error;

    if (job->lease.park != PARK_NONE)
        return true;
    if (core_allow_park(&sim->core, &job->lease, &error) < 0)
        return false;

    judge_park_allowed(sim, job);
    FOREACH(process, sim->processes)
        if (honest && process->pid && process->job == job && !process->unreadable)
            machine_free(sim, process, POOL_VRAM, process->bytes[POOL_VRAM] * 7 / 8);
    core_claim_parked(&sim->core, &job->lease);
    return true;
}

void clients_obey(struct sim *sim) {
    FOREACH(job, sim->jobs) {
        if (job->client != CLIENT_PRESENT || job->deaf)
            continue;

        if (job->phase == JOB_PARKED && job->lease.drain == DRAIN_NONE)
            (void)core_resume(&sim->core, &job->lease, true);
        else if (job_holds_card(job) && job->phase != JOB_ENDED && job->lease.drain != DRAIN_NONE &&
                 !park(sim, job))
            client_finishes(sim, job);
    }
}

void client_goes_idle(struct sim *sim) {
    struct job *job = any_job(sim, JOB_RUNNING);

    if (job)
        core_client_said(&sim->core, &job->lease, job->lease.idle ? SAID_BUSY : SAID_IDLE);
}

void admin_stops(struct sim *sim) {
    struct job *job = any_job(sim, one_in(sim, 3) ? JOB_WAITING : JOB_RUNNING);

    if (job) {
        job->stopped = true;
        core_stop(&sim->core, &job->lease);
    }
}

void admin_reclaims(struct sim *sim) {
    struct job *job = any_job(sim, JOB_ENDED);

    if (job && !job->reclaimed) {
        job->reclaimed = true;
        core_reclaim(&sim->core, &job->lease, 0, DEFAULT_GRACE_USEC);
    }
}

/* Whether it is up to the broker to end the job's processes. */
static bool is_left_to_the_broker(const struct job *job) {
    const struct lease *lease = &job->lease;

    if (job->phase == JOB_ENDED || lease->drain == DRAIN_NONE ||
        lease->request.owner_is_interactive)
        return false;
    return job->client != CLIENT_PRESENT || job->suspended ||
           (job->deaf && (lease->request.states_deadline || lease->drain >= DRAIN_MAX_TIME));
}

/* Does the least after which the broker must end the lease by itself. */
void client_winds_down(struct sim *sim, struct job *job) {
    const struct request *request = &job->lease.request;

    if (is_left_to_the_broker(job))
        return;

    machine_kill_all(sim, job);
    if (request->has_owner && !job->owner_exited) {
        job->owner_exited = true;
        core_owner_exited(&sim->core, &job->lease);
    } else if (job->client == CLIENT_PRESENT && !request->supervised && !job->released)
        client_set(sim, job, CLIENT_GONE);
}
