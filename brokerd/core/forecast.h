/* Roughly when waiters will start, from how long the jobs before them usually take. */
#pragma once

#include "brokerd/core/core.h"

#define FORECAST_CARDS_MAX 16

/* Start from a zeroed struct. */
struct forecast {
    struct {
        const struct core_card *card;
        usec_t free_in_usec; /* USEC_INFINITY if there is no telling */
        bool last_shares;
    } lines[FORECAST_CARDS_MAX];
    size_t n_lines;
    const struct lease *last; /* the waiter before */
};

/* Call for each waiter in the order of the queue. Returns how long it has yet to wait, or
 * USEC_INFINITY if there is no telling. */
usec_t forecast_next(const struct core *core, struct forecast *forecast,
                     const struct lease *waiter);
/* The same for one waiter, if it is near the front. */
usec_t forecast_one(const struct core *core, const struct lease *waiter);
