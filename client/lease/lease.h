/* A client's side of one lease: asking, waiting, outliving a restart of the broker, and ending.
 * What the user should know on the way (why it waits, progress, notices, a refusal) is said here.
 *
 *     _cleanup_client_lease_ struct client_lease lease = CLIENT_LEASE_INIT;
 *     status = lease_prepare(&lease, &options, NULL) ?: lease_acquire(&lease);
 *     ...
 *     lease_finish(&lease);
 *
 * An event loop calls client_lease_submit() instead of lease_acquire(), then client_lease_process()
 * whenever client_lease_fd() is readable or client_lease_deadline() has passed. */
#pragma once

#include "cli/view/progress.h"
#include "client/lease/options.h"
#include "common/model-files.h"

enum client_lease_state {
    CLIENT_LEASE_UNSUBMITTED,
    CLIENT_LEASE_WAITING,
    CLIENT_LEASE_HELD,
    CLIENT_LEASE_PARKED, /* and queued to get the card back */
    CLIENT_LEASE_ENDING, /* the broker is confirming that the memory is back */
    CLIENT_LEASE_OVER,   /* refused, freed, stuck or lost; it may be submitted again */
};

enum client_lease_parking {
    CLIENT_LEASE_PARKING_NONE,
    CLIENT_LEASE_PARKING_ASKED,
    CLIENT_LEASE_PARKING_ALLOWED,
};

struct client_lease {
    const struct lease_options *options;
    char *socket_path; /* fixed once: the usual search finds another while ours is down */
    cJSON *request;    /* the acquire message; a verb may add to it before submitting */
    struct model_files model;

    /* The rest starts afresh with each submission. */
    enum client_lease_state state;
    enum drain_cause drain;
    enum client_lease_parking parking;
    bool loading;        /* in CLIENT_LEASE_WAITING: it has a card, and its worker is starting */
    bool lingering;      /* a supervised job has exited, and other members live on */
    pid_t lingering_pid; /* the first of them, as the broker numbers it */
    bool worker_failed;  /* for good, while the lease goes on */
    char id[320];
    cJSON *grant;        /* the `granted` message, its `env` completed, from CLIENT_LEASE_HELD on */
    struct error reason; /* why it waits, is drained, or was refused */
    int exit_status;     /* in CLIENT_LEASE_OVER: 0 if it had been granted */

    /* What the user has been told. */
    char obstacle[384];
    struct progress progress;
    bool slow_release_reported;

    /* What a restarted broker must be told. */
    bool idle;
    int unsent_signal;

    struct wire wire; /* closed while the broker is away */
    bool reattaching, place_lost;
    usec_t submitted_usec, lost_usec, redial_usec;
    usec_t overdue_usec; /* when to wonder why the wait or the ending is not over */
    bool absence_reported;
};

#define CLIENT_LEASE_INIT ((struct client_lease){.wire = WIRE_INIT(-EBADF)})
/* Closes the connection, which ends the lease unless members live on or it has an owner. */
void client_lease_done(struct client_lease *lease);
#define _cleanup_client_lease_ _cleanup_(client_lease_done)

/* A line that --quiet leaves out. */
#define lease_say(lease, ...) \
    log_message((lease)->options->quiet ? LOG_DEBUG : LOG_INFO, 0, __VA_ARGS__)

/* Makes later submissions passive: they drain nobody, wait for ever, and bear an absent broker. */
void client_lease_requeue(struct client_lease *lease);

/* These return 0, or the exit status that goes with a failure, which is logged. */

/* Opens and sizes the model, and builds the request. `job` names the lease, and may be NULL. */
int lease_prepare(struct client_lease *lease, const struct lease_options *options,
                  char *const *job);
int client_lease_submit(struct client_lease *lease);
/* Submits, and waits for the grant. */
int lease_acquire(struct client_lease *lease);

int client_lease_fd(const struct client_lease *lease); /* negative while the broker is away */
usec_t
client_lease_deadline(const struct client_lease *lease); /* CLOCK_MONOTONIC, or USEC_INFINITY */
/* Takes in whatever the broker has sent, without blocking. Look at `state` and `drain` after. */
void client_lease_process(struct client_lease *lease);
/* Blocks for the broker, `other_fd` (which may be negative) or the deadline, and then does the
 * same. Returns whether `other_fd` is readable. */
bool lease_wait(struct client_lease *lease, int other_fd, usec_t deadline_usec);

/* Sends {"op": op}, with one more field if `key` is given, whose item it takes. While the broker is
 * away the message is dropped, and the result is false. */
bool client_lease_tell(struct client_lease *lease, enum message_op op, const char *key,
                       cJSON *item);
/* An idle lease that is not pinned yields to any priority. */
void client_lease_set_idle(struct client_lease *lease, bool idle);
/* Has the broker signal every member but the worker and a supervised job. */
void client_lease_signal_members(struct client_lease *lease, int signal_number);

/* Tells the broker that the work is done, and moves to CLIENT_LEASE_ENDING. */
void client_lease_end(struct client_lease *lease);
/* Ends, and waits for the closing report. */
void lease_finish(struct client_lease *lease);

/* Of the granted worker, or NULL. The URL ends in /v1. */
const char *client_lease_worker_url(const struct client_lease *lease);
const char *client_lease_worker_key(const struct client_lease *lease);
