/* What earlier runs of the same job took. A sharer that states no budget gets one from here, and
 * waiters are told from here roughly when they will start. */
#pragma once

#include "brokerd/core/lease.h"

#define PROFILES_MAX 512
#define PROFILE_RUNS 4

struct run {
    uint64_t vram_bytes, host_bytes; /* its peaks; the host's includes GTT */
    usec_t held_usec;
};

struct profile {
    uint64_t key;
    uint64_t last_run; /* a value of profiles.n_runs */
    unsigned n_runs;
    struct run runs[PROFILE_RUNS]; /* the latest, in no order */
};

/* When it is full, the job that has not run for longest is forgotten. */
struct profiles {
    struct profile items[PROFILES_MAX];
    size_t n_items;
    uint64_t n_runs;
};

/* Identifies a job of one user's: by its command and folder if both are given, else by its name.
 * The key is stored in the history, so the formula must not change. It fits a JSON number. */
uint64_t profile_key(uid_t uid, const char *name, const char *command, const char *folder);

void profiles_add(struct profiles *profiles, uint64_t key, const struct run *run);
/* Fills in the budgets that a sharer has left out. False if its job has not run before. */
bool profiles_fill_budget(const struct profiles *profiles, struct request *request);
/* How long the job usually holds its lease, or 0 if that is not known. */
usec_t profiles_usual_usec(const struct profiles *profiles, uint64_t key);
