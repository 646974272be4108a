#include <inttypes.h>

#include "common/options.h"
#include "tests/simulation/simulation.h"

#define STORM_STEPS 4000
/* Far more than the longest that memory can be late, for each job in turn. */
#define CALM_USEC (10 * USEC_PER_MINUTE)

struct arguments {
    uint64_t seed, steps;
    bool verbose;
};

static void step(struct sim *sim) {
    /* Mostly at the pace of people, and now and then in the middle of a reading. */
    usec_t pause_usec = roll(sim, one_in(sim, 4) ? 500 : 60 * USEC_PER_MSEC);
    usec_t action_usec = sim->now_usec + (sim->calm ? USEC_PER_SEC : pause_usec);
    usec_t due_usec = MIN(machine_next_usec(sim), sim->deadline_usec);

    sim->step++;
    sim->now_usec = MAX(sim->now_usec, MIN(action_usec, due_usec));
    core_set_time(&sim->core, sim->now_usec - sim->lag_usec);

    if (action_usec >= due_usec)
        (void)machine_act(sim);
    else if (!sim->calm)
        actors_act(sim);
    if (sim->calm)
        actors_wind_down(sim);
    daemon_turn(sim);
}

static const struct job *first_open_job(const struct sim *sim) {
    const struct job *first = NULL;

    FOREACH(job, sim->jobs)
        if (job->phase > (first ? first->phase : JOB_NONE))
            first = job;
    return first;
}

static void set_up(struct sim *sim) {
    sim->random = sim->seed;
    sim->now_usec = USEC_PER_HOUR;
    sim->policy = (struct policy){
        .headroom_bytes = 2 * GIB,
        .pressure_max = 10,
        .tolerance_bytes = 16 * MIB,
        .release_grace_usec = (1 + roll(sim, 4)) * USEC_PER_SEC,
        .poll_usec = one_in(sim, 2) ? 2 * USEC_PER_SEC : 200 * USEC_PER_MSEC,
        .max_time_usec = USEC_INFINITY,
        .linger_usec = USEC_INFINITY,
    };

    machine_init(sim);
    for (int card = 0; card < sim->n_cards; card++)
        machine_spawn(sim, card, NULL)->shares = true;
    daemon_start(sim);
}

/* A storm, and then a calm in which every request must be answered and every lease must close. */
static bool run_seed(uint64_t seed, bool verbose, struct tally *tally) {
    _cleanup_free_ struct sim *sim = malloc(sizeof(*sim));
    if (!sim)
        abort();

    *sim = (struct sim){.seed = seed, .verbose = verbose, .tally = tally};
    set_up(sim);
    while (sim->step < STORM_STEPS && !sim->verdict)
        step(sim);

    sim->calm = true;
    for (usec_t end_usec = sim->now_usec + CALM_USEC; first_open_job(sim) && !sim->verdict;) {
        step(sim);
        if (sim->now_usec > end_usec && first_open_job(sim))
            judge_fail(sim, first_open_job(sim),
                       first_open_job(sim)->phase == JOB_WAITING ? "was never answered"
                                                                 : "stayed stuck for no cause");
    }

    daemon_stop(sim);
    FOREACH(job, sim->jobs) {
        free(job->lease.members);
        free(job->lease.bystanders);
    }
    tally->steps += sim->step;
    return !sim->verdict;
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
        .name = "berth-simulation",
        .description = "Check the lease core's promises in random worlds.",
        .examples = "berth-simulation --steps 1000000\nberth-simulation --seed 42 --verbose",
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

    printf("{\"steps\":%" PRIu64 ",\"requests\":%" PRIu64 ",\"grants\":%" PRIu64
           ",\"freed\":%" PRIu64 ",\"stuck\":%" PRIu64 ",\"drains\":%" PRIu64 ",\"parks\":%" PRIu64
           ",\"restarts\":%" PRIu64 ",\"signals\":%" PRIu64 "}\n",
           tally.steps, tally.requests, tally.grants, tally.freed, tally.stuck, tally.drains,
           tally.parks, tally.restarts, tally.signals);
    return EXIT_SUCCESS;
}
