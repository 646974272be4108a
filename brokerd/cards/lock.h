/* Keeps two brokers on one host off the same card. */
#pragma once

#include "probe/probe.h"

/* Returns a descriptor that holds the lock until it is closed. -EBUSY if another broker has the
 * card. */
int card_lock(const struct probe *probe, const struct card *card, struct error *error);
/* Drops the connections of other brokers that have checked the lock, before they fill its backlog.
 */
void card_lock_answer(int fd);
