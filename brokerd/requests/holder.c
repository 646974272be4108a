/* What a client says on the connection that carries its lease. */
#include <signal.h>

#include "brokerd/leases/clients.h"
#include "brokerd/requests/handlers.h"
#include "common/text.h"

static struct lease *own_lease(const struct call *call) {
    return &clients_lease_of(call->connection)->core;
}

void handle_word(const struct call *call) {
    enum message_op op = message_op(call->message);

    if (op == MESSAGE_FINISHED)
        own_lease(call)->exit_status = call_exit_status(call, own_lease(call)->exit_status);

    core_client_said(call->requests->core, own_lease(call),
                     op == MESSAGE_IDLE   ? SAID_IDLE
                     : op == MESSAGE_BUSY ? SAID_BUSY
                                          : SAID_FINISHED);
}

void handle_signal(const struct call *call) {
    uint64_t number = json_get_u64(call->message, "signal", 0);
    struct lease *lease = own_lease(call);
    struct signal_order order = {(int)number, call->connection->peer.uid, lease->request.supervised,
                                 json_get_bool(call->message, "top_down")};

    if (number == 0 || number >= NSIG)
        connection_refuse(call->connection, REFUSAL_BAD_REQUEST,
                          "\"signal\" must be the number of a signal");
    else if (core_signal(call->requests->core, lease, order) < 0)
        connection_refuse(call->connection, REFUSAL_LIMIT, "%zu signals are still to be sent",
                          lease->n_signals);
}

void handle_park(const struct call *call) {
    struct lease *lease = own_lease(call);
    struct error error;

    if (core_allow_park(call->requests->core, lease, &error) < 0) {
        connection_refuse(call->connection, REFUSAL_UNSUPPORTED, "%s", error.message);
        return;
    }

    cJSON *answer = message_new(MESSAGE_PARK_OK);
    json_set_string(answer, "lease", lease->id);
    connection_send(call->connection, answer);
}

void handle_parked(const struct call *call) {
    core_claim_parked(call->requests->core, own_lease(call));
}

void handle_park_failed(const struct call *call) {
    char reason[REASON_SIZE];

    TEXT_COPY(reason, json_get_string(call->message, "reason", "the engine could not park"));
    core_abandon_park(call->requests->core, own_lease(call), reason);
}
