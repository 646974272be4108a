#include "gateway/proxy/proxy.h"

#include <poll.h>

#include "cli/verbs/verbs.h"
#include "common/text.h"

/* What a step leaves to do, if it is not to exit with a status. */
#define STEP_AGAIN (-1)
#define STEP_WAIT (-2)

struct delivery {
    struct relay *relay;
    struct api_request *request;
    bool begun; /* the client has had part of the reply */
};

static usec_t now(void) {
    return now_usec(CLOCK_MONOTONIC);
}

static bool must_stop(const struct relay *relay) {
    return poll(&(struct pollfd){relay->stop_fd, POLLIN, 0}, 1, 0) > 0;
}

static int on_event(const char *data, void *userdata) {
    struct delivery *delivery = userdata;

    delivery->begun = true;
    return api_stream(delivery->request, data);
}

static bool is_unwanted(void *userdata) {
    const struct delivery *delivery = userdata;
    return api_request_abandoned(delivery->request) || must_stop(delivery->relay);
}

static void give_up_lease(struct relay *relay) {
    client_lease_end(relay->lease);
    relay->last_used_usec = now();
}

/* A request whose worker is lost before any of the reply stays queued for the next one, once. */
static void deliver(struct relay *relay, struct api_request *request) {
    struct delivery delivery = {.relay = relay, .request = request};
    const struct worker_call call = {request->path, request->body.data, on_event, is_unwanted,
                                     &delivery};
    _cleanup_buffer_ struct buffer body = {0};
    struct error error;

    client_lease_set_idle(relay->lease, false);
    int r = worker_call(relay->lease, relay->client, &call, &body, &error);
    relay->served = true;
    relay->last_used_usec = now();

    if (r >= 0) {
        api_request_finish(
            request, delivery.begun ? 0 : api_reply(request, (unsigned)r, buffer_string(&body)));
    } else if (r != -ECANCELED) {
        log_warning("%s", error.message);
        give_up_lease(relay);
        if (delivery.begun || relay->retried_usec == request->arrived_usec)
            api_request_finish(request,
                               api_reply_error(request, MHD_HTTP_BAD_GATEWAY, "worker_failed", NULL,
                                               "%s", error.message));
        else
            relay->retried_usec = request->arrived_usec;
    }
}

static void greet_worker(struct relay *relay) {
    struct error error;
    cJSON *list;

    if (worker_list_models(relay->lease, relay->client, &list, &error) < 0)
        log_warning("%s", error.message);
    else
        front_set_model_list(relay->front, list);

    lease_say(relay->lease, "serving %s under %s", relay->front->model_id, relay->lease->id);
    relay->starting = false;
    relay->greeted = true;
    relay->last_used_usec = now();
}

static int step_held(struct relay *relay, struct api_request *request, usec_t *deadline_usec) {
    struct client_lease *lease = relay->lease;
    usec_t idle_end_usec = saturating_add(relay->last_used_usec, relay->idle_usec);

    if (!relay->greeted) {
        greet_worker(relay);
    } else if (lease->worker_failed) {
        give_up_lease(relay);
    } else if (request && (lease->drain == DRAIN_NONE || !relay->served)) {
        /* Each lease answers something, however many others want the card. */
        deliver(relay, request);
    } else if (lease->drain != DRAIN_NONE) {
        lease_say(lease, "yielding: %s", lease->reason.message);
        give_up_lease(relay);
    } else if (now() >= idle_end_usec) {
        lease_say(lease, "idle for %s: giving the card back", FORMAT_DURATION(relay->idle_usec));
        give_up_lease(relay);
    } else {
        client_lease_set_idle(lease, true);
        *deadline_usec = idle_end_usec;
        return STEP_WAIT;
    }
    return STEP_AGAIN;
}

/* Time spent behind other requests, while the card was ours, does not count. */
static usec_t patience_end(const struct relay *relay, const struct api_request *request) {
    return saturating_add(MAX(request->arrived_usec, relay->last_used_usec), relay->wait_usec);
}

