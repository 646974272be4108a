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
    gpu->departures_changed |= gpu->n_departures > 0;
    gpu->n_tallies = gpu->n_departures = gpu->n_stowaways = 0;

    for (int pool = 0; pool < N_POOLS; pool++) {
        gpu->baseline[pool] = gpu->trusted_baseline[pool] = BYTES_UNKNOWN;
        gpu->drift_bytes[pool] = gpu->drift_origin[pool] = 0;
    }
}
