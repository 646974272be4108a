/* change: gives a lease or a request another priority, or a new ttl. */
#include "brokerd/core/companions.h"
#include "brokerd/requests/handlers.h"
#include "brokerd/requests/terms.h"
#include "common/text.h"

struct change {
    const char *lease, *priority;
    usec_t ttl;
};

static const struct json_field change_fields[] = {
    {"lease", JSON_FIELD_STRING, offsetof(struct change, lease), true},
    {"priority", JSON_FIELD_STRING, offsetof(struct change, priority)},
    {"ttl", JSON_FIELD_SECONDS, offsetof(struct change, ttl)},
    {0},
};

bool prepare_change(const struct call *call) {
    call->caller->wants_user_name = true;
    return json_get(call->message, "priority");
}

static int check_ttl(const struct lease *lease, usec_t ttl_usec, struct error *error) {
    if (ttl_usec == 0)
        return 0;
    if (!lease_is_durable(lease))
        return error_set(error, EINVAL, "%s has no ttl: it lasts as long as its job", lease->id);
    if (ttl_usec == USEC_INFINITY && !lease->request.has_owner)
        return error_set(error, EINVAL, "%s has no owner, so its ttl must be finite", lease->id);
    return 0;
}

/* Changes nothing unless all of it can be done. */
static int apply(const struct call *call, const struct change *change, struct lease *lease,
                 struct error *error) {
    struct core *core = call->requests->core;

    if (!change->priority && change->ttl == 0)
        return error_set(error, EINVAL, "give a priority, or a ttl that is more than 0");
    if (change->priority && lease->request.vfio)
        return error_set(error, EINVAL, "a VFIO hold keeps its priority");

    int priority = change->priority ? terms_read_priority(call, change->priority, error) : 0;
    int r = priority < 0 ? priority : check_ttl(lease, change->ttl, error);
    if (r < 0)
        return r;

    for (struct lease *each = lease; each && change->priority; each = companions_next(core, each))
        core_change_priority(core, each, priority);
    if (change->ttl != 0)
        core_change_ttl(core, lease, change->ttl);
    return 0;
}

/* A name will do for an id, if just one of the caller's own leases has it. */
static const char *resolve(const struct call *call, const char *word) {
    const char *id = NULL;

    if (leases_find(call->requests->leases, word))
        return word;
    LIST_FOREACH(struct broker_lease, lease, &call->requests->leases->all, link) {
        if (!streq(lease->core.request.name, word) ||
            lease->core.request.uid != call->connection->peer.uid)
            continue;
        if (id) {
            connection_refuse(call->connection, REFUSAL_BAD_REQUEST,
                              "several leases are named \"%s\": give an id, such as %s", word, id);
            return NULL;
        }
        id = lease->core.id;
    }
    return id ?: word;
}

void handle_change(const struct call *call) {
    struct change change = {0};
    struct error error;

    const char *id = call_read(call, change_fields, &change) ? resolve(call, change.lease) : NULL;
    struct broker_lease *lease = id ? call_find_lease(call, id) : NULL;
    if (!lease)
        return;
    if (lease->core.state != LEASE_WAITING && !lease_is_running(&lease->core)) {
        connection_refuse(call->connection, REFUSAL_STATE, "%s has ended", lease->core.id);
        return;
    }

    int r = apply(call, &change, &lease->core, &error);
    if (r < 0) {
        call_fail(call, r, &error);
        return;
    }

    cJSON *answer = message_new(MESSAGE_CHANGE);
    json_set_string(answer, "lease", lease->core.id);
    json_set_string(answer, "priority", priority_to_string(lease->core.request.priority));
    if (change.ttl != 0)
        json_set_seconds(answer, "ttl", change.ttl);
    connection_answer(call->connection, answer);
}
