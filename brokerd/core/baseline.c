/* A card's baseline: the bytes in each pool that no client explains. They are the kernel's own
 * memory, and memory that has lost its owner but has not come back. */
#include "brokerd/core/internal.h"
#include "common/array.h"

/* How long a departed client's memory is taken to be on its way back. */
#define DEPARTURE_WINDOW_USEC (5 * USEC_PER_SEC)

static void record_departure(struct core_card *card, const struct departure *departure) {
    struct departure *oldest = card->departures;

    /* Merging two only makes the older count for longer, which errs toward a lower baseline. */
    if (card->n_departures == DEPARTURES_MAX) {
        for (int pool = 0; pool < N_POOLS; pool++) {
            oldest[1].bytes[pool] += oldest[0].bytes[pool];
            oldest[1].baseline_before[pool] =
                MIN(oldest[0].baseline_before[pool], oldest[1].baseline_before[pool]);
        }
        if (oldest[0].lease_number != oldest[1].lease_number)
            oldest[1].lease_number = 0;
        ARRAY_REMOVE(card->departures, card->n_departures, 0);
    }
    card->departures[card->n_departures++] = *departure;
    card->unsaved = true;
}

static bool is_still_running(const struct core *core, uint64_t lease_number) {
    LIST_FOREACH(struct lease, lease, &core->granted, granted_link)
        if (lease->number == lease_number)
            return lease_is_running(lease);
    return false;
}

static const struct client_memory *find_memory(const struct reading *reading, uint64_t id) {
    for (size_t i = 0; i < reading->n_clients; i++)
        if (reading->clients[i].id == id)
            return &reading->clients[i].memory;
    return NULL;
}

static void note_departure(const struct core *core, struct core_card *card,
                           const struct client_tally *tally) {
    struct departure departure = {.seen_usec = core->now_usec, .lease_number = tally->lease_number};
    const struct client_memory *now = find_memory(&card->reading, tally->figures.id);

    /* What an ended lease leaves behind is its excess, and must not be taken off twice. */
    if (tally->lease_number && !is_still_running(core, tally->lease_number))
        return;

    for (int pool = 0; pool < N_POOLS; pool++) {
        uint64_t kept =
            now ? saturating_add(now->resident_bytes[pool], card->transient_bytes[pool]) : 0;

        departure.bytes[pool] = saturating_sub(tally->figures.memory.resident_bytes[pool], kept);
        departure.baseline_before[pool] = card->baseline[pool];
    }
    if (departure.bytes[POOL_VRAM] > 0 || departure.bytes[POOL_GTT] > 0)
        record_departure(card, &departure);
}

static const struct client_memory *find_earlier_memory(const struct core_card *card, uint64_t id) {
    for (size_t i = 0; i < card->n_tallies; i++)
        if (card->tallies[i].figures.id == id)
            return &card->tallies[i].figures.memory;
    return NULL;
}

/* Where the kernel gives no shared figure, a card with no screen is taken to have no such buffers.
 */
static bool may_share(const struct core_card *card, const struct client_memory *memory) {
    return !memory->shared_unknown || card->reading.has_screen;
}

static uint64_t doubt_since_last_reading(const struct core_card *card) {
    uint64_t bytes = 0;

    for (size_t i = 0; i < card->n_tallies; i++) {
        const struct client_figures *before = &card->tallies[i].figures;

        if (may_share(card, &before->memory))
            bytes += doubt_between(&before->memory, find_memory(&card->reading, before->id));
    }
    for (size_t i = 0; i < card->reading.n_clients; i++) {
        const struct gpu_client *client = &card->reading.clients[i];

        if (may_share(card, &client->memory) && !find_earlier_memory(card, client->id))
            bytes += doubt_between(NULL, &client->memory);
    }
    return bytes;
}

/* A change in shared buffers can raise the baseline for good, and no departure explains that. */
static void excuse_departures(const struct core *core, struct core_card *card) {
    if (card->n_departures == 0 || card->baseline[POOL_VRAM] == BASELINE_UNKNOWN)
        return;

    uint64_t bytes = MIN(doubt_since_last_reading(card), core->policy->doubt_max_bytes);
    for (size_t i = 0; i < card->n_departures; i++)
        for (int pool = 0; pool < N_POOLS; pool++)
            if (card->departures[i].baseline_before[pool] != BASELINE_UNKNOWN)
                card->departures[i].baseline_before[pool] += (int64_t)bytes;
    card->unsaved |= bytes > 0;
}

