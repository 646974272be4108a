/* The host's cards as they come, go and change drivers. */
#pragma once

#include "brokerd/background.h"
#include "brokerd/cards/monitor.h"
#include "brokerd/config/config.h"
#include "probe/discover.h"
#include "probe/sys/hotplug.h"

struct cards {
    struct monitor_setup setup; /* the owner fills in all but the probe */
    const struct config *config;

    struct probe probe;
    struct card_list list;
    struct background *discovery_thread;
    bool discovering, discovery_wanted;
    struct hotplug *hotplug; /* NULL where udev cannot be had */
    sd_event_source *hotplug_source, *timer;
};

/* Finds the cards and locks them. Errors are logged. */
int cards_open(struct cards *cards);
void cards_done(struct cards *cards);
/* After the settings have changed. */
void cards_reload(struct cards *cards);

/* Starts the readings that the core wants, and stops reading what it may not probe. */
void cards_sync(struct cards *cards);
/* Whether each card has had a first reading, search included. */
bool cards_are_read(const struct cards *cards);
/* Whether the broker has wholly let go of a card that it may not probe. */
bool cards_have_let_go(const struct cards *cards, const struct core_card *card);

/* The card at an address that saved state names, even if none is there now. NULL without memory. */
struct core_card *cards_recall(struct cards *cards, const char *address);
