/* Parking: an engine moves its weights to host RAM and gives up the card, but keeps running. */
#include "brokerd/core/internal.h"

/* What a parked engine may keep on the card, for its context and its kernels. */
#define PARKED_VRAM_MAX (2 * GIB)

static int check_park(const struct core *core, const struct lease *lease, struct error *error) {
    const struct core_card *card = lease->card;
    uint64_t moved = lease->used_bytes[POOL_VRAM] + lease->excess_bytes[POOL_VRAM];

    if (card && card->info.apu)
        return error_set(error, EOPNOTSUPP,
                         "%s is an APU: its memory is host RAM already, so parking frees nothing",
                         card->info.id);
    if (!card || lease->state != LEASE_DRAINING || lease->drain != DRAIN_YIELD)
        return error_set(error, EINVAL, "only a lease that is yielding to a waiter can park");

    if (lease_has_companions(lease))
        return error_set(error, EINVAL, "a lease that has several cards cannot park");

    bool nested = lease->parent;
    LIST_FOREACH(struct lease, other, &core->granted, granted_link)
        nested |= other->parent == lease;
    LIST_FOREACH(struct lease, other, &core->queue, queue_link)
        nested |= other->parent == lease;
    if (nested)
        return error_set(error, EINVAL, "a lease that lends or borrows its card cannot park");

    if (core->host.headroom_bytes == BYTES_UNKNOWN ||
        core->host.headroom_bytes <= saturating_add(core->policy->headroom_bytes, moved))
        return error_set(error, ENOMEM,
                         "host RAM is too low to park %s: %s is available, and the floor is %s",
                         FORMAT_BYTES(moved), FORMAT_BYTES(core->host.headroom_bytes),
                         FORMAT_BYTES(core->policy->headroom_bytes));
    if (core->host.pressure >= core->policy->pressure_max)
        return error_set(error, ENOMEM, "the host is under memory pressure");
    return 0;
}

int core_allow_park(struct core *core, struct lease *lease, struct error *error) {
    int r = check_park(core, lease, error);
    if (r < 0) {
        CORE_REPORT(core, "lease.park_refused", lease, .detail = error->message);
        return r;
    }

    lease->park = PARK_ALLOWED;
    lease->unparked_bytes = lease->used_bytes[POOL_VRAM];
    return 0;
}

void core_claim_parked(struct core *core, struct lease *lease) {
    if (lease->park != PARK_ALLOWED) {
        if (lease->park == PARK_NONE && lease->state == LEASE_DRAINING)
            drain_begin(core, lease, DRAIN_EVICT, "%s has no leave to park", lease->id);
        return;
    }

    lease->park = PARK_CLAIMED;
    lease->park_usec = core->now_usec;
    lease->park_stamp = core_stamp(core);
    lease->card->reading_wanted = true;
    core_touch(core, lease);
}

void core_abandon_park(struct core *core, struct lease *lease, const char *why) {
    if (lease->park == PARK_NONE)
        return;

    lease->park = PARK_NONE;
    CORE_REPORT(core, "lease.park_refused", lease, .detail = why);
}

int core_resume(struct core *core, struct lease *lease, bool passive) {
    if (lease->state != LEASE_PARKED || lease->drain != DRAIN_NONE)
        return -EINVAL;
    if (lease_is_queued(lease) && (passive || !lease->request.passive))
        return 0;

    lease->request.passive = passive;
    lease->queued_usec = core->now_usec;
    queue_insert(core, lease);
    return 0;
}

/* Also require that VRAM use fell: a small engine is under the limit even if it moved nothing. */
static bool driver_confirms(const struct core *core, const struct lease *lease) {
    const struct core_card *card = lease->card;
    uint64_t kept = lease->used_bytes[POOL_VRAM];

    return card_has_reading(card) && card->reading.stable &&
           card->reading_stamp > lease->park_stamp && kept <= PARKED_VRAM_MAX &&
           (kept < lease->unparked_bytes || lease->unparked_bytes == 0) &&
           lease->excess_bytes[POOL_VRAM] <= core->policy->tolerance_bytes + lease->doubt_bytes;
}

static void advance_claim(struct core *core, struct lease *lease) {
    if (driver_confirms(core, lease)) {
        lease->state = LEASE_PARKED;
        lease->park = PARK_NONE;
        lease->drain = DRAIN_NONE;
        lease->warned = false;
        lease->park_usec = core->now_usec;
        core_touch(core, lease);
        CORE_REPORT(core, "lease.parked", lease, .bytes = lease->used_bytes[POOL_VRAM]);
    } else if (core_is_due(core, lease->park_usec, core->policy->release_grace_usec))
        drain_begin(core, lease, DRAIN_EVICT, "the driver still counts %s of VRAM after parking",
                    FORMAT_BYTES(lease->used_bytes[POOL_VRAM] + lease->excess_bytes[POOL_VRAM]));
}

static void advance_parked(struct core *core, struct lease *lease) {
    if (core->headroom_low || core->host.pressure >= core->policy->pressure_max)
        drain_begin(core, lease, DRAIN_EVICT, "the host needs the RAM that it is parked in");
    else if (lease->used_bytes[POOL_VRAM] > PARKED_VRAM_MAX)
        drain_begin(core, lease, DRAIN_EVICT, "it has taken %s of VRAM while parked",
                    FORMAT_BYTES(lease->used_bytes[POOL_VRAM]));
    else if (core_is_due(core, lease->park_usec, lease->request.park_ttl_usec))
        drain_begin(core, lease, DRAIN_EVICT, "it has been parked for %s",
                    FORMAT_DURATION(lease->request.park_ttl_usec));
}

void parking_advance(struct core *core, struct lease *lease) {
    if (lease->park == PARK_CLAIMED)
        advance_claim(core, lease);
    else if (lease->state == LEASE_PARKED && lease->drain == DRAIN_NONE)
        advance_parked(core, lease);
}
