#include "client/drain/drain.h"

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

static void await_boundary(struct supervised_job *supervised) {
    const struct job_options *options = supervised->options;
    usec_t deadline_usec = deadline_after(options->drain_max_usec), reminder_usec = 0;
    struct error error;

    while (supervised_job_is_live(supervised) && !supervised->told_to_end) {
        enum activity_state state = supervised_job_read_activity(supervised, &error).state;
        if (state == ACTIVITY_IDLE || !supervised_job_is_live(supervised))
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
                lease_say(supervised->lease, "waiting for the engine to finish its requests");
            reminder_usec = deadline_after(BOUNDARY_REMINDER_USEC);
        }
        supervised_job_wait(supervised, MIN(deadline_after(BOUNDARY_POLL_USEC), deadline_usec));
    }
}

/* A parking that is under way is given up if the broker goes, or asks for more than a yield. */
static void await_parking_step(struct supervised_job *supervised, enum client_lease_parking step) {
    const struct client_lease *lease = supervised->lease;

    while (lease->parking == step && lease->state == CLIENT_LEASE_HELD &&
           lease->drain == DRAIN_YIELD)
        supervised_job_wait(supervised, USEC_INFINITY);
}

static bool park(struct supervised_job *supervised) {
    struct client_lease *lease = supervised->lease;
    struct error error;

    client_lease_ask_to_park(lease);
    await_parking_step(supervised, CLIENT_LEASE_PARKING_ASKED);
    if (lease->parking != CLIENT_LEASE_PARKING_ALLOWED)
        return false;

    if (supervised_job_call(supervised, &supervised->options->park, &error) < 0) {
        log_warning("cannot park the engine: %s", error.message);
        (void)client_lease_tell(lease, MESSAGE_PARK_FAILED, "reason",
                                cJSON_CreateString(error.message));
        return false;
    }
    (void)client_lease_tell(lease, MESSAGE_PARKED, NULL, NULL);
    await_parking_step(supervised, CLIENT_LEASE_PARKING_ALLOWED);
    return lease->state == CLIENT_LEASE_PARKED || lease->drain == DRAIN_NONE;
}

static bool resume(struct supervised_job *supervised) {
    struct client_lease *lease = supervised->lease;
    struct error error;

    while (lease->state == CLIENT_LEASE_PARKED && lease->drain == DRAIN_NONE &&
           !supervised->told_to_end)
        supervised_job_wait(supervised, USEC_INFINITY);
    if (lease->state != CLIENT_LEASE_HELD || lease->drain > DRAIN_YIELD)
        return false;

    if (supervised->options->resume.url &&
        supervised_job_call(supervised, &supervised->options->resume, &error) < 0) {
        log_warning("cannot resume the engine, so it is stopped: %s", error.message);
        lease->drain = MAX(lease->drain, DRAIN_EVICT);
        return false;
    }
    (void)client_lease_tell(lease, MESSAGE_AWAKE, NULL, NULL);
    return true;
}

static void unload(struct supervised_job *supervised) {
    struct error error;

    /* An engine may well exit on this request without answering it. */
    if (supervised_job_call(supervised, &supervised->options->unload, &error) < 0 &&
        supervised_job_is_live(supervised))
        log_warning("--drain-post failed: %s", error.message);
}

void drain_terminate(struct supervised_job *supervised) {
    usec_t grace_usec = supervised->options->grace_usec, deadline_usec = deadline_after(grace_usec);
    bool killed = false;

    supervised_job_signal_all(supervised, SIGTERM);
    job_signal(&supervised->job, SIGCONT); /* a stopped job cannot act on it */

    while (!supervised_job_is_over(supervised)) {
        if (has_passed(deadline_usec) && supervised_job_is_live(supervised)) {
            if (!killed)
                log_warning("%s has not ended %s after SIGTERM; sending SIGKILL",
                            supervised->lease->id, FORMAT_DURATION(grace_usec));
            supervised_job_signal_all(supervised, SIGKILL);
            killed = true;
            deadline_usec = deadline_after(KILL_REPEAT_USEC);
        }
        supervised_job_wait(supervised,
                            supervised_job_is_live(supervised) ? deadline_usec : USEC_INFINITY);
    }
}

enum drain_outcome drain_engine(struct supervised_job *supervised) {
    const struct job_options *options = supervised->options;
    const struct client_lease *lease = supervised->lease;

    if (supervised_job_can_see_activity(supervised))
        await_boundary(supervised);
    if (!supervised_job_is_live(supervised))
        return DRAIN_NEEDLESS;
    if (options->park.url && lease->drain == DRAIN_YIELD && park(supervised) && resume(supervised))
        return DRAIN_NEEDLESS;

    if (options->unload.url && supervised_job_is_live(supervised))
        unload(supervised);
    drain_terminate(supervised);
    return lease->drain == DRAIN_STOP ? DRAIN_STOPPED : DRAIN_YIELDED;
}
