/* The connections to the broker's socket. Nothing here blocks, and nothing is sent before
 * connections_flush(), which the broker calls after it has saved its state. A connection is freed
 * only there, so it is safe to use until then. */
#pragma once

#include <systemd/sd-event.h>

#include "brokerd/socket/quota.h"
#include "common/list.h"
#include "common/protocol.h"
#include "common/wire.h"

/* What a connection is being used for, such as carrying a lease. Each hook may be NULL. */
struct connection_role {
    bool outlasts_answers; /* it stays open after an answer or a refusal */
    /* Whether it stays open now that the peer has shut down its sending side. By default it does.
     */
    bool (*outlasts_input)(void *subject);
    void (*on_drained)(void *subject); /* all its output has been sent */
    void (*on_close)(void *subject);
};

struct connection {
    struct connections *set;
    struct wire wire;
    struct peer peer;
    struct quota *quota;
    size_t charged_bytes, charged_descriptors; /* its part of the quota */
    sd_event_source *source, *timer;

    const struct connection_role *role; /* NULL if it has none */
    void *subject;

    unsigned n_messages; /* received so far */
    bool paused;         /* a message is still being handled, so no other is read */
    bool silent;         /* the peer has shut down its side, but may still be listening */
    bool finishing;      /* to be closed once its output is sent */

    struct list link;        /* connections.all */
    struct list unsent_link; /* connections.unsent */
};

struct connections {
    sd_event *loop;
    void (*on_message)(void *userdata, struct connection *connection, const cJSON *message);
    void *userdata;

    struct list all;
    struct list quotas;
    struct list unsent; /* those with something to send, or to close */
    uint64_t n_dropped; /* for not reading */
    uint64_t n_refusals[N_REFUSALS];
};

void connections_init(struct connections *set);

void connections_done(struct connections *set);
/* Takes over the descriptor. */
void connections_accept(struct connections *set, int fd);
void connections_flush(struct connections *set);

static inline void connection_set_role(struct connection *connection,
                                       const struct connection_role *role, void *subject) {
    connection->role = role;
    connection->subject = subject;
}

/* A paused connection is not freed, even if it is finishing. */
void connection_pause(struct connection *connection);
void connection_resume(struct connection *connection);

/* These take over the message. The second puts the connection ahead of the others in the flush. */
void connection_send(struct connection *connection, cJSON *message);
void connection_send_first(struct connection *connection, cJSON *message);
/* For a message that is already JSON: {"op": op, key: value}. */
void connection_send_raw(struct connection *connection, enum message_op op, const char *key,
                         const char *value);
/* Sends the message, and finishes unless the connection's role outlasts answers. */
void connection_answer(struct connection *connection, cJSON *message);
/* Ends its role, and closes it once all is sent. */
void connection_finish(struct connection *connection);

cJSON *refusal_message(enum refusal refusal, const char *reason);
/* Answers with a refusal, and counts it. */
void connection_refuse(struct connection *connection, enum refusal refusal, const char *format, ...)
    _printf_(3, 4);

/* Whether so much is unsent that the peer should be spared messages that it can do without. */
bool connection_is_behind(const struct connection *connection);
