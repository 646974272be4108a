/* The requests that release, stop or resume a lease from outside it. */
#include "brokerd/leases/clients.h"
#include "brokerd/leases/enclosures.h"
#include "brokerd/requests/handlers.h"
#include "common/text.h"

struct manage {
    const char *lease, *engine;
    bool passive;
};

#define FIELD(type, member) {#member, JSON_FIELD_##type, offsetof(struct manage, member)}

static const struct json_field manage_fields[] = {
    FIELD(STRING, lease),
    FIELD(STRING, engine),
    FIELD(BOOL, passive),
    {0},
};

bool prepare_release(const struct call *call) {
    call->caller->wants_facts = true;
    return !clients_lease_of(call->connection) &&
           isempty(json_get_string(call->message, "lease", ""));
}

static struct broker_lease *find_enclosing_lease(const struct call *call) {
    struct broker_lease *lease =
        enclosures_find_innermost(call->requests->leases, &call->caller->facts);

    if (lease)
        return call_find_lease(call, lease->core.id);

    connection_refuse(call->connection, REFUSAL_UNKNOWN_LEASE,
                      "no lease is held for this shell; name the one to release");
    return NULL;
}

static bool observe(const struct call *call, struct broker_lease *lease, bool awaits_end) {
    if (clients_observe(lease, call->connection, awaits_end) >= 0)
        return true;

    connection_refuse(call->connection, REFUSAL_LIMIT, "out of memory");
    return false;
}

void handle_release(const struct call *call) {
    struct broker_lease *own = clients_lease_of(call->connection);
    struct manage manage = {0};

    if (!call_read(call, manage_fields, &manage))
        return;
    struct broker_lease *lease = !isempty(manage.lease) ? call_find_lease(call, manage.lease)
                                                        : own ?: find_enclosing_lease(call);
    if (!lease)
        return;
    if (own && own != lease) {
        connection_refuse(call->connection, REFUSAL_BAD_REQUEST,
                          "this connection carries %s, not %s", own->core.id, lease->core.id);
        return;
    }

    if (own) {
        own->client_awaits_end = true;
        own->sent.stuck = false;
    } else if (!observe(call, lease, true))
        return;
    core_client_said(call->requests->core, &lease->core, SAID_RELEASE);
}

static bool is_named(const struct lease *lease, const char *name) {
    return streq(lease->id, name) || streq(lease->request.name, name);
}

/* Also handles `cancel`, which leaves running leases alone. */
void handle_stop(const struct call *call) {
    bool running_too = message_op(call->message) == MESSAGE_STOP;
    const struct lease *foreign = NULL;
    struct manage manage = {0};

    if (!call_read(call, manage_fields, &manage))
        return;
    const char *name = manage.engine ?: manage.lease ?: "";

    _cleanup_json_ cJSON *answer = message_new(message_op(call->message));
    json_set_string(answer, "engine", name);
    cJSON *ids = json_set_array(answer, "leases");

    LIST_FOREACH(struct broker_lease, broker_lease, &call->requests->leases->all, link) {
        struct lease *lease = &broker_lease->core;
        bool applies = lease_is_queued(lease) || (running_too && lease_is_running(lease));

        if (!applies || !is_named(lease, name))
            continue;
        if (!peer_may_manage(&call->connection->peer, lease->request.uid)) {
            foreign = lease;
            continue;
        }

        json_set_string(ids, NULL, lease->id);
        core_stop(call->requests->core, lease);
    }

    if (cJSON_GetArraySize(ids) > 0)
        connection_answer(call->connection, TAKE_PTR(answer));
    else if (foreign)
        (void)call_find_lease(call, foreign->id);
    else
        connection_refuse(call->connection, REFUSAL_UNKNOWN_LEASE, "nothing named \"%s\" is %s",
                          name, running_too ? "running or waiting" : "waiting");
}

static struct broker_lease *find_parked(const struct call *call, const char *name) {
    LIST_FOREACH(struct lease, lease, &call->requests->core->granted, granted_link)
        if (lease->state == LEASE_PARKED && is_named(lease, name))
            return call_find_lease(call, lease->id);

    connection_refuse(call->connection, REFUSAL_UNKNOWN_LEASE, "nothing named \"%s\" is parked",
                      name);
    return NULL;
}

void handle_resume(const struct call *call) {
    struct broker_lease *own = clients_lease_of(call->connection);
    struct manage manage = {0};

    if (!call_read(call, manage_fields, &manage))
        return;
    struct broker_lease *lease = own ?: find_parked(call, manage.engine ?: "");
    if (!lease)
        return;

    if (core_resume(call->requests->core, &lease->core, manage.passive) < 0)
        connection_refuse(call->connection, REFUSAL_STATE, "%s is not parked, or is being stopped",
                          lease->core.id);
    else if (!own)
        (void)observe(call, lease, false);
}
