#include "brokerd/core/profiles.h"

#define FNV_BASIS UINT64_C(0xcbf29ce484222325)
#define FNV_PRIME UINT64_C(0x100000001b3)
#define KEY_BITS 48

/* A learned budget is the peak, plus an eighth of it within these bounds. */
#define MARGIN_MIN_BYTES (64 * MIB)
#define MARGIN_MAX_BYTES (2 * GIB)

/* FNV-1a, with the NUL, so that the parts of a key stay apart. */
static uint64_t hash_text(uint64_t hash, const char *text) {
    do
        hash = (hash ^ (unsigned char)*text) * FNV_PRIME;
    while (*text++);
    return hash;
}

uint64_t profile_key(uid_t uid, const char *name, const char *command, const char *folder) {
    uint64_t hash = (FNV_BASIS ^ uid) * FNV_PRIME;

    hash = command && folder ? hash_text(hash_text(hash, command), folder) : hash_text(hash, name);
    return (hash ^ hash >> KEY_BITS) & ((UINT64_C(1) << KEY_BITS) - 1);
}

/* The index of the profile, or n_items. */
static size_t find(const struct profiles *profiles, uint64_t key) {
    size_t i = 0;

    while (i < profiles->n_items && profiles->items[i].key != key)
        i++;
    return i;
}

static struct profile *find_place(struct profiles *profiles) {
    struct profile *oldest = profiles->items;

    if (profiles->n_items < PROFILES_MAX)
        return &profiles->items[profiles->n_items++];
    for (size_t i = 1; i < PROFILES_MAX; i++)
        if (profiles->items[i].last_run < oldest->last_run)
            oldest = &profiles->items[i];
    return oldest;
}

void profiles_add(struct profiles *profiles, uint64_t key, const struct run *run) {
    size_t i = find(profiles, key);
    struct profile *profile = &profiles->items[i];

    if (i == profiles->n_items) {
        profile = find_place(profiles);
        *profile = (struct profile){.key = key};
    }
    profile->last_run = ++profiles->n_runs;
    profile->runs[profile->n_runs++ % PROFILE_RUNS] = *run;
}

static uint64_t with_margin(uint64_t bytes) {
    return saturating_add(bytes, MIN(MAX(bytes / 8, MARGIN_MIN_BYTES), MARGIN_MAX_BYTES));
}

bool profiles_fill_budget(const struct profiles *profiles, struct request *request) {
    size_t i = find(profiles, request->profile);
    struct run peak = {0};

    if (!request->share || request->estimated || i == profiles->n_items)
        return false;

    for (size_t run = 0; run < PROFILE_RUNS; run++) {
        peak.vram_bytes = MAX(peak.vram_bytes, profiles->items[i].runs[run].vram_bytes);
        peak.host_bytes = MAX(peak.host_bytes, profiles->items[i].runs[run].host_bytes);
    }
    /* A job that was never seen to hold anything may have failed as it started. */
    if (peak.vram_bytes == 0 && peak.host_bytes == 0)
        return false;

    if (request->needs_bytes == 0) {
        request->needs_bytes = with_margin(peak.vram_bytes);
        request->vram_learned = true;
    }
    if (request->host_needs_bytes == 0) {
        request->host_needs_bytes = with_margin(peak.host_bytes);
        request->host_learned = true;
    }
    return true;
}

usec_t profiles_usual_usec(const struct profiles *profiles, uint64_t key) {
    size_t i = find(profiles, key);
    usec_t sum_usec = 0;

    if (i == profiles->n_items)
        return 0;

    const struct profile *profile = &profiles->items[i];
    for (size_t run = 0; run < PROFILE_RUNS; run++)
        sum_usec = saturating_add(sum_usec, profile->runs[run].held_usec);
    return sum_usec / MIN(profile->n_runs, PROFILE_RUNS);
}
