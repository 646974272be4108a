#include "brokerd/requests/dispatch.h"

#include "brokerd/leases/clients.h"
#include "brokerd/requests/borrow.h"
#include "brokerd/requests/epilogue.h"
#include "brokerd/requests/gateways.h"
#include "brokerd/requests/handlers.h"
#include "brokerd/requests/status.h"

static void handle_status(const struct call *call) {
    cJSON *answer = message_new(MESSAGE_STATUS);

    json_set(answer, "status", status_build(call->requests, call->connection->peer.uid));
    connection_answer(call->connection, answer);
}

static void handle_nothing(_unused_ const struct call *call) {}

enum place {
    AS_FIRST = 1 << 0,   /* the first message of a connection */
    ON_LEASE = 1 << 1,   /* on a connection that carries a lease */
    ON_GATEWAY = 1 << 2, /* on one with which a gateway has registered */
};

static const struct handler {
    enum message_op op;
    unsigned places;
    void (*handle)(const struct call *call);
    bool (*prepare)(const struct call *call);
} handlers[] = {
    {MESSAGE_ACQUIRE, AS_FIRST, handle_acquire, prepare_acquire},
    {MESSAGE_REATTACH, AS_FIRST, handle_reattach, prepare_reattach},
    {MESSAGE_JOIN, AS_FIRST, handle_join, prepare_named_process},
    {MESSAGE_EVENTS, AS_FIRST, handle_events},
    {MESSAGE_HISTORY, AS_FIRST, handle_history},
    {MESSAGE_STOP, AS_FIRST, handle_stop},
    {MESSAGE_CANCEL, AS_FIRST, handle_stop},
    {MESSAGE_CHANGE, AS_FIRST, handle_change, prepare_change},
    {MESSAGE_RECLAIM, AS_FIRST, handle_reclaim},
    {MESSAGE_STATUS, AS_FIRST | ON_LEASE, handle_status},
    {MESSAGE_RELEASE, AS_FIRST | ON_LEASE, handle_release, prepare_release},
    {MESSAGE_RESUME, AS_FIRST | ON_LEASE, handle_resume},
    {MESSAGE_ATTACH, ON_LEASE, handle_attach, prepare_named_process},
    {MESSAGE_IDLE, ON_LEASE, handle_word},
    {MESSAGE_BUSY, ON_LEASE, handle_word},
    {MESSAGE_FINISHED, ON_LEASE, handle_word},
    {MESSAGE_SIGNAL, ON_LEASE, handle_signal},
    {MESSAGE_PARK, ON_LEASE, handle_park},
    {MESSAGE_PARKED, ON_LEASE, handle_parked},
    {MESSAGE_PARK_FAILED, ON_LEASE, handle_park_failed},
    {MESSAGE_BORROW, ON_LEASE, handle_borrow, prepare_borrow},
    {MESSAGE_REGISTER, AS_FIRST, handle_register, prepare_register},
    {MESSAGE_ENGINES, ON_GATEWAY, handle_engines},
    {MESSAGE_AWAKE, ON_LEASE, handle_nothing},
};

static const struct handler *find_handler(enum message_op op) {
    for (size_t i = 0; i < ELEMENTSOF(handlers); i++)
        if (handlers[i].op == op)
            return &handlers[i];
    return NULL;
}

/* Closes the descriptors that the request had no use for. Those of a line still to come stay. */
static void close_unused_descriptors(struct connection *connection) {
    _cleanup_model_files_ struct model_files unused = {0};

    if (connection->wire.input.size == 0)
        unused.n_fds = wire_take_fds(&connection->wire, unused.fds);
}

/* A call that waits, with its connection paused, while its caller is looked up. */
struct pending_call {
    struct background_job job;
    const struct handler *handler;
    struct call call;
    struct caller caller;
    cJSON *message;
};

static struct pending_call *pending_call_of(struct background_job *job) {
    return CONTAINER_OF(job, struct pending_call, job);
}

static void look_up(struct background_job *job) {
    caller_look_up(&pending_call_of(job)->caller);
}

static void finish_call(struct background_job *job) {
    const struct pending_call *pending = pending_call_of(job);
    struct connection *connection = pending->call.connection;

    connection->peer = pending->caller.peer;
    if (!connection->finishing)
        pending->handler->handle(&pending->call);
    close_unused_descriptors(connection);
    connection_resume(connection);
}

static void free_call(struct background_job *job) {
    struct pending_call *pending = pending_call_of(job);

    caller_done(&pending->caller);
    cJSON_Delete(pending->message);
    free(pending);
}

static void begin_call(const struct handler *handler, struct call call) {
    static const struct background_job_type type = {look_up, finish_call, free_call};
    struct caller caller = {.peer = call.connection->peer,
                            .socket_path = call.requests->leases->socket_path};

    call.caller = &caller;
    if (!handler->prepare || !handler->prepare(&call)) {
        handler->handle(&call);
        return;
    }

    struct pending_call *pending = malloc(sizeof(*pending));
    if (!pending) {
        caller_done(&caller);
        connection_refuse(call.connection, REFUSAL_LIMIT, "out of memory");
        return;
    }

    *pending = (struct pending_call){.handler = handler, .call = call, .caller = caller};
    pending->call.caller = &pending->caller;
    pending->call.message = pending->message = cJSON_Duplicate(call.message, true);
    connection_pause(call.connection);
    background_submit(call.requests->caller_thread, &pending->job, &type);
}

void requests_dispatch(void *userdata, struct connection *connection, const cJSON *message) {
    const char *name = json_get_string(message, "op", "");
    const struct handler *handler = find_handler(message_op(message));
    unsigned place = clients_lease_of(connection)  ? ON_LEASE
                     : gateway_of(connection)      ? ON_GATEWAY
                     : connection->n_messages == 1 ? AS_FIRST
                                                   : 0;

    if (epilogue_handle(&(struct call){userdata, connection, message}))
        return;

    if (!handler)
        connection_refuse(connection, REFUSAL_BAD_REQUEST, "unknown op \"%.64s\"", name);
    else if (handler->places & place)
        begin_call(handler, (struct call){userdata, connection, message});
    else
        connection_refuse(connection, REFUSAL_BAD_REQUEST, "\"%s\" %s", name,
                          handler->places & AS_FIRST   ? "must be the first message of a connection"
                          : handler->places & ON_LEASE ? "needs a lease on this connection"
                                                       : "must follow \"register\"");

    if (!connection->paused)
        close_unused_descriptors(connection);
}

void requests_init(struct requests *requests) {
    requests->started_realtime_usec = now_usec(CLOCK_REALTIME);
    list_init(&requests->watchers);
    list_init(&requests->gateways);
    list_init(&requests->reclaims);
}

void requests_catch_up(struct requests *requests) {
    reclaims_catch_up(requests);
    watchers_catch_up(requests);
}
