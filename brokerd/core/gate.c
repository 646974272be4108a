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

static bool has_competitor(const struct core *core, const struct lease *waiter,
                           const struct core_card *card) {
    LIST_FOREACH(struct lease, holder, &core->granted, granted_link)
        if (gate_competes(holder, waiter, card))
            return true;
    return false;
}

/* The budgets without what was only learned. Margins must not keep a job off an empty card. */
static struct budget firm_budget(const struct lease *waiter, const struct core_card *card) {
    struct budget budget = fit_budget(waiter, card);

    return (struct budget){waiter->request.vram_learned ? 0 : budget.vram_bytes,
                           waiter->request.host_learned ? 0 : budget.host_bytes};
}

static struct budget wanted_budget(const struct core *core, const struct lease *waiter,
                                   const struct core_card *card) {
    return has_competitor(core, waiter, card) ? fit_budget(waiter, card)
                                              : firm_budget(waiter, card);
}

static bool is_lender_of(const struct lease *lease, const struct lease *waiter) {
    const struct lease *lender = waiter->parent;

    while (lender && lender != lease)
        lender = lender->parent;
    return lender != NULL;
}

/* What the holder may yet take while the waiter runs on `card`. An ended sharer's budget stays
 * charged until a steady reading shows what it has left. */
static struct budget promise(const struct lease *holder, const struct lease *waiter,
                             const struct core_card *card) {
    bool stays = holder->card != card || (lease_is_sized(waiter) &&
                                          (lease_is_sized(holder) || is_lender_of(holder, waiter)));
    bool charged = lease_is_on_card(holder) ||
                   (holder->state == LEASE_RELEASING && holder->request.share && !holder->measured);

    return stays && charged ? budget_unclaimed(holder) : (struct budget){0};
}

/* The driver's figure already has what a neighbour uses, so only the rest is added. */
static uint64_t vram_spoken_for(const struct core *core, const struct lease *waiter,
                                const struct core_card *card) {
    uint64_t bytes =
        saturating_sub(card->reading.pools[POOL_VRAM].used_bytes, waiter->used_bytes[POOL_VRAM]);

    LIST_FOREACH(struct lease, holder, &core->granted, granted_link)
        if (holder->card == card)
            bytes = saturating_add(bytes, promise(holder, waiter, card).vram_bytes);
    return bytes;
}

uint64_t gate_room(const struct core *core, const struct lease *waiter,
                   const struct core_card *card) {
    return saturating_sub(card->reading.pools[POOL_VRAM].total_bytes,
                          vram_spoken_for(core, waiter, card));
}

/* How far the card's VRAM falls short of all that is promised, with the waiter's budget. */
static uint64_t vram_shortfall(const struct core *core, const struct lease *waiter,
                               const struct core_card *card) {
    uint64_t wanted_bytes = wanted_budget(core, waiter, card).vram_bytes;

    if (!lease_is_sized(waiter))
        return 0;
    return saturating_sub(saturating_add(vram_spoken_for(core, waiter, card), wanted_bytes),
                          card->reading.pools[POOL_VRAM].total_bytes);
}

uint64_t gate_spill(const struct core *core, const struct lease *waiter,
                    const struct core_card *card) {
    return card->info.apu ? vram_shortfall(core, waiter, card) : 0;
}

uint64_t gate_host_promised(const struct core *core, const struct lease *waiter,
                            const struct core_card *card) {
    uint64_t bytes = 0;

    LIST_FOREACH(struct lease, holder, &core->granted, granted_link)
        bytes = saturating_add(bytes, promise(holder, waiter, card).host_bytes);
    return bytes;
}

uint64_t gate_container_wanted(const struct core *core, const struct lease *waiter,
                               const struct core_card *card) {
    uint64_t bytes =
        MIN(fit_process_bytes(waiter, card), wanted_budget(core, waiter, card).host_bytes);

    LIST_FOREACH(struct lease, holder, &core->granted, granted_link) {
        uint64_t untaken_bytes =
            saturating_sub(fit_process_bytes(holder, holder->card), lease_host_bytes(holder));

        bytes = saturating_add(bytes, MIN(untaken_bytes, promise(holder, waiter, card).host_bytes));
    }
    return bytes;
}

/* Of what leaving holders give back, only their processes' memory was charged to the container. */
static bool container_admits(const struct core *core, const struct lease *waiter,
                             const struct core_card *card, uint64_t relief_bytes) {
    uint64_t charged_bytes = 0;

    if (!card->reading.host.virtualized)
        return true;

    LIST_FOREACH(struct lease, holder, &core->granted, granted_link)
        if (holder->card == card)
            charged_bytes += MAX(lease_host_bytes(holder), fit_process_bytes(holder, card));
    return saturating_add(card->reading.host.headroom_bytes, MIN(relief_bytes, charged_bytes)) >=
           gate_container_wanted(core, waiter, card);
}

