/* A lease's excess: how far each pool's baseline has risen since the lease was granted. */
#include "brokerd/core/internal.h"
#include "common/array.h"

static bool is_charged(const struct lease *lease, const struct core_card *card) {
    return lease->card == card && lease_is_ending(lease);
}

/* The baseline without what is charged to the leases that have ended. */
static int64_t uncharged_baseline(const struct core *core, const struct core_card *card,
                                  enum pool pool) {
    int64_t baseline = card->baseline[pool];

    LIST_FOREACH(struct lease, lease, &core->granted, granted_link)
        if (is_charged(lease, card))
            baseline -= (int64_t)lease->excess_bytes[pool];
    return baseline;
}

static void note_screen(struct lease *lease) {
    lease->saw_screen |= lease->card->reading.has_screen;
    lease->saw_hidden_compositor |= lease->card->reading.hidden_compositor != 0;
}

int excess_begin(const struct core *core, struct lease *lease) {
    const struct core_card *card = lease->card;
    const struct reading *reading = &card->reading;

    for (int pool = 0; pool < N_POOLS; pool++)
        if (card->baseline[pool] != BASELINE_UNKNOWN)
            lease->saved_baseline[pool] =
                MIN(uncharged_baseline(core, card, pool), baseline_after_departures(card, pool));

    note_screen(lease);
    for (size_t i = 0; i < reading->n_clients; i++) {
        const struct gpu_client *client = &reading->clients[i];

        if (doubt_needs_figures(&client->memory) && !usage_is_members(reading, client, lease) &&
            ARRAY_APPEND(lease->bystanders, lease->n_bystanders,
                         (struct client_figures){client->id, client->memory}) < 0)
            return -ENOMEM;
    }
    return 0;
}

static const struct client_figures *find_bystander(const struct lease *lease, uint64_t id) {
    for (size_t i = 0; i < lease->n_bystanders; i++)
        if (lease->bystanders[i].id == id)
            return &lease->bystanders[i];
    return NULL;
}

static uint64_t sum_doubt(const struct lease *lease) {

    const struct reading *reading = &lease->card->reading;
    uint64_t bytes = 0;

    /* Each bystander counts as gone, unless the reading has it. */
    for (size_t i = 0; i < lease->n_bystanders; i++)
        bytes += doubt_between(&lease->bystanders[i].memory, NULL);

    for (size_t i = 0; i < reading->n_clients; i++) {
        const struct gpu_client *client = &reading->clients[i];
        const struct client_figures *before = find_bystander(lease, client->id);

        if (before)
            bytes -= doubt_between(&before->memory, NULL);
        if (!usage_is_members(reading, client, lease))
            bytes += doubt_between(before ? &before->memory : NULL, &client->memory);
    }
    return bytes;
}

static void update_doubt(struct core *core, struct lease *lease) {
    const struct reading *reading = &lease->card->reading;
    uint64_t max_bytes = core->policy->doubt_max_bytes;

    if ((reading->has_screen && !lease->saw_screen) ||
        (reading->hidden_compositor && !lease->saw_hidden_compositor))
        core_touch(core, lease);
    note_screen(lease);

    uint64_t bytes = lease->saw_hidden_compositor ? max_bytes : sum_doubt(lease);
    lease->doubt_bytes = MIN(bytes, max_bytes);
}

/* Sets how far each pool's baseline is from the saved one, less any buffer that has moved. */
static void measure_rise(struct lease *lease, const int64_t baseline[static N_POOLS]) {
    int64_t *rise = lease->rise_bytes;

    for (int pool = 0; pool < N_POOLS; pool++) {
        bool known =
            baseline[pool] != BASELINE_UNKNOWN && lease->saved_baseline[pool] != BASELINE_UNKNOWN;

        rise[pool] = known ? baseline[pool] - lease->saved_baseline[pool] : 0;
    }

    int64_t moved = lease->saw_screen ? (int64_t)doubt_find_move(rise, lease->doubt_bytes) : 0;
    for (int pool = 0; pool < N_POOLS; pool++)
        rise[pool] += rise[pool] > 0 ? -moved : moved;
}

/* Leases are charged in the order in which they ended. Once another has ended, an earlier lease's
 * excess can only fall, so that neither is blamed for what the other left. */
static void charge_ending_leases(struct core *core, struct core_card *card) {
    int64_t baseline[N_POOLS] = {card->baseline[POOL_VRAM], card->baseline[POOL_GTT]};
    const struct lease *last = NULL;

    LIST_FOREACH(struct lease, lease, &core->granted, granted_link)
        if (is_charged(lease, card) && lease->ended_stamp < card->reading_stamp)
            last = lease;

    LIST_FOREACH(struct lease, lease, &core->granted, granted_link) {
        if (!is_charged(lease, card))
            continue;

        measure_rise(lease, baseline);
        for (int pool = 0; pool < N_POOLS; pool++) {
            int64_t *rise = &lease->rise_bytes[pool];

            if (lease != last && lease->measured)
                *rise = MIN(*rise, (int64_t)lease->excess_bytes[pool]);
            lease->excess_bytes[pool] = baseline_above(*rise, 0);
            baseline[pool] -= (int64_t)lease->excess_bytes[pool];
        }
        if (lease->ended_stamp < card->reading_stamp)
            lease->measured = true;
    }
}

