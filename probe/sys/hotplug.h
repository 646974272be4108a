/* Reports that a card has appeared, vanished or changed its driver. Only this file needs libudev,
 * so only a program that calls it must link that library. */
#pragma once

#include "probe/card.h"

struct hotplug;

/* Open it before the first discovery, so that no change is missed in between. */
int hotplug_new(struct hotplug **ret);
struct hotplug *hotplug_free(struct hotplug *hotplug);
DEFINE_CLEANUP(struct hotplug *, hotplug_free);

/* Readable when there is something for hotplug_next(). */
int hotplug_fd(const struct hotplug *hotplug);

struct hotplug_event {
    char address[PCI_ADDRESS_SIZE]; /* empty if events were lost */
    bool unbound; /* its driver let go: what was measured is void, even if it is back by now */
};

/* Never blocks. After any event, discover again. Returns false when there are no more. */
bool hotplug_next(struct hotplug *hotplug, struct hotplug_event *ret);
