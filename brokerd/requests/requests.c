#include "brokerd/requests/requests.h"

#include <signal.h>

#include "brokerd/members/signals.h"
#include "brokerd/requests/status.h"
#include "brokerd/store/history.h"
#include "common/model-files.h"
#include "common/text.h"

bool requests_read(struct connection *connection, const cJSON *message,
                   const struct json_field *fields, void *target) {
    struct error error;

    int r = json_read_fields(message, fields, target, &error);
    if (r < 0)
        requests_fail(connection, r, &error);
    return r >= 0;
}

static enum refusal refusal_from_errno(int r) {
    switch (-r) {
    case EPERM:
        return REFUSAL_DENIED;
    case E2BIG:
    case ENOMEM:
        return REFUSAL_LIMIT;
    case ENODEV:
        return REFUSAL_NO_CARD;
    case EPROTONOSUPPORT:
        return REFUSAL_BACKEND;
    case ENOEXEC:
        return REFUSAL_MODEL;
    default:
        return REFUSAL_BAD_REQUEST;
    }
}

void requests_fail(struct connection *connection, int r, const struct error *error) {
    connection_refuse(connection, refusal_from_errno(r), "%s", error->message);
}

struct broker_lease *requests_find_lease(struct connection *connection, const char *id) {
    struct broker_lease *broker_lease = broker_lease_find(connection->broker, id);

    if (!broker_lease)
        connection_refuse(connection, REFUSAL_UNKNOWN_LEASE, "there is no lease %s", id);
    else if (!peer_may_manage(&connection->peer, broker_lease->lease.request.uid))
        connection_refuse(connection, REFUSAL_DENIED, "%s belongs to another user, %s", id,
                          broker_lease->user);
    else
        return broker_lease;
    return NULL;
}

static void request_status(struct connection *connection, _unused_ const cJSON *message) {
    cJSON *answer = message_new(MESSAGE_STATUS);

    json_set(answer, "status", status_build(connection->broker));
    connection_answer(connection, answer);
}

static void request_events(struct connection *connection, const cJSON *message) {
    connection_follow_events(connection, json_get_u64(message, "since", 0),
                             json_get_bool(message, "watch"));
}

/* The first thing sent on a connection always fits, so this send does not block. */
static void request_history(struct connection *connection, _unused_ const cJSON *message) {
    _cleanup_json_ cJSON *answer = message_new(MESSAGE_HISTORY);
    int fds[HISTORY_FILES];

    broker_keep_house(connection->broker);
    int n_fds = history_open(connection->broker->config->state_dir, fds);
    (void)wire_send_with_fds(&connection->wire, answer, fds, (size_t)MAX(n_fds, 0));
    while (n_fds > 0)
        (void)safe_close(fds[--n_fds]);
    connection_finish(connection);
}

static void request_activity(struct connection *connection, const cJSON *message) {
    struct lease *lease = &connection->broker_lease->lease;

    lease->idle = message_op(message) == MESSAGE_IDLE;
    core_touch(&connection->broker->core, NULL);
}

static void request_finished(struct connection *connection, _unused_ const cJSON *message) {
    connection->broker_lease->finished = true;
}

static void request_signal(struct connection *connection, const cJSON *message) {
    struct broker_lease *broker_lease = connection->broker_lease;
    uint64_t number = json_get_u64(message, "signal", 0);

    if (number == 0 || number >= NSIG)
        connection_refuse(connection, REFUSAL_BAD_REQUEST,
                          "\"signal\" must be the number of a signal");
    else if (broker_lease->lease.card)
        signals_send(broker_lease, connection->peer.uid, (int)number,
                     broker_lease->membership.supervisor.pid ? broker_lease->membership.named
                                                             : (struct process_id){0});
}

