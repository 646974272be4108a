/* The containers that a lease names. Their processes descend from no job, so the broker is given
 * their ids, which only podman or docker can tell from a name. */
#pragma once

#include "cli/blocking/lease.h"

struct container {
    const char *name;
    bool attached;
};

struct containers {
    struct container *items;
    size_t n_items;
    usec_t due_usec, interval_usec; /* of the next look for those not found yet */
};

int containers_init(struct containers *containers, const struct option_strings *names);
void containers_done(struct containers *containers);

/* Before a request: forgets the ids, since a name may have passed to a new container. */
void containers_reset(struct containers *containers, struct client_lease *lease);
/* Looks for those that were not there yet, if that is due. The job may be about to create them. */
void containers_attach(struct containers *containers, struct client_lease *lease);

/* Reaches, through their runtime, those that this user may not signal. */
void containers_signal(const struct containers *containers, int signal_number);
