#include "brokerd/requests/call.h"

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

void call_fail(const struct call *call, int r, const struct error *error) {
    connection_refuse(call->connection, refusal_from_errno(r), "%s", error->message);
}

bool call_read(const struct call *call, const struct json_field *fields, void *target) {
    struct error error;

    int r = json_read_fields(call->message, fields, target, &error);
    if (r < 0)
        call_fail(call, r, &error);
    return r >= 0;
}

struct broker_lease *call_find_lease(const struct call *call, const char *id) {
    struct broker_lease *lease = leases_find(call->requests->leases, id);

    if (!lease)
        connection_refuse(call->connection, REFUSAL_UNKNOWN_LEASE, "there is no lease %s", id);
    else if (!peer_may_manage(&call->connection->peer, lease->core.request.uid))
        connection_refuse(call->connection, REFUSAL_DENIED, "%s belongs to another user, %s", id,
                          lease->user->name);
    else
        return lease;
    return NULL;
}

int call_exit_status(const struct call *call, int fallback) {
    uint64_t status = json_get_u64(call->message, "exit_status", UINT64_MAX);

    return status <= UINT8_MAX ? (int)status : fallback;
}
