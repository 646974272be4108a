#include "client/lease/replies.h"

#include "client/lease/request.h"
#include "common/text.h"

#define LEFTOVERS_NAMED_MAX 3

static void take_reason(struct client_lease *lease, const cJSON *message) {
    TEXT_COPY(lease->reason.message, json_get_string(message, "reason", "no reason given"));
}

static bool is_queued(const struct client_lease *lease) {
    return lease->state == CLIENT_LEASE_WAITING || lease->state == CLIENT_LEASE_PARKED;
}

/* The reason holds figures that keep changing, so only a new obstacle makes an event. */
static void on_waiting(struct client_lease *lease, const cJSON *message) {
    char obstacle[sizeof(lease->attempt.obstacle)];

    if (!is_queued(lease))
        return;
    lease->loading = false;
    lease->attempt.position = json_get_u64(message, "position", 0);
    take_reason(lease, message);
    (void)snprintf(obstacle, sizeof(obstacle), "%s %s", json_get_string(message, "code", ""),
                   json_get_string(message, "behind", ""));
    if (streq(obstacle, lease->attempt.obstacle))
        return;
    TEXT_COPY(lease->attempt.obstacle, obstacle);
    lease_state_emit(lease, LEASE_EVENT_WAITING, message);
}

/* A restarted broker repeats the grant, and has to be told what it missed. */
static void on_granted_again(struct client_lease *lease) {
    if (lease->state == CLIENT_LEASE_ENDING)
        lease_state_send_ending(lease);
    (void)lease_state_send(lease, lease->idle ? MESSAGE_IDLE : MESSAGE_BUSY, NULL, NULL);
}

/* Takes the message. */
static void on_granted(struct client_lease *lease, cJSON *message) {
    cJSON_Delete(lease->grant);
    lease->grant = message;
    lease->attempt.offered = true;
}

static void let_grant_lapse(struct client_lease *lease) {
    cJSON_Delete(TAKE_PTR(lease->grant));
    error_format(&lease->reason, 0, "%s was granted, but was ended before it could be used",
                 lease->id);
    lease_state_set_over(lease, CLIENT_LEASE_FAILURE_NO_LEASE);
    lease_state_emit(lease, LEASE_EVENT_GRANT_LAPSED, NULL);
}

static bool has_unused_grant(const struct client_lease *lease) {
    return lease->state == CLIENT_LEASE_WAITING && lease->grant;
}

void replies_settle(struct client_lease *lease) {
    if (!TAKE_VALUE(lease->attempt.offered, false))
        return;
    if (has_unused_grant(lease) && lease->drain == DRAIN_STOP) {
        lease_state_send_ending(lease);
        let_grant_lapse(lease);
        return;
    }

    grant_complete_environment(lease->grant, lease->socket_path);
    lease->state = CLIENT_LEASE_HELD;
    lease->idle = false;
    lease_state_emit(lease, LEASE_EVENT_GRANTED, lease->grant);
    lease->attempt.obstacle[0] = '\0';
    if (json_get(lease->grant, "reason"))
        lease_state_emit(lease, LEASE_EVENT_CONTESTED, lease->grant);
}

static int refusal_of(const cJSON *message) {
    return refusal_from_string(json_get_string(message, "code", ""));
}

static void on_reattach_refused(struct client_lease *lease, const cJSON *message) {
    take_reason(lease, message);
    if (refusal_of(message) == REFUSAL_LIMIT) {
        lease->attempt.reattaching = true; /* the broker hangs up, and the lease dials again */
    } else if (has_unused_grant(lease) && !json_get_bool(message, "state_lost")) {
        let_grant_lapse(lease);
    } else if (lease->state == CLIENT_LEASE_WAITING) {
        cJSON_Delete(TAKE_PTR(lease->grant));
        lease->attempt.offered = false;
        broker_connection_close(&lease->connection);
        lease->id[0] = '\0';
        lease->attempt.redial_usec = 0;
        lease->attempt.place_lost = true;
    } else {
        bool was_ending = lease->state == CLIENT_LEASE_ENDING || lease->lingering;
        lease_state_set_over(lease, CLIENT_LEASE_FAILURE_NONE);
        lease_state_emit(lease, was_ending ? LEASE_EVENT_ENDED_WHILE_AWAY : LEASE_EVENT_FORGOTTEN,
                         message);
    }
}

