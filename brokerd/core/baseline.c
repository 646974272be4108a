/* The arithmetic of the release rule.
 *
 * A pool's baseline is what the driver counts as used, less every client's private bytes and the
 * shared bytes of the client that shares most. What is left is the kernel's own memory, and memory
 * that has lost its owner but has not come back. A lease's excess is the rise of that figure since
 * its grant. */
#include "brokerd/core/internal.h"
#include "common/array.h"

/* How long a departed client's memory is taken to be on its way back. */
#define DEPARTURE_WINDOW_USEC (5 * USEC_PER_SEC)

static uint64_t clients_bytes(const struct reading *reading, enum pool pool) {
    uint64_t private_bytes = 0, shared_bytes = 0;

    for (size_t i = 0; i < reading->n_clients; i++) {
        private_bytes += reading->clients[i].private_bytes[pool];
        shared_bytes = MAX(shared_bytes, reading->clients[i].shared_bytes[pool]);
    }
    return private_bytes + shared_bytes;
}

static void record_departure(struct gpu *gpu, const struct departure *departure) {
    struct departure *oldest = gpu->departures;

    /* Merging two only makes the older count for longer, which errs toward a lower baseline. */
    if (gpu->n_departures == DEPARTURES_MAX) {
        for (int pool = 0; pool < N_POOLS; pool++) {
            oldest[1].bytes[pool] += oldest[0].bytes[pool];
            oldest[1].baseline_before[pool] =
                MIN(oldest[0].baseline_before[pool], oldest[1].baseline_before[pool]);
        }
        if (oldest[0].lease_number != oldest[1].lease_number)
            oldest[1].lease_number = 0;
        ARRAY_REMOVE(gpu->departures, gpu->n_departures, 0);
    }
    gpu->departures[gpu->n_departures++] = *departure;
    gpu->departures_changed = true;
}

static bool is_still_running(const struct core *core, uint64_t lease_number) {
    LIST_FOREACH(struct lease, lease, &core->granted, granted_link)
        if (lease->number == lease_number)
            return lease_is_running(lease);
    return false;
}

static void note_departure(const struct core *core, struct gpu *gpu,
                           const struct client_tally *tally) {
    struct departure departure = {.seen_usec = core->now_usec, .lease_number = tally->lease_number};
    const struct gpu_client *client = NULL;

    /* What an ended lease leaves behind is its excess, and must not be taken off twice. */
    if (tally->lease_number && !is_still_running(core, tally->lease_number))
        return;

    for (size_t i = 0; i < gpu->reading.n_clients && !client; i++)
        if (gpu->reading.clients[i].id == tally->id)
            client = &gpu->reading.clients[i];

    for (int pool = 0; pool < N_POOLS; pool++) {
        uint64_t kept = client ? client->private_bytes[pool] + client->shared_bytes[pool] : 0;

        departure.bytes[pool] = saturating_sub(tally->bytes[pool], kept);
        departure.baseline_before[pool] = gpu->baseline[pool];
    }
    if (departure.bytes[POOL_VRAM] > 0 || departure.bytes[POOL_GTT] > 0)
        record_departure(gpu, &departure);
}

void baseline_forget_departures(struct lease *lease) {
    struct gpu *gpu = lease->gpu;

    for (size_t i = gpu->n_departures; i-- > 0;)
        if (gpu->departures[i].lease_number == lease->number) {
            ARRAY_REMOVE(gpu->departures, gpu->n_departures, i);
            gpu->departures_changed = true;
        }
}

static struct client_tally tally_client(const struct core *core, const struct gpu *gpu,
                                        const struct gpu_client *client) {
    struct client_tally tally = {.id = client->id};

    for (int pool = 0; pool < N_POOLS; pool++)
        tally.bytes[pool] = client->private_bytes[pool] + client->shared_bytes[pool];

    /* A borrower's members are its parent's too, and the borrower is the younger. */
    LIST_FOREACH(struct lease, lease, &core->granted, granted_link)
        if (lease->gpu == gpu && usage_is_members(&gpu->reading, client, lease))
            tally.lease_number = MAX(tally.lease_number, lease->number);
    return tally;
}

int baseline_update(struct core *core, struct gpu *gpu) {
    const struct reading *reading = &gpu->reading;

    if (ARRAY_RESERVE(gpu->tallies, gpu->tallies_capacity, reading->n_clients) < 0)
        return -ENOMEM;

    while (gpu->n_departures > 0 &&
           core->now_usec - gpu->departures[0].seen_usec > DEPARTURE_WINDOW_USEC)
        ARRAY_REMOVE(gpu->departures, gpu->n_departures, 0);
    for (size_t i = 0; i < gpu->n_tallies; i++)
        note_departure(core, gpu, &gpu->tallies[i]);
    for (gpu->n_tallies = 0; gpu->n_tallies < reading->n_clients; gpu->n_tallies++)
        gpu->tallies[gpu->n_tallies] = tally_client(core, gpu, &reading->clients[gpu->n_tallies]);

    for (int pool = 0; pool < N_POOLS; pool++) {
        uint64_t used = reading->pools[pool].used_bytes;
        if (used == BYTES_UNKNOWN)
            continue;

        gpu->baseline[pool] = saturating_sub(used, clients_bytes(reading, pool));
        if (reading->searched)
            gpu->trusted_baseline[pool] = gpu->baseline[pool];
    }
    return 0;
}

bool baseline_is_settled(const struct gpu *gpu) {
    if (!gpu_has_reading(gpu) || !gpu->reading.stable)
        return false;

    /* A rise may be a client that the search has yet to find. */
    for (int pool = 0; pool < gpu_guarded_pools(gpu) && !gpu->reading.searched; pool++)
        if (gpu->trusted_baseline[pool] == BYTES_UNKNOWN ||
            gpu->baseline[pool] > gpu->trusted_baseline[pool])
            return false;
    return true;
}

