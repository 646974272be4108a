#include "brokerd/core/forecast.h"

#include "brokerd/core/internal.h"

#define NEAR_FRONT 64

/* A job that has run for longer than it usually does could end at any time. */
static usec_t time_left(const struct core *core, const struct lease *holder,
                        const struct lease *waiter) {
    const struct request *request = &holder->request;
    usec_t usual_usec = profiles_usual_usec(&core->profiles, request->profile);
    usec_t end_usec =
        MIN(core_time_limit(core, holder), saturating_add(holder->granted_usec, request->ttl_usec));

    if (holder->state == LEASE_DRAINING || holder->state == LEASE_RELEASING)
        return 0;
    if (holder->granted_usec + usual_usec > core->now_usec)
        end_usec = MIN(end_usec, holder->granted_usec + usual_usec);
    end_usec = MIN(end_usec, drain_yield_time(core, holder, waiter));

    bool known = holder->state == LEASE_ACTIVE && !holder->overdue && end_usec != USEC_INFINITY;
    return known ? saturating_sub(end_usec, core->now_usec) : USEC_INFINITY;
}

/* For the first waiter in a line. A sharer needs only so many of its neighbours to leave. */
static usec_t time_until_free(const struct core *core, const struct lease *waiter,
                              const struct core_card *card) {
    usec_t soonest_usec = USEC_INFINITY;

    LIST_FOREACH(struct lease, last, &core->granted, granted_link) {
        if (!gate_competes(last, waiter, card))
            continue;

        usec_t usec = time_left(core, last, waiter);
        struct budget relief = {0};
        bool enough = card_has_reading(card);
        LIST_FOREACH(struct lease, holder, &core->granted, granted_link)
            if (gate_competes(holder, waiter, card) && time_left(core, holder, waiter) <= usec)
                gate_add_relief(&relief, holder, waiter);
            else if (gate_competes(holder, waiter, card))
                enough &= lease_is_sized(holder) && lease_is_sized(waiter);
        if (enough && gate_has_memory(core, waiter, card, &relief))
            soonest_usec = MIN(soonest_usec, usec);
    }
    return soonest_usec;
}

/* The index of the card's line, or FORECAST_CARDS_MAX. */
static size_t find_line(const struct core *core, struct forecast *forecast,
                        const struct lease *waiter, const struct core_card *card) {
    size_t i = 0;

    while (i < forecast->n_lines && forecast->lines[i].card != card)
        i++;
    if (i == forecast->n_lines && i < FORECAST_CARDS_MAX) {
        forecast->lines[i].card = card;
        forecast->lines[forecast->n_lines++].free_in_usec = time_until_free(core, waiter, card);
    }
    return i;
}

/* With a fair queue, the order behind the leaders depends on how long their jobs take. */
static bool order_is_open(const struct core *core, const struct forecast *forecast,
                          const struct lease *waiter) {
    return core->order_is_fair && !lease_leads(waiter) && forecast->last &&
           forecast->last != CONTAINER_OF(core->queue.next, struct lease, queue_link) &&
           lease_leads(forecast->last);
}

usec_t forecast_next(const struct core *core, struct forecast *forecast,
                     const struct lease *waiter) {
    bool open = order_is_open(core, forecast, waiter);
    usec_t start_usec = USEC_INFINITY;
    size_t best = FORECAST_CARDS_MAX;

    forecast->last = waiter;
    if (waiter->parent)
        return USEC_INFINITY;

    LIST_FOREACH(struct core_card, card, &core->cards, link) {
        bool accepted =
            waiter->card ? card == waiter->card
                         : card->info.scheduled && request_accepts(&waiter->request, &card->info);
        size_t i = accepted ? find_line(core, forecast, waiter, card) : FORECAST_CARDS_MAX;
        if (i == FORECAST_CARDS_MAX)
            continue;

        /* Two sharers in a row may well run together. */
        if (open || (forecast->lines[i].last_shares && lease_is_sized(waiter)))
            forecast->lines[i].free_in_usec = USEC_INFINITY;
        if (forecast->lines[i].free_in_usec < start_usec) {
            start_usec = forecast->lines[i].free_in_usec;
            best = i;
        }
    }
    if (best == FORECAST_CARDS_MAX)
        return USEC_INFINITY;

    usec_t usual_usec = profiles_usual_usec(&core->profiles, waiter->request.profile);
    forecast->lines[best].free_in_usec =
        saturating_add(start_usec, MIN(usual_usec ?: USEC_INFINITY, waiter->request.max_time_usec));
    forecast->lines[best].last_shares = lease_is_sized(waiter);
    return start_usec;
}

usec_t forecast_one(const struct core *core, const struct lease *waiter) {
    struct forecast forecast = {0};
    size_t n_ahead = 0;

    if (waiter->position > NEAR_FRONT)
        return USEC_INFINITY;

    LIST_FOREACH(struct lease, other, &core->queue, queue_link) {
        usec_t usec = forecast_next(core, &forecast, other);

        if (other == waiter)
            return usec;
        if (++n_ahead == NEAR_FRONT)
            break;
    }
    return USEC_INFINITY;
}
