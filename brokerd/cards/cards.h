/* The host's cards as they come, go and change drivers. */
#pragma once

#include "brokerd/cards/monitor.h"
#include "probe/discover.h"
#include "probe/probe.h"

struct cards {
    struct probe probe;
    struct card_list list;
    struct background_call *discovery; /* one that has outlasted the loop's patience, or NULL */
    struct hotplug *hotplug;           /* NULL where udev cannot be had */
    sd_event_source *hotplug_source, *timer;
};

/* Finds and locks them. Errors are logged. */
int cards_open(struct broker *broker);
void cards_done(struct broker *broker);
void cards_reload(struct broker *broker);
void cards_rediscover(struct broker *broker);

/* Starts the readings that the core wants, and stops reading what it may not probe. */
void cards_sync(struct broker *broker);
/* Whether each has had a first reading, search included. */
bool cards_are_read(const struct broker *broker);
/* Whether the broker has wholly let go of a card that it may not probe. */
bool cards_have_let_go(const struct broker *broker, const struct core_card *card);

/* The station at an address that saved state names, even if no card is there now. */
struct card_monitor *cards_recall(struct broker *broker, const char *address);