static void on_refused(struct client_lease *lease, const cJSON *message) {
    take_reason(lease, message);
    if (lease->parking == CLIENT_LEASE_PARKING_ASKED) {
        lease->parking = CLIENT_LEASE_PARKING_NONE;
        lease_state_emit(lease, LEASE_EVENT_PARK_REFUSED, message);
    } else if (lease->state == CLIENT_LEASE_WAITING) {
        /* After a timeout, `reason` keeps what it waited for. The event has the whole sentence. */
        if (json_get(message, "wait_reason"))
            TEXT_COPY(lease->reason.message, json_get_string(message, "wait_reason", ""));
        lease->refusal = refusal_of(message);
        lease_state_set_over(lease, lease->refusal == REFUSAL_MODEL
                                        ? CLIENT_LEASE_FAILURE_INPUT
                                        : CLIENT_LEASE_FAILURE_NO_LEASE);
        lease_state_emit(lease, LEASE_EVENT_REFUSED, message);
    } else {
        lease_state_emit(lease, LEASE_EVENT_MESSAGE_REFUSED, message);
    }
}

static void on_progress(struct client_lease *lease, const cJSON *message) {
    lease->loading = true;
    lease_state_emit(lease, LEASE_EVENT_PROGRESS, message);
}

static void on_notice(struct client_lease *lease, const cJSON *message) {
    lease_state_emit(lease, LEASE_EVENT_NOTICE, message);
}

static void on_worker_failed(struct client_lease *lease, const cJSON *message) {
    take_reason(lease, message);
    lease->worker_failed = true;
    lease_state_emit(lease, LEASE_EVENT_WORKER_FAILED, message);
}

/* Any cause but a yield or an eviction is final, even one that this client does not know. */
static void on_drain(struct client_lease *lease, const cJSON *message) {
    int code = drain_cause_from_string(
        json_get_string(message, "code", drain_cause_to_string(DRAIN_YIELD)));
    enum drain_cause drain = code == DRAIN_YIELD || code == DRAIN_EVICT ? code : DRAIN_STOP;

    lease->drain_enforced |= json_get_bool(message, "enforced");
    if (drain <= lease->drain && (code != DRAIN_GUARD || lease->killed))
        return;
    lease->drain = drain;
    lease->killed = code == DRAIN_GUARD;
    take_reason(lease, message);
    lease_state_emit(lease, LEASE_EVENT_DRAIN, message);
}

static void on_park_ok(struct client_lease *lease, _unused_ const cJSON *message) {
    lease->parking = CLIENT_LEASE_PARKING_ALLOWED;
}

static void on_parked(struct client_lease *lease, const cJSON *message) {
    bool was_parked = lease->state == CLIENT_LEASE_PARKED;

    if (lease->state == CLIENT_LEASE_ENDING)
        return;
    lease->state = CLIENT_LEASE_PARKED;
    lease->parking = CLIENT_LEASE_PARKING_NONE;
    if (lease->drain == DRAIN_YIELD)
        lease->drain = DRAIN_NONE;
    if (!was_parked)
        lease_state_emit(lease, LEASE_EVENT_PARKED, message);
    (void)lease_state_send(lease, MESSAGE_RESUME, "passive", cJSON_CreateTrue());
}