/* A lowered baseline lasts for the rest of the lease, so the reading must be above suspicion. */
static bool may_lower(const struct lease *lease, enum pool pool) {
    const struct reading *reading = &lease->card->reading;
    uint64_t shared_bytes = 0;
    size_t n_sharing_members = 0;

    for (size_t i = 0; i < reading->n_clients; i++) {
        const struct gpu_client *client = &reading->clients[i];
        uint64_t bytes = client_memory_may_share(&client->memory);

        if (client->source == CLIENT_REMEMBERED)
            return false;
        shared_bytes += bytes;
        n_sharing_members += bytes > 0 && usage_is_members(reading, client, lease);
    }

    /* A buffer that two members hold may be taken off twice, and doubt does not cover members. The
     * clients must also fit in the pool, once everything that they may share is left out. */
    return !reading->suspended && n_sharing_members < 2 &&
           lease->card->baseline[pool] + (int64_t)shared_bytes >= 0;
}

/* The part of a fall that is too large for the desktop to have caused. */
static uint64_t certain_fall(const struct lease *lease, enum pool pool) {
    uint64_t excused = lease->doubt_bytes;

    /* The page tables that pushed a buffer out hide the size of its move until the job has gone. */
    if (lease->saw_screen)
        excused += MIN(baseline_above(lease->rise_bytes[!pool], 0), FRAMEBUFFER_MAX_BYTES);
    return saturating_sub(baseline_above(0, lease->rise_bytes[pool]), excused);
}

/* A fall would hide a leak of its own size, so the saved baseline follows it down, as soon as a
 * second reading agrees. */
static void follow_fall(struct core *core, struct lease *lease, enum pool pool) {
    uint64_t fall = may_lower(lease, pool) ? certain_fall(lease, pool) : 0;
    uint64_t confirmed = MIN(fall, lease->unconfirmed_fall_bytes[pool]);

    lease->unconfirmed_fall_bytes[pool] = fall - confirmed;
    lease->doubted_fall_bytes[pool] = baseline_above(0, lease->rise_bytes[pool]) - fall;
    if (confirmed == 0)
        return;

    lease->saved_baseline[pool] -= (int64_t)confirmed;
    core_touch(core, lease);
}

static void follow_running_lease(struct core *core, struct lease *lease) {
    int64_t baseline[N_POOLS];

    for (int pool = 0; pool < N_POOLS; pool++) {
        baseline[pool] = uncharged_baseline(core, lease->card, pool);
        if (lease->saved_baseline[pool] == BASELINE_UNKNOWN && baseline[pool] != BASELINE_UNKNOWN &&
            may_lower(lease, pool)) {
            lease->saved_baseline[pool] = baseline[pool];
            core_touch(core, lease);
        }
    }

    measure_rise(lease, baseline);
    for (int pool = 0; pool < N_POOLS; pool++) {
        lease->excess_bytes[pool] = baseline_above(lease->rise_bytes[pool], 0);
        if (baseline[pool] != BASELINE_UNKNOWN)
            follow_fall(core, lease, pool);
    }
}

/* A job may come and go between readings, or be one that the driver does not name. */
static void update_peaks(struct lease *lease) {
    if (!lease->card->reading.searched || lease_is_sized(lease) || lease->state == LEASE_PARKED)
        return;

    for (int pool = 0; pool < N_POOLS; pool++) {
        uint64_t departing_bytes = baseline_above(lease->card->baseline[pool],
                                                  baseline_after_departures(lease->card, pool));
        uint64_t bytes =
            saturating_sub(lease->excess_bytes[pool], lease->doubt_bytes + departing_bytes);

        lease->peak_bytes[pool] = MAX(lease->peak_bytes[pool], bytes);
    }
}

void excess_update(struct core *core, struct core_card *card) {
    LIST_FOREACH(struct lease, lease, &core->granted, granted_link)
        if (lease->card == card)
            update_doubt(core, lease);

    charge_ending_leases(core, card);
    LIST_FOREACH(struct lease, lease, &core->granted, granted_link) {
        if (lease->card != card)
            continue;
        if (lease_is_running(lease))
            follow_running_lease(core, lease);
        update_peaks(lease);
    }

    for (int pool = 0; pool < N_POOLS; pool++)
        if (card->baseline[pool] != BASELINE_UNKNOWN && !card_needs_confirming(card) &&
            !card->reading.suspended)
            card->drift_bytes[pool] =
                MIN(card->drift_bytes[pool],
                    baseline_above(card->baseline[pool], card->drift_origin[pool]));
}

void excess_absorb(struct core *core, const struct lease *lease) {
    struct core_card *card = lease->card;

    for (int pool = 0; pool < N_POOLS; pool++) {
        uint64_t left = lease->excess_bytes[pool];
        if (left == 0)
            continue;

        card->drift_bytes[pool] += left;
        card->drift_origin[pool] = card->baseline[pool] - (int64_t)card->drift_bytes[pool];

        LIST_FOREACH(struct lease, other, &core->granted, granted_link)
            if (other->card == card && other != lease &&
                other->saved_baseline[pool] != BASELINE_UNKNOWN) {
                other->saved_baseline[pool] += (int64_t)left;
                core_touch(core, other);
            }
    }
}
