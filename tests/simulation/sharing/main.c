#include <inttypes.h>

#include "common/options.h"
#include "tests/simulation/sharing/world.h"

#define WORLD_USEC (10 * USEC_PER_MINUTE)
#define ACTION_PAUSE_MAX_USEC (3 * USEC_PER_SEC)

struct arguments {
    uint64_t seed, steps;
    bool verbose;
};

static void on_report(void *userdata, const struct event *event) {
    judge_event(userdata, event);
}

static int on_save_grant(_unused_ void *userdata, _unused_ struct lease *lease) {
    return 0;
}

static void set_up(struct world *world) {
    static const struct core_hooks hooks = {on_report, on_save_grant};

    world->random = world->seed;
    world->now_usec = USEC_PER_HOUR;
    world->has_swap = one_in(world, 2);
    world->policy = (struct policy){
        .headroom_bytes = 2 * GIB,
        .pressure_max = 10,
        .tolerance_bytes = 16 * MIB,
        .release_grace_usec = 30 * USEC_PER_SEC,
        .poll_usec = 2 * USEC_PER_SEC,
        .max_time_usec = USEC_INFINITY,
        .linger_usec = USEC_INFINITY,
        .patience_usec = 3 * USEC_PER_SEC,
        .queue = one_in(world, 2) ? QUEUE_FAIR : QUEUE_FIFO,
        .guard = GUARD_ON,
        .guard_bytes = 512 * MIB,
    };
    core_init(&world->core, &world->policy, &hooks, world);
    card_init(&world->card, &(struct card){.id = "gpu0", .apu = true, .scheduled = true});
    core_add_card(&world->core, &world->card);
}

/* Time goes by the tick while memory moves, and otherwise by ten. */
static bool run_seed(uint64_t seed, bool verbose, struct tally *tally) {
    _cleanup_free_ struct world *world = malloc(sizeof(*world));
    if (!world)
        abort();

    *world = (struct world){.seed = seed, .verbose = verbose, .tally = tally};
    set_up(world);
    usec_t action_usec = world->now_usec, end_usec = world->now_usec + WORLD_USEC;
    for (bool moved; world->now_usec < end_usec && !world->verdict; tally->steps++) {
        core_set_time(&world->core, world->now_usec);
        if (world->now_usec >= action_usec) {
            actors_act(world);
            action_usec = world->now_usec + roll(world, ACTION_PAUSE_MAX_USEC);
        }
        moved = machine_tick(world);
        machine_turn(world);
        judge_turn(world);
        world->now_usec += moved ? TICK_USEC : 10 * TICK_USEC;
    }

    FOREACH_JOB(job, world)
        if (job->phase != JOB_NONE)
            lease_done(&job->lease);
    card_done(&world->card);
    return !world->verdict;
}

int main(int argc, char **argv) {
    static const struct option_spec specs[] = {
        {"seed", "N", option_u64, offsetof(struct arguments, seed), "the first seed (1)"},
        {"steps", "N", option_u64, offsetof(struct arguments, steps),
         "go on to further seeds until this many steps are done (one seed)"},
        {"verbose", NULL, option_bool, offsetof(struct arguments, verbose), "print every event"},
        {0},
    };
    struct arguments arguments = {.seed = 1};
    const struct command_line command = {
        .name = "berth-sharing-simulation",
        .description = "Check budgets, the queue's order and the guard in random worlds.",
        .groups = (const struct option_group[]){{NULL, specs, &arguments}, {0}},
    };
    struct tally tally = {0};

    int r = options_parse(&command, argc, argv);
    if (r < 0)
        return options_exit_status(r);

    do
        if (!run_seed(arguments.seed++, arguments.verbose, &tally))
            return EXIT_FAILURE;
    while (tally.steps < arguments.steps);

    printf("{\"steps\":%" PRIu64 ",\"grants\":%" PRIu64 ",\"shared\":%" PRIu64
           ",\"went_ahead\":%" PRIu64 ",\"drains\":%" PRIu64 ",\"kills\":%" PRIu64
           ",\"squeezes\":%" PRIu64 "}\n",
           tally.steps, tally.grants, tally.shared, tally.went_ahead, tally.drains, tally.kills,
           tally.squeezes);
    return EXIT_SUCCESS;
}
