/* What each of the broker's messages does to a lease, and what the user is told of it. */
#include "cli/verbs/verbs.h"
#include "client/lease/internal.h"
#include "client/lease/report.h"
#include "client/lease/request.h"
#include "common/text.h"

static void take_reason(struct client_lease *lease, const cJSON *message) {
    TEXT_COPY(lease->reason.message, json_get_string(message, "reason", "no reason given"));
}

/* The reason holds figures that move, so only a new obstacle gets a new line. */
static void on_waiting(struct client_lease *lease, cJSON **message) {
    char obstacle[sizeof(lease->obstacle)];

    if (lease->state != CLIENT_LEASE_WAITING && lease->state != CLIENT_LEASE_PARKED)
        return;
    lease->loading = false;
    take_reason(lease, *message);
    (void)snprintf(obstacle, sizeof(obstacle), "%s %s", json_get_string(*message, "code", ""),
                   json_get_string(*message, "behind", ""));
    if (!streq(obstacle, lease->obstacle))
        lease_say(lease, "waiting: %s", lease->reason.message);
    TEXT_COPY(lease->obstacle, obstacle);
}

static void on_granted_again(struct client_lease *lease) {
    if (lease->state == CLIENT_LEASE_ENDING)
        client_lease_tell_ending(lease);
    (void)client_lease_tell(lease, lease->idle ? MESSAGE_IDLE : MESSAGE_BUSY, NULL, NULL);
}

static void on_granted(struct client_lease *lease, cJSON **message) {
    if (lease->state != CLIENT_LEASE_WAITING && lease->state != CLIENT_LEASE_PARKED) {
        on_granted_again(lease);
        return;
    }

    cJSON_Delete(lease->grant);
    lease->grant = TAKE_PTR(*message);
    grant_complete_environment(lease->grant, lease->socket_path);
    lease->state = CLIENT_LEASE_HELD;
    lease->idle = false;

    if (*lease->obstacle)
        lease_say(lease, "%s has %s", lease->id, json_get_string(lease->grant, "card", "a card"));
    lease->obstacle[0] = '\0';
    if (json_get(lease->grant, "reason"))
        log_warning("%s", json_get_string(lease->grant, "reason", ""));
}

static void on_reattach_refused(struct client_lease *lease, int code) {
    if (code == REFUSAL_LIMIT) {
        lease->reattaching = true; /* the broker hangs up, and we dial again */
    } else if (lease->state == CLIENT_LEASE_WAITING) {
        wire_done(&lease->wire);
        lease->id[0] = '\0';
        lease->redial_usec = 0;
        lease->place_lost = true;
    } else {
        if (lease->state == CLIENT_LEASE_ENDING || lease->lingering)
            lease_say(lease, "%s ended while the broker was away", lease->id);
        else
            log_warning("the restarted broker does not know %s (%s); the job goes on unprotected",
                        lease->id, lease->reason.message);
        client_lease_conclude(lease, 0);
    }
}

static void on_refused(struct client_lease *lease, cJSON **message) {
    int code = refusal_from_string(json_get_string(*message, "code", ""));

    take_reason(lease, *message);
    if (lease->parking == CLIENT_LEASE_PARKING_ASKED) {
        lease_say(lease, "not parking: %s", lease->reason.message);
        lease->parking = CLIENT_LEASE_PARKING_NONE;
    } else if (lease->state == CLIENT_LEASE_WAITING) {
        bool bad_model = code == REFUSAL_MODEL;
        bool says_so = bad_model || code == REFUSAL_TIMEOUT;
        log_error("%s%s", says_so ? "" : "no lease: ", lease->reason.message);
        if (json_get(*message, "wait_reason"))
            TEXT_COPY(lease->reason.message, json_get_string(*message, "wait_reason", ""));
        client_lease_conclude(lease, bad_model ? EXIT_FAILURE : EXIT_NO_LEASE);
    } else {
        log_warning("%s", lease->reason.message);
    }
}

static void on_progress(struct client_lease *lease, cJSON **message) {
    lease->loading = true;
    if (!lease->options->quiet)
        progress_show(&lease->progress, basename(lease->options->model ?: "model"),
                      json_get_u64(*message, "done", 0), json_get_u64(*message, "total", 0));
}

static void on_notice(_unused_ struct client_lease *lease, cJSON **message) {
    log_warning("%s", json_get_string(*message, "text", ""));
}

