#include "brokerd/core/explain.h"

#include <stdarg.h>

#include "brokerd/core/internal.h"
#include "common/text.h"

#define LEFTOVERS_NAMED_MAX 3

static void _printf_(2, 3) say(char out[static REASON_SIZE], const char *format, ...) {
    size_t size = strlen(out);
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(out + size, REASON_SIZE - size, format, arguments);
    va_end(arguments);
}

/* "1.5 GiB of VRAM and 20 MiB of GTT". False if no pool has more than `over_bytes` out. */
static bool say_residual(char *out, const struct lease *lease, uint64_t over_bytes) {
    bool said = false;

    for (int pool = 0; pool < card_guarded_pools(lease->card); pool++)
        if (lease_residual(lease, pool) > over_bytes) {
            say(out, "%s%s of %s", said ? " and " : "", FORMAT_BYTES(lease_residual(lease, pool)),
                pool == POOL_VRAM ? "VRAM" : "GTT");
            said = true;
        }
    return said;
}

static void say_unread(char *out, const struct core_card *card) {
    if (card->reading_stamp && card->reading.result < 0)
        say(out, "%s cannot be read: %s", card->info.id, card->reading.error.message);
    else if (!card->reading_stamp || card->unanswered_usec)
        say(out, "no fresh reading of %s has come yet", card->info.id);
    else
        say(out, "the counters of %s have not held still for a reading", card->info.id);
}

static void say_holder(char *out, const struct member *holder) {
    say(out, "%s (pid %d) ", PRINTABLE(holder->name), holder->id.pid);
    if (holder->unreadable)
        say(out, "held memory and has become unreadable");
    else if (holder->bytes[POOL_VRAM] > 0 || holder->bytes[POOL_GTT] > 0)
        say(out, "still holds memory");
    else
        say(out, holder->holds ? "still has a GPU context open" : "has not exited");
}

static void say_suspects(char *out, const struct reading *reading) {
    /* The newest are the likeliest, and the list is in order of PID. */
    size_t n = reading->n_suspects, shown = MIN(n, 3);

    say(out, "no process is seen to hold it");
    for (size_t i = 0; i < shown; i++)
        say(out, "%s%d", i == 0 ? ", but some are unreadable: pid " : ", ",
            reading->suspects[n - 1 - i].pid);
    if (n > shown)
        say(out, " and %zu more", n - shown);
}

static void say_doubt(char *out, const struct core *core, const struct lease *lease) {
    uint64_t carried = MAX(carried_with(lease, POOL_VRAM), carried_with(lease, POOL_GTT));

    if (lease->doubt_bytes == 0)
        return;
    say(out, "; the desktop's changes leave %s in doubt", FORMAT_BYTES(lease->doubt_bytes));
    if (carried_is_too_much(core, lease) &&
        carried > MAX(lease->excess_bytes[POOL_VRAM], lease->excess_bytes[POOL_GTT]))
        say(out, ", and with what earlier leases left the loss is %s, over doubt-max-mib",
            FORMAT_BYTES(carried));
}

static void say_release(char *out, const struct core *core, const struct lease *lease) {
    const struct member *holder = lease_find_holder(lease);
    const struct core_card *card = lease->card;

    if (lease->placeholder)
        say(out, "the saved state was damaged, so what %s holds is not known", card->info.id);
    else if (!card_is_present(card))
        say(out, "%s is not back on its driver", card->info.id);
    else if (card_has_reading(card) && lease->measured &&
             say_residual(out, lease, holder ? 0 : core->policy->tolerance_bytes)) {
        say(out, " has not come back; ");
        if (holder)
            say_holder(out, holder);
        else {
            say_suspects(out, &card->reading);
            say_doubt(out, core, lease);
        }
    } else if (holder)
        say_holder(out, holder);
    else
        say_unread(out, card);

    if (lease->state == LEASE_STUCK)
        say(out,
            holder ? "; `berthctl reclaim %s --yes` stops it"
                   : "; `berthctl reclaim %s --accept` writes it off",
            lease->id);
}

const char *explain_release(const struct core *core, const struct lease *lease,
                            char out[static REASON_SIZE]) {
    out[0] = '\0';
    say_release(out, core, lease);
    return out;
}

const char *explain_residual(const struct lease *lease, char out[static REASON_SIZE]) {
    out[0] = '\0';
    if (lease->placeholder || !say_residual(out, lease, 0))
        return NULL;
    say(out, " did not come back");
    if (lease->doubt_bytes > 0)
        say(out, ", with %s in doubt", FORMAT_BYTES(lease->doubt_bytes));
    return out;
}

