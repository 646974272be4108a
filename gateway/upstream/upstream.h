/* What the event loop and the requests do with one upstream. */
#pragma once

#include <poll.h>

#include "gateway/upstream/check.h"
#include "gateway/upstream/turn.h"

#define UPSTREAM_FDS_MAX 5

struct upstream *upstream_new(const struct upstream_settings *settings, struct model_entry *entry);
void upstream_free(struct upstream *upstream);
/* An engine that no longer suits the entry finishes its replies, and is started again on demand. */
void upstream_set_entry(struct upstream *upstream, struct model_entry *entry);

/* For the event loop: call upstream_process() and upstream_step() when one of the descriptors is
 * readable, or the deadline has passed. upstream_watch() returns how many it has filled. */
size_t upstream_watch(const struct upstream *upstream, struct pollfd fds[static UPSTREAM_FDS_MAX]);
usec_t upstream_deadline(const struct upstream *upstream);
void upstream_process(struct upstream *upstream);

/* For requests. One first waits, and then runs. */

/* Takes its place by `since_usec`. To give up, list_remove() the waiter. */
void upstream_add_waiter(struct upstream *upstream, struct upstream_waiter *waiter);
/* Whether the engine takes a request now. */
bool upstream_takes_request(const struct upstream *upstream);
void upstream_begin_request(struct upstream *upstream, struct upstream_waiter *waiter);
void upstream_end_request(struct upstream *upstream);
/* A request got no whole reply. A worker is replaced. An outside engine may have dropped just that
 * connection, so it is given no more until it has said again that it is ready. */
void upstream_doubt(struct upstream *upstream, const char *why);

/* When a request that has waited since then has waited for the card too long, or USEC_INFINITY.
 * Time behind other requests or a load does not count. */
usec_t upstream_wait_deadline(const struct upstream *upstream, usec_t since_usec);
/* What the requests are waiting for. */
const char *upstream_wait_reason(const struct upstream *upstream);

/* For lists. */

/* One of unloaded, downloading, waiting, loading, loaded, unloading, yielded and failed. */
const char *upstream_state_name(const struct upstream *upstream);
/* Fills an object with the model's row in the broker's status. */
void upstream_describe(const struct upstream *upstream, cJSON *row);
/* In tokens, or 0 if it is not known. */
uint64_t upstream_context_length(const struct upstream *upstream);
