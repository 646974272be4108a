/* The requests that act on a lease from outside it. */
#include "brokerd/clients/requests.h"
#include "brokerd/leases/members.h"
#include "brokerd/leases/messages.h"
#include "brokerd/leases/signals.h"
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

static void observe(struct client *client, struct tenant *tenant) {
    list_insert_before(&tenant->observers, &client->observer_link);
    core_touch(&client->broker->core, &tenant->lease);
}

static struct tenant *find_own_lease(struct client *client) {
    struct tenant *tenant = members_find_lease(client->broker, client->peer.id.pid, true);

    if (tenant)
        return requests_find_lease(client, tenant->lease.id);

    client_refuse(client, REFUSAL_UNKNOWN_LEASE,
                  "no lease is held for this shell; name the one to release");
    return NULL;
}

void request_release(struct client *client, const cJSON *message) {
    struct manage manage = {0};

    if (!requests_read(client, message, manage_fields, &manage))
        return;
    struct tenant *tenant = !isempty(manage.lease) ? requests_find_lease(client, manage.lease)
                                                   : client->tenant ?: find_own_lease(client);
    if (!tenant)
        return;
    if (client->tenant && client->tenant != tenant) {
        client_refuse(client, REFUSAL_BAD_REQUEST, "this connection carries %s, not %s",
                      client->tenant->lease.id, tenant->lease.id);
        return;
    }

    client->releasing = true;
    if (client->tenant)
        tenant->told.stuck = false;
    else
        observe(client, tenant);
    tenant_release(tenant, "it was released");
}

static bool is_named(const struct tenant *tenant, const char *name) {
    return streq(tenant->lease.id, name) || streq(tenant->lease.request.engine, name);
}

static void stop_or_cancel(struct client *client, const cJSON *message, bool running_too) {
    enum message_op op = running_too ? MESSAGE_STOP : MESSAGE_CANCEL;
    struct core *core = &client->broker->core;
    const struct tenant *foreign = NULL;
    struct manage manage = {0};

    if (!requests_read(client, message, manage_fields, &manage))
        return;
    const char *name = manage.engine ?: manage.lease ?: "";

    _cleanup_json_ cJSON *answer = message_new(op);
    json_set_string(answer, "engine", name);
    cJSON *ids = json_set_array(answer, "leases");

    LIST_FOREACH(struct tenant, tenant, &client->broker->tenants, link) {
        struct lease *lease = &tenant->lease;
        bool applies = lease_is_queued(lease) || (running_too && lease_is_running(lease));

        if (!applies || !is_named(tenant, name))
            continue;
        if (!peer_may_manage(&client->peer, lease->request.uid)) {
            foreign = tenant;
            continue;
        }

        json_set_string(ids, NULL, lease->id);
        if (lease->state == LEASE_WAITING || !tenant->announced)
            core_end(core, lease, "on request");
        else
            core_drain(core, lease, DRAIN_STOP, "stopped on request");
    }

    if (cJSON_GetArraySize(ids) > 0)
        client_answer(client, TAKE_PTR(answer));
    else if (foreign)
        (void)requests_find_lease(client, foreign->lease.id);
    else
        client_refuse(client, REFUSAL_UNKNOWN_LEASE, "nothing named \"%s\" is %s", name,
                      running_too ? "running or waiting" : "waiting");
}

void request_stop(struct client *client, const cJSON *message) {
    stop_or_cancel(client, message, true);
}

void request_cancel(struct client *client, const cJSON *message) {
    stop_or_cancel(client, message, false);
}

