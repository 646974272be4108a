/* The host's RAM: when it is read, and what is made of the answer. Every reading of a card brings
 * the host's figures too, so the host is read by itself only when those are too far apart. */
#include "brokerd/core/internal.h"

/* The host is read again before memory that went at this rate could reach guard-mib. */
#define FASTEST_FALL_BYTES_PER_MSEC (8 * MIB)
#define INTERVAL_MIN_USEC (10 * USEC_PER_MSEC)
#define INTERVAL_MAX_USEC (GROWTH_WINDOW_USEC / 2)
/* A card that has not answered for this long is taken to hang. */
#define CARD_LATE_USEC (500 * USEC_PER_MSEC)

static void watch_headroom(struct core *core) {
    uint64_t headroom = host_machine_headroom(&core->host), floor = core->policy->headroom_bytes;
    char detail[REASON_SIZE];

    if (headroom == BYTES_UNKNOWN || core->headroom_low == (headroom < floor))
        return;

    core->headroom_low = headroom < floor;
    (void)snprintf(detail, sizeof(detail), "host headroom is %s, %s the floor of %s",
                   FORMAT_BYTES(headroom), core->headroom_low ? "under" : "back over",
                   FORMAT_BYTES(floor));
    CORE_REPORT(core, core->headroom_low ? "alert.raised" : "alert.cleared", .bytes = headroom,
                .detail = detail);
}

static void take_figures(struct core *core, uint64_t stamp, const struct host_reading *host) {
    if (stamp < core->host_stamp)
        return;

    core->host = *host;
    core->host_stamp = stamp;
    core->host_usec = core->now_usec;
    watch_headroom(core);
}

/* Only an APU's reading can estimate what waits in TTM's pool, so it is preferred. */
static bool speaks_for_host(const struct core *core, const struct core_card *card) {
    LIST_FOREACH(struct core_card, other, &core->cards, link)
        if (other->info.apu && !card->info.apu && core_may_probe(core, other) && !other->failing)
            return false;
    return true;
}

void host_take_from_card(struct core *core, const struct core_card *card) {
    if (speaks_for_host(core, card))
        take_figures(core, card->reading_stamp, &card->reading.host);
}

static uint64_t estimated_pool_bytes(const struct host_reading *host) {
    return host->terms.ttm_pool_estimated ? host->terms.ttm_pool_bytes : 0;
}

/* A reading of the host alone cannot estimate TTM's pool, so it inherits the last estimate. */
static void inherit_pool_estimate(struct host_reading *host, const struct host_reading *last) {
    uint64_t bytes = estimated_pool_bytes(last);

    if (bytes == 0 || host->terms.ttm_pool_bytes > 0)
        return;

    if (host->headroom_bytes == host->gtt_headroom_bytes) { /* no container's limit is lower */
        host->headroom_bytes = saturating_add(host->headroom_bytes, bytes);
        host->immediate_bytes = saturating_add(host->immediate_bytes, bytes);
    }
    host->gtt_headroom_bytes = saturating_add(host->gtt_headroom_bytes, bytes);
    host->gtt_immediate_bytes = saturating_add(host->gtt_immediate_bytes, bytes);
    host->terms.ttm_pool_bytes = bytes;
    host->terms.ttm_pool_estimated = true;
}

uint64_t core_begin_host_reading(struct core *core) {
    core->host_reading_wanted = false;
    core->host_reading_begun = true;
    return core_stamp(core);
}

/* Has the lease measured, if the host has lost memory since that was last done. */
static void follow_fall(struct core *core, struct lease *lease) {
    struct core_card *card = lease->card;
    bool hangs = card->unanswered_usec && core->now_usec - card->unanswered_usec >= CARD_LATE_USEC;
    bool fell = saturating_sub(card->reading.host.immediate_bytes, core->host.immediate_bytes) >
                core->policy->tolerance_bytes;

    if (hangs)
        guard_sample(core, lease, NULL);
    if (fell || hangs)
        members_want_routine_scan(core, lease);
    card->reading_wanted |= fell && !card->unanswered_usec;
    lease->scan_urgent |= fell;
}

void core_take_host_reading(struct core *core, uint64_t stamp, const struct host_reading *reading) {
    struct host_reading host = *reading;

    inherit_pool_estimate(&host, &core->host);
    take_figures(core, stamp, &host);
    core->host_reading_begun = false;
    LIST_FOREACH(struct lease, lease, &core->granted, granted_link)
        if (guard_watches(core, lease))
            follow_fall(core, lease);
    core_touch(core, NULL);
}

/* An estimated pool is left out, because a job can empty it with no change in /proc/meminfo. */
static usec_t reading_interval(const struct core *core) {
    uint64_t distance_bytes = saturating_sub(
        core->host.immediate_bytes, core->policy->guard_bytes + estimated_pool_bytes(&core->host));
    usec_t usec = distance_bytes / FASTEST_FALL_BYTES_PER_MSEC * USEC_PER_MSEC;

    return MIN(MAX(usec, INTERVAL_MIN_USEC), INTERVAL_MAX_USEC);
}

void host_schedule(struct core *core) {
    LIST_FOREACH(struct lease, lease, &core->granted, granted_link)
        if (guard_watches(core, lease)) {
            core->host_reading_wanted = !core->host_reading_begun &&
                                        core_is_due(core, core->host_usec, reading_interval(core));
            return;
        }
    core->host_reading_wanted = false;
}
