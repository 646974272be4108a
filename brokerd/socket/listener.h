/* The broker's socket: its own, or the one that the service manager passes. */
#pragma once

#include <systemd/sd-event.h>

#include "common/list.h"

struct broker;

struct listener {
    int fd;
    char *path; /* absolute */
    bool bound; /* by us, so ours to remove */
    sd_event_source *source, *pause;

    struct list connections;
    size_t n_connections;
    struct list unsent;   /* of clients with something to send, or to close */
    struct list watchers; /* of clients that follow the events */
    uint64_t fed_seq;     /* the last event that they have been offered */
    uint64_t n_dropped;   /* for not reading */
};

void listener_init(struct listener *listener);
void listener_done(struct listener *listener);

/* Fails if another broker answers at the path. These log their errors. */
int listener_claim(struct broker *broker);
/* The socket appears only now, so whoever waits for it can use it at once. */
int listener_start(struct broker *broker);
