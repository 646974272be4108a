/* Says where to probe and which cards to schedule. discover.h finds the cards. */
#pragma once

#include "probe/card.h"
#include "probe/reading.h"
#include "probe/sys/host.h"

enum gpu_backend {
    GPU_BACKEND_AUTO, /* NVIDIA where nvidia-smi is installed, else AMD */
    GPU_BACKEND_AMD,
    GPU_BACKEND_NVIDIA,
    GPU_BACKEND_ALL,
};

int gpu_backend_from_string(const char *name); /* or -EINVAL */
const char *gpu_backend_to_string(enum gpu_backend backend);

#define PROBE_SELECTORS_MAX 32

/* Where and what to probe. It owns nothing and never changes, so threads may share or copy it. */
struct probe {
    struct sysroot sysroot;
    struct host_setup host;
    enum gpu_backend backend; /* never GPU_BACKEND_AUTO */

    /* Which cards are scheduled. */
    bool schedule_supported, schedule_all;
    struct card_selector selectors[PROBE_SELECTORS_MAX];
    size_t n_selectors;
};

/* `sysroot` may be NULL. `gpus` is the setting of that name: a list, split at commas or blanks, of
 * selectors, "auto" (the supported chips) and "all". NULL or empty is "auto". */
int probe_init(struct probe *probe, const char *sysroot, enum gpu_backend backend, const char *gpus,
               struct error *error);

bool probe_serves(const struct probe *probe, enum vendor vendor);
/* For a client's choice of backend: -ENODEV, and how to change that, if it is not served. */
int probe_check_backend(const struct probe *probe, enum gpu_backend wanted, struct error *error);

void probe_read_host(const struct probe *probe, struct host_reading *ret);
