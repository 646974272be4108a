/* The steps by which an engine gives up its card: wait until it is between requests, park it if
 * that is enough, ask it to unload, send the stop signal, and after the grace send SIGKILL.
 *
 * A drain has no descriptor of its own. Call drain_process() after the lease, the containers and
 * the HTTP client have been processed or the command reaped, and at drain_deadline(). */
#pragma once

#include "client/drain/engine-api.h"
#include "client/launch/command.h"
#include "client/launch/containers.h"

enum drain_step {
    DRAIN_STEP_NONE, /* not begun, or over without a signal: the engine was parked, or exited */
    DRAIN_STEP_BOUNDARY,
    DRAIN_STEP_PARK_ASKED,
    DRAIN_STEP_PARK_CALL,
    DRAIN_STEP_PARK_CLAIMED,
    DRAIN_STEP_PARKED,
    DRAIN_STEP_RESUME_CALL,
    DRAIN_STEP_UNLOAD_CALL,
    DRAIN_STEP_SIGNALLING,
    DRAIN_STEP_SIGNALLED, /* it stays here until drain_reset(), and repeats SIGKILL if need be */
};

enum drain_event_type {
    DRAIN_EVENT_ENGINE_BUSY, /* this and the next are repeated once a minute */
    DRAIN_EVENT_ACTIVITY_UNKNOWN,
    DRAIN_EVENT_NO_BOUNDARY, /* boundary_max_usec has passed */
    DRAIN_EVENT_PARK_FAILED,
    DRAIN_EVENT_RESUME_FAILED,
    DRAIN_EVENT_UNLOAD_FAILED,
    DRAIN_EVENT_KILLING, /* the grace has passed */
};

struct drain;
/* Where a request to the engine has failed, drain->api.error says why. */
typedef void drain_event_handler(const struct drain *drain, enum drain_event_type type,
                                 void *userdata);

/* Set the first group, and zero the rest. */
struct drain {
    struct client_lease *lease;
    const struct command *command;
    struct containers *containers;
    struct engine_api api;
    drain_event_handler *on_event;
    void *userdata;

    /* The caller may change this at any time: wait for no boundary, and do not stay parked. */
    bool hurry;

    enum drain_step step;
    usec_t ask_usec, reminder_usec, boundary_end_usec;
    usec_t signalled_usec; /* when it sent the stop signal, or 0 */
    usec_t kill_usec;
    int signal_number; /* the latest that was sent */
};

/* Whether the command or another member of the lease may still be running. */
bool drain_has_processes(const struct drain *drain);

void drain_start(struct drain *drain);
/* Starts at the stop signal. */
void drain_terminate(struct drain *drain);
void drain_reset(struct drain *drain);

usec_t drain_deadline(const struct drain *drain);
void drain_process(struct drain *drain);
