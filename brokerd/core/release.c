/* From a lease's end to its close: freed on the driver's word, or stuck until someone decides. */
#include "brokerd/core/explain.h"
#include "brokerd/core/internal.h"

/* Memory that is still coming back looks like doubt, so a lease is excused only once its excess has
 * not fallen for this long. */
#define DOUBT_SETTLE_USEC USEC_PER_SEC

static bool excess_is_within(const struct lease *lease, uint64_t allowed_bytes) {
    /* Each pool on its own: a fall in one never pays for a rise in the other. */
    for (int pool = 0; pool < card_guarded_pools(lease->card); pool++)
        if (lease->excess_bytes[pool] > allowed_bytes)
            return false;
    return true;
}

/* Whether the last reading can speak for the lease, and shows that no member holds anything. */
static bool is_vacated(const struct lease *lease) {
    return card_has_reading_since(lease->card, lease->ended_stamp) && lease->card->reading.stable &&
           !card_needs_confirming(lease->card) && !lease_find_holder(lease);
}

static uint64_t guarded_residual(const struct lease *lease) {
    uint64_t bytes = 0;

    for (int pool = 0; pool < card_guarded_pools(lease->card); pool++)
        bytes = saturating_add(bytes, lease_residual(lease, pool));
    return bytes;
}

static void close_lease(struct core *core, struct lease *lease, enum outcome outcome) {
    char detail[REASON_SIZE];

    profiles_learn(core, lease);
    carried_update(lease, outcome);
    contexts_note_release(lease);
    excess_absorb(core, lease);
    queue_close(core, lease, outcome);
    CORE_REPORT(core, "lease.freed", lease, .bytes = guarded_residual(lease),
                .doubt_bytes = lease->doubt_bytes, .detail = explain_residual(lease, detail));
}

int core_write_off(struct core *core, struct lease *lease, const char *why) {
    if (lease_find_holder(lease))
        return -EBUSY;

    CORE_REPORT(core, "lease.written_off", lease, .bytes = guarded_residual(lease), .detail = why);
    close_lease(core, lease, OUTCOME_WRITTEN_OFF);
    return 0;
}

static void declare_stuck(struct core *core, struct lease *lease) {
    char detail[REASON_SIZE];

    lease->state = LEASE_STUCK;
    core->counters.stuck++;
    core_touch(core, lease);
    CORE_REPORT(core, "lease.stuck", lease, .bytes = guarded_residual(lease),
                .detail = explain_release(core, lease, detail));
}

static void note_least_excess(const struct core *core, struct lease *lease) {
    uint64_t bytes = guarded_residual(lease);

    if (!lease->excess_fell_usec || bytes < lease->least_excess_bytes) {
        lease->least_excess_bytes = bytes;
        lease->excess_fell_usec = core->now_usec;
    }
}

static bool is_within_doubt(const struct core *core, const struct lease *lease) {
    const struct policy *policy = core->policy;

    /* Doubt that has hidden a fall cannot excuse a rise as well, or a leak of twice the cap passes.
     */
    for (int pool = 0; pool < card_guarded_pools(lease->card); pool++) {
        uint64_t left_bytes =
            saturating_sub(policy->doubt_max_bytes, lease->doubted_fall_bytes[pool]);

        if (saturating_sub(lease->excess_bytes[pool], policy->tolerance_bytes) >
            MIN(lease->doubt_bytes, left_bytes))
            return false;
    }
    return !carried_is_too_much(core, lease);
}

/* Whether the pools are back, or as nearly as can be told. */
static bool is_back(struct core *core, struct lease *lease) {
    if (!is_vacated(lease))
        return false;
    if (excess_is_within(lease, core->policy->tolerance_bytes))
        return true;

    note_least_excess(core, lease);
    return is_within_doubt(core, lease) &&
           lease->card->reading.began_usec >= lease->excess_fell_usec + DOUBT_SETTLE_USEC;
}

/* Whether running neighbours may be all that keeps the lease from being freed: they keep the
 * counters moving, or what they have just let go of would explain its excess. */
static bool is_hidden_by_neighbours(const struct core *core, const struct lease *lease) {
    const struct core_card *card = lease->card;

    if (!card_has_reading(card) || lease_find_holder(lease) || !core_has_sharer(core, card))
        return false;
    if (!is_vacated(lease))
        return true;

    for (int pool = 0; pool < card_guarded_pools(card); pool++) {
        uint64_t returning_bytes =
            baseline_above(card->baseline[pool], baseline_after_departures(card, pool));

        if (saturating_sub(lease->excess_bytes[pool], returning_bytes) >
            core->policy->tolerance_bytes)
            return false;
    }
    return true;
}

static void advance_ending(struct core *core, struct lease *lease) {
    const struct policy *policy = core->policy;
    struct core_card *card = lease->card;

    if (!card_is_present(card) && !lease->request.vfio) {
        core_interrupt(core, lease, "the card left its driver");
        return;
    }
    if (lease->n_signals == 0 && is_back(core, lease)) {
        close_lease(core, lease, OUTCOME_FREED);
        return;
    }

    /* Early enough for the search to finish, so that a stuck lease can name every holder. */
    if (!lease->search_ordered &&
        core_is_due(core, lease->ended_usec, policy->release_grace_usec / 2))
        lease->search_ordered = card->search_wanted = card->reading_wanted = true;

    /* A short grace must leave time for an excess that is within the doubt to settle. */
    usec_t grace_usec = policy->release_grace_usec;
    if (lease->excess_fell_usec && is_within_doubt(core, lease))
        grace_usec = saturating_add(grace_usec, 2 * DOUBT_SETTLE_USEC);
    if (!core_is_due(core, lease->ended_usec, grace_usec))
        return;
    if (is_vacated(lease) && card->reading.searched &&
        excess_is_within(lease, policy->write_off_bytes))
        (void)core_write_off(core, lease, "within write-off-mib, and nobody holds it");
    else if (lease->state == LEASE_RELEASING && !is_hidden_by_neighbours(core, lease) &&
             (card_has_reading_since(lease->card, lease->ended_stamp) ||
              core_is_due(core, lease->ended_usec, READING_STALE_USEC)))
        declare_stuck(core, lease);
}

void release_advance(struct core *core, struct lease *lease) {
    if (lease_is_ending(lease) && !lease->placeholder)
        advance_ending(core, lease);
}
