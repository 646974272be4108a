/* Holds the release rule to its limits on seeded desktops, and prints the figures. */
#include <inttypes.h>

#include "common/options.h"
#include "common/text.h"
#include "tests/simulation/desktop/trial.h"

#define LEASES_PER_DESKTOP 50

#define BUSY ACTIVITY_BUSY, .hidden_one_in = 3

enum figure {
    FIGURE_STUCK,
    FIGURE_FREED,
    FIGURE_FREED_EARLY,
    FIGURE_LONGEST_RUN,
    FIGURE_STUCK_AGAIN,
};

static const struct check {
    const char *name;
    struct trial trial;
    enum figure figure;
    uint64_t limit, limit_per_thousand; /* the figure may be the sum of these */
} checks[] = {
    {"stuck_for_no_cause_when_busy", {BUSY, .transient_one_in = 200}, FIGURE_STUCK, 0, 1},
    {"passed_64_mib_when_still",
     {ACTIVITY_STILL, .leak_bytes = 64 * MIB, .tidy = true},
     FIGURE_FREED},
    {"passed_2_gib_when_busy", {BUSY, .leak_bytes = 2 * GIB, .tidy = true}, FIGURE_FREED},
    {"most_in_a_row_losing_256_mib", {BUSY, .leak_bytes = 256 * MIB}, FIGURE_LONGEST_RUN, 12},

    {"stuck_for_no_cause_when_still",
     {ACTIVITY_STILL, .transient_one_in = 100},
     FIGURE_STUCK,
     0,
     2},
    {"stuck_for_no_cause_with_videos", {ACTIVITY_VIDEO}, FIGURE_STUCK, 0, 2},
    {"stuck_though_each_loss_came_back",
     {ACTIVITY_STILL, .hidden_one_in = 1, .leak_bytes = 256 * MIB, .tidy = true},
     FIGURE_STUCK},
    {"stuck_again_after_a_write_off",
     {ACTIVITY_STILL, .hidden_one_in = 1, .leak_bytes = 256 * MIB},
     FIGURE_STUCK_AGAIN},
    {"most_in_a_row_losing_256_mib_when_still",
     {ACTIVITY_STILL, .hidden_one_in = 1, .leak_bytes = 256 * MIB},
     FIGURE_LONGEST_RUN,
     6},
    {"passed_128_mib_as_vram_fell",
     {ACTIVITY_STILL, .leak_bytes = 128 * MIB, .cache_bytes = 200 * MIB, .tidy = true},
     FIGURE_FREED,
     0,
     10},
    {"passed_64_mib_beside_a_computing_program",
     {ACTIVITY_COMPUTING, .oldest_kernel = KERNEL_6_12, .leak_bytes = 64 * MIB, .tidy = true},
     FIGURE_FREED},
    {"freed_while_memory_was_returning",
     {ACTIVITY_STILL, .hidden_one_in = 1, .trickle_bytes = GIB},
     FIGURE_FREED_EARLY,
     0,
     10},
};

struct arguments {
    uint64_t seed, leases;
    const char *check;
};

static uint64_t figure_of(const struct trial_tally *tally, enum figure figure) {
    switch (figure) {
    case FIGURE_STUCK:
        return tally->stuck;
    case FIGURE_FREED:
        return tally->leases - tally->stuck;
    case FIGURE_FREED_EARLY:
        return tally->freed_early;
    case FIGURE_STUCK_AGAIN:
        return tally->stuck_again;
    default:
        return tally->longest_run;
    }
}

static bool run_check(const struct check *check, const struct arguments *arguments) {
    struct trial_tally tally = {0};

    for (uint64_t seed = arguments->seed; tally.leases < arguments->leases; seed++)
        trial_run(&check->trial, seed, LEASES_PER_DESKTOP, &tally);

    uint64_t figure = figure_of(&tally, check->figure);
    uint64_t limit = check->limit + DIV_ROUND_UP(check->limit_per_thousand * tally.leases, 1000);
    printf("{\"check\":\"%s\",\"figure\":%" PRIu64 ",\"limit\":%" PRIu64 ",\"leases\":%" PRIu64
           ",\"freed_under_doubt\":%" PRIu64 "}\n",
           check->name, figure, limit, tally.leases, tally.freed_under_doubt);
    return figure <= limit;
}

int main(int argc, char **argv) {
    static const struct option_spec specs[] = {
        {"seed", "N", option_u64, offsetof(struct arguments, seed), "the first desktop (1)"},
        {"leases", "N", option_u64, offsetof(struct arguments, leases), "for each check (10000)"},
        {"check", "NAME", option_string, offsetof(struct arguments, check), "run only this one"},
        {0},
    };
    struct arguments arguments = {.seed = 1, .leases = 10000};
    const struct command_line command = {
        .name = "berth-desktop-simulation",
        .description = "Check the release rule on random desktops.",
        .examples = "berth-desktop-simulation --leases 1000",
        .groups = (const struct option_group[]){{NULL, specs, &arguments}, {0}},
    };
    bool passed = true;

    int r = options_parse(&command, argc, argv);
    if (r < 0)
        return options_exit_status(r);

    for (size_t i = 0; i < ELEMENTSOF(checks); i++)
        if (!arguments.check || streq(arguments.check, checks[i].name))
            passed &= run_check(&checks[i], &arguments);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
