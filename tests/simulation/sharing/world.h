/* One APU, its host's RAM, and jobs that share them under the real core. The world keeps a ledger
 * of every byte. The core sees only the readings that it asks for. */
#pragma once

#include "brokerd/core/core.h"
#include "common/random.h"

#define JOBS_MAX 12
#define N_USERS 3
#define CARVE_OUT_BYTES (8 * GIB)
#define IDLE_RAM_BYTES (40 * GIB)
#define TICK_USEC (10 * USEC_PER_MSEC)

enum phase {
    JOB_NONE,
    JOB_WAITING,
    JOB_RUNNING,
    JOB_ENDED,
};

struct holding {
    uint64_t vram_bytes, gtt_bytes, ordinary_bytes;
};

enum appetite {
    APPETITE_BOUNDED, /* it takes what it has planned, and then holds still */
    APPETITE_GTT,     /* these two have no end */
    APPETITE_ORDINARY,
    APPETITE_SATED, /* it had no end in view, but has stopped just short of the guard's floor */
};

struct job {
    enum phase phase; /* by the core's events */
    struct lease lease;
    struct job *lender;
    pid_t pid; /* 0 once it has exited */
    uint64_t arrival;

    struct holding held, planned; /* `planned` is what it has yet to take */
    enum appetite appetite;
    uint64_t bytes_per_tick;
    uint64_t spared_bytes; /* the headroom at which it is sated */
    usec_t exit_usec;

    /* The judge's notes. */
    usec_t granted_usec, idle_usec, grew_usec, gtt_grew_usec, startable_usec;
    uint64_t outsider_took_bytes;     /* in its present spurt, while this job ran */
    uint64_t accepted_bytes[N_POOLS]; /* left on the record by neighbours, and back since */
    bool idle, went_ahead, killed;
};

struct tally {
    uint64_t steps, grants, shared, went_ahead, drains, kills, squeezes;
};

struct world {
    uint64_t seed, random;
    bool verbose;
    const char *verdict; /* the first broken promise */
    struct tally *tally;

    usec_t now_usec, outsider_grew_usec;
    usec_t low_usec; /* since when headroom has been under its floor, or 0 */
    bool has_swap;
    uint64_t outsider_bytes, outsider_goal_bytes, n_arrivals;
    usec_t used_usec[N_USERS]; /* by leases that have ended */
    struct job jobs[JOBS_MAX];

    struct policy policy;
    struct core core;
    struct core_card card;
};

#define FOREACH_JOB(job, world)                                                                 \
    for (__typeof__ (&(world)->jobs[0])(job) = (world)->jobs; (job) < (world)->jobs + JOBS_MAX; \
         (job)++)

static inline uint64_t roll(struct world *world, uint64_t limit) {
    return random_below(&world->random, limit);
}

static inline bool one_in(struct world *world, uint64_t n) {
    return roll(world, n) == 0;
}

static inline struct job *job_of(const struct lease *lease) {
    return CONTAINER_OF(lease, struct job, lease);
}

static inline uint64_t job_host_bytes(const struct job *job) {
    return job->held.gtt_bytes + job->held.ordinary_bytes;
}

/* machine.c: the ledger, and what berthd does around the core. */
uint64_t machine_headroom(const struct world *world);
uint64_t machine_free_vram(const struct world *world);
/* Moves all memory that is on the move by one tick. Returns whether there was any. */
bool machine_tick(struct world *world);
void machine_exit(struct world *world, struct job *job);
void machine_turn(struct world *world);

/* actors.c */
void actors_act(struct world *world);

/* judge.c */
void judge_event(struct world *world, const struct event *event);
void judge_turn(struct world *world);
