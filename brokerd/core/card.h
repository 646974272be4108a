/* What the core knows of one card. Plain data, owned by whoever adds it to the core. */
#pragma once

#include "brokerd/core/doubt.h"
#include "common/list.h"
#include "probe/card.h"

#define DEPARTURES_MAX 32

/* A client, as the last stable reading had it. */
struct client_tally {
    struct client_figures figures;
    uint64_t lease_number; /* 0 for an outsider's */
};

/* Bytes that clients let go of, and that the driver may still be counting. */
struct departure {
    usec_t seen_usec;
    uint64_t lease_number;
    uint64_t bytes[N_POOLS];
    int64_t baseline_before[N_POOLS];
};

/* The rises of one pool's baseline that leases have been excused under doubt. */
struct carried_loss {
    uint64_t sum_bytes;
    int64_t origin; /* the baseline as it would be without them; meaningless while the sum is 0 */
};

#define IDLE_CONTEXTS_MAX 32

/* A process that has released its lease and keeps its context. It is no stowaway unless it grows.
 */
struct idle_context {
    struct process_id process;
    uint64_t bytes;
};

/* A GPU process outside every lease and the allow-list. */
struct stowaway {
    struct gpu_process process;
    struct process_usage usage;
    usec_t seen_usec;
};

struct core_card {
    struct card info;
    bool removed; /* from the bus. It is kept, for its leases and in case it returns */

    struct reading reading;
    uint64_t reading_stamp; /* when that was begun; 0 before the first */
    uint64_t void_stamp;    /* readings begun before this are of a driver that has let go */
    bool fresh;             /* it has only just arrived, so it may admit */
    bool failing;

    bool reading_wanted, search_wanted;
    usec_t asked_usec;      /* for the latest reading */
    usec_t unanswered_usec; /* since when one has been outstanding, or 0 */
    usec_t unsettled_usec;  /* since when a waiter has lacked one that it can use, or 0 */

    /* By the last stable reading, and by the last that a search had finished with. */
    int64_t baseline[N_POOLS], trusted_baseline[N_POOLS];
    uint64_t transient_bytes[N_POOLS]; /* how far a buffer that lived only during that reading may
                                          have lowered the baseline */
    uint64_t drift_bytes[N_POOLS];
    int64_t drift_origin[N_POOLS];
    struct carried_loss carried[N_POOLS];
    struct client_tally *tallies;
    size_t n_tallies, tallies_capacity;
    struct departure departures[DEPARTURES_MAX]; /* oldest first */
    size_t n_departures;
    bool avoid_managed; /* a worker has faulted on managed memory here */
    bool unsaved; /* that, the departures or the carried losses have changed; the owner clears it */

    struct idle_context idle_contexts[IDLE_CONTEXTS_MAX]; /* oldest first */
    size_t n_idle_contexts;
    struct stowaway *stowaways;
    size_t n_stowaways;

    struct list link;         /* core.gpus */
    struct list *last_waiter; /* scratch: the queue link of the latest waiter in line for it */
    bool awaited;             /* scratch: that waiter lacks only a reading */
    bool line_is_open; /* scratch: the line waits for memory, so a lease that yields may go ahead */
};

void card_init(struct core_card *card, const struct card *info);
void card_done(struct core_card *card);
/* Drops everything that was measured. */
void card_forget(struct core_card *card);

/* Whether it has departures or carried losses, which must outlive a restart. */
bool card_has_history(const struct core_card *card);
/* The part of the pool's carried losses that its baseline still shows. */
uint64_t card_carried_bytes(const struct core_card *card, enum pool pool);

/* How far `a` is above `b`, or 0. */
static inline uint64_t baseline_above(int64_t a, int64_t b) {
    return a > b ? (uint64_t)(a - b) : 0;
}

static inline bool card_is_present(const struct core_card *card) {
    return !card->removed && card->info.state == CARD_PRESENT;
}

static inline bool card_has_reading(const struct core_card *card) {
    return card->reading_stamp != 0 && card->reading.result >= 0;
}

static inline bool card_has_reading_since(const struct core_card *card, uint64_t stamp) {
    return card_has_reading(card) && card->reading_stamp > stamp;
}

/* Whether a grant or a release should wait for one more reading. */
static inline bool card_needs_confirming(const struct core_card *card) {
    return card->transient_bytes[POOL_VRAM] > 0 || card->transient_bytes[POOL_GTT] > 0;
}

/* The pools that must come back are the first so many. A discrete card's GTT is not among them. */
static inline int card_guarded_pools(const struct core_card *card) {
    return card->info.apu ? N_POOLS : POOL_VRAM + 1;
}
