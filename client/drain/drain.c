#include "client/drain/drain.h"

/* Short, to catch the gap between two requests of a client that never rests. */
#define BOUNDARY_POLL_USEC (100 * USEC_PER_MSEC)
#define BOUNDARY_REMINDER_USEC USEC_PER_MINUTE
/* SIGKILL is repeated because a member may fork just as the others are killed. */
#define KILL_REPEAT_USEC USEC_PER_SEC

static usec_t deadline_after(usec_t usec) {
    return saturating_add(now_usec(CLOCK_MONOTONIC), usec);
}

static bool has_passed(usec_t deadline_usec) {
    return now_usec(CLOCK_MONOTONIC) >= deadline_usec;
}

static void emit(const struct drain *drain, enum drain_event_type type) {
    drain->on_event(drain, type, drain->userdata);
}

bool drain_has_processes(const struct drain *drain) {
    return drain->command->state == COMMAND_RUNNING || drain->lease->lingering;
}

/* Each of these begins a step, and returns it. */

/* Containers go first. Their runtime runs as the caller's child, which makes it a member of a
 * supervised lease, so the broker's signal would reach it too. */
static enum drain_step begin_signal(struct drain *drain, int signal_number) {
    drain->signal_number = signal_number;
    containers_signal(drain->containers, signal_number);
    return DRAIN_STEP_SIGNALLING;
}

static enum drain_step begin_termination(struct drain *drain) {
    drain->kill_usec = deadline_after(drain->api.options->grace_usec);
    drain->signalled_usec = now_usec(CLOCK_MONOTONIC);
    return begin_signal(drain, drain->api.options->stop_signal);
}

static enum drain_step begin_unloading(struct drain *drain) {
    const struct engine_call *unload = &drain->api.options->unload;

    if (!unload->url || !drain_has_processes(drain))
        return begin_termination(drain);
    engine_api_call(&drain->api, unload);
    return DRAIN_STEP_UNLOAD_CALL;
}

static enum drain_step begin_parking(struct drain *drain) {
    engine_api_cancel(&drain->api);
    if (!drain_has_processes(drain))
        return DRAIN_STEP_NONE;
    if (!drain->api.options->park.url || drain->lease->drain != DRAIN_YIELD)
        return begin_unloading(drain);
    client_lease_ask_to_park(drain->lease);
    return DRAIN_STEP_PARK_ASKED;
}

static enum drain_step finish_resuming(struct drain *drain) {
    (void)client_lease_tell(drain->lease, MESSAGE_AWAKE, NULL, NULL);
    return DRAIN_STEP_NONE;
}

/* Each of these continues a step. It returns the next one, or its own while that has to wait. */

static enum drain_step step_boundary(struct drain *drain) {
    if (!drain_has_processes(drain) || drain->hurry)
        return begin_parking(drain);

    if (!drain->api.running && has_passed(drain->ask_usec))
        engine_api_ask_activity(&drain->api, ENGINE_LOOK_TO_DRAIN);
    if (!drain->api.running || !engine_api_process(&drain->api))
        return DRAIN_STEP_BOUNDARY;

    enum activity_state state = drain->api.activity.state;
    if (state == ACTIVITY_IDLE)
        return begin_parking(drain);
    if (has_passed(drain->boundary_end_usec)) {
        emit(drain, DRAIN_EVENT_NO_BOUNDARY);
        return begin_parking(drain);
    }

    if (has_passed(drain->reminder_usec)) {
        emit(drain,
             state == ACTIVITY_BUSY ? DRAIN_EVENT_ENGINE_BUSY : DRAIN_EVENT_ACTIVITY_UNKNOWN);
        drain->reminder_usec = deadline_after(BOUNDARY_REMINDER_USEC);
    }
    drain->ask_usec = MIN(deadline_after(BOUNDARY_POLL_USEC), drain->boundary_end_usec);
    return DRAIN_STEP_BOUNDARY;
}

/* Parking is given up if the broker goes away, or asks for more than a yield. */
static bool parking_stands_at(const struct client_lease *lease, enum client_lease_parking parking) {
    return lease->parking == parking && lease->state == CLIENT_LEASE_HELD &&
           lease->drain == DRAIN_YIELD;
}

static enum drain_step step_park_asked(struct drain *drain) {
    if (parking_stands_at(drain->lease, CLIENT_LEASE_PARKING_ASKED))
        return DRAIN_STEP_PARK_ASKED;
    if (drain->lease->parking != CLIENT_LEASE_PARKING_ALLOWED)
        return begin_unloading(drain);
    engine_api_call(&drain->api, &drain->api.options->park);
    return DRAIN_STEP_PARK_CALL;
}

/* Returns whether the call is over. It is cut short, and fails, once the engine has exited. */
static bool call_is_over(struct drain *drain) {
    struct engine_api *api = &drain->api;

    if (engine_api_process(api))
        return true;
    if (drain_has_processes(drain))
        return false;
    api->result = error_set(&api->error, ESRCH, "%s: %m", api->url);
    engine_api_cancel(api);
    return true;
}

