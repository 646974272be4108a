/* A client's side of one lease: estimating its model, asking, waiting, outliving a restart of the
 * broker, and ending. Nothing here prints or waits, so one process can hold many leases.
 *
 *     struct client_lease lease = CLIENT_LEASE_INIT;
 *     client_lease_open(&lease, on_event, userdata);
 *     client_lease_prepare(&lease, &options, NULL);
 *     client_lease_submit(&lease);
 *
 * Then call client_lease_process() whenever client_lease_fd() is readable or
 * client_lease_deadline() has passed. Any call may change the deadline, and may raise events. A
 * failure ends in CLIENT_LEASE_OVER, with `failure` and `reason` set. */
#pragma once

#include "client/lease/state.h"

#define CLIENT_LEASE_INIT                                        \
    ((struct client_lease){.refusal = -1,                        \
                           .exit_status = -1,                    \
                           .epoll_fd = -EBADF,                   \
                           .estimate = HOST_ESTIMATE_INIT,       \
                           .connection = BROKER_CONNECTION_INIT, \
                           .liveness = BROKER_QUERY_INIT})

/* `on_event` may be NULL. */
int client_lease_open(struct client_lease *lease, lease_event_handler *on_event, void *userdata);
/* Closes the connection, which ends the lease unless members live on or it has an owner. */
void client_lease_done(struct client_lease *lease);
#define _cleanup_client_lease_ _cleanup_(client_lease_done)

/* Builds the request. With a model it also opens the files, and the lease is CLIENT_LEASE_PREPARING
 * until they are estimated. `options` must outlive the lease. `job` gives the lease its default
 * name, and may be NULL. A lease that is over may be prepared again. */
void client_lease_prepare(struct client_lease *lease, const struct lease_options *options,
                          char *const *job);
/* Between two submissions: opens and estimates the model afresh, since its file may have been
 * replaced, and keeps the rest of the request. */
void client_lease_reopen_model(struct client_lease *lease);
/* Joins the queue, as soon as the lease is prepared. One that is over may be submitted again,
 * unless it was preparing that failed. */
void client_lease_submit(struct client_lease *lease);
/* Makes later submissions passive: they drain only an idle lease, and wait for ever, even for the
 * broker. */
void client_lease_requeue(struct client_lease *lease);
/* Leaves the queue, or tells the broker that the work is done and moves to CLIENT_LEASE_ENDING. */
void client_lease_end(struct client_lease *lease);

/* The same descriptor from client_lease_open() to client_lease_done(). */
int client_lease_fd(const struct client_lease *lease);
usec_t
client_lease_deadline(const struct client_lease *lease); /* CLOCK_MONOTONIC, or USEC_INFINITY */
void client_lease_process(struct client_lease *lease);

/* Sends {"op": op}, with one more field if `key` is given, whose item it takes. While the broker is
 * away the message is dropped, and the result is false. */
bool client_lease_tell(struct client_lease *lease, enum message_op op, const char *key,
                       cJSON *item);
/* An idle lease that is not pinned yields to any priority. */
void client_lease_set_idle(struct client_lease *lease, bool idle);
/* Has the broker signal every member but the worker and a supervised job. Any signal but SIGKILL
 * goes from the top down: a member gets it when its parent has exited, or after half the grace. */
void client_lease_signal_members(struct client_lease *lease, int signal_number);
/* Asks to be parked. `parking` shows the answer, and stays at NONE while the broker is away. */
void client_lease_ask_to_park(struct client_lease *lease);

/* The granted worker's URL, which ends in /v1, and its key. NULL if the lease has no worker. */
const char *client_lease_worker_url(const struct client_lease *lease);
const char *client_lease_worker_key(const struct client_lease *lease);

/* The exit status that goes with `failure`: 0 if there is none. */
int client_lease_exit_status(const struct client_lease *lease);
