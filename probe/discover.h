/* Finds the host's cards, whatever their vendor. reader.h measures them. */
#pragma once

#include "probe/card-list.h"
#include "probe/probe.h"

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
