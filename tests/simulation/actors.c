/* Everything that happens for no reason: requests, allocations, exits, outsiders, and faults. */
#include "common/text.h"
#include "tests/simulation/simulation.h"

static struct job *any_job(struct sim *sim, enum phase phase) {
    uint64_t start = roll(sim, JOBS_MAX);

    for (size_t i = 0; i < JOBS_MAX; i++)
        if (sim->jobs[(start + i) % JOBS_MAX].phase == phase)
            return &sim->jobs[(start + i) % JOBS_MAX];
    return NULL;
}

/* With no job, an outsider. The compositor, which shares and never leaves, is not offered. */
static struct process *any_process(struct sim *sim, const struct job *job) {
    uint64_t start = roll(sim, PROCESSES_MAX);

    for (size_t i = 0; i < PROCESSES_MAX; i++) {
        struct process *process = &sim->processes[(start + i) % PROCESSES_MAX];
        if (process->pid > sim->n_cards && process->job == job)
            return process;
    }
    return NULL;
}

static int any_card(struct sim *sim) {
    return (int)roll(sim, (uint64_t)sim->n_cards);
}

/* No two are alike, so that a counter never comes back to a value by chance. */
static uint64_t any_size(struct sim *sim) {
    return (one_in(sim, 6) ? MIB : 256 * MIB + roll(sim, 768 * MIB)) + roll(sim, MIB);
}

static void submit(struct sim *sim) {
    struct job *job = any_job(sim, JOB_NONE), *lender = any_job(sim, JOB_RUNNING);
    if (!job)
        return;

    lease_init(&job->lease);
    struct request *request = &job->lease.request;
    request->priority = (enum priority)roll(sim, PRIORITY_HOLD + 1);
    request->pinned = one_in(sim, 2);
    request->passive = one_in(sim, 10);
    request->needs_bytes = one_in(sim, 3) ? (1 + roll(sim, 24)) * GIB : 0;
    request->host_needs_bytes = one_in(sim, 5) ? roll(sim, 16) * GIB : 0;
    request->min_turn_usec = one_in(sim, 5) ? roll(sim, 5 * USEC_PER_SEC) : 0;
    if (one_in(sim, 3))
        request->wait_usec = roll(sim, 20 * USEC_PER_SEC);
    if (one_in(sim, 8))
        request->ttl_usec = roll(sim, 5 * USEC_PER_SEC);
    if (one_in(sim, 8))
        request->max_time_usec = roll(sim, 5 * USEC_PER_SEC);
    if (lender && one_in(sim, 12))
        job->lease.parent = &(job->parent = lender)->lease;
    else if (one_in(sim, 2))
        TEXT_COPY(request->address, sim->cards[any_card(sim)].core_card.info.address);

    job->phase = JOB_WAITING;
    job->asked_step = sim->step;
    request->name = (char *)"job";
    core_submit(&sim->core, &job->lease);
    request->name = NULL; /* it was only needed for the id */
    sim->tally->requests++;
}

static void cancel(struct sim *sim) {
    struct job *job = any_job(sim, JOB_WAITING);

    if (job)
        core_end(&sim->core, &job->lease, "cancelled");
}

static void work(struct sim *sim) {
    struct job *job = any_job(sim, JOB_RUNNING);
    if (!job || job->lease.park != PARK_NONE || job->lease.expired_stamp)
        return;

    struct process *process = any_process(sim, job);
    if ((!process || one_in(sim, 8)) && (process = machine_spawn(sim, job->card, job)))
        for (struct job *owner = job; owner; owner = owner->parent)
            (void)core_add_member(&sim->core, &owner->lease, (struct process_id){process->pid}, "");
    if (!process)
        return;

    enum pool pool = sim->cards[job->card].core_card.info.apu ? roll(sim, N_POOLS) : POOL_VRAM;
    if (one_in(sim, 6))
        process->has_context = !process->unreadable || process->has_context;
    else if (one_in(sim, 4) && !process->unreadable)
        machine_free(sim, process, pool, process->bytes[pool]);
    else
        machine_allocate(sim, process, pool, any_size(sim));
}

static void kill_all(struct sim *sim, const struct job *job) {
    for (struct process *process; (process = any_process(sim, job));)
        machine_kill(sim, process);
}

/* Usually the job exits first. Sometimes the lease is released under it. */
static void finish(struct sim *sim, struct job *job) {
    if (!one_in(sim, 5))
        kill_all(sim, job);
    if (one_in(sim, 8))
        core_expire(&sim->core, &job->lease);
    else
        core_end(&sim->core, &job->lease, "finished");
}

static void finish_any(struct sim *sim) {
    struct job *job = any_job(sim, one_in(sim, 8) ? JOB_PARKED : JOB_RUNNING);

    if (job)
        finish(sim, job);
}

static void exit_late(struct sim *sim) {
    struct job *job = any_job(sim, one_in(sim, 4) ? JOB_RUNNING : JOB_ENDED);
    struct process *process = job ? any_process(sim, job) : NULL;

    if (process)
        machine_kill(sim, process);
}

static bool park(struct sim *sim, struct job *job) {
    struct error error;

    if (job->lease.park != PARK_NONE)
        return true;
    if (core_allow_park(&sim->core, &job->lease, &error) < 0)
        return false;

    FOREACH(process, sim->processes)
        if (process->pid && process->job == job && !process->unreadable)
            machine_free(sim, process, POOL_VRAM, process->bytes[POOL_VRAM] * 7 / 8);
    core_claim_parked(&sim->core, &job->lease);
    return true;
}

