/* Finding the host's cards, whatever their vendor. reader.h measures them. */
#pragma once

#include <limits.h>

#include "probe/card.h"
#include "probe/reading.h"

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
    char sysroot[PATH_MAX];   /* absolute; empty for the real host */
    enum gpu_backend backend; /* never GPU_BACKEND_AUTO */
    bool meminfo_virtualized;
    uint64_t cma_bytes; /* the size of the host's CMA pageblocks */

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

/* A zeroed struct is an empty list. */
struct card_list {
    struct card *cards; /* by index */
    size_t n_cards;
    size_t n_withheld;    /* on the bus but not in NVML: a container was not given them */
    struct error warning; /* why a backend found nothing, if there is something to say */
};

void card_list_done(struct card_list *list);
int card_list_copy(const struct card_list *list, struct card_list *ret);
const struct card *card_list_find(const struct card_list *list, const char *address);
/* The one card that a user's selector names. The error lists the cards there are. */
int card_list_select(const struct card_list *list, const char *selector, const struct card **ret,
                     struct error *error);

/* Lists the served vendors' cards. No card and no driver is no failure; only -ENOMEM is.
 *
 * Pass the last list as `previous` (or NULL): a card keeps its index and name while it is off its
 * driver, and no driver is asked twice about a card that stayed on it. So a repeat reads only a few
 * static files, and opens NVML only if an NVIDIA card has arrived. It wakes no AMD card. */
int probe_discover(const struct probe *probe, const struct card_list *previous,
                   struct card_list *ret);

/* Looks only at which driver is bound, so it is safe during a VFIO hold. -ENODEV if the card has
 * left the bus; else an enum card_state. */
int probe_card_state(const struct probe *probe, const struct card *card);

void probe_read_host(const struct probe *probe, struct host_reading *ret);

/* Anonymous and shared RSS, or BYTES_UNKNOWN. */
uint64_t process_host_bytes(pid_t pid);
