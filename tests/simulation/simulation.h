/* A seeded world around the real lease core. The world knows the truth about every byte, the core
 * sees only readings, and the judge compares what the core decides with the truth. */
#pragma once

#include "brokerd/core/core.h"
#include "common/random.h"

#define CARDS_MAX 2
#define JOBS_MAX 8
#define PROCESSES_MAX 24
#define LEFTOVERS_MAX 96
#define SAMPLES_MAX 8
#define SIGHTINGS_MAX 256

enum phase {
    JOB_NONE,
    JOB_WAITING,
    JOB_RUNNING,
    JOB_PARKED,
    JOB_ENDED,
};

struct job {
    enum phase phase; /* by the core's events, never by its state */
    struct lease lease, saved;
    int saved_card;
    bool saved_resuming;
    struct job *parent, *saved_parent;

    int card;
    uint64_t asked_step, granted_step;
    usec_t granted_usec;
    uint64_t leaked_bytes[N_POOLS];
    uint64_t blind_bytes[N_POOLS]; /* what may fall out of its baseline with no reading to tell */
    uint64_t accepted_bytes[N_POOLS]; /* left on the record by neighbours, whoever lost them */
    bool disturbed; /* its card has been through something that may leave it stuck */

    enum client_state client;
    usec_t client_usec, drained_usec, first_drained_usec;
    bool deaf;      /* its client obeys no drain, and does not come back after a restart */
    bool suspended; /* its client is stopped by a signal */
    bool released, stopped, reclaimed, owner_exited;
    bool was_due; /* the broker has had cause to signal it, since due_usec */
    usec_t due_usec;

    uint64_t scan_stamp; /* of the complete scan that is under way, or 0 */
    usec_t scan_usec;    /* when that will finish */
};

struct process {
    pid_t pid;       /* 0 for a free slot */
    int card;        /* -1 until its job is granted */
    struct job *job; /* NULL for an outsider */
    uint64_t bytes[N_POOLS], remembered_bytes[N_POOLS];
    bool shares, has_context;
    pid_t parent_pid;
    uint64_t cpu_ticks;
    usec_t busy_usec; /* when it last used the CPU, or 0 */
    bool hidden;      /* it is no member yet, because no scan has found it */
    uint64_t born_stamp;
    bool known; /* to the probe */
    bool seen_holding, unreadable, forgotten;
};

/* Bytes that the driver counts and nobody holds. */
struct leftover {
    int card;
    enum pool pool;
    uint64_t bytes;
    usec_t back_usec;
    uint64_t lease_number; /* 0 for an outsider's or the kernel's */
};

/* A reading on its way, with the truth at the moment it was taken. */
struct sample {
    enum {
        SAMPLE_NONE,
        SAMPLE_BEGUN,
        SAMPLE_COUNTED,
        SAMPLE_TAKEN
    } stage;
    int card;
    usec_t next_usec, begun_usec;
    uint64_t stamp, begun_step, delivered_step;
    struct reading reading;

    bool failed, stable, searched, remembers;
    uint64_t headroom_bytes;
    uint64_t noise_bytes[N_POOLS]; /* counted, shown in no client, and bound to fall */
    struct process outsiders[PROCESSES_MAX];
};

/* An outsider's bytes that one stable reading showed and the next did not. */
struct sighting {
    usec_t usec;
    uint64_t bytes[N_POOLS], noise_before[N_POOLS];
};

struct sim_card {
    struct core_card core_card;
    uint64_t total_bytes[N_POOLS], kernel_bytes[N_POOLS], shared_bytes[N_POOLS];
    uint64_t searched_bytes[N_POOLS]; /* so much that is unexplained has been looked for */
    usec_t search_usec;               /* when the search under way ends, or 0 */
    usec_t disturbed_usec;
    uint64_t void_step;
    struct departure saved_departures[DEPARTURES_MAX];
    size_t n_saved_departures;

    /* The judge's notes on what the core has been shown. */
    struct sample latest, latest_stable;
    uint64_t searched_noise_bytes[N_POOLS];
    struct sighting sightings[SIGHTINGS_MAX];
    size_t n_sightings;
};

struct tally {
    uint64_t steps, requests, grants, freed, stuck, drains, parks, restarts, signals;
};

struct sim {
    uint64_t seed, random, step;
    bool verbose, calm;
    const char *verdict; /* the first broken promise */
    struct tally *tally;

