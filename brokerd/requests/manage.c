/* The requests that act on a lease from outside it. */
#include "brokerd/leases/members.h"
#include "brokerd/leases/messages.h"
#include "brokerd/members/signals.h"
#include "brokerd/requests/requests.h"
#include "common/text.h"

struct manage {
    const char *lease, *engine;
    bool confirm, accept, passive;
    usec_t grace;
};

#define FIELD(type, member) {#member, JSON_FIELD_##type, offsetof(struct manage, member)}

static const struct json_field manage_fields[] = {
    FIELD(STRING, lease),
    FIELD(STRING, engine),
    FIELD(BOOL, confirm),
    FIELD(BOOL, accept),
    FIELD(BOOL, passive),
    FIELD(SECONDS, grace),
    {0},
};

static void observe(struct connection *connection, struct broker_lease *broker_lease) {
    list_insert_before(&broker_lease->observers, &connection->observer_link);
    core_touch(&connection->broker->core, &broker_lease->lease);
}

static struct broker_lease *find_own_lease(struct connection *connection) {
    struct broker_lease *broker_lease =
        members_find_lease(connection->broker, connection->peer.id.pid, true);

    if (broker_lease)
        return requests_find_lease(connection, broker_lease->lease.id);

    connection_refuse(connection, REFUSAL_UNKNOWN_LEASE,
                      "no lease is held for this shell; name the one to release");
    return NULL;
}

void request_release(struct connection *connection, const cJSON *message) {
    struct manage manage = {0};

    if (!requests_read(connection, message, manage_fields, &manage))
        return;
    struct broker_lease *broker_lease = !isempty(manage.lease) ? requests_find_lease(connection, manage.lease)
                                                   : connection->broker_lease ?: find_own_lease(connection);
    if (!broker_lease)
        return;
    if (connection->broker_lease && connection->broker_lease != broker_lease) {
        connection_refuse(connection, REFUSAL_BAD_REQUEST, "this connection carries %s, not %s",
                          connection->broker_lease->lease.id, broker_lease->lease.id);
        return;
    }

    connection->releasing = true;
    if (connection->broker_lease)
        broker_lease->sent.stuck = false;
    else
        observe(connection, broker_lease);
    broker_lease_release(broker_lease, "it was released");
}

static bool is_named(const struct broker_lease *broker_lease, const char *name) {
    return streq(broker_lease->lease.id, name) || streq(broker_lease->lease.request.name, name);
}

static void stop_or_cancel(struct connection *connection, const cJSON *message, bool running_too) {
    enum message_op op = running_too ? MESSAGE_STOP : MESSAGE_CANCEL;
    struct core *core = &connection->broker->core;
    const struct broker_lease *foreign = NULL;
    struct manage manage = {0};

    if (!requests_read(connection, message, manage_fields, &manage))
        return;
    const char *name = manage.engine ?: manage.lease ?: "";

    _cleanup_json_ cJSON *answer = message_new(op);
    json_set_string(answer, "engine", name);
    cJSON *ids = json_set_array(answer, "leases");

    LIST_FOREACH(struct broker_lease, broker_lease, &connection->broker->broker_leases, link) {
        struct lease *lease = &broker_lease->lease;
        bool applies = lease_is_queued(lease) || (running_too && lease_is_running(lease));

        if (!applies || !is_named(broker_lease, name))
            continue;
        if (!peer_may_manage(&connection->peer, lease->request.uid)) {
            foreign = broker_lease;
            continue;
        }

        json_set_string(ids, NULL, lease->id);
        if (lease->state == LEASE_WAITING || !broker_lease->grant_sent)
            core_end(core, lease, "on request");
        else
            core_drain(core, lease, DRAIN_STOP, "stopped on request");
    }

    if (cJSON_GetArraySize(ids) > 0)
        connection_answer(connection, TAKE_PTR(answer));
    else if (foreign)
        (void)requests_find_lease(connection, foreign->lease.id);
    else
        connection_refuse(connection, REFUSAL_UNKNOWN_LEASE, "nothing named \"%s\" is %s", name,
                          running_too ? "running or waiting" : "waiting");
}

void request_stop(struct connection *connection, const cJSON *message) {
    stop_or_cancel(connection, message, true);
}

void request_cancel(struct connection *connection, const cJSON *message) {
    stop_or_cancel(connection, message, false);
}

