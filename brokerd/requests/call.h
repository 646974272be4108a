/* One message from a client, and what its handler works with. berth-protocol(7) specifies them. */
#pragma once

#include "brokerd/requests/caller.h"
#include "brokerd/store/history.h"
#include "brokerd/store/store.h"

/* The parts of the broker that requests reach. */
struct requests {
    struct core *core;
    const struct config *config;
    struct connections *connections;
    struct leases *leases;
    const struct cards *cards;
    const struct events *events;
    const struct store *store;
    struct history *history;

    usec_t started_realtime_usec; /* when the counters began */
    struct background *caller_thread;
    struct list watchers; /* connections that follow the events */
    uint64_t watched_seq; /* the last event that they have been offered */
    struct list gateways;
    struct list reclaims; /* requests that wait for a scan */
};

struct call {
    struct requests *requests;
    struct connection *connection;
    const cJSON *message;
    struct caller *caller; /* filled in only as far as the op asks */
};

/* Reads the message's fields, or refuses it and returns false. */
bool call_read(const struct call *call, const struct json_field *fields, void *target);
/* Refuses with the code that fits the errno. */
void call_fail(const struct call *call, int r, const struct error *error);
/* The lease of that id, if the client may act on it. Otherwise it refuses, and returns NULL. */
struct broker_lease *call_find_lease(const struct call *call, const char *id);
/* The job's exit status, if the message has one. */
int call_exit_status(const struct call *call, int fallback);
