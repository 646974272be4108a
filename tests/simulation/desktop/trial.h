/* Leases run one after another on the real core, on one seeded desktop. */
#pragma once

#include "tests/simulation/desktop/machine.h"

enum activity {
    ACTIVITY_BUSY,
    ACTIVITY_STILL,     /* busy between leases; during one, only the console moves */
    ACTIVITY_COMPUTING, /* the same, and a program with no window changes its memory */
    ACTIVITY_VIDEO,     /* the same, and videos start and stop */
};

struct trial {
    enum activity activity;
    uint64_t leak_bytes;       /* that each lease loses for good */
    uint64_t trickle_bytes;    /* that each lease gives back over several seconds */
    uint64_t cache_bytes;      /* of VRAM, which the kernel frees just as each lease ends */
    uint64_t transient_one_in; /* readings that catch a buffer which the counters missed; 0: none */
    uint64_t hidden_one_in;    /* desktops whose compositor cannot be read; 0: none */
    enum kernel oldest_kernel;
    bool tidy; /* what a lease loses comes back before the next one */
};

struct trial_tally {
    uint64_t leases, stuck, freed_under_doubt;
    uint64_t freed_early; /* while half of the trickling memory was still out */
    uint64_t stuck_again; /* straight after another lease was written off */
    uint64_t longest_run; /* of leases freed in a row */
};

void trial_run(const struct trial *trial, uint64_t seed, uint64_t n_leases,
               struct trial_tally *tally);