static void name_leftovers(struct client_lease *lease, const cJSON *message) {
    const cJSON *pids = json_get(message, "pids"), *names = json_get(message, "names");
    _cleanup_buffer_ struct buffer text = {0};
    int n_pids = cJSON_GetArraySize(pids);

    for (int i = 0; i < MIN(n_pids, LEFTOVERS_NAMED_MAX); i++) {
        const char *name = cJSON_GetStringValue(cJSON_GetArrayItem(names, i));

        buffer_printf(&text, "%s%s (PID %d)", i > 0 ? ", " : "", name ?: "a process",
                      cJSON_GetArrayItem(pids, i)->valueint);
    }
    if (n_pids > LEFTOVERS_NAMED_MAX)
        buffer_printf(&text, " and %d more", n_pids - LEFTOVERS_NAMED_MAX);
    TEXT_COPY(lease->leftovers, text.data ?: "its other processes");
}

static void on_lingering(struct client_lease *lease, const cJSON *message) {
    if (lease->state == CLIENT_LEASE_ENDING)
        lease->state = CLIENT_LEASE_HELD;
    lease->lingering = true;
    name_leftovers(lease, message);
    lease_state_emit(lease, LEASE_EVENT_LINGERING, message);
}

static void on_releasing(struct client_lease *lease, _unused_ const cJSON *message) {
    lease->attempt.offered = false;
    if (has_unused_grant(lease))
        let_grant_lapse(lease);
    else
        lease_state_set_ending(lease);
}

static void on_ended(struct client_lease *lease, const cJSON *message) {
    if (has_unused_grant(lease)) {
        let_grant_lapse(lease);
        return;
    }
    /* The broker can see a job exit before its wrapper does, and then waits for the exit status. */
    bool owes_status = lease->exit_status < 0 && json_get_bool(lease->request, "supervised");
    struct broker_connection kept = owes_status
                                        ? TAKE_VALUE(lease->connection, BROKER_CONNECTION_INIT)
                                        : BROKER_CONNECTION_INIT;

    lease_state_set_over(lease,
                         lease->grant ? CLIENT_LEASE_FAILURE_NONE : CLIENT_LEASE_FAILURE_NO_LEASE);
    lease->connection = kept;
    lease_state_emit(lease, LEASE_EVENT_ENDED, message);
}

static void (*const handlers[])(struct client_lease *lease, const cJSON *message) = {
    [MESSAGE_WAITING] = on_waiting,
    [MESSAGE_REFUSED] = on_refused,
    [MESSAGE_PROGRESS] = on_progress,
    [MESSAGE_NOTICE] = on_notice,
    [MESSAGE_WORKER_FAILED] = on_worker_failed,
    [MESSAGE_DRAIN] = on_drain,
    [MESSAGE_PARK_OK] = on_park_ok,
    [MESSAGE_PARKED] = on_parked,
    [MESSAGE_LINGERING] = on_lingering,
    [MESSAGE_RELEASING] = on_releasing,
    [MESSAGE_FREED] = on_ended,
    [MESSAGE_STUCK] = on_ended,
};

static void on_reattached(struct client_lease *lease) {
    if (lease->attempt.absence_reported)
        lease_state_emit(lease, LEASE_EVENT_BROKER_BACK, NULL);
    lease->attempt.absence_reported = false;
    if (lease->attempt.unsent_signal)
        lease_state_send_signal(lease, lease->attempt.unsent_signal);
}

void replies_dispatch(struct client_lease *lease, cJSON **message) {
    enum message_op op = message_op(*message);

    if (json_get(*message, "lease"))
        TEXT_COPY(lease->id, json_get_string(*message, "lease", ""));

    if (lease->attempt.reattaching) {
        lease->attempt.reattaching = false;
        if (op == MESSAGE_REFUSED) {
            on_reattach_refused(lease, *message);
            return;
        }
        on_reattached(lease);
    }

    if (op == MESSAGE_GRANTED && is_queued(lease))
        on_granted(lease, TAKE_PTR(*message));
    else if (op == MESSAGE_GRANTED)
        on_granted_again(lease);
    else if (op < ELEMENTSOF(handlers) && handlers[op])
        handlers[op](lease, *message);
}