static void request_park(struct connection *connection, _unused_ const cJSON *message) {
    struct lease *lease = &connection->broker_lease->lease;
    struct error error;

    if (core_allow_park(&connection->broker->core, lease, &error) < 0) {
        connection_refuse(connection, REFUSAL_UNSUPPORTED, "%s", error.message);
        return;
    }

    cJSON *answer = message_new(MESSAGE_PARK_OK);
    json_set_string(answer, "lease", lease->id);
    connection_send(connection, answer);
}

static void request_parked(struct connection *connection, _unused_ const cJSON *message) {
    core_claim_parked(&connection->broker->core, &connection->broker_lease->lease);
}

static void request_park_failed(struct connection *connection, const cJSON *message) {
    char reason[REASON_SIZE];

    TEXT_COPY(reason, json_get_string(message, "reason", "the engine could not park"));
    core_abandon_park(&connection->broker->core, &connection->broker_lease->lease, reason);
}

static void request_awake(_unused_ struct connection *connection, _unused_ const cJSON *message) {}

enum place {
    AS_FIRST = 1 << 0, /* the first message of a connection */
    ON_LEASE = 1 << 1, /* on a connection that carries a lease */
};

static const struct op {
    enum message_op op;
    void (*handle)(struct connection *connection, const cJSON *message);
    unsigned places;
} ops[] = {
    {MESSAGE_ACQUIRE, request_acquire, AS_FIRST},
    {MESSAGE_REATTACH, request_reattach, AS_FIRST},
    {MESSAGE_JOIN, request_join, AS_FIRST},
    {MESSAGE_EVENTS, request_events, AS_FIRST},
    {MESSAGE_HISTORY, request_history, AS_FIRST},
    {MESSAGE_STOP, request_stop, AS_FIRST},
    {MESSAGE_CANCEL, request_cancel, AS_FIRST},
    {MESSAGE_RECLAIM, request_reclaim, AS_FIRST},
    {MESSAGE_STATUS, request_status, AS_FIRST | ON_LEASE},
    {MESSAGE_RELEASE, request_release, AS_FIRST | ON_LEASE},
    {MESSAGE_RESUME, request_resume, AS_FIRST | ON_LEASE},
    {MESSAGE_ATTACH, request_attach, ON_LEASE},
    {MESSAGE_IDLE, request_activity, ON_LEASE},
    {MESSAGE_BUSY, request_activity, ON_LEASE},
    {MESSAGE_FINISHED, request_finished, ON_LEASE},
    {MESSAGE_SIGNAL, request_signal, ON_LEASE},
    {MESSAGE_PARK, request_park, ON_LEASE},
    {MESSAGE_PARKED, request_parked, ON_LEASE},
    {MESSAGE_PARK_FAILED, request_park_failed, ON_LEASE},
    {MESSAGE_AWAKE, request_awake, ON_LEASE},
};

static const struct op *find_op(enum message_op op) {
    for (size_t i = 0; i < ELEMENTSOF(ops); i++)
        if (ops[i].op == op)
            return &ops[i];
    return NULL;
}

void requests_dispatch(struct connection *connection, const cJSON *message) {
    const char *name = json_get_string(message, "op", "");
    const struct op *op = find_op(message_op(message));
    unsigned place = connection->broker_lease ? ON_LEASE : connection->asked ? 0 : AS_FIRST;

    if (!op)
        connection_refuse(connection, REFUSAL_BAD_REQUEST, "unknown op \"%.64s\"", name);
    else if (op->places & place)
        op->handle(connection, message);
    else
        connection_refuse(connection, REFUSAL_BAD_REQUEST, "\"%s\" %s", name,
                          op->places & AS_FIRST ? "must be the first message of a connection"
                                                : "needs a lease on this connection");

    /* Descriptors that the request had no use for. Those of a line still to come must stay. */
    if (connection->wire.input.size == 0) {
        _cleanup_model_files_ struct model_files unused = {0};
        unused.n_fds = wire_take_fds(&connection->wire, unused.fds);
    }
}
