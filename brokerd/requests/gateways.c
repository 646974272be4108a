#include "brokerd/requests/gateways.h"

#include "common/text.h"

#define TEXT_MAX_BYTES 255
/* Each one's models go into every status. */
#define GATEWAYS_PER_USER_MAX 16

struct registration {
    const char *engine, *url;
    const cJSON *models;
};

static const struct json_field register_fields[] = {
    {"engine", JSON_FIELD_STRING, offsetof(struct registration, engine)},
    {"url", JSON_FIELD_STRING, offsetof(struct registration, url), true},
    {0},
};

static const struct json_field engines_fields[] = {
    {"models", JSON_FIELD_ARRAY, offsetof(struct registration, models), true},
    {0},
};

static void on_close(void *subject) {
    struct gateway *gateway = subject;

    list_remove(&gateway->link);
    cJSON_Delete(gateway->models);
    free(gateway->name);
    free(gateway->url);
    free(gateway);
}

static bool outlasts_input(_unused_ void *subject) {
    return false;
}

static const struct connection_role role = {
    .outlasts_answers = true,
    .outlasts_input = outlasts_input,
    .on_close = on_close,
};

struct gateway *gateway_of(const struct connection *connection) {
    return connection->role == &role ? connection->subject : NULL;
}

bool prepare_register(const struct call *call) {
    call->caller->wants_user_name = true;
    return true;
}

static int add_gateway(const struct call *call, const struct registration *fields,
                       struct error *error) {
    uid_t uid = call->connection->peer.uid;
    size_t n_own = 0;

    LIST_FOREACH(struct gateway, other, &call->requests->gateways, link)
        n_own += other->connection->peer.uid == uid;
    if (n_own == GATEWAYS_PER_USER_MAX)
        return error_set(error, E2BIG, "too many gateways: the limit is %d for each user",
                         GATEWAYS_PER_USER_MAX);
    if (strlen(fields->engine) > TEXT_MAX_BYTES || strlen(fields->url) > TEXT_MAX_BYTES)
        return error_set(error, E2BIG, "the name or the URL is too long: the limit is %d bytes",
                         TEXT_MAX_BYTES);

    struct gateway *gateway = malloc(sizeof(*gateway));
    if (!gateway)
        return error_oom(error);

    *gateway = (struct gateway){call->connection, strdup(fields->engine), strdup(fields->url),
                                .reported_usec = call->requests->core->now_usec};
    (void)snprintf(gateway->user, sizeof(gateway->user), "%u", uid);
    if (!isempty(call->caller->user_name))
        TEXT_COPY(gateway->user, call->caller->user_name);
    list_insert_before(&call->requests->gateways, &gateway->link);
    if (!gateway->name || !gateway->url) {
        on_close(gateway);
        return error_oom(error);
    }
    connection_set_role(call->connection, &role, gateway);
    return 0;
}

void handle_register(const struct call *call) {
    struct registration fields = {.engine = "serve"};
    struct error error;

    int r = json_read_fields(call->message, register_fields, &fields, &error)
                ?: add_gateway(call, &fields, &error);
    if (r < 0)
        call_fail(call, r, &error);
    else
        connection_send(call->connection, message_new(MESSAGE_REGISTER));
}

/* Only known fields of the right type are kept, so that no gateway can spoil the status. */
static void copy_model(cJSON *rows, const cJSON *model) {
    static const char *const figures[] = {"bytes", "loads", "waits"};
    double speed = json_get_double(model, "tokens_per_second", -1);
    cJSON *row = json_set_object(rows, NULL);

    json_set_string(row, "name", json_get_string(model, "name", ""));
    json_set_string(row, "state", json_get_string(model, "state", ""));
    json_set_string(row, "lease", json_get_string(model, "lease", NULL));
    for (size_t i = 0; i < ELEMENTSOF(figures); i++)
        json_set_u64(row, figures[i], json_get_u64(model, figures[i], BYTES_UNKNOWN));
    if (speed >= 0)
        json_set_double(row, "tokens_per_second", speed);
}

void handle_engines(const struct call *call) {
    struct gateway *gateway = gateway_of(call->connection);
    struct registration fields = {0};
    const cJSON *model;

    if (!call_read(call, engines_fields, &fields))
        return;

    cJSON_Delete(gateway->models);
    gateway->models = cJSON_CreateArray();
    gateway->reported_usec = call->requests->core->now_usec;
    cJSON_ArrayForEach(model, fields.models)
        if (!isempty(json_get_string(model, "name", NULL)))
            copy_model(gateway->models, model);
}

void gateway_stop(const struct requests *requests, const struct gateway *gateway, cJSON *ids) {
    const struct peer *peer = &gateway->connection->peer;
    cJSON *message = message_new(MESSAGE_DRAIN);

    json_set_string(message, "code", drain_cause_to_string(DRAIN_STOP));
    json_set_string(message, "reason", "stopped on request");
    connection_send(gateway->connection, message);

    LIST_FOREACH(struct broker_lease, lease, &requests->leases->all, link) {
        const struct request *request = &lease->core.request;

        if (peer->id.pid && process_id_equal(request->gateway, peer->id) &&
            lease->core.drain < DRAIN_STOP &&
            (lease->core.state == LEASE_WAITING || lease_is_running(&lease->core))) {
            json_set_string(ids, NULL, lease->core.id);
            core_stop(requests->core, &lease->core);
        }
    }
}

void gateways_describe(const struct requests *requests, cJSON *rows) {
    LIST_FOREACH(struct gateway, gateway, &requests->gateways, link) {
        usec_t age_usec = requests->core->now_usec - gateway->reported_usec;
        cJSON *row = json_set_object(rows, NULL);

        json_set_string(row, "name", gateway->name);
        json_set_string(row, "type", "berth-gateway");
        json_set_string(row, "url", gateway->url);
        json_set_bool(row, "up", true);
        json_set_string(row, "state", "up");
        json_set_int(row, "uid", gateway->connection->peer.uid);
        json_set_string(row, "user", gateway->user);
        json_set_int(row, "pid", gateway->connection->peer.id.pid);
        json_set_string(row, "at", FORMAT_TIMESTAMP(now_usec(CLOCK_REALTIME) - age_usec));
        json_set_seconds(row, "age_seconds", age_usec);
        json_set(row, "models",
                 gateway->models ? cJSON_Duplicate(gateway->models, true) : cJSON_CreateArray());
    }
}
