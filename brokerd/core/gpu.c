#include "brokerd/core/gpu.h"

void gpu_init(struct gpu *gpu, const struct card *card) {
    *gpu = (struct gpu){.card = *card};
    list_init(&gpu->link);
    reading_init(&gpu->reading);
    gpu_forget(gpu);
}

void gpu_done(struct gpu *gpu) {
    list_remove(&gpu->link);
    reading_done(&gpu->reading);
    free(gpu->tallies);
    free(gpu->stowaways);
}

void gpu_forget(struct gpu *gpu) {
    reading_done(&gpu->reading);
    reading_init(&gpu->reading);
    gpu->reading_stamp = 0;
    gpu->fresh = gpu->failing = false;
    gpu->reading_wanted = true;
    gpu->unanswered_usec = gpu->unsettled_usec = 0;
    gpu->unsaved |= gpu_has_history(gpu);
    gpu->n_tallies = gpu->n_departures = gpu->n_stowaways = 0;

    for (int pool = 0; pool < N_POOLS; pool++) {
        gpu->baseline[pool] = gpu->trusted_baseline[pool] = BASELINE_UNKNOWN;
        gpu->transient_bytes[pool] = gpu->drift_bytes[pool] = 0;
        gpu->drift_origin[pool] = 0;
        gpu->carried[pool] = (struct carried_loss){0};
    }
}

bool gpu_has_history(const struct gpu *gpu) {
    return gpu->n_departures > 0 || gpu->carried[POOL_VRAM].sum_bytes > 0 ||
           gpu->carried[POOL_GTT].sum_bytes > 0;
}

uint64_t gpu_carried_bytes(const struct gpu *gpu, enum pool pool) {
    const struct carried_loss *carried = &gpu->carried[pool];

    return MIN(carried->sum_bytes, baseline_above(gpu->baseline[pool], carried->origin));
}
