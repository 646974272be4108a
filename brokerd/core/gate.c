/* Whether one waiter may have one card. */
#include "brokerd/core/internal.h"

bool gate_competes(const struct lease *holder, const struct lease *waiter,
                   const struct core_card *card) {
    return holder->card == card && holder->parent == waiter->parent &&
           holder->state != LEASE_PARKED;
}

static bool is_gated_on_host(const struct lease *waiter, const struct core_card *card) {
    return !waiter->request.vfio && (card->info.apu || waiter->request.host_needs_bytes > 0);
}

static uint64_t host_bytes_wanted(const struct core *core, const struct lease *waiter) {
    return saturating_add(core->policy->headroom_bytes, waiter->request.host_needs_bytes);
}

/* What running leases said they would take from the host, and have not taken yet. */
static uint64_t host_bytes_promised(const struct core *core, const struct lease *waiter,
                                    const struct core_card *card) {
    uint64_t bytes = 0;

    LIST_FOREACH(struct lease, lease, &core->granted, granted_link) {
        bool makes_way = lease->card == card && !(lease_is_sized(lease) && lease_is_sized(waiter));

        if (lease->state == LEASE_ACTIVE && !makes_way)
            bytes += saturating_sub(lease->request.host_needs_bytes,
                                    lease_host_bytes(lease) + lease->used_bytes[POOL_GTT]);
    }
    return bytes;
}

bool gate_host_admits(const struct core *core, const struct lease *waiter,
                      const struct core_card *card, uint64_t relief_bytes) {
    uint64_t headroom = card->reading.host.headroom_bytes;

    if (!is_gated_on_host(waiter, card))
        return true;
    return headroom != BYTES_UNKNOWN &&
           saturating_sub(headroom + relief_bytes, host_bytes_promised(core, waiter, card)) >
               host_bytes_wanted(core, waiter);
}

bool gate_waits_for_stowaway(const struct core *core, const struct lease *waiter,
                             const struct core_card *card) {
    return core->policy->stowaways == STOWAWAYS_WAIT && !waiter->parent &&
           !lease_is_sized(waiter) && usage_find_contender(core, card);
}

uint64_t gate_room(const struct core *core, const struct lease *waiter,
                   const struct core_card *card) {
    const struct pool_reading *vram = &card->reading.pools[POOL_VRAM];
    uint64_t taken = saturating_sub(vram->used_bytes, waiter->used_bytes[POOL_VRAM]);

    /* The driver's figure already has what a neighbour uses, so only the rest is added. */
    LIST_FOREACH(struct lease, holder, &core->granted, granted_link)
        if (gate_competes(holder, waiter, card) && lease_is_running(holder))
            taken += saturating_sub(holder->request.needs_bytes, holder->used_bytes[POOL_VRAM]);
    return saturating_sub(vram->total_bytes, taken);
}

int gate_check_fit(const struct core *core, const struct lease *waiter,
                   const struct core_card *card, enum refusal *ret_refusal, struct error *error) {
    const struct request *request = &waiter->request;
    uint64_t vram_bytes = card->reading.pools[POOL_VRAM].total_bytes;

    *ret_refusal = REFUSAL_NO_CARD;
    if (!card->info.scheduled && card_is_present(card))
        return error_set(error, ENODEV, "%s is not scheduled: %s", card->info.id,
                         card->info.unscheduled_reason);

    *ret_refusal = REFUSAL_UNSUPPORTED;
    if (request->needs_bytes > 0 && card->info.apu && card_is_present(card))
        return error_set(error, EOPNOTSUPP,
                         "%s is an APU, whose leases are exclusive: a sized lease cannot be "
                         "accounted for in host RAM. Ask for the whole card, with --host-mib",
                         card->info.id);

    *ret_refusal = REFUSAL_TOO_LARGE;
    if (request->needs_bytes > vram_bytes)
        return error_set(error, EFBIG, "the request needs %s of VRAM, and %s has %s in all",
                         FORMAT_BYTES(request->needs_bytes), card->info.id,
                         FORMAT_BYTES(vram_bytes));
    if (is_gated_on_host(waiter, card) && host_bytes_wanted(core, waiter) > core->host.total_bytes)
        return error_set(error, EFBIG,
                         "the host is too small: it has %s of RAM in all, and the request needs "
                         "%s above the headroom floor of %s (headroom-mib)",
                         FORMAT_BYTES(core->host.total_bytes),
                         FORMAT_BYTES(request->host_needs_bytes),
                         FORMAT_BYTES(core->policy->headroom_bytes));
    return 0;
}

static enum wait_cause holder_cause(const struct lease *holder) {
    switch (holder->state) {
    case LEASE_DRAINING:
        return WAIT_DRAINING;
    case LEASE_RELEASING:
        /* Most releases are over with their first reading, and are not worth a message. */
        if (holder->card->reading_stamp > holder->ended_stamp)
            return WAIT_RELEASING;
        return holder->drain == DRAIN_NONE ? WAIT_HELD : WAIT_DRAINING;
    case LEASE_STUCK:
        return WAIT_STUCK;
    default:
        return WAIT_HELD;
    }
}

static struct obstacle find_holder(const struct core *core, const struct lease *waiter,
                                   struct core_card *card) {
    struct obstacle worst = {.card = card};

    LIST_FOREACH(struct lease, holder, &core->granted, granted_link) {
        if (!gate_competes(holder, waiter, card) ||
            (lease_is_sized(holder) && lease_is_sized(waiter)))
            continue;
        if (holder_cause(holder) > worst.cause)
            worst = (struct obstacle){holder_cause(holder), card, holder, holder->number};
    }
    return worst;
}

static enum wait_cause judge_reading(const struct core *core, const struct lease *waiter,
                                     const struct core_card *card) {
    if (!card_is_present(card))
        return card->removed || card->info.state != CARD_PASSTHROUGH ? WAIT_NO_CARD
                                                                     : WAIT_PASSTHROUGH;
    if (card->reading_stamp < waiter->queued_stamp)
        return WAIT_NONE;
    if (card->reading.result < 0)
        return WAIT_NO_READING;

    if (lease_is_sized(waiter) && waiter->request.needs_bytes > gate_room(core, waiter, card))
        return WAIT_NO_ROOM;
    if (!gate_host_admits(core, waiter, card, 0))
        return WAIT_HOST_RAM;
    /* Without PSI the figure is NAN, and this is false. */
    if (is_gated_on_host(waiter, card) && card->reading.host.pressure >= core->policy->pressure_max)
        return WAIT_PRESSURE;
    return gate_waits_for_stowaway(core, waiter, card) ? WAIT_STOWAWAY : WAIT_NONE;
}

struct obstacle gate_examine(const struct core *core, const struct lease *waiter,
                             struct core_card *card) {
    struct obstacle obstacle = find_holder(core, waiter, card);

    if (obstacle.cause == WAIT_NONE)
        obstacle.cause = judge_reading(core, waiter, card);
    return obstacle;
}
