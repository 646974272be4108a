/* The broker's socket: its own, or the one that the service manager passes. */
#pragma once

#include "brokerd/config/config.h"
#include "brokerd/socket/connection.h"

struct listener {
    int fd;
    char *path; /* absolute */
    bool bound; /* by us, so ours to remove */
    sd_event_source *source, *pause;
    struct connections *connections;
};

void listener_done(struct listener *listener);

/* Fails if another broker answers at the path. These two log their errors. */
int listener_claim(struct listener *listener, const struct config *config);
/* The socket appears only now, so whoever waits for it can use it at once. */
int listener_start(struct listener *listener, const struct config *config,
                   struct connections *connections);