bool gate_host_admits(const struct core *core, const struct lease *waiter,
                      const struct core_card *card, uint64_t relief_bytes) {
    uint64_t headroom = host_machine_headroom(&card->reading.host);
    uint64_t wanted = core->policy->headroom_bytes;

    if (!is_gated_on_host(waiter, card))
        return true;

    wanted = saturating_add(wanted, wanted_budget(core, waiter, card).host_bytes);
    wanted = saturating_add(wanted, gate_host_promised(core, waiter, card));
    wanted = saturating_add(wanted, gate_spill(core, waiter, card));
    return headroom != BYTES_UNKNOWN && saturating_add(headroom, relief_bytes) > wanted &&
           container_admits(core, waiter, card, relief_bytes);
}

void gate_add_relief(struct budget *relief, const struct lease *holder,
                     const struct lease *waiter) {
    struct budget promised = promise(holder, waiter, holder->card);

    relief->vram_bytes += holder->used_bytes[POOL_VRAM] + promised.vram_bytes;
    relief->host_bytes += lease_host_bytes(holder) + lease_lent_bytes(holder) +
                          holder->used_bytes[POOL_GTT] + promised.host_bytes;

    /* A running sharer's excess may be any of its neighbours'. */
    if (!lease_is_running(holder) || !lease_is_sized(holder)) {
        relief->vram_bytes += holder->excess_bytes[POOL_VRAM];
        relief->host_bytes += holder->excess_bytes[POOL_GTT];
    }
}

/* The GTT that a sharer and its neighbours have yet to take, as far as that is known. */
static uint64_t gtt_promised(const struct core *core, const struct lease *waiter,
                             const struct core_card *card) {
    uint64_t bytes = fit_gtt_bytes(waiter, card);

    if (bytes == 0 || !lease_is_sized(waiter) ||
        !(waiter->parent || has_competitor(core, waiter, card)))
        return 0;

    LIST_FOREACH(struct lease, holder, &core->granted, granted_link)
        if (holder->card == card)
            bytes += MIN(promise(holder, waiter, card).host_bytes,
                         saturating_sub(fit_gtt_bytes(holder, card), holder->used_bytes[POOL_GTT]));
    return bytes;
}

bool gate_has_memory(const struct core *core, const struct lease *waiter,
                     const struct core_card *card, const struct budget *relief) {
    uint64_t shortfall = vram_shortfall(core, waiter, card);

    if (!card->info.apu)
        return shortfall <= relief->vram_bytes &&
               gate_host_admits(core, waiter, card, relief->host_bytes);

    const struct pool_reading *gtt = &card->reading.pools[POOL_GTT];
    uint64_t gtt_room = saturating_sub(gtt->total_bytes, gtt->used_bytes) + relief->host_bytes;
    return saturating_sub(shortfall, relief->vram_bytes) + gtt_promised(core, waiter, card) <=
               gtt_room &&
           gate_host_admits(core, waiter, card,
                            relief->host_bytes + MIN(relief->vram_bytes, shortfall));
}

bool gate_waits_for_stowaway(const struct core *core, const struct lease *waiter,
                             const struct core_card *card) {
    return core->policy->stowaways == STOWAWAYS_WAIT && !waiter->parent &&
           !lease_is_sized(waiter) && usage_find_contender(core, card);
}

/* A job that waits for a model never leaves, so a model that cannot fit beside it must be refused.
 * The leases that could leave are the lender's other borrowers, and the gateway's own. */
static bool fits_beside_lender(const struct core *core, const struct lease *waiter,
                               const struct core_card *card) {
    struct budget relief = {0};

    if (!waiter->parent || !waiter->request.from_gateway ||
        !card_has_reading_since(card, waiter->queued_stamp))
        return true;

    LIST_FOREACH(struct lease, holder, &core->granted, granted_link)
        if (holder->card == card && !is_lender_of(holder, waiter) &&
            (holder->parent == waiter->parent || holder->state == LEASE_RELEASING ||
             leases_share_gateway(holder, waiter)))
            gate_add_relief(&relief, holder, waiter);
    return gate_has_memory(core, waiter, card, &relief);
}