static void list_holders(cJSON *holders, struct tenant *tenant, uid_t uid, bool confirm) {
    const struct lease *lease = &tenant->lease;

    members_settle(tenant);
    for (size_t i = 0; i < lease->n_members; i++) {
        const struct member *member = &lease->members[i];
        if (member->exited_stamp || !process_is_alive(member->id))
            continue;

        const char *skipped = signals_check(tenant, member, uid);
        cJSON *row = json_set_object(holders, NULL);
        json_set_int(row, "pid", member->id.pid);
        json_set_u64(row, "pid_start", member->id.start_ticks);
        json_set_string(row, "lease", lease->id);
        json_set_string(row, "name", member->name);
        message_set_pools(row, lease->gpu, "used", member->bytes);
        json_set_bool(row, "stopped", confirm && !skipped);
        json_set_string(row, "skipped", skipped);

        if (confirm && !skipped)
            EVENT(tenant->broker, "lease.reclaimed", lease, .pid = member->id.pid,
                  .detail = member->name);
    }
}

static int write_off(cJSON *written_off, struct tenant *tenant, uid_t uid, struct error *error) {
    struct lease *lease = &tenant->lease;
    const struct member *holder = lease_find_holder(lease);
    char why[64];

    if (lease->state != LEASE_STUCK)
        return error_set(error, EAGAIN, "%s is not stuck: its memory may still come back",
                         lease->id);

    (void)snprintf(why, sizeof(why), "the loss was accepted by uid %u", uid);
    if (core_write_off(&tenant->broker->core, lease, why) < 0)
        return error_set(error, EBUSY,
                         "%s (pid %d) still holds the memory of %s; `berthctl reclaim %s --yes` "
                         "stops it",
                         holder->name, holder->id.pid, lease->id, lease->id);

    cJSON *row = json_set_object(written_off, NULL);
    json_set_string(row, "lease", lease->id);
    message_set_memory(row, lease);
    return 0;
}

void request_reclaim(struct client *client, const cJSON *message) {
    struct manage manage = {0};
    struct tenant *named = NULL;
    struct error error;

    if (!requests_read(client, message, manage_fields, &manage) ||
        (!isempty(manage.lease) && !(named = requests_find_lease(client, manage.lease))))
        return;
    if (named && !lease_is_ending(&named->lease)) {
        client_refuse(client, REFUSAL_STATE, "%s is %s, not stuck; `berthctl stop` ends it",
                      named->lease.id, lease_state_to_string(named->lease.state));
        return;
    }

    _cleanup_json_ cJSON *answer = message_new(MESSAGE_RECLAIM);
    cJSON *holders = json_set_array(answer, "holders"),
          *written_off = json_set_array(answer, "written_off");

    LIST_FOREACH(struct tenant, tenant, &client->broker->tenants, link) {
        if ((named && tenant != named) || !lease_is_ending(&tenant->lease) ||
            !peer_may_manage(&client->peer, tenant->lease.request.uid))
            continue;

        list_holders(holders, tenant, client->peer.uid, manage.confirm);
        if (manage.confirm)
            signals_stop_members(tenant, client->peer.uid, manage.grace ?: SIGNALS_GRACE_USEC);
        if (manage.accept && write_off(written_off, tenant, client->peer.uid, &error) < 0 &&
            named && !manage.confirm) {
            client_refuse(client, REFUSAL_STATE, "%s", error.message);
            return;
        }
    }
    client_answer(client, TAKE_PTR(answer));
}

static struct tenant *find_parked(struct client *client, const char *name) {
    LIST_FOREACH(struct tenant, tenant, &client->broker->tenants, link)
        if (tenant->lease.state == LEASE_PARKED && is_named(tenant, name))
            return requests_find_lease(client, tenant->lease.id);

    client_refuse(client, REFUSAL_UNKNOWN_LEASE, "nothing named \"%s\" is parked", name);
    return NULL;
}

void request_resume(struct client *client, const cJSON *message) {
    struct manage manage = {0};

    if (!requests_read(client, message, manage_fields, &manage))
        return;
    struct tenant *tenant = client->tenant ?: find_parked(client, manage.engine ?: "");
    if (!tenant)
        return;

    if (core_resume(&client->broker->core, &tenant->lease, manage.passive) < 0)
        client_refuse(client, REFUSAL_STATE, "%s is not parked, or is being stopped",
                      tenant->lease.id);
    else if (!client->tenant)
        observe(client, tenant);
}
