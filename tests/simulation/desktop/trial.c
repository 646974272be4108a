#include "tests/simulation/desktop/trial.h"

#include "brokerd/core/core.h"
#include "common/text.h"
#include "tests/simulation/desktop/actors.h"

#define ACTION_USEC (4 * USEC_PER_SEC)
#define READING_USEC 200
#define JOB_LATE_USEC (300 * USEC_PER_MSEC)
#define TRICKLE_STEPS 8
#define TRICKLE_STEP_USEC (300 * USEC_PER_MSEC)

struct world {
    const struct trial *trial;
    struct desktop desktop;
    usec_t action_usec, action_interval_usec;
    bool transient; /* the last reading caught one */

    struct policy policy;
    struct core core;
    struct core_card core_card;
    struct carried_loss saved_carried[N_POOLS];
    struct lease lease;
};

static void on_report(_unused_ void *userdata, _unused_ const struct event *event) {}

static int on_save_grant(_unused_ void *userdata, _unused_ struct lease *lease) {
    return 0;
}

static uint64_t roll(struct world *world, uint64_t limit) {
    return desktop_roll(&world->desktop, limit);
}

static void take_reading(struct world *world) {
    uint64_t stamp = core_begin_reading(&world->core, &world->core_card);
    uint64_t one_in = world->trial->transient_one_in;
    struct reading reading;

    apu_read(&world->desktop.apu, &reading);
    reading.began_usec = world->desktop.now_usec;

    /* Two in a row are a buffer that lived through both, which the counters would have shown. */
    world->transient = !world->transient && world->core_card.reading_stamp > 0 && one_in > 0 &&
                       roll(world, one_in) == 0;
    if (world->transient)
        reading.clients[roll(world, reading.n_clients)].memory.resident_bytes[POOL_GTT] += 32 * MIB;

    world->desktop.now_usec += READING_USEC;
    core_set_time(&world->core, world->desktop.now_usec);
    core_take_reading(&world->core, &world->core_card, stamp, &reading);
}

static void act(struct world *world) {
    if (world->trial->activity == ACTIVITY_BUSY || !world->lease.card)
        desktop_act(&world->desktop);
    else if (world->trial->activity == ACTIVITY_COMPUTING)
        desktop_compute(&world->desktop);
    else if (world->trial->activity == ACTIVITY_VIDEO)
        desktop_toggle_video(&world->desktop);
    world->action_usec = world->desktop.now_usec +
                         roll(world, world->lease.card ? world->action_interval_usec : ACTION_USEC);
}

/* Lets time pass until `end_usec`, or until the lease changes state. */
static void run_until(struct world *world, usec_t end_usec) {
    struct desktop *desktop = &world->desktop;

    for (enum lease_state state = world->lease.state;;) {
        usec_t deadline_usec = core_advance(&world->core, desktop->now_usec);

        while (core_next_changed(&world->core))
            ;
        if (world->core_card.unsaved)
            memcpy(world->saved_carried, world->core_card.carried, sizeof(world->saved_carried));
        world->core_card.unsaved = false;
        if (world->lease.state != state || desktop->now_usec >= end_usec)
            return;

        if (!world->core_card.reading_wanted)
            desktop->now_usec =
                MIN(MIN(deadline_usec, end_usec), MAX(world->action_usec, desktop->now_usec));
        apu_advance(&desktop->apu, desktop->now_usec);
        if (desktop->now_usec >= world->action_usec)
            act(world);
        if (world->core_card.reading_wanted)
            take_reading(world);
    }
}

static void pass_time(struct world *world, usec_t most_usec) {
    run_until(world, world->desktop.now_usec + roll(world, most_usec));
}

/* Its page tables are the kernel's, and they need VRAM, so they can push the console out. */
static void run_job(struct world *world) {
    struct apu *apu = &world->desktop.apu;

    (void)core_add_member(&world->core, &world->lease, (struct process_id){PROGRAM_JOB + 1}, "job");
    (void)apu_allocate(apu, PURPOSE_JOB, GIB + roll(world, 60 * GIB), HOLDER(PROGRAM_JOB),
                       POOL_GTT);
    run_until(world, world->desktop.now_usec + 300 * USEC_PER_MSEC);
    (void)apu_allocate(apu, PURPOSE_JOB, MIB + roll(world, 8 * MIB), 0, POOL_VRAM);
    if (roll(world, 10) == 0)
        desktop_move_console(&world->desktop);
    pass_time(world, 20 * USEC_PER_SEC);
    if (roll(world, 10) == 0)
        desktop_move_console(&world->desktop);
    pass_time(world, roll(world, 4) ? 10 * USEC_PER_SEC : 3 * USEC_PER_MINUTE);
}

