/* How often one kind of guess has been right lately. */
#pragma once

#include <stdbool.h>

struct hit_rate {
    float hits, tries; /* older ones count for less */
};

/* About the last 16 guesses count, because text changes between quoting and composing. */
#define HIT_RATE_MEMORY (15.0F / 16)

/* Starts from an expectation that weighs as much as three guesses. */
static inline struct hit_rate hit_rate_expecting(float share) {
    return (struct hit_rate){3 * share, 3};
}

static inline void hit_rate_add(struct hit_rate *rate, bool hit) {
    rate->hits = rate->hits * HIT_RATE_MEMORY + (float)hit;
    rate->tries = rate->tries * HIT_RATE_MEMORY + 1;
}

static inline float hit_rate_share(struct hit_rate rate) {
    return rate.hits / rate.tries;
}
