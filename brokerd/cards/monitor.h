/* One card as the daemon has it: the core's record, the lock that makes it ours, and its sampler.
 */
#pragma once

#include <systemd/sd-event.h>

#include "brokerd/core/core.h"

struct broker;

struct card_monitor {
    struct core_card card;
    struct broker *broker;
    int lock_fd;
    bool avoid_managed; /* a worker has faulted on managed memory here */

    struct reader_thread *reader_thread;
    sd_event_source *news;
    bool retiring; /* the sampler has been told to stop */
    usec_t sensors_usec;
};

static inline struct card_monitor *card_monitor_of(const struct core_card *card) {
    return CONTAINER_OF(card, struct card_monitor, card);
}

/* Adds the card to the core. NULL if out of memory. */
struct card_monitor *card_monitor_new(struct broker *broker, const struct card *info);
void card_monitor_free(struct card_monitor *card_monitor);

/* Keeps every other broker on this host off the card. -EBUSY if one has it. */
int card_monitor_lock(struct card_monitor *card_monitor, struct error *error);

/* Starts the reading that the core wants, and a sampler if there is none. */
void card_monitor_read(struct card_monitor *card_monitor);
/* The sampler goes once it has let go of the driver. */
void card_monitor_retire_reader_thread(struct card_monitor *card_monitor);