static void refuse(const struct relay *relay, struct api_request *request) {
    const char *reason = relay->lease->reason.message;

    api_request_finish(request, api_reply_error(request, MHD_HTTP_SERVICE_UNAVAILABLE, "no_lease",
                                                NULL, "no lease on the GPU: %s",
                                                *reason ? reason : "the broker cannot be reached"));
}

static int step_ending(struct relay *relay, struct api_request *request, usec_t *deadline_usec) {
    *deadline_usec = request ? patience_end(relay, request) : USEC_INFINITY;
    if (now() < *deadline_usec)
        return STEP_WAIT;

    refuse(relay, request);
    return STEP_AGAIN;
}

/* The broker keeps the time, since it knows when waiting ends and loading begins. */
static void submit(struct relay *relay, usec_t wait_usec) {
    relay->greeted = relay->served = false;
    relay->lease_options->wait_usec = wait_usec;
    (void)client_lease_submit(relay->lease);
}

/* A load that has begun goes on, or a client that gives up and tries again might never be served.
 */
static int step_waiting(struct relay *relay, const struct api_request *request) {
    if (request || relay->starting || relay->lease->loading)
        return STEP_WAIT;

    lease_say(relay->lease, "no request is waiting any more: leaving the queue");
    client_lease_end(relay->lease);
    return STEP_AGAIN;
}

static int step_without_lease(struct relay *relay, struct api_request *request) {
    const struct client_lease *lease = relay->lease;
    bool timed_out = lease->exit_status == EXIT_NO_LEASE &&
                     now() >= saturating_add(lease->submitted_usec, relay->wait_usec);

    if (relay->starting && !timed_out)
        return lease->exit_status;
    relay->starting = false;
    if (!request)
        return STEP_WAIT;

    if (lease->exit_status != 0 && relay->asked_for_usec == request->arrived_usec) {
        refuse(relay, request);
    } else {
        usec_t end_usec = patience_end(relay, request);
        relay->asked_for_usec = request->arrived_usec;
        submit(relay, end_usec == USEC_INFINITY ? end_usec : saturating_sub(end_usec, now()));
    }
    return STEP_AGAIN;
}

static int step(struct relay *relay, usec_t *deadline_usec) {
    api_server_acknowledge(relay->front->server);
    client_lease_process(relay->lease);
    if (relay->lease->drain == DRAIN_STOP)
        lease_say(relay->lease, "stopping: %s", relay->lease->reason.message);
    if (relay->lease->drain == DRAIN_STOP || must_stop(relay))
        return EXIT_SUCCESS;

    struct api_request *request = api_server_next(relay->front->server);
    switch (relay->lease->state) {
    case CLIENT_LEASE_WAITING:
        return step_waiting(relay, request);
    case CLIENT_LEASE_HELD:
        return step_held(relay, request, deadline_usec);
    case CLIENT_LEASE_ENDING:
        return step_ending(relay, request, deadline_usec);
    case CLIENT_LEASE_OVER:
        return step_without_lease(relay, request);
    default:
        return STEP_WAIT;
    }
}

int relay_run(struct relay *relay) {
    relay->starting = true;
    submit(relay, relay->wait_usec);

    for (;;) {
        usec_t deadline_usec = USEC_INFINITY;

        int next = step(relay, &deadline_usec);
        if (next >= 0)
            return next;

        struct pollfd fds[] = {
            {api_server_fd(relay->front->server), POLLIN, 0},
            {client_lease_fd(relay->lease), POLLIN, 0},
            {relay->stop_fd, POLLIN, 0},
        };
        if (next == STEP_WAIT)
            (void)poll(fds, ELEMENTSOF(fds),
                       poll_timeout_msec(MIN(deadline_usec, client_lease_deadline(relay->lease))));
    }
}
