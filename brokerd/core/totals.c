#include "brokerd/core/totals.h"

#include "brokerd/core/internal.h"

static bool is_held(const struct core *core, const struct core_card *card,
                    const struct gpu_client *client, bool by_ending_lease) {
    LIST_FOREACH(struct lease, lease, &core->granted, granted_link)
        if (lease->card == card && (!by_ending_lease || lease_is_ending(lease)) &&
            usage_is_members(&card->reading, client, lease))
            return true;
    return false;
}

static uint64_t held_bytes(const struct core *core, const struct core_card *card, enum pool pool,
                           bool by_ending_lease) {
    uint64_t private_bytes = 0, shared_bytes = 0;

    for (size_t i = 0; i < card->reading.n_clients; i++) {
        struct process_usage usage = {0};

        if (is_held(core, card, &card->reading.clients[i], by_ending_lease))
            process_usage_add(&usage, &card->reading.clients[i].memory);
        private_bytes += usage.private_bytes[pool];
        shared_bytes = MAX(shared_bytes, usage.shared_bytes[pool]);
    }
    return private_bytes + shared_bytes;
}

struct card_totals totals_on_card(const struct core *core, const struct core_card *card) {
    struct card_totals totals;

    for (int pool = 0; pool < N_POOLS; pool++) {
        uint64_t leased_bytes = held_bytes(core, card, pool, false);
        uint64_t limit_bytes = held_bytes(core, card, pool, true), residual_bytes = 0;

        LIST_FOREACH(struct lease, lease, &core->granted, granted_link) {
            if (lease->card != card || lease->placeholder)
                continue;

            leased_bytes = MAX(leased_bytes, lease_held_bytes(lease, pool));
            residual_bytes += lease_residual(lease, pool);
            limit_bytes += lease_is_ending(lease) ? lease->excess_bytes[pool] : 0;
        }
        totals.leased_bytes[pool] = leased_bytes;
        totals.residual_bytes[pool] = MIN(residual_bytes, limit_bytes);
    }
    return totals;
}