void baseline_forget_departures(struct lease *lease) {
    struct core_card *card = lease->card;

    for (size_t i = card->n_departures; i-- > 0;)
        if (card->departures[i].lease_number == lease->number) {
            ARRAY_REMOVE(card->departures, card->n_departures, i);
            card->unsaved = true;
        }
}

static struct client_tally tally_client(const struct core *core, const struct core_card *card,
                                        const struct gpu_client *client) {
    struct client_tally tally = {{client->id, client->memory}};

    /* A borrower's members are its parent's too, and the borrower is the younger. */
    LIST_FOREACH(struct lease, lease, &core->granted, granted_link)
        if (lease->card == card && usage_is_members(&card->reading, client, lease))
            tally.lease_number = MAX(tally.lease_number, lease->number);
    return tally;
}

/* A buffer that is made and freed between the two reads of a counter shows in fdinfo alone. It
 * looks like a known client that has grown while the baseline fell. In a program with windows any
 * growth is suspect, since its other changes can hide the fall. Returns the greatest likely size.
 */
static uint64_t find_transient(const struct core_card *card, enum pool pool) {
    uint64_t grown_bytes = 0, window_bytes = 0;

    if (card->baseline[pool] == BASELINE_UNKNOWN)
        return 0;

    for (size_t i = 0; i < card->reading.n_clients; i++) {
        const struct client_memory *now = &card->reading.clients[i].memory;
        const struct client_memory *before = find_earlier_memory(card, card->reading.clients[i].id);
        uint64_t bytes =
            before ? saturating_sub(now->resident_bytes[pool], before->resident_bytes[pool]) : 0;

        grown_bytes += bytes;
        if (card->reading.has_screen && client_memory_may_share(now) > 0)
            window_bytes += bytes;
    }

    uint64_t fall = baseline_above(card->baseline[pool], reading_baseline(&card->reading, pool));
    return MAX(window_bytes, MIN(grown_bytes, fall));
}

int baseline_update(struct core *core, struct core_card *card) {
    const struct reading *reading = &card->reading;

    if (ARRAY_RESERVE(card->tallies, card->tallies_capacity, reading->n_clients) < 0)
        return -ENOMEM;

    while (card->n_departures > 0 &&
           core->now_usec - card->departures[0].seen_usec > DEPARTURE_WINDOW_USEC)
        ARRAY_REMOVE(card->departures, card->n_departures, 0);
    for (size_t i = 0; i < card->n_tallies; i++)
        note_departure(core, card, &card->tallies[i]);
    excuse_departures(core, card);
    for (int pool = 0; pool < N_POOLS; pool++)
        card->transient_bytes[pool] = find_transient(card, pool);
    for (card->n_tallies = 0; card->n_tallies < reading->n_clients; card->n_tallies++)
        card->tallies[card->n_tallies] =
            tally_client(core, card, &reading->clients[card->n_tallies]);

    for (int pool = 0; pool < N_POOLS; pool++) {
        int64_t baseline = reading_baseline(reading, pool);
        if (baseline == BASELINE_UNKNOWN)
            continue;

        card->baseline[pool] = baseline;
        if (reading->searched)
            card->trusted_baseline[pool] = baseline;
    }
    return 0;
}

bool baseline_is_settled(const struct core_card *card) {
    if (!card_has_reading(card) || !card->reading.stable || card_needs_confirming(card))
        return false;

    /* A rise may be a client that the search has yet to find. */
    for (int pool = 0; pool < card_guarded_pools(card) && !card->reading.searched; pool++)
        if (card->trusted_baseline[pool] == BASELINE_UNKNOWN ||
            card->baseline[pool] > card->trusted_baseline[pool])
            return false;
    return true;
}

int64_t baseline_after_departures(const struct core_card *card, enum pool pool) {
    uint64_t explained = 0, departed = 0;

    for (size_t i = card->n_departures; i-- > 0;) {
        const struct departure *departure = &card->departures[i];
        uint64_t rise = baseline_above(card->baseline[pool], departure->baseline_before[pool]);

        departed += departure->bytes[pool];
        explained = MAX(explained, MIN(rise, departed));
    }
    return card->baseline[pool] - (int64_t)explained;
}