static void on_worker_failed(struct client_lease *lease, cJSON **message) {
    take_reason(lease, *message);
    lease->worker_failed = true;
    log_error("the worker failed: %s", lease->reason.message);
}

static void on_drain(struct client_lease *lease, cJSON **message) {
    int code = drain_cause_from_string(json_get_string(*message, "code", "yield"));
    enum drain_cause drain = DRAIN_STOP;

    if (code == DRAIN_YIELD)
        drain = DRAIN_YIELD;
    else if (code == DRAIN_EVICT)
        drain = DRAIN_EVICT;
    if (drain <= lease->drain)
        return;

    lease->drain = drain;
    take_reason(lease, *message);
    if (drain == DRAIN_STOP)
        log_warning("stopping %s: %s", lease->id, lease->reason.message);
    else
        lease_say(lease, "draining %s: %s", lease->id, lease->reason.message);
}

static void on_park_ok(struct client_lease *lease, _unused_ cJSON **message) {
    lease->parking = CLIENT_LEASE_PARKING_ALLOWED;
}

static void on_parked(struct client_lease *lease, _unused_ cJSON **message) {
    if (lease->state == CLIENT_LEASE_ENDING)
        return;
    if (lease->state != CLIENT_LEASE_PARKED)
        lease_say(lease, "%s is parked", lease->id);
    lease->state = CLIENT_LEASE_PARKED;
    lease->parking = CLIENT_LEASE_PARKING_NONE;
    if (lease->drain == DRAIN_YIELD)
        lease->drain = DRAIN_NONE;
    (void)client_lease_tell(lease, MESSAGE_RESUME, "passive", cJSON_CreateTrue());
}

static void on_lingering(struct client_lease *lease, cJSON **message) {
    const cJSON *first = cJSON_GetArrayItem(json_get(*message, "pids"), 0);

    if (lease->state == CLIENT_LEASE_ENDING)
        lease->state = CLIENT_LEASE_HELD;
    lease->lingering = true;
    lease->lingering_pid = first ? first->valueint : 0;
}

static void on_releasing(struct client_lease *lease, _unused_ cJSON **message) {
    client_lease_begin_ending(lease);
}

static void on_ended(struct client_lease *lease, cJSON **message) {
    _cleanup_buffer_ struct buffer report = {0};
    bool stuck = message_op(*message) == MESSAGE_STUCK;

    report_ending(&report, *message);
    if (lease->options->client.json && (stuck || !lease->options->quiet))
        (void)json_print(stderr, *message);
    else if (stuck)
        log_warning("%s", buffer_string(&report));
    else
        lease_say(lease, "%s", buffer_string(&report));
    client_lease_conclude(lease, lease->grant ? 0 : EXIT_NO_LEASE);
}

/* A handler may take the message. */
static const struct {
    enum message_op op;
    void (*handle)(struct client_lease *lease, cJSON **message);
} handlers[] = {
    {MESSAGE_WAITING, on_waiting},     {MESSAGE_GRANTED, on_granted},
    {MESSAGE_REFUSED, on_refused},     {MESSAGE_PROGRESS, on_progress},
    {MESSAGE_NOTICE, on_notice},       {MESSAGE_WORKER_FAILED, on_worker_failed},
    {MESSAGE_DRAIN, on_drain},         {MESSAGE_PARK_OK, on_park_ok},
    {MESSAGE_PARKED, on_parked},       {MESSAGE_LINGERING, on_lingering},
    {MESSAGE_RELEASING, on_releasing}, {MESSAGE_FREED, on_ended},
    {MESSAGE_STUCK, on_ended},
};

void client_lease_dispatch(struct client_lease *lease, cJSON **message) {
    if (message_op(*message) != MESSAGE_PROGRESS)
        progress_clear(&lease->progress);
    if (json_get(*message, "lease"))
        TEXT_COPY(lease->id, json_get_string(*message, "lease", ""));

    if (lease->reattaching) {
        lease->reattaching = false;
        if (message_op(*message) == MESSAGE_REFUSED) {
            take_reason(lease, *message);
            on_reattach_refused(lease, refusal_from_string(json_get_string(*message, "code", "")));
            return;
        }
        if (lease->absence_reported) {
            lease->absence_reported = false;
            lease_say(lease, "the broker is back");
        }
        if (lease->unsent_signal)
            client_lease_signal_members(lease, lease->unsent_signal);
    }

    for (size_t i = 0; i < ELEMENTSOF(handlers); i++)
        if (message_op(*message) == handlers[i].op) {
            handlers[i].handle(lease, message);
            return;
        }
}