/* Returns when half of the memory that trickles back is still out. */
static usec_t end_job(struct world *world) {
    const struct trial *trial = world->trial;
    struct desktop *desktop = &world->desktop;
    usec_t back_usec = desktop->now_usec;

    desktop_free(desktop, PURPOSE_JOB, 0, roll(world, 2) ? 0 : JOB_LATE_USEC);
    desktop_free(desktop, PURPOSE_CACHE, 0, 0);
    if (trial->leak_bytes > 0)
        (void)apu_allocate(&desktop->apu, PURPOSE_LEAK, trial->leak_bytes, 0,
                           trial->leak_bytes < 128 * MIB ? roll(world, N_POOLS) : POOL_GTT);
    for (int i = 0; i < TRICKLE_STEPS && trial->trickle_bytes > 0; i++) {
        back_usec += TRICKLE_STEP_USEC;
        apu_free(apu_allocate(&desktop->apu, PURPOSE_JOB, trial->trickle_bytes / TRICKLE_STEPS, 0,
                              POOL_GTT),
                 back_usec);
    }

    core_member_exited(&world->core, &world->lease, &world->lease.members[0]);
    core_client_said(&world->core, &world->lease, SAID_RELEASE);
    core_take_scan(&world->core, &world->lease, core_begin_scan(&world->core, &world->lease));
    (void)core_advance(&world->core, desktop->now_usec);
    return (desktop->now_usec + back_usec) / 2;
}

/* Returns whether the lease was freed without getting stuck. */
static bool run_lease(struct world *world, struct trial_tally *tally) {
    struct lease *lease = &world->lease;

    /* A lease that sees only one or two changes has the least doubt to cover them. */
    world->action_interval_usec = ACTION_USEC << (2 * roll(world, 3));
    if (world->trial->cache_bytes > 0) {
        struct gpu_buffer *cache = apu_allocate(&world->desktop.apu, PURPOSE_CACHE,
                                                world->trial->cache_bytes, 0, POOL_VRAM);
        cache->pool = POOL_VRAM;
    }

    lease->request.name = strdup("job");
    core_submit(&world->core, lease);
    run_until(world, USEC_INFINITY);
    run_job(world);
    usec_t back_usec = end_job(world);
    run_until(world, USEC_INFINITY);

    bool stuck = lease->state == LEASE_STUCK;
    tally->leases++;
    tally->stuck += stuck;
    tally->freed_early += !stuck && world->desktop.now_usec < back_usec;
    tally->freed_under_doubt +=
        !stuck && MAX(lease->excess_bytes[POOL_VRAM], lease->excess_bytes[POOL_GTT]) >
                      world->policy.tolerance_bytes;
    if (stuck)
        (void)core_write_off(&world->core, lease, "accepted");

    lease_done(lease);
    lease_init(lease);
    return !stuck;
}

static void restart(struct world *world) {
    card_forget(&world->core_card);
    memcpy(world->core_card.carried, world->saved_carried, sizeof(world->saved_carried));
}

void trial_run(const struct trial *trial, uint64_t seed, uint64_t n_leases,
               struct trial_tally *tally) {
    static const struct core_hooks hooks = {on_report, on_save_grant};
    static const struct card card = {.id = "gpu0", .scheduled = true, .apu = true};
    struct world world = {
        .trial = trial,
        .policy =
            {
                .pressure_max = 10,
                .tolerance_bytes = 16 * MIB,
                .doubt_max_bytes = 1024 * MIB,
                .release_grace_usec = (trial->trickle_bytes > 0 ? 6 : 3) * USEC_PER_SEC,
                .poll_usec = 2 * USEC_PER_SEC,
                .max_time_usec = USEC_INFINITY,
                .linger_usec = USEC_INFINITY,
            },
    };

    desktop_init(&world.desktop, seed);
    world.desktop.apu.kernel = trial->oldest_kernel + seed % (N_KERNELS - trial->oldest_kernel);
    world.desktop.apu.hides_compositor =
        trial->hidden_one_in > 0 && roll(&world, trial->hidden_one_in) == 0;
    core_init(&world.core, &world.policy, &hooks, NULL);
    card_init(&world.core_card, &card);
    core_add_card(&world.core, &world.core_card);
    lease_init(&world.lease);

    for (uint64_t i = 0, run = 0; i < n_leases; i++) {
        run_until(&world, world.desktop.now_usec);
        if (roll(&world, 10) == 0)
            restart(&world);
        run_until(&world, world.desktop.now_usec + USEC_PER_MSEC);
        if (roll(&world, 2) == 0)
            pass_time(&world, USEC_PER_MINUTE);

        bool freed = run_lease(&world, tally);
        tally->stuck_again += !freed && i > 0 && run == 0;
        run = freed ? run + 1 : 0;
        tally->longest_run = MAX(tally->longest_run, run);
        if (trial->tidy)
            desktop_free(&world.desktop, PURPOSE_LEAK, 0, 0);
    }
    card_done(&world.core_card);
}