    usec_t now_usec, deadline_usec;
    usec_t lag_usec; /* of the clock that the core is given */
    uint64_t headroom_bytes;
    bool disk_full;
    usec_t returned_usec; /* when a client last reattached */
    pid_t last_pid;

    struct policy policy;
    struct core core;
    struct sim_card cards[CARDS_MAX];
    int n_cards;
    struct job jobs[JOBS_MAX];
    struct process processes[PROCESSES_MAX];
    struct leftover leftovers[LEFTOVERS_MAX];
    size_t n_leftovers;
    struct sample samples[SAMPLES_MAX];
};

#define FOREACH(item, array) \
    for (__typeof__ (&(array)[0])(item) = (array); (item) < (array) + ELEMENTSOF(array); (item)++)

static inline uint64_t roll(struct sim *sim, uint64_t limit) {
    return random_below(&sim->random, limit);
}

static inline bool one_in(struct sim *sim, uint64_t n) {
    return roll(sim, n) == 0;
}

static inline struct job *job_of(const struct lease *lease) {
    return CONTAINER_OF(lease, struct job, lease);
}

static inline bool job_holds_card(const struct job *job) {
    return job->phase >= JOB_RUNNING;
}

struct job *any_job(struct sim *sim, enum phase phase);
/* With no job, an outsider. The compositor, which shares and never leaves, is not offered. */
struct process *any_process(struct sim *sim, const struct job *job);

static inline int any_card(struct sim *sim) {
    return (int)roll(sim, (uint64_t)sim->n_cards);
}

/* machine.c: the driver and the probe. */
void machine_init(struct sim *sim);
struct process *machine_spawn(struct sim *sim, int card, struct job *job);
void machine_allocate(struct sim *sim, struct process *process, enum pool pool, uint64_t bytes);
void machine_free(struct sim *sim, struct process *process, enum pool pool, uint64_t bytes);
/* Ends a process, and its memory with it at once. */
void machine_forget(struct sim *sim, struct process *process);
void machine_kill(struct sim *sim, struct process *process);
void machine_kill_all(struct sim *sim, const struct job *job);
/* Makes the process a member of its lease, and of those that the lease borrows from. */
void machine_reveal(struct sim *sim, struct process *process);
void machine_leave(struct sim *sim, struct leftover leftover);
/* Marks the card as having been through something after which a lease may rightly be stuck. */
void machine_disturb(struct sim *sim, int card);
void machine_begin_reading(struct sim *sim, int card);
void machine_begin_scan(struct sim *sim, struct job *job);
void machine_drop_readings(struct sim *sim);
/* Does one thing that is due, and returns false if nothing is. */
bool machine_act(struct sim *sim);
usec_t machine_next_usec(const struct sim *sim);

/* daemon.c: what berthd does around the core. */
void daemon_start(struct sim *sim);
void daemon_stop(struct sim *sim);
void daemon_turn(struct sim *sim);

/* clients.c */
void client_submits(struct sim *sim);
void client_set(struct sim *sim, struct job *job, enum client_state state);
void client_leaves(struct sim *sim);
void client_is_suspended(struct sim *sim);
void clients_return(struct sim *sim);
void client_finishes(struct sim *sim, struct job *job);
void client_finishes_any(struct sim *sim);
void clients_obey(struct sim *sim);
void client_goes_idle(struct sim *sim);
void client_winds_down(struct sim *sim, struct job *job);
void admin_stops(struct sim *sim);
void admin_reclaims(struct sim *sim);

/* actors.c: jobs, outsiders and bad luck. */
void actors_act(struct sim *sim);
/* Works toward an end in which every job has closed. */
void actors_wind_down(struct sim *sim);

/* judge-endings.c */
void judge_end(struct sim *sim, const struct job *job);
void judge_cancellation(struct sim *sim, const struct job *job);
void judge_drain(struct sim *sim, struct job *job);
void judge_park_allowed(struct sim *sim, const struct job *job);
void judge_parked(struct sim *sim, const struct job *job);
void judge_signal(struct sim *sim, struct job *job, const struct signal_order *order);
void judge_turn(struct sim *sim);

/* judge.c */
void judge_reading(struct sim *sim, const struct sample *sample);
void judge_event(struct sim *sim, const struct event *event);
/* A restart loses the readings. Leaving the driver voids the departures too. */
void judge_forget_readings(struct sim_card *card);
void judge_forget_card(struct sim_card *card);
void judge_fail(struct sim *sim, const struct job *job, const char *verdict);
