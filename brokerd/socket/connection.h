/* One connection. Nothing here ever blocks, and nothing is sent before clients_flush(), which comes
 * after the state is saved. A client is freed only there, so it is safe to use until then. */
#pragma once

#include "brokerd/broker.h"
#include "brokerd/socket/peer.h"
#include "common/wire.h"

struct connection {
    struct broker *broker;
    struct wire wire;
    struct peer peer;
    sd_event_source *source, *timer;

    struct broker_lease *broker_lease; /* the lease that this connection carries, or NULL */
    bool asked;                        /* it has sent its first message */
    bool releasing;                    /* it waits to hear how a lease has ended */
    bool silent;                       /* it has shut down its side, but may still be listening */
    bool finishing;                    /* to be closed once its output is sent */

    uint64_t event_seq; /* the last that it was sent */

    struct list link;          /* listener.clients */
    struct list unsent_link;   /* listener.unsent */
    struct list watcher_link;  /* listener.watchers */
    struct list observer_link; /* tenant.observers */
};

/* Takes over the descriptor. */
void connection_accept(struct broker *broker, int fd);
/* Leaves its lease as it is. */
void connection_free(struct connection *connection);

/* These take over the message. The second puts the client ahead of the others in the flush. */
void connection_send(struct connection *connection, cJSON *message);
void connection_send_first(struct connection *connection, cJSON *message);
/* Sends the last message. */
void connection_answer(struct connection *connection, cJSON *message);
/* Parts it from its lease, and closes it once all is sent. */
void connection_finish(struct connection *connection);

cJSON *connection_refusal(enum refusal refusal, const char *reason);
/* Refuses and counts. It also finishes, unless the connection carries a lease. */
void connection_refuse(struct connection *connection, enum refusal refusal, const char *format, ...)
    _printf_(3, 4);

/* Sends the kept events above `since`, and with `watch` each later one. */
void connection_follow_events(struct connection *connection, uint64_t since, bool watch);

/* Whether so much is unsent that it should be spared what is only nice to know. */
bool connection_is_behind(const struct connection *connection);

void connections_flush(struct broker *broker);
