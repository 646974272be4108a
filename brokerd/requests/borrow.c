#include "brokerd/requests/borrow.h"

#include "brokerd/leases/clients.h"
#include "brokerd/leases/enclosures.h"
#include "common/array.h"
#include "common/text.h"

struct borrow {
    const char *lender;
    uint64_t caller_socket;
};

static const struct json_field borrow_fields[] = {
    {"lender", JSON_FIELD_STRING, offsetof(struct borrow, lender)},
    {"caller_socket", JSON_FIELD_U64, offsetof(struct borrow, caller_socket)},
    {0},
};

bool prepare_borrow(const struct call *call) {
    uint64_t inode = json_get_u64(call->message, "caller_socket", 0);
    struct socket_search *search = &call->caller->search;

    search->since_ticks = UINT64_MAX;
    LIST_FOREACH(struct lease, lease, &call->requests->core->granted, granted_link) {
        if (inode == 0 || !lease_is_on_card(lease) || lease->request.from_gateway)
            continue;

        search->inode = inode;
        search->since_ticks =
            MIN(search->since_ticks, broker_lease_of(lease)->membership.since_ticks);
        for (size_t i = 0; i < lease->n_members; i++)
            if (!lease->members[i].exited_stamp)
                (void)ARRAY_APPEND(search->members, search->n_members, lease->members[i].id.pid);
    }
    return search->inode != 0;
}

/* Anyone can send a lease's id, so it counts only for the gateway's own user's. */
static struct broker_lease *find_lender(const struct call *call, const struct borrow *fields) {
    if (!fields->lender)
        return enclosures_find_innermost(call->requests->leases, &call->caller->socket_holder);

    struct broker_lease *lender = leases_find(call->requests->leases, fields->lender);
    return lender && lender->core.request.uid == call->connection->peer.uid ? lender : NULL;
}

int borrow_from_caller(const struct call *call, struct broker_lease *waiter, struct error *error) {
    struct borrow fields = {0};

    int r = json_read_fields(call->message, borrow_fields, &fields, error);
    if (r < 0 || (!fields.lender && !fields.caller_socket))
        return r;
    if (!waiter->core.request.from_gateway)
        return error_set(error, EINVAL, "only a request with \"gateway\" may name its caller");

    struct broker_lease *lender = find_lender(call, &fields);
    if (lender && core_called_from(call->requests->core, &waiter->core, &lender->core)) {
        waiter->caller_socket = fields.lender ? 0 : fields.caller_socket;
        waiter->lender_named = fields.lender != NULL;
    }
    return 0;
}

void handle_borrow(const struct call *call) {
    struct broker_lease *lease = clients_lease_of(call->connection);
    struct error error;

    int r = lease ? borrow_from_caller(call, lease, &error) : 0;
    if (r < 0)
        call_fail(call, r, &error);
}
