#include "brokerd/core/card.h"

void card_init(struct core_card *card, const struct card *info) {
    *card = (struct core_card){.info = *info};
    list_init(&card->link);
    reading_init(&card->reading);
    card_forget(card);
}

void card_done(struct core_card *card) {
    list_remove(&card->link);
    reading_done(&card->reading);
    free(card->tallies);
    free(card->stowaways);
}

void card_forget(struct core_card *card) {
    reading_done(&card->reading);
    reading_init(&card->reading);
    card->reading_stamp = 0;
    card->fresh = card->failing = false;
    card->reading_wanted = true;
    card->unanswered_usec = card->unsettled_usec = 0;
    card->unsaved |= card_has_history(card);
    card->n_tallies = card->n_departures = card->n_stowaways = card->n_idle_contexts = 0;

    for (int pool = 0; pool < N_POOLS; pool++) {
        card->baseline[pool] = card->trusted_baseline[pool] = BASELINE_UNKNOWN;
        card->transient_bytes[pool] = card->drift_bytes[pool] = 0;
        card->drift_origin[pool] = 0;
        card->carried[pool] = (struct carried_loss){0};
    }
}

bool card_has_history(const struct core_card *card) {
    return card->n_departures > 0 || card->n_idle_contexts > 0 ||
           card->carried[POOL_VRAM].sum_bytes > 0 || card->carried[POOL_GTT].sum_bytes > 0;
}

uint64_t card_carried_bytes(const struct core_card *card, enum pool pool) {
    const struct carried_loss *carried = &card->carried[pool];

    return MIN(carried->sum_bytes, baseline_above(card->baseline[pool], carried->origin));
}