static enum drain_step step_park_call(struct drain *drain) {
    if (!call_is_over(drain))
        return DRAIN_STEP_PARK_CALL;
    if (drain->api.result < 0) {
        emit(drain, DRAIN_EVENT_PARK_FAILED);
        (void)client_lease_tell(drain->lease, MESSAGE_PARK_FAILED, "reason",
                                cJSON_CreateString(drain->api.error.message));
        return begin_unloading(drain);
    }
    (void)client_lease_tell(drain->lease, MESSAGE_PARKED, NULL, NULL);
    return DRAIN_STEP_PARK_CLAIMED;
}

/* The broker's `parked` and its next grant may arrive together, so no drain left counts too. */
static enum drain_step step_park_claimed(struct drain *drain) {
    const struct client_lease *lease = drain->lease;

    if (parking_stands_at(lease, CLIENT_LEASE_PARKING_ALLOWED))
        return DRAIN_STEP_PARK_CLAIMED;
    if (lease->state == CLIENT_LEASE_PARKED || lease->drain == DRAIN_NONE)
        return DRAIN_STEP_PARKED;
    return begin_unloading(drain);
}

static enum drain_step step_parked(struct drain *drain) {
    const struct engine_call *resume = &drain->api.options->resume;
    const struct client_lease *lease = drain->lease;

    if (lease->state == CLIENT_LEASE_PARKED && lease->drain == DRAIN_NONE && !drain->hurry)
        return DRAIN_STEP_PARKED;
    if (lease->state != CLIENT_LEASE_HELD || lease->drain > DRAIN_YIELD)
        return begin_unloading(drain);
    if (!resume->url)
        return finish_resuming(drain);
    engine_api_call(&drain->api, resume);
    return DRAIN_STEP_RESUME_CALL;
}

static enum drain_step step_resume_call(struct drain *drain) {
    if (!call_is_over(drain))
        return DRAIN_STEP_RESUME_CALL;
    if (drain->api.result >= 0)
        return finish_resuming(drain);
    emit(drain, DRAIN_EVENT_RESUME_FAILED);
    return begin_unloading(drain);
}

static enum drain_step step_unload_call(struct drain *drain) {
    if (!call_is_over(drain))
        return DRAIN_STEP_UNLOAD_CALL;
    /* An engine may well exit on this request without answering it. */
    if (drain->api.result < 0 && drain_has_processes(drain))
        emit(drain, DRAIN_EVENT_UNLOAD_FAILED);
    return begin_termination(drain);
}

static enum drain_step step_signalling(struct drain *drain) {
    if (drain->containers->task == CONTAINERS_SIGNALLING)
        return DRAIN_STEP_SIGNALLING;

    /* The command goes before its children, or a shell would go on to its next line. */
    command_signal(drain->command, drain->signal_number);
    client_lease_signal_members(drain->lease, drain->signal_number);
    if (drain->signal_number != SIGKILL)
        command_signal(drain->command, SIGCONT); /* a stopped process cannot act on a signal */
    else
        drain->kill_usec = deadline_after(KILL_REPEAT_USEC);
    return DRAIN_STEP_SIGNALLED;
}

static enum drain_step step_signalled(struct drain *drain) {
    if (!drain_has_processes(drain) || !has_passed(drain->kill_usec))
        return DRAIN_STEP_SIGNALLED;
    if (drain->signal_number != SIGKILL)
        emit(drain, DRAIN_EVENT_KILLING);
    return begin_signal(drain, SIGKILL);
}

static enum drain_step (*const steps[])(struct drain *drain) = {
    [DRAIN_STEP_BOUNDARY] = step_boundary,       [DRAIN_STEP_PARK_ASKED] = step_park_asked,
    [DRAIN_STEP_PARK_CALL] = step_park_call,     [DRAIN_STEP_PARK_CLAIMED] = step_park_claimed,
    [DRAIN_STEP_PARKED] = step_parked,           [DRAIN_STEP_RESUME_CALL] = step_resume_call,
    [DRAIN_STEP_UNLOAD_CALL] = step_unload_call, [DRAIN_STEP_SIGNALLING] = step_signalling,
    [DRAIN_STEP_SIGNALLED] = step_signalled,
};

void drain_process(struct drain *drain) {
    while (drain->step != DRAIN_STEP_NONE) {
        enum drain_step next = steps[drain->step](drain);
        if (next == drain->step)
            return;
        drain->step = next;
    }
}

usec_t drain_deadline(const struct drain *drain) {
    if (drain->step == DRAIN_STEP_BOUNDARY && !drain->api.running)
        return drain->ask_usec;
    if (drain->step == DRAIN_STEP_SIGNALLED && drain_has_processes(drain))
        return drain->kill_usec;
    return USEC_INFINITY;
}

void drain_start(struct drain *drain) {
    const struct drain_options *options = drain->api.options;

    drain->ask_usec = drain->reminder_usec = 0;
    drain->boundary_end_usec = deadline_after(options->boundary_max_usec);
    if (drain->lease->killed)
        drain->step = begin_signal(drain, SIGKILL);
    else
        drain->step =
            drain_options_show_activity(options) ? DRAIN_STEP_BOUNDARY : begin_parking(drain);
    drain_process(drain);
}

void drain_terminate(struct drain *drain) {
    engine_api_cancel(&drain->api);
    drain->step = begin_termination(drain);
    drain_process(drain);
}

void drain_reset(struct drain *drain) {
    engine_api_cancel(&drain->api);
    drain->step = DRAIN_STEP_NONE;
    drain->signalled_usec = 0;
}
