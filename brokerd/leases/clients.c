#include "brokerd/leases/clients.h"

/* `echo REQUEST | socat` shuts down its side and goes on listening. That counts as a close only
 * for a lease that lives by its connection. */
static bool carrier_outlasts_input(void *subject) {
    const struct broker_lease *lease = subject;

    return lease->client_awaits_end || (!lease->core.grant_sent && lease_is_durable(&lease->core));
}

static void on_carrier_close(void *subject) {
    struct broker_lease *lease = subject;

    lease->connection = NULL;
    core_client_changed(lease->leases->core, &lease->core, CLIENT_GONE);
}

static const struct connection_role carrier_role = {
    .outlasts_answers = true,
    .outlasts_input = carrier_outlasts_input,
    .on_close = on_carrier_close,
};

void clients_connect(struct broker_lease *lease, struct connection *connection) {
    broker_lease_drop_connection(lease);
    connection_set_role(connection, &carrier_role, lease);
    lease->connection = connection;
    lease->peer = connection->peer.id;
    lease->sent = (struct sent){0};
    lease->client_awaits_end = false;
    core_client_changed(lease->leases->core, &lease->core, CLIENT_PRESENT);
}

struct broker_lease *clients_lease_of(const struct connection *connection) {
    return connection->role == &carrier_role ? connection->subject : NULL;
}

static void on_observer_close(void *subject) {
    struct observer *observer = subject;

    list_remove(&observer->link);
    free(observer);
}

int clients_observe(struct broker_lease *lease, struct connection *connection, bool awaits_end) {
    static const struct connection_role role = {.on_close = on_observer_close};

    struct observer *observer = malloc(sizeof(*observer));
    if (!observer)
        return -ENOMEM;

    *observer = (struct observer){connection, awaits_end};
    list_insert_before(&lease->observers, &observer->link);
    connection_set_role(connection, &role, observer);
    core_touch(lease->leases->core, &lease->core);
    return 0;
}