int gate_check_fit(const struct core *core, const struct lease *waiter,
                   const struct core_card *card, enum refusal *ret_refusal, struct error *error) {
    const struct request *request = &waiter->request;
    uint64_t vram_bytes = card->reading.pools[POOL_VRAM].total_bytes;
    struct budget firm = firm_budget(waiter, card);

    *ret_refusal = REFUSAL_NO_CARD;
    if (!card->info.scheduled && !card->removed && !card->info.undecided)
        return error_set(error, ENODEV, "%s is not scheduled: %s", card->info.id,
                         card->info.unscheduled_reason);

    *ret_refusal = REFUSAL_UNSUPPORTED;
    if (request->needs_bytes > 0 && !request->share && card->info.apu && card_is_present(card))
        return error_set(error, EOPNOTSUPP,
                         "%s is an APU, where a budget of VRAM alone does not bound what a job "
                         "takes from the host. Use --share, with --vram-mib and --host-mib",
                         card->info.id);

    int r = fit_check_model(waiter, card, error);
    *ret_refusal = r == -ENODEV ? REFUSAL_NO_CARD : REFUSAL_TOO_LARGE;
    if (r < 0)
        return r;

    uint64_t spill_bytes = saturating_sub(firm.vram_bytes, vram_bytes);
    if (spill_bytes > (card->info.apu ? card->reading.pools[POOL_GTT].total_bytes : 0))
        return error_set(error, EFBIG, "the request needs %s of VRAM, and %s has %s in all%s",
                         FORMAT_BYTES(firm.vram_bytes), card->info.id, FORMAT_BYTES(vram_bytes),
                         card->info.apu ? ", with too little GTT for the rest" : "");

    uint64_t host_bytes = saturating_add(firm.host_bytes, spill_bytes);
    if (is_gated_on_host(waiter, card) &&
        saturating_add(host_bytes, core->policy->headroom_bytes) > host_machine_total(&core->host))
        return error_set(error, EFBIG,
                         "the host is too small: it has %s of RAM in all, and the request needs "
                         "%s above the headroom floor of %s (headroom-mib)",
                         FORMAT_BYTES(host_machine_total(&core->host)), FORMAT_BYTES(host_bytes),
                         FORMAT_BYTES(core->policy->headroom_bytes));
    if (MIN(firm.host_bytes, fit_process_bytes(waiter, card)) > core->host.total_bytes)
        return error_set(error, EFBIG,
                         "this container is too small: its limit is %s, and the request needs %s "
                         "besides GTT",
                         FORMAT_BYTES(core->host.total_bytes),
                         FORMAT_BYTES(fit_process_bytes(waiter, card)));
    if (!fits_beside_lender(core, waiter, card))
        return error_set(error, EFBIG,
                         "%s of VRAM and %s of host RAM do not fit beside %s, which leaves %s of "
                         "VRAM and %s of host headroom",
                         FORMAT_BYTES(fit_budget(waiter, card).vram_bytes),
                         FORMAT_BYTES(fit_budget(waiter, card).host_bytes), waiter->parent->id,
                         FORMAT_BYTES(gate_room(core, waiter, card)),
                         FORMAT_BYTES(saturating_sub(host_machine_headroom(&card->reading.host),
                                                     gate_host_promised(core, waiter, card))));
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

/* A sharer that lacks memory beside neighbours is told that there is no room, whichever memory that
 * is, because a neighbour's leaving would help. */
static enum wait_cause shortage_cause(const struct core *core, const struct lease *waiter,
                                      const struct core_card *card) {
    bool crowded = waiter->request.share && card->reading.host.headroom_bytes != BYTES_UNKNOWN &&
                   (has_competitor(core, waiter, card) || waiter->parent);

    if (crowded || gate_host_admits(core, waiter, card, 0))
        return WAIT_NO_ROOM;
    return !card->info.apu && vram_shortfall(core, waiter, card) > 0 ? WAIT_NO_ROOM : WAIT_HOST_RAM;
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

    if (!gate_has_memory(core, waiter, card, &(struct budget){0}))
        return shortage_cause(core, waiter, card);
    /* Without PSI the figure is NAN, and this is false. */
    if (is_gated_on_host(waiter, card) && card->reading.host.pressure >= core->policy->pressure_max)
        return WAIT_PRESSURE;
    return gate_waits_for_stowaway(core, waiter, card) ? WAIT_STOWAWAY : WAIT_NONE;
}

/* If the neighbours that are already leaving will make enough room, the waiter waits for those.
 * Otherwise a gateway would unload one more model than it must. */
static struct obstacle find_leaver(const struct core *core, const struct lease *waiter,
                                   struct core_card *card) {
    struct budget relief = {0};

    LIST_FOREACH(struct lease, holder, &core->granted, granted_link) {
        if (holder->card != card || is_lender_of(holder, waiter) ||
            (holder->state != LEASE_RELEASING && holder->state != LEASE_DRAINING))
            continue;

        gate_add_relief(&relief, holder, waiter);
        if (gate_has_memory(core, waiter, card, &relief))
            return (struct obstacle){holder_cause(holder), card, holder, holder->number};
    }
    return (struct obstacle){WAIT_NO_ROOM, card};
}

struct obstacle gate_examine(const struct core *core, const struct lease *waiter,
                             struct core_card *card) {
    struct obstacle obstacle = find_holder(core, waiter, card);

    if (obstacle.cause == WAIT_NONE)
        obstacle.cause = judge_reading(core, waiter, card);
    if (obstacle.cause == WAIT_NO_ROOM && waiter->request.share)
        return find_leaver(core, waiter, card);
    return obstacle;
}
