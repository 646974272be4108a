#include "brokerd/core/fit.h"

static const struct card_estimate *estimate_on(const struct lease *lease,
                                               const struct core_card *card) {
    return &lease->request.estimates[card_kind_of(&card->info)];
}

struct budget fit_budget(const struct lease *lease, const struct core_card *card) {
    const struct card_estimate *estimate = estimate_on(lease, card);
    const struct request *request = &lease->request;

    if (lease->card || estimate->host_needs_bytes == 0)
        return (struct budget){request->needs_bytes, request->host_needs_bytes};
    return (struct budget){
        MAX(estimate->needs_bytes, request->vram_learned ? request->needs_bytes : 0),
        estimate->host_needs_bytes};
}

/* A stated budget does not say how much of it is GTT. On an APU it is taken to be GTT, since the
 * kernel holds a process to the container's limit anyway, and holds GTT to nothing. */
uint64_t fit_process_bytes(const struct lease *lease, const struct core_card *card) {
    const struct card_estimate *estimate = estimate_on(lease, card);

    if (card->info.apu)
        return estimate->process_bytes;
    return saturating_sub(fit_budget(lease, card).host_bytes, estimate->pool_bytes[POOL_GTT]);
}

/* A gateway's other engines load models as well, which hipMalloc puts into HIP's pool. */
uint64_t fit_gtt_bytes(const struct lease *lease, const struct core_card *card) {
    const struct card_estimate *estimate = estimate_on(lease, card);
    uint64_t bytes = fit_budget(lease, card).host_bytes;

    if (estimate->host_needs_bytes > 0)
        return estimate->pool_bytes[POOL_GTT];
    return lease->request.from_gateway && card->reading.hip_pool == POOL_GTT &&
                   bytes <= card->reading.pools[POOL_GTT].total_bytes
               ? bytes
               : 0;
}

int fit_check_model(const struct lease *waiter, const struct core_card *card, struct error *error) {
    static const char *const pool_names[N_POOLS] = {[POOL_VRAM] = "VRAM", [POOL_GTT] = "GTT"};
    const uint64_t *bytes = estimate_on(waiter, card)->pool_bytes;
    const struct reading *reading = &card->reading;

    if (card->info.hidden_from_hip && (bytes[POOL_VRAM] > 0 || bytes[POOL_GTT] > 0))
        return error_set(error, ENODEV, "HIP cannot see %s, so no model can run on it",
                         card->info.id);

    for (int pool = 0; pool < N_POOLS; pool++) {
        uint64_t limit_bytes =
            MIN(reading->pools[pool].total_bytes,
                pool == reading->hip_pool ? reading->hip_limit_bytes : UINT64_MAX);

        if (bytes[pool] > limit_bytes)
            return error_set(error, EFBIG,
                             "the model needs %s of %s, and %s has %s in all; use a smaller "
                             "--context%s, or --device cpu",
                             FORMAT_BYTES(bytes[pool]), pool_names[pool], card->info.id,
                             FORMAT_BYTES(limit_bytes),
                             !card->info.apu    ? ""
                             : pool == POOL_GTT ? ", a higher ttm.pages_limit"
                                                : ", --alloc managed");
    }
    return 0;
}