static void say_stowaway(char *out, const struct core *core, const struct core_card *card) {
    const struct stowaway *stowaway = usage_find_contender(core, card);

    if (stowaway)
        say(out, "the stowaway %s (pid %d) ", PRINTABLE(stowaway->process.name),
            stowaway->process.id.pid);
    else
        say(out, "a stowaway ");
    say(out, "uses %s outside any lease", card->info.id);
}

const char *explain_contest(const struct core *core, const struct lease *lease,
                            char out[static REASON_SIZE]) {
    if (!lease->contested)
        return NULL;

    out[0] = '\0';
    say(out, "contested: ");
    say_stowaway(out, core, lease->card);
    return out;
}

static void say_held(char *out, const struct core *core, const struct lease *holder,
                     const struct lease *waiter) {
    usec_t yield_usec = drain_yield_time(core, holder, waiter);
    say(out, "%s is held by %s (%s", holder->card->info.id, holder->id,
        priority_to_string(holder->request.priority));
    if (holder->request.pinned)
        say(out, ", pinned");
    else if (holder->idle && yield_usec != USEC_INFINITY && yield_usec > core->now_usec)
        say(out, ", which yields once it has been idle for %s",
            FORMAT_DURATION(yield_usec - holder->idle_usec));
    else if (!holder->went_ahead && core->now_usec < saturating_add(holder->turn_began_usec,
                                                                    holder->request.min_turn_usec))
        say(out, ", in its minimum turn of %s", FORMAT_DURATION(holder->request.min_turn_usec));
    say(out, ")");
}

static void say_leftovers(char *out, const struct lease *holder) {
    size_t count = 0;

    for (size_t i = 0; i < holder->n_members && lease_job_has_exited(holder); i++) {
        const struct member *member = &holder->members[i];

        if (!member->exited_stamp && !member->worker && count++ < LEFTOVERS_NAMED_MAX)
            say(out, "%s%s (pid %d)", count == 1 ? "; its job has finished and left " : ", ",
                PRINTABLE(member->name), member->id.pid);
    }
    if (count > LEFTOVERS_NAMED_MAX)
        say(out, " and %zu more", count - LEFTOVERS_NAMED_MAX);
    if (count > 0)
        say(out, " running: `berthctl release %s` frees the card", holder->id);
}

static const struct lease *first_competitor(const struct core *core, const struct lease *waiter) {
    LIST_FOREACH(struct lease, holder, &core->granted, granted_link)
        if (gate_competes(holder, waiter, waiter->obstacle.card))
            return holder;
    return NULL;
}

static void say_headroom_terms(char *out, const struct host_reading *host) {
    const struct headroom_terms *terms = &host->terms;

    if (!headroom_is_corrected(terms))
        return;

    say(out, " (MemAvailable %s", FORMAT_BYTES(terms->available_bytes));
    if (terms->cma_bytes > 0)
        say(out, ", less %s in CMA", FORMAT_BYTES(terms->cma_bytes));
    if (terms->ttm_pool_bytes > 0)
        say(out, ", plus %s%s in TTM's pool", terms->ttm_pool_estimated ? "an estimated " : "",
            FORMAT_BYTES(terms->ttm_pool_bytes));
    if (terms->zfs_cache_bytes > 0)
        say(out, ", plus %s of ZFS's cache", FORMAT_BYTES(terms->zfs_cache_bytes));
    say(out, ")");
}

static void say_host_ram(char *out, const struct core *core, const struct lease *waiter) {
    const struct core_card *card = waiter->obstacle.card;
    const struct host_reading *host = &card->reading.host;
    uint64_t headroom = host_machine_headroom(host), needs = fit_budget(waiter, card).host_bytes;

    if (headroom == BYTES_UNKNOWN) {
        say(out, "host RAM cannot be read, so its headroom is unknown");
        return;
    }
    if (host->headroom_bytes < MIN(headroom, gate_container_wanted(core, waiter, card))) {
        say(out, "host RAM is low: %s is available in this container, and %s is needed besides GTT",
            FORMAT_BYTES(host->headroom_bytes),
            FORMAT_BYTES(gate_container_wanted(core, waiter, card)));
        return;
    }
    say(out, "host RAM is low: %s is available", FORMAT_BYTES(headroom));
    say_headroom_terms(out, &card->reading.host);
    say(out, ", against a headroom floor of %s", FORMAT_BYTES(core->policy->headroom_bytes));
    if (needs > 0)
        say(out, " plus %s for this request", FORMAT_BYTES(needs));
    if (gate_spill(core, waiter, card) > 0)
        say(out, ", %s of VRAM that would spill into GTT",
            FORMAT_BYTES(gate_spill(core, waiter, card)));
    if (gate_host_promised(core, waiter, card) > 0)
        say(out, " and %s that other leases have been promised",
            FORMAT_BYTES(gate_host_promised(core, waiter, card)));
}

