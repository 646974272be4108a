/* When a card is read, and what is made of the answer. */
#include "brokerd/core/internal.h"
#include "common/text.h"

/* Memory that is on its way back is looked for this often for a second. After that the interval
 * is a share of the time waited, so the delay that it adds stays small beside that. */
#define EAGER_INTERVAL_USEC (5 * USEC_PER_MSEC)
#define PATIENT_SHARE 200

/* A young lease is read more often than --poll, or a short job would show no peak at all. */
#define YOUNG_INTERVAL_MIN_USEC (50 * USEC_PER_MSEC)

/* However long --poll is, the guard needs readings within its window. */
#define GUARDED_INTERVAL_MAX_USEC (2 * USEC_PER_SEC)

#define HUNG_USEC (5 * USEC_PER_SEC)

static usec_t eager_interval(const struct core *core, usec_t since_usec) {
    return MAX(EAGER_INTERVAL_USEC, saturating_sub(core->now_usec, since_usec) / PATIENT_SHARE);
}

static usec_t lease_interval(const struct core *core, const struct lease *lease) {
    if (lease_is_ending(lease))
        return eager_interval(core, lease->ended_usec);
    if (lease->park == PARK_CLAIMED)
        return eager_interval(core, lease->park_usec);

    if (lease->unconfirmed_fall_bytes[POOL_VRAM] > 0 || lease->unconfirmed_fall_bytes[POOL_GTT] > 0)
        return EAGER_INTERVAL_USEC;

    usec_t age_usec = saturating_sub(lease->card->asked_usec, lease->turn_began_usec);
    return MIN(MAX(age_usec / 2, YOUNG_INTERVAL_MIN_USEC),
               guard_watches(core, lease) ? GUARDED_INTERVAL_MAX_USEC : USEC_INFINITY);
}

static void set_failing(struct core *core, struct core_card *card, const char *cause) {
    bool failing = cause != NULL;

    if (card->failing != failing)
        CORE_REPORT(core, failing ? "probe.failed" : "probe.recovered", .card = card,
                    .detail = cause);
    card->failing = failing;
}

void readings_schedule(struct core *core, struct core_card *card) {
    usec_t interval_usec = core->policy->poll_usec;

    if (!core_may_probe(core, card)) {
        card->reading_wanted = false;
        return;
    }

    LIST_FOREACH(struct lease, lease, &core->granted, granted_link)
        if (lease->card == card)
            interval_usec = MIN(interval_usec, lease_interval(core, lease));
    if (card->unsettled_usec)
        interval_usec = MIN(interval_usec, eager_interval(core, card->unsettled_usec));

    if (core_is_due(core, card->asked_usec, interval_usec))
        card->reading_wanted = true;
    if (card->unanswered_usec && core_is_due(core, card->unanswered_usec, HUNG_USEC))
        set_failing(core, card, "the driver does not answer");
}

uint64_t core_begin_reading(struct core *core, struct core_card *card) {
    card->reading_wanted = card->search_wanted = false;
    LIST_FOREACH(struct lease, lease, &core->granted, granted_link)
        if (lease->card == card)
            members_want_routine_scan(core, lease);

    card->asked_usec = core->now_usec;
    card->unanswered_usec = card->unanswered_usec ?: core->now_usec;
    core_touch(core, NULL);
    return core_stamp(core);
}

static int digest(struct core *core, struct core_card *card) {
    LIST_FOREACH(struct lease, lease, &core->granted, granted_link)
        if (lease->card == card)
            usage_attribute(core, lease);
    LIST_FOREACH(struct lease, lease, &core->granted, granted_link)
        if (lease->card == card) {
            budget_review(core, lease);
            guard_sample(core, lease, &card->reading);
        }

    int r = usage_find_stowaways(core, card);
    if (r < 0 || !card->reading.stable)
        return r;

    r = baseline_update(core, card);
    if (r >= 0)
        excess_update(core, card);
    return r;
}

void core_take_reading(struct core *core, struct core_card *card, uint64_t stamp,
                       struct reading *reading) {
    if (stamp < card->reading_stamp || stamp < card->void_stamp) {
        reading_done(reading);
        return;
    }

    reading_done(&card->reading);
    card->reading = *reading;
    reading_init(reading);
    card->reading_stamp = stamp;
    card->unanswered_usec = 0;
    card->fresh = saturating_sub(core->now_usec, card->reading.began_usec) <= READING_STALE_USEC;
    core_touch(core, NULL);

    host_take_from_card(core, card);

    if (card->reading.result >= 0 && digest(core, card) < 0)
        card->reading.result = error_oom(&card->reading.error);
    set_failing(core, card, card->reading.result < 0 ? card->reading.error.message : NULL);
}

void core_void_card(struct core *core, struct core_card *card) {
    card_forget(card);
    card->void_stamp = core_stamp(core);
    core_touch(core, NULL);

    LIST_FOREACH(struct lease, lease, &core->granted, granted_link) {
        if (lease->card != card)
            continue;

        for (int pool = 0; pool < N_POOLS; pool++) {
            lease->saved_baseline[pool] = BASELINE_UNKNOWN;
            lease->used_bytes[pool] = lease->excess_bytes[pool] = 0;
            lease->doubted_fall_bytes[pool] = lease->unconfirmed_fall_bytes[pool] = 0;
            lease->rise_bytes[pool] = 0;
        }
        for (size_t i = 0; i < lease->n_members; i++)
            lease->members[i].holds = lease->members[i].has_held = false;
        core_touch(core, lease);

        if (lease_is_ending(lease) && !lease->request.vfio && !lease->placeholder)
            core_interrupt(core, lease, "the card left its driver");
    }
}
