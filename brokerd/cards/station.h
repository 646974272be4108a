/* One card as the daemon has it: the core's record, the lock that makes it ours, and its sampler.
 */
#pragma once

#include <systemd/sd-event.h>

#include "brokerd/core/core.h"

struct broker;

struct station {
    struct gpu gpu;
    struct broker *broker;
    int lock_fd;
    bool avoid_managed; /* a worker has faulted on managed memory here */

    struct sampler *sampler;
    sd_event_source *news;
    bool retiring; /* the sampler has been told to stop */
    usec_t sensors_usec;
};

static inline struct station *station_of(const struct gpu *gpu) {
    return CONTAINER_OF(gpu, struct station, gpu);
}

/* Adds the card to the core. NULL if out of memory. */
struct station *station_new(struct broker *broker, const struct card *card);
void station_free(struct station *station);

/* Keeps every other broker on this host off the card. -EBUSY if one has it. */
int station_lock(struct station *station, struct error *error);

/* Starts the reading that the core wants, and a sampler if there is none. */
void station_read(struct station *station);
/* The sampler goes once it has let go of the driver. */
void station_retire_sampler(struct station *station);