static void say_no_room(char *out, const struct core *core, const struct lease *waiter) {
    const struct core_card *card = waiter->obstacle.card;
    uint64_t room_bytes = gate_room(core, waiter, card),
             needs = fit_budget(waiter, card).vram_bytes;

    if ((card->info.apu || room_bytes >= needs) && !gate_host_admits(core, waiter, card, 0)) {
        say(out, "there is no room beside the other leases on %s; ", card->info.id);
        say_host_ram(out, core, waiter);
    } else if (card->info.apu && fit_gtt_bytes(waiter, card) > 0) {
        say(out, "the other leases on %s leave too little of its %s of GTT for the %s needed",
            card->info.id, FORMAT_BYTES(card->reading.pools[POOL_GTT].total_bytes),
            FORMAT_BYTES(fit_gtt_bytes(waiter, card)));
    } else
        say(out, "%s has room for %s of the %s needed%s", card->info.id, FORMAT_BYTES(room_bytes),
            FORMAT_BYTES(needs), card->info.apu ? ", and too little GTT for the rest" : "");
}

static void say_obstacle(char *out, const struct core *core, const struct lease *waiter) {
    const struct lease *other = waiter->obstacle.lease;
    const struct core_card *card = waiter->obstacle.card;

    switch (waiter->obstacle.cause) {
    case WAIT_HELD:
        say_held(out, core, other, waiter);
        if (waiter->own_lease_number == other->number)
            say(out, ", which this same process or shell took earlier and must release first");
        say_leftovers(out, other);
        break;
    case WAIT_DRAINING:
        say(out, "%s is held by %s, which is draining", card->info.id, other->id);
        break;
    case WAIT_RELEASING:
    case WAIT_STUCK:
        say(out, "%s is %s on %s: ", other->id, lease_state_to_string(other->state), card->info.id);
        say_release(out, core, other);
        break;
    case WAIT_QUEUED:
        say(out, "queued behind %s for %s", waiter->obstacle.id, card->info.id);
        break;
    case WAIT_NO_ROOM:
        say_no_room(out, core, waiter);
        break;
    case WAIT_HOST_RAM:
        say_host_ram(out, core, waiter);
        break;
    case WAIT_PRESSURE:
        say(out, "host memory pressure is %.1f%%, and must be under %g%%",
            card->reading.host.pressure, core->policy->pressure_max);
        break;
    case WAIT_STOWAWAY:
        say_stowaway(out, core, card);
        break;
    case WAIT_STATE:
        say(out, "the broker cannot save its state, and grants nothing until it can");
        break;
    case WAIT_PASSTHROUGH:
        say(out, "%s is in passthrough, bound to vfio-pci", card->info.id);
        break;
    case WAIT_NO_CARD:
        say(out, "%s is not on its driver", card->info.id);
        break;
    default:
        say_unread(out, card);
    }
}

const char *explain_wait(const struct core *core, const struct lease *waiter,
                         char out[static REASON_SIZE]) {
    enum wait_cause cause = waiter->obstacle.cause;

    out[0] = '\0';
    if (!waiter->obstacle.card) {
        say(out, "the broker has found no GPU to schedule; `berthctl probe` shows what it sees");
        return out;
    }

    say_obstacle(out, core, waiter);
    if (waiter->request.share && !request_has_size(&waiter->request))
        say(out, "; it has no budget yet, so it will run alone and be measured");
    const struct lease *holder = first_competitor(core, waiter);
    if (holder && (cause == WAIT_QUEUED || cause == WAIT_NO_ROOM))
        say(out, "; %s is %s there", holder->id, lease_state_to_string(holder->state));
    if (holder && cause == WAIT_HELD && card_has_reading(holder->card) &&
        !gate_host_admits(core, waiter, holder->card, 0)) {
        say(out, "; ");
        say_host_ram(out, core, waiter);
    }
    return out;
}
