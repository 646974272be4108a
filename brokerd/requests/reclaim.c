/* reclaim: lists, stops or writes off what ended leases have left. The answer waits for a scan, so
 * that it names every process. */
#include "brokerd/leases/messages.h"
#include "brokerd/requests/handlers.h"
#include "common/text.h"

struct reclaim {
    const char *lease; /* valid only while the message is being read */
    bool confirm, accept;
    usec_t grace;

    struct connection *connection;
    uint64_t number; /* of the one lease that it names, or 0 */
    uint64_t stamp;
    struct list link; /* requests.reclaims */
};

#define FIELD(type, member) {#member, JSON_FIELD_##type, offsetof(struct reclaim, member)}

static const struct json_field reclaim_fields[] = {
    FIELD(STRING, lease), FIELD(BOOL, confirm), FIELD(BOOL, accept), FIELD(SECONDS, grace), {0},
};

static bool concerns(const struct reclaim *reclaim, const struct lease *lease) {
    return (!reclaim->number || reclaim->number == lease->number) && lease_is_ending(lease) &&
           peer_may_manage(&reclaim->connection->peer, lease->request.uid);
}

static void list_holders(struct core *core, const struct reclaim *reclaim,
                         const struct lease *lease, cJSON *holders) {
    for (size_t i = 0; i < lease->n_members; i++) {
        const struct member *member = &lease->members[i];
        if (member->exited_stamp)
            continue;

        const char *skipped = core_signal_objection(lease, member, reclaim->connection->peer.uid);
        cJSON *row = json_set_object(holders, NULL);
        json_set_int(row, "pid", member->id.pid);
        json_set_u64(row, "pid_start", member->id.start_ticks);
        json_set_string(row, "lease", lease->id);
        json_set_string(row, "name", member->name);
        message_set_pools(row, lease->card, "used", member->bytes);
        json_set_bool(row, "stopped", reclaim->confirm && !skipped);
        json_set_string(row, "skipped", skipped);

        if (reclaim->confirm && !skipped)
            CORE_REPORT(core, "lease.reclaimed", lease, .pid = member->id.pid,
                        .detail = member->name);
    }
}

static int write_off(struct core *core, struct lease *lease, uid_t uid, cJSON *written_off,
                     struct error *error) {
    const struct member *holder = lease_find_holder(lease);
    char why[64];

    if (lease->state != LEASE_STUCK)
        return error_set(error, EAGAIN, "%s is not stuck: its memory may still come back",
                         lease->id);

    (void)snprintf(why, sizeof(why), "the loss was accepted by uid %u", uid);
    if (core_write_off(core, lease, why) < 0)
        return error_set(error, EBUSY,
                         "%s (pid %d) still holds the memory of %s; `berthctl reclaim %s --yes` "
                         "stops it",
                         holder->name, holder->id.pid, lease->id, lease->id);

    cJSON *row = json_set_object(written_off, NULL);
    json_set_string(row, "lease", lease->id);
    message_set_memory(row, lease);
    return 0;
}

static void answer(struct core *core, const struct reclaim *reclaim) {
    uid_t uid = reclaim->connection->peer.uid;
    _cleanup_json_ cJSON *message = message_new(MESSAGE_RECLAIM);
    cJSON *holders = json_set_array(message, "holders"),
          *written_off = json_set_array(message, "written_off");
    struct error error;

    LIST_FOREACH(struct lease, lease, &core->granted, granted_link) {
        if (!concerns(reclaim, lease))
            continue;

        list_holders(core, reclaim, lease, holders);
        if (reclaim->confirm)
            core_reclaim(core, lease, uid, reclaim->grace ?: DEFAULT_GRACE_USEC);
        if (reclaim->accept && write_off(core, lease, uid, written_off, &error) < 0 &&
            reclaim->number && !reclaim->confirm) {
            connection_refuse(reclaim->connection, REFUSAL_STATE, "%s", error.message);
            return;
        }
    }
    connection_answer(reclaim->connection, TAKE_PTR(message));
}

void reclaims_catch_up(struct requests *requests) {
    LIST_FOREACH(struct reclaim, reclaim, &requests->reclaims, link) {
        bool ready = true;

        LIST_FOREACH(struct lease, lease, &requests->core->granted, granted_link)
            if (concerns(reclaim, lease))
                ready &= core_members_are_known(requests->core, lease, reclaim->stamp);
        if (ready)
            answer(requests->core, reclaim);
    }
}

static void on_close(void *subject) {
    struct reclaim *reclaim = subject;

    list_remove(&reclaim->link);
    free(reclaim);
}

void handle_reclaim(const struct call *call) {
    static const struct connection_role role = {.on_close = on_close};
    struct reclaim fields = {.connection = call->connection};
    const struct broker_lease *named = NULL;

    if (!call_read(call, reclaim_fields, &fields) ||
        (!isempty(fields.lease) && !(named = call_find_lease(call, fields.lease))))
        return;
    if (named && !lease_is_ending(&named->core)) {
        connection_refuse(call->connection, REFUSAL_STATE,
                          "%s is %s, not stuck; `berthctl stop` ends it", named->core.id,
                          lease_state_to_string(named->core.state));
        return;
    }

    struct reclaim *reclaim = malloc(sizeof(*reclaim));
    if (!reclaim) {
        connection_refuse(call->connection, REFUSAL_LIMIT, "out of memory");
        return;
    }

    *reclaim = fields;
    reclaim->number = named ? named->core.number : 0;
    reclaim->stamp = core_stamp(call->requests->core);
    list_insert_before(&call->requests->reclaims, &reclaim->link);
    connection_set_role(call->connection, &role, reclaim);
}