static void list_holders(cJSON *holders, struct broker_lease *broker_lease, uid_t uid,
                         bool confirm) {
    const struct lease *lease = &broker_lease->lease;

    members_settle(broker_lease);
    for (size_t i = 0; i < lease->n_members; i++) {
        const struct member *member = &lease->members[i];
        if (member->exited_stamp || !process_is_alive(member->id))
            continue;

        const char *skipped = signals_check(broker_lease, member, uid);
        cJSON *row = json_set_object(holders, NULL);
        json_set_int(row, "pid", member->id.pid);
        json_set_u64(row, "pid_start", member->id.start_ticks);
        json_set_string(row, "lease", lease->id);
        json_set_string(row, "name", member->name);
        message_set_pools(row, lease->card, "used", member->bytes);
        json_set_bool(row, "stopped", confirm && !skipped);
        json_set_string(row, "skipped", skipped);

        if (confirm && !skipped)
            EVENT(broker_lease->broker, "lease.reclaimed", lease, .pid = member->id.pid,
                  .detail = member->name);
    }
}

static int write_off(cJSON *written_off, struct broker_lease *broker_lease, uid_t uid,
                     struct error *error) {
    struct lease *lease = &broker_lease->lease;
    const struct member *holder = lease_find_holder(lease);
    char why[64];

    if (lease->state != LEASE_STUCK)
        return error_set(error, EAGAIN, "%s is not stuck: its memory may still come back",
                         lease->id);

    (void)snprintf(why, sizeof(why), "the loss was accepted by uid %u", uid);
    if (core_write_off(&broker_lease->broker->core, lease, why) < 0)
        return error_set(error, EBUSY,
                         "%s (pid %d) still holds the memory of %s; `berthctl reclaim %s --yes` "
                         "stops it",
                         holder->name, holder->id.pid, lease->id, lease->id);

    cJSON *row = json_set_object(written_off, NULL);
    json_set_string(row, "lease", lease->id);
    message_set_memory(row, lease);
    return 0;
}

void request_reclaim(struct connection *connection, const cJSON *message) {
    struct manage manage = {0};
    struct broker_lease *named = NULL;
    struct error error;

    if (!requests_read(connection, message, manage_fields, &manage) ||
        (!isempty(manage.lease) && !(named = requests_find_lease(connection, manage.lease))))
        return;
    if (named && !lease_is_ending(&named->lease)) {
        connection_refuse(connection, REFUSAL_STATE, "%s is %s, not stuck; `berthctl stop` ends it",
                          named->lease.id, lease_state_to_string(named->lease.state));
        return;
    }

    _cleanup_json_ cJSON *answer = message_new(MESSAGE_RECLAIM);
    cJSON *holders = json_set_array(answer, "holders"),
          *written_off = json_set_array(answer, "written_off");

    LIST_FOREACH(struct broker_lease, broker_lease, &connection->broker->broker_leases, link) {
        if ((named && broker_lease != named) || !lease_is_ending(&broker_lease->lease) ||
            !peer_may_manage(&connection->peer, broker_lease->lease.request.uid))
            continue;

        list_holders(holders, broker_lease, connection->peer.uid, manage.confirm);
        if (manage.confirm)
            signals_stop_members(broker_lease, connection->peer.uid,
                                 manage.grace ?: SIGNALS_GRACE_USEC);
        if (manage.accept &&
            write_off(written_off, broker_lease, connection->peer.uid, &error) < 0 && named &&
            !manage.confirm) {
            connection_refuse(connection, REFUSAL_STATE, "%s", error.message);
            return;
        }
    }
    connection_answer(connection, TAKE_PTR(answer));
}

static struct broker_lease *find_parked(struct connection *connection, const char *name) {
    LIST_FOREACH(struct broker_lease, broker_lease, &connection->broker->broker_leases, link)
        if (broker_lease->lease.state == LEASE_PARKED && is_named(broker_lease, name))
            return requests_find_lease(connection, broker_lease->lease.id);

    connection_refuse(connection, REFUSAL_UNKNOWN_LEASE, "nothing named \"%s\" is parked", name);
    return NULL;
}

void request_resume(struct connection *connection, const cJSON *message) {
    struct manage manage = {0};

    if (!requests_read(connection, message, manage_fields, &manage))
        return;
    struct broker_lease *broker_lease =
        connection->broker_lease ?: find_parked(connection, manage.engine ?: "");
    if (!broker_lease)
        return;

    if (core_resume(&connection->broker->core, &broker_lease->lease, manage.passive) < 0)
        connection_refuse(connection, REFUSAL_STATE, "%s is not parked, or is being stopped",
                          broker_lease->lease.id);
    else if (!connection->broker_lease)
        observe(connection, broker_lease);
}
