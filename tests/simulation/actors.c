/* Everything that happens for no reason: allocations, exits, outsiders, and faults. */
#include <string.h>

#include "tests/simulation/simulation.h"

/* No two are alike, so that a counter never comes back to a value by chance. */
static uint64_t any_size(struct sim *sim) {
    return (one_in(sim, 6) ? MIB : 256 * MIB + roll(sim, 768 * MIB)) + roll(sim, MIB);
}

static void work(struct sim *sim) {
    struct job *job = any_job(sim, JOB_RUNNING);
    if (!job || job->lease.park != PARK_NONE || job->lease.expired_stamp)
        return;

    struct process *process = any_process(sim, job);
    if (!process && (job->lease.request.supervised || job->client != CLIENT_PRESENT))
        return; /* nothing is left that could start one */
    if (!process || one_in(sim, 8))
        process = machine_spawn(sim, job->card, job);
    if (!process)
        return;

    machine_reveal(sim, process); /* a process that shows on the GPU is tested at once */
    enum pool pool = sim->cards[job->card].core_card.info.apu ? roll(sim, N_POOLS) : POOL_VRAM;
    if (one_in(sim, 6))
        process->has_context = !process->unreadable || process->has_context;
    else if (one_in(sim, 4) && !process->unreadable)
        machine_free(sim, process, pool, process->bytes[pool]);
    else
        machine_allocate(sim, process, pool, any_size(sim));
}

/* A member starts a child that stays off the GPU for now. Often the member then exits. */
static void fork_quietly(struct sim *sim) {
    struct job *job = any_job(sim, JOB_RUNNING);
    struct process *parent = job && !job->lease.expired_stamp ? any_process(sim, job) : NULL;
    struct process *child = parent ? machine_spawn(sim, job->card, job) : NULL;

    if (!child)
        return;
    child->hidden = true;
    child->parent_pid = parent->pid;
    child->born_stamp = sim->core.last_stamp;
    if (one_in(sim, 2))
        machine_kill(sim, parent);
}

static void compute(struct sim *sim) {
    struct job *job = any_job(sim, JOB_RUNNING);
    struct process *process = job && !job->lease.expired_stamp ? any_process(sim, job) : NULL;

    if (process) {
        process->cpu_ticks++;
        process->busy_usec = sim->core.now_usec;
    }
}

static void exit_late(struct sim *sim) {
    struct job *job = any_job(sim, one_in(sim, 4) ? JOB_RUNNING : JOB_ENDED);
    struct process *process = job ? any_process(sim, job) : NULL;

    if (process)
        machine_kill(sim, process);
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
    {client_submits, 60},
    {work, 250},
    {client_finishes_any, 60},
    {client_leaves, 12},
    {client_is_suspended, 5},
    {compute, 30},
    {clients_return, 100},
    {admin_stops, 12},
    {admin_reclaims, 5},
    {fork_quietly, 25},
    {exit_late, 60},
    {clients_obey, 40},
    {client_goes_idle, 10},
    {turn_unreadable, 12},
    {outsider_works, 40},
    {outsider_exits, 30},
    {resize_windows, 10},
    {kernel_caches, 4},
    {accept_any_loss, 60},
    {vary_host, 12},
    {restart, 4},
    {jump_clock, 4},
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
    machine_kill_all(sim, NULL);

    FOREACH(job, sim->jobs) {
        if (!job_holds_card(job))
            continue;

        client_winds_down(sim, job);
        if (job->disturbed)
            accept_loss(sim, job);
    }
}
