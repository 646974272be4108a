/* One card as berthd has it: the core's record, the lock that keeps other brokers off it, and the
 * thread that reads it. */
#pragma once

#include <systemd/sd-event.h>

#include "brokerd/cards/reader-thread.h"
#include "brokerd/core/core.h"

/* What the monitors share, and how they reach their owner. */
struct monitor_setup {
    sd_event *loop;
    struct core *core;
    const struct probe *probe;

    /* Takes over the reading, and must pass it to core_take_reading(), now or later. */
    void (*on_reading)(void *userdata, struct core_card *card, uint64_t stamp,
                       struct reading *reading);
    void *userdata;
    bool card_moved; /* a reading has found a card off its driver; the owner clears this */
};

struct card_monitor {
    struct core_card card;
    struct monitor_setup *setup;
    int lock_fd;

    struct reader_thread *thread;
    sd_event_source *news;
    bool retiring;     /* the thread has been told to stop */
    bool reading_held; /* the last reading has not reached the core yet, so no other is begun */
    usec_t sensors_usec;
};

static inline struct card_monitor *card_monitor_of(const struct core_card *card) {
    return CONTAINER_OF(card, struct card_monitor, card);
}

/* Adds the card to the core. NULL if out of memory. */
struct card_monitor *card_monitor_new(struct monitor_setup *setup, const struct card *info);
void card_monitor_free(struct card_monitor *monitor);

/* Starts the reading that the core wants, and a thread if there is none. */
void card_monitor_read(struct card_monitor *monitor);
/* Tells the thread to stop. It is freed once it has let go of the driver. */
void card_monitor_retire_thread(struct card_monitor *monitor);
