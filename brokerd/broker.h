/* berthd: the lease core, and what connects it to the world.
 *
 *     clients/  the socket and its requests        cards/  discovery, and a reading thread each
 *     leases/   a lease's processes and worker     state/  what survives a restart
 *
 * Event handlers only feed the core. After each one, a turn of the loop lets the core decide, acts
 * on what changed, saves it, and only then sends what clients are to hear. */
#pragma once

#include "brokerd/cards/cards.h"
#include "brokerd/events/events.h"
#include "brokerd/socket/listener.h"
#include "brokerd/store/store.h"

struct broker {
    struct config *config;
    int argc;
    char *const *argv;

    sd_event *loop;
    sd_event_source *deadline, *housekeeping;
    bool stopping;

    struct core core;
    struct cards cards;
    struct listener listener;
    struct state state;
    struct events events;
    struct web *web;

    struct list broker_leases;
    cJSON *finished; /* history records that housekeeping has yet to file */
    uint64_t refusals[N_REFUSALS];
};

/* Serves until SIGTERM or SIGINT, which leave every job and worker running. Errors are logged. */
int broker_run(struct config *config, int argc, char *const *argv);

/* Asks for what can wait until no grant is in hand: the log, watchers, history. */
void broker_want_housekeeping(struct broker *broker);
/* Does that now. */
void broker_keep_house(struct broker *broker);

static inline usec_t broker_now(const struct broker *broker) {
    return broker->core.now_usec;
}