static void obey(struct sim *sim) {
    FOREACH(job, sim->jobs)
        if (job->phase == JOB_PARKED && job->lease.drain == DRAIN_NONE)
            (void)core_resume(&sim->core, &job->lease, true);
        else if (job_holds_card(job) && job->phase != JOB_ENDED && job->lease.drain != DRAIN_NONE &&
                 !park(sim, job))
            finish(sim, job);
}

static void go_idle(struct sim *sim) {
    struct job *job = any_job(sim, JOB_RUNNING);

    if (job) {
        job->lease.idle = !job->lease.idle;
        core_touch(&sim->core, NULL);
    }
}

static void turn_unreadable(struct sim *sim) {
    struct job *job = any_job(sim, JOB_RUNNING);
    struct process *process = job ? any_process(sim, job) : NULL;

    /* Of one that was never seen to hold anything, the rule promises nothing. */
    if (!process || !process->seen_holding)
        return;
    if (!process->unreadable)
        memcpy(process->remembered_bytes, process->bytes, sizeof(process->bytes));
    process->unreadable = true;
}

static void outsider_works(struct sim *sim) {
    struct process *process = any_process(sim, NULL);

    if (!process || one_in(sim, 3))
        process = machine_spawn(sim, any_card(sim), NULL);
    if (!process)
        return;
    process->shares |= process->known && one_in(sim, 4);
    machine_allocate(sim, process, roll(sim, N_POOLS), any_size(sim));
}

static void outsider_exits(struct sim *sim) {
    struct process *process = any_process(sim, NULL);

    if (process)
        machine_kill(sim, process);
}

static void resize_windows(struct sim *sim) {
    sim->cards[any_card(sim)].shared_bytes[roll(sim, N_POOLS)] = any_size(sim);
}

/* The kernel takes memory of its own, and gives it back when it likes. */
static void kernel_caches(struct sim *sim) {
    machine_leave(sim, (struct leftover){any_card(sim), roll(sim, N_POOLS), any_size(sim),
                                         sim->now_usec + roll(sim, 6 * USEC_PER_SEC)});
}

static void accept_loss(struct sim *sim, struct job *job) {
    if (job && job->lease.state == LEASE_STUCK && !any_process(sim, job))
        (void)core_write_off(&sim->core, &job->lease, "accepted");
}

static void accept_any_loss(struct sim *sim) {
    struct job *job = any_job(sim, JOB_ENDED);

    if (job && job->disturbed)
        accept_loss(sim, job);
}

static void vary_host(struct sim *sim) {
    static const uint64_t headrooms[] = {GIB, 8 * GIB, BYTES_UNKNOWN};

    sim->headroom_bytes = one_in(sim, 4) ? headrooms[roll(sim, 3)] : 64 * GIB;
    sim->disk_full = one_in(sim, 20);
}

static void restart(struct sim *sim) {
    daemon_stop(sim);
    daemon_start(sim);
    sim->tally->restarts++;
}

static void jump_clock(struct sim *sim) {
    if (one_in(sim, 2))
        sim->lag_usec = roll(sim, USEC_PER_SEC);
    else
        sim->now_usec += roll(sim, one_in(sim, 4) ? USEC_PER_HOUR : 10 * USEC_PER_SEC);
}

static void rebind(struct sim *sim) {
    int card = any_card(sim);

    FOREACH(process, sim->processes)
        if (process->pid > sim->n_cards && process->card == card)
            machine_kill(sim, process);
    for (size_t i = 0; i < sim->n_leftovers; i++)
        if (sim->leftovers[i].card == card)
            sim->leftovers[i].bytes = 0;
    FOREACH(job, sim->jobs)
        if (job_holds_card(job) && job->card == card)
            job->blind_bytes[POOL_VRAM] = job->blind_bytes[POOL_GTT] = BYTES_UNKNOWN;
    FOREACH(job, sim->jobs)
        if (job_holds_card(job) && job->card == card)
            job->leaked_bytes[POOL_VRAM] = job->leaked_bytes[POOL_GTT] = 0;

    judge_forget_card(&sim->cards[card]);
    sim->cards[card].void_step = sim->step;
    core_void_card(&sim->core, &sim->cards[card].core_card);
}

static const struct action {
    void (*act)(struct sim *sim);
    unsigned weight;
} actions[] = {
    {submit, 60},          {cancel, 5},          {work, 250},          {finish_any, 60},
    {exit_late, 60},       {obey, 40},           {go_idle, 10},        {turn_unreadable, 12},
    {outsider_works, 40},  {outsider_exits, 30}, {resize_windows, 10}, {kernel_caches, 4},
    {accept_any_loss, 60}, {vary_host, 12},      {restart, 4},         {jump_clock, 4},
    {rebind, 1},
};

void actors_act(struct sim *sim) {
    uint64_t total = 0;

    FOREACH(action, actions)
        total += action->weight;

    uint64_t pick = roll(sim, total);
    const struct action *action = actions;
    for (; pick >= action->weight; action++)
        pick -= action->weight;
    action->act(sim);
}

void actors_wind_down(struct sim *sim) {
    sim->headroom_bytes = 64 * GIB;
    sim->disk_full = false;
    kill_all(sim, NULL);

    FOREACH(job, sim->jobs) {
        if (!job_holds_card(job))
            continue;

        kill_all(sim, job);
        core_end(&sim->core, &job->lease, "finished");
        if (job->disturbed)
            accept_loss(sim, job);
    }
}
