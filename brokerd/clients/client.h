/* One connection. Nothing here ever blocks, and nothing is sent before clients_flush(), which comes
 * after the state is saved. A client is freed only there, so it is safe to use until then. */
#pragma once

#include "brokerd/broker.h"
#include "brokerd/clients/peer.h"
#include "common/wire.h"

struct client {
    struct broker *broker;
    struct wire wire;
    struct peer peer;
    sd_event_source *source, *timer;

    struct tenant *tenant; /* the lease that this connection carries, or NULL */
    bool asked;            /* it has sent its first message */
    bool releasing;        /* it waits to hear how a lease has ended */
    bool silent;           /* it has shut down its side, but may still be listening */
    bool finishing;        /* to be closed once its output is sent */

    uint64_t event_seq; /* the last that it was sent */

    struct list link;          /* listener.clients */
    struct list unsent_link;   /* listener.unsent */
    struct list watcher_link;  /* listener.watchers */
    struct list observer_link; /* tenant.observers */
};

/* Takes over the descriptor. */
void client_accept(struct broker *broker, int fd);
/* Leaves its lease as it is. */
void client_free(struct client *client);

/* These take over the message. The second puts the client ahead of the others in the flush. */
void client_send(struct client *client, cJSON *message);
void client_send_first(struct client *client, cJSON *message);
/* Sends the last message. */
void client_answer(struct client *client, cJSON *message);
/* Parts it from its lease, and closes it once all is sent. */
void client_finish(struct client *client);

cJSON *client_refusal(enum refusal refusal, const char *reason);
/* Refuses and counts. It also finishes, unless the connection carries a lease. */
void client_refuse(struct client *client, enum refusal refusal, const char *format, ...)
    _printf_(3, 4);

/* Sends the kept events above `since`, and with `watch` each later one. */
void client_follow_events(struct client *client, uint64_t since, bool watch);

/* Whether so much is unsent that it should be spared what is only nice to know. */
bool client_is_behind(const struct client *client);

void clients_flush(struct broker *broker);
