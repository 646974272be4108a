#include "cli/job/drain.h"

/* Short, to catch the gap between two requests of a client that never rests. */
#define BOUNDARY_POLL_USEC (100 * USEC_PER_MSEC)
#define BOUNDARY_REMINDER_USEC USEC_PER_MINUTE
/* A member may fork just as the others are killed. */
#define KILL_REPEAT_USEC USEC_PER_SEC

static usec_t deadline_after(usec_t usec) {
    return saturating_add(now_usec(CLOCK_MONOTONIC), usec);
}

static bool has_passed(usec_t deadline_usec) {
    return now_usec(CLOCK_MONOTONIC) >= deadline_usec;
}

static void await_boundary(struct session *session) {
    const struct job_options *options = session->options;
    usec_t deadline_usec = deadline_after(options->drain_max_usec), reminder_usec = 0;
    struct error error;

    while (session_is_live(session) && !session->told_to_end) {
        enum activity_state state = session_read_activity(session, &error).state;
        if (state == ACTIVITY_IDLE || !session_is_live(session))
            return;
        if (has_passed(deadline_usec)) {
            log_warning("no request boundary within --drain-max (%s); going on",
                        FORMAT_DURATION(options->drain_max_usec));
            return;
        }

        if (has_passed(reminder_usec)) {
            if (state == ACTIVITY_UNKNOWN)
                log_warning("cannot tell whether the engine is busy, so it counts as busy: %s",
                            error.message);
            else
                lease_say(session->lease, "waiting for the engine to finish its requests");
            reminder_usec = deadline_after(BOUNDARY_REMINDER_USEC);
        }
        session_wait(session, MIN(deadline_after(BOUNDARY_POLL_USEC), deadline_usec));
    }
}

/* A parking that is under way is given up if the broker goes, or asks for more than a yield. */
static void await_parking_step(struct session *session, enum client_lease_parking step) {
    const struct client_lease *lease = session->lease;

    while (lease->parking == step && lease->state == CLIENT_LEASE_HELD &&
           lease->drain == DRAIN_YIELD)
        session_wait(session, USEC_INFINITY);
}

static bool park(struct session *session) {
    struct client_lease *lease = session->lease;
    struct error error;

    client_lease_ask_to_park(lease);
    await_parking_step(session, CLIENT_LEASE_PARKING_ASKED);
    if (lease->parking != CLIENT_LEASE_PARKING_ALLOWED)
        return false;

    if (session_call(session, &session->options->park, &error) < 0) {
        log_warning("cannot park the engine: %s", error.message);
        (void)client_lease_tell(lease, MESSAGE_PARK_FAILED, "reason",
                                cJSON_CreateString(error.message));
        return false;
    }
    (void)client_lease_tell(lease, MESSAGE_PARKED, NULL, NULL);
    await_parking_step(session, CLIENT_LEASE_PARKING_ALLOWED);
    return lease->state == CLIENT_LEASE_PARKED || lease->drain == DRAIN_NONE;
}

static bool resume(struct session *session) {
    struct client_lease *lease = session->lease;
    struct error error;

    while (lease->state == CLIENT_LEASE_PARKED && lease->drain == DRAIN_NONE &&
           !session->told_to_end)
        session_wait(session, USEC_INFINITY);
    if (lease->state != CLIENT_LEASE_HELD || lease->drain > DRAIN_YIELD)
        return false;

    if (session->options->resume.url &&
        session_call(session, &session->options->resume, &error) < 0) {
        log_warning("cannot resume the engine, so it is stopped: %s", error.message);
        lease->drain = MAX(lease->drain, DRAIN_EVICT);
        return false;
    }
    (void)client_lease_tell(lease, MESSAGE_AWAKE, NULL, NULL);
    return true;
}

static void unload(struct session *session) {
    struct error error;

    /* An engine may well exit on this request without answering it. */
    if (session_call(session, &session->options->unload, &error) < 0 && session_is_live(session))
        log_warning("--drain-post failed: %s", error.message);
}

void drain_terminate(struct session *session) {
    usec_t grace_usec = session->options->grace_usec, deadline_usec = deadline_after(grace_usec);
    bool killed = false;

    session_signal_all(session, SIGTERM);
    job_signal(&session->job, SIGCONT); /* a stopped job cannot act on it */

    while (!session_is_over(session)) {
        if (has_passed(deadline_usec) && session_is_live(session)) {
            if (!killed)
                log_warning("%s has not ended %s after SIGTERM; sending SIGKILL",
                            session->lease->id, FORMAT_DURATION(grace_usec));
            session_signal_all(session, SIGKILL);
            killed = true;
            deadline_usec = deadline_after(KILL_REPEAT_USEC);
        }
        session_wait(session, session_is_live(session) ? deadline_usec : USEC_INFINITY);
    }
}

enum drain_outcome drain_engine(struct session *session) {
    const struct job_options *options = session->options;
    const struct client_lease *lease = session->lease;

    if (session_can_see_activity(session))
        await_boundary(session);
    if (!session_is_live(session))
        return DRAIN_NEEDLESS;
    if (options->park.url && lease->drain == DRAIN_YIELD && park(session) && resume(session))
        return DRAIN_NEEDLESS;

    if (options->unload.url && session_is_live(session))
        unload(session);
    drain_terminate(session);
    return lease->drain == DRAIN_STOP ? DRAIN_STOPPED : DRAIN_YIELDED;
}
