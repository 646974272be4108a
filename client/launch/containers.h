/* The containers that a lease names. Their processes do not descend from the job, so the broker is
 * given their ids. Only podman or docker can turn a name into an id, and one of them is run at a
 * time. Call containers_process() when containers_fd() is readable or containers_deadline() has
 * passed. */
#pragma once

#include "client/lease/lease.h"

enum container_event_type {
    CONTAINER_EVENT_RUNTIME_ENDED, /* for debugging: `runtime` has its status and errors */
    CONTAINER_EVENT_STILL_MISSING, /* no runtime knows the name, after many looks */
    CONTAINER_EVENT_SIGNAL_FAILED,
};

struct container_event {
    enum container_event_type type;
    const char *name, *runtime_name;
    const struct subprocess *runtime;
};

typedef void container_event_handler(const struct container_event *event, void *userdata);

struct container {
    const char *name;
    bool found; /* its id is in the lease's request */
};

enum containers_task {
    CONTAINERS_RESTING,
    CONTAINERS_LOOKING,
    CONTAINERS_SIGNALLING,
};

struct containers {
    struct client_lease *lease;
    struct container *items;
    size_t n_items;
    container_event_handler *on_event;
    void *userdata;

    usec_t look_usec, interval_usec; /* when to look again for those not found yet */

    /* A task visits each container in turn. */
    enum containers_task task;
    size_t at, runtime_index;
    int signal_number;
    bool killing; /* the runtime is running `kill`, not `inspect` */
    struct subprocess
        runtime; /* a caller that reaps every child passes this to subprocess_reaped() */
};

#define CONTAINERS_INIT \
    ((struct containers){.look_usec = USEC_INFINITY, .runtime = SUBPROCESS_INIT})

int containers_init(struct containers *containers, struct client_lease *lease,
                    const struct option_strings *names, container_event_handler *on_event,
                    void *userdata);
void containers_done(struct containers *containers);

/* Looks every id up afresh, since a name may have passed to a new container. Do this before each
 * submission, and submit once it is no longer busy. Those not found are looked for again while the
 * lease is held, because the job may be about to create them. */
void containers_find(struct containers *containers);
/* Has the runtime signal each container whose process is another user's. */
void containers_signal(struct containers *containers, int signal_number);

static inline bool containers_are_busy(const struct containers *containers) {
    return containers->task != CONTAINERS_RESTING;
}

int containers_fd(const struct containers *containers); /* negative while no runtime is running */
usec_t containers_deadline(const struct containers *containers);
void containers_process(struct containers *containers);
