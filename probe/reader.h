/* Takes readings of one card. Readers share nothing, so each can live on a thread of its own, where
 * a driver that blocks holds up no other card.
 *
 * A reading is cheap: the counters, the clients already known, and KFD's list. Finding other
 * clients means searching /proc, which the caller does in slices between readings:
 *
 *     for (;;) {
 *         if (a reading is wanted)
 *             card_reader_read(), and publish it;
 *         else if (!card_reader_search_due(reader))
 *             sleep;
 *         else if (card_reader_search(reader))
 *             a reading is wanted;
 *     }
 */
#pragma once

#include "probe/probe.h"

struct card_reader;

/* Copies both arguments, and opens nothing until the first reading. A card whose driver has been
 * bound again needs a new reader. */
int card_reader_new(const struct probe *probe, const struct card *card, struct card_reader **ret);
/* NVML lets go of its devices only with its last user. So to hand over one NVIDIA card, free the
 * readers of all of them before making the others' anew. It can block, as a reading can. */
struct card_reader *card_reader_free(struct card_reader *reader);
DEFINE_CLEANUP(struct card_reader *, card_reader_free);

/* Always fills `ret`, for reading_done(); a failure is in ret->result. */
void card_reader_read(struct card_reader *reader, const struct read_request *request,
                      struct reading *ret);

/* True once a reading has shown bytes that no known client explains and no search has looked for.
 * It turns false again if they go away first. Never true on NVIDIA. */
bool card_reader_search_due(const struct card_reader *reader);
/* Searches for a fraction of a millisecond. True if it is time to read again: the search is over,
 * or it has found a client and is not the reader's first. */
bool card_reader_search(struct card_reader *reader);