/* The baseline, less any recent rise that departing clients explain. */
static uint64_t baseline_after_departures(const struct gpu *gpu, enum pool pool) {
    uint64_t lowest = gpu->baseline[pool], departed = 0;

    for (size_t i = gpu->n_departures; i-- > 0;) {
        const struct departure *departure = &gpu->departures[i];
        uint64_t rise = saturating_sub(gpu->baseline[pool], departure->baseline_before[pool]);

        departed += departure->bytes[pool];
        lowest = MIN(lowest, gpu->baseline[pool] - MIN(rise, departed));
    }
    return lowest;
}

static bool is_charged(const struct lease *lease, const struct gpu *gpu) {
    return lease->gpu == gpu && lease_is_ending(lease);
}

static uint64_t charged_bytes(const struct core *core, const struct gpu *gpu, enum pool pool) {
    uint64_t bytes = 0;

    LIST_FOREACH(struct lease, lease, &core->granted, granted_link)
        if (is_charged(lease, gpu))
            bytes += lease->excess_bytes[pool];
    return bytes;
}

void baseline_save(const struct core *core, struct lease *lease) {
    const struct gpu *gpu = lease->gpu;

    for (int pool = 0; pool < N_POOLS; pool++) {
        if (gpu->baseline[pool] == BYTES_UNKNOWN)
            continue;

        uint64_t uncharged = saturating_sub(gpu->baseline[pool], charged_bytes(core, gpu, pool));
        uint64_t expected = baseline_after_departures(gpu, pool);
        lease->saved_baseline[pool] = MIN(uncharged, expected);
    }
}

/* Leases are charged in the order in which they ended. Once another has ended, an earlier lease's
 * excess can only fall, so that neither is blamed for what the other left. */
static void charge_ending_leases(struct core *core, struct gpu *gpu, enum pool pool) {
    const struct lease *last = NULL;
    uint64_t charged = 0;

    LIST_FOREACH(struct lease, lease, &core->granted, granted_link)
        if (is_charged(lease, gpu) && lease->ended_stamp < gpu->reading_stamp)
            last = lease;

    LIST_FOREACH(struct lease, lease, &core->granted, granted_link) {
        if (!is_charged(lease, gpu))
            continue;

        uint64_t uncharged = saturating_sub(gpu->baseline[pool], charged);
        uint64_t excess = saturating_sub(uncharged, lease->saved_baseline[pool]);
        if (lease != last && lease->measured)
            excess = MIN(excess, lease->excess_bytes[pool]);
        lease->excess_bytes[pool] = excess;
        charged += excess;
    }
}

/* A low figure lasts for the rest of the lease, so it is believed only if the clients add up, and
 * none of them is a memory of a process that can no longer be read. */
static bool may_lower(const struct reading *reading, enum pool pool) {
    for (size_t i = 0; i < reading->n_clients; i++)
        if (reading->clients[i].source == CLIENT_REMEMBERED)
            return false;
    return !reading->suspended && clients_bytes(reading, pool) <= reading->pools[pool].used_bytes;
}

static void follow_running_leases(struct core *core, struct gpu *gpu, enum pool pool) {
    uint64_t uncharged = saturating_sub(gpu->baseline[pool], charged_bytes(core, gpu, pool));
    bool believable = may_lower(&gpu->reading, pool);

    if (believable)
        gpu->drift_bytes[pool] = MIN(gpu->drift_bytes[pool],
                                     saturating_sub(gpu->baseline[pool], gpu->drift_origin[pool]));

    LIST_FOREACH(struct lease, lease, &core->granted, granted_link) {
        if (lease->gpu != gpu || !lease_is_running(lease))
            continue;

        if (believable && uncharged < lease->saved_baseline[pool]) {
            lease->saved_baseline[pool] = uncharged;
            core_touch(core, lease);
        }
        lease->excess_bytes[pool] = saturating_sub(uncharged, lease->saved_baseline[pool]);
    }
}

void baseline_charge_leases(struct core *core, struct gpu *gpu) {
    for (int pool = 0; pool < N_POOLS; pool++)
        if (gpu->baseline[pool] != BYTES_UNKNOWN) {
            charge_ending_leases(core, gpu, pool);
            follow_running_leases(core, gpu, pool);
        }

    LIST_FOREACH(struct lease, lease, &core->granted, granted_link) {
        if (lease->gpu != gpu)
            continue;
        if (lease_is_ending(lease) && lease->ended_stamp < gpu->reading_stamp)
            lease->measured = true;

        /* A job may come and go between readings, or be one that the driver does not name. */
        for (int pool = 0; pool < N_POOLS && gpu->reading.searched; pool++)
            if (!lease_is_sized(lease) && lease->state != LEASE_PARKED)
                lease->peak_bytes[pool] = MAX(lease->peak_bytes[pool], lease->excess_bytes[pool]);
    }
}

void baseline_absorb(struct core *core, const struct lease *lease) {
    struct gpu *gpu = lease->gpu;

    for (int pool = 0; pool < N_POOLS; pool++) {
        uint64_t left = lease->excess_bytes[pool];
        if (left == 0)
            continue;

        gpu->drift_bytes[pool] += left;
        gpu->drift_origin[pool] = saturating_sub(gpu->baseline[pool], gpu->drift_bytes[pool]);

        LIST_FOREACH(struct lease, other, &core->granted, granted_link)
            if (other->gpu == gpu && other != lease) {
                other->saved_baseline[pool] = saturating_add(other->saved_baseline[pool], left);
                core_touch(core, other);
            }
    }
}
