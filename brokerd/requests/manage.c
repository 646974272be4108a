/* The requests that release, stop or resume a lease from outside it. */
#include "brokerd/leases/clients.h"
#include "brokerd/leases/enclosures.h"
#include "brokerd/requests/gateways.h"
#include "brokerd/requests/handlers.h"
#include "common/text.h"

struct manage {
    const char *lease, *engine;
    bool passive, keeps_context, all;
};

#define FIELD(type, member) {#member, JSON_FIELD_##type, offsetof(struct manage, member)}

static const struct json_field manage_fields[] = {
    FIELD(STRING, lease),       FIELD(STRING, engine), FIELD(BOOL, passive),
    FIELD(BOOL, keeps_context), FIELD(BOOL, all),      {0},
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
    lease->core.exit_status = call_exit_status(call, lease->core.exit_status);
    core_client_said(call->requests->core, &lease->core,
                     manage.keeps_context ? SAID_RELEASE_KEEPING_CONTEXT : SAID_RELEASE);
}

static bool is_named(const struct lease *lease, const char *name) {
    return streq(lease->id, name) || streq(lease->request.name, name);
}

/* Which leases a `stop` or a `cancel` means. */
struct selection {
    const char *word;
    const struct lease *by_id; /* an id is one lease's alone, so it wins over names and groups */
    bool running_too;
};

static bool applies(const struct selection *selection, const struct lease *lease) {
    return lease_is_queued(lease) || (selection->running_too && lease_is_running(lease));
}

static bool is_selected(const struct selection *selection, const struct lease *lease) {
    if (selection->by_id)
        return lease == selection->by_id && applies(selection, lease);
    return applies(selection, lease) &&
           (streq(lease->request.name, selection->word) ||
            (!isempty(lease->request.group) && streq(lease->request.group, selection->word)));
}

static bool selects_gateway(const struct call *call, const struct selection *selection,
                            const struct gateway *gateway) {
    return selection->running_too && !selection->by_id && streq(gateway->name, selection->word) &&
           peer_may_manage(&call->connection->peer, gateway->connection->peer.uid);
}

/* The first two users who have something of the selection's name. */
struct owners {
    uid_t uid;
    const char *first, *second;
};

static void add_owner(struct owners *owners, uid_t uid, const char *name) {
    if (!owners->first)
        *owners = (struct owners){uid, name};
    else if (uid != owners->uid)
        owners->second = name;
}

/* Refuses, and returns false, unless the selection is one user's or the request says `all`. */
static bool check_selection(const struct call *call, const struct selection *selection, bool all) {
    const struct broker_lease *first = NULL, *foreign = NULL;
    struct owners owners = {0};

    LIST_FOREACH(struct broker_lease, lease, &call->requests->leases->all, link) {
        if (!is_selected(selection, &lease->core))
            continue;

        if (peer_may_manage(&call->connection->peer, lease->core.request.uid)) {
            first = first ?: lease;
            add_owner(&owners, lease->user->uid, lease->user->name);
        } else
            foreign = lease;
    }
    LIST_FOREACH(struct gateway, gateway, &call->requests->gateways, link)
        if (selects_gateway(call, selection, gateway))
            add_owner(&owners, gateway->connection->peer.uid, gateway->user);

    if (owners.second && !all)
        connection_refuse(call->connection, REFUSAL_BAD_REQUEST,
                          "both %s and %s have a lease named \"%s\": give an id%s%s, or --all",
                          owners.first, owners.second, selection->word, first ? ", such as " : "",
                          first ? first->core.id : "");
    else if (owners.first)
        return true;
    else if (foreign)
        (void)call_find_lease(call, foreign->core.id);
    else
        connection_refuse(call->connection, REFUSAL_UNKNOWN_LEASE, "nothing named \"%s\" is %s",
                          selection->word,
                          selection->running_too ? "running or waiting" : "waiting");
    return false;
}

/* Also handles `cancel`, which leaves running leases alone. */
void handle_stop(const struct call *call) {
    struct manage manage = {0};

    if (!call_read(call, manage_fields, &manage))
        return;

    struct selection selection = {manage.engine ?: manage.lease ?: "", .running_too = message_op(call->message) == MESSAGE_STOP};
    const struct broker_lease *by_id = leases_find(call->requests->leases, selection.word);
    selection.by_id = by_id ? &by_id->core : NULL;
    if (!check_selection(call, &selection, manage.all))
        return;

    cJSON *answer = message_new(message_op(call->message));
    json_set_string(answer, "engine", selection.word);
    cJSON *ids = json_set_array(answer, "leases");

    LIST_FOREACH(struct broker_lease, lease, &call->requests->leases->all, link)
        if (is_selected(&selection, &lease->core) &&
            peer_may_manage(&call->connection->peer, lease->core.request.uid)) {
            json_set_string(ids, NULL, lease->core.id);
            core_stop(call->requests->core, &lease->core);
        }
    LIST_FOREACH(struct gateway, gateway, &call->requests->gateways, link)
        if (selects_gateway(call, &selection, gateway)) {
            json_set_string(json_get(answer, "engines") ?: json_set_array(answer, "engines"), NULL,
                            gateway->name);
            gateway_stop(call->requests, gateway, ids);
        }
    connection_answer(call->connection, answer);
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
