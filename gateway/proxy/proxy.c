/* Each step_ function returns what proxy_step() does. */

#include "gateway/proxy/proxy.h"

#define STEP_AGAIN ((usec_t)0)
#define STEP_WAIT USEC_INFINITY
#define HEALTH_CHECK_USEC (2 * USEC_PER_SEC)

/* Describing a new worker */

static void end_query(struct proxy *proxy) {
    forward_done(&proxy->forward);
    upstream_set_ready(proxy->upstream);
    proxy->starting = false;
}

static int read_model_list(const struct forward *forward, int status, cJSON **ret,
                           struct error *error) {
    if (http_succeeded(status) &&
        json_parse_object(buffer_string(&forward->reply), forward->reply.size, ret) >= 0)
        return 0;
    return error_set(error, EPROTO, "the worker did not list its model (HTTP status %d)", status);
}

/* The worker's list has facts about the model and the device, which the gateway's then gives too.
 */
static usec_t step_query(struct proxy *proxy) {
    struct forward *forward = &proxy->forward;
    struct error error;
    cJSON *list = NULL;
    int r = 0;

    if (!forward->transfer)
        r = forward_start_query(forward, proxy->client, proxy->upstream, "/v1/models", &error);
    if (r >= 0)
        r = forward_result(forward, &error);
    if (r == -EINPROGRESS)
        return STEP_WAIT;

    if (r >= 0 && read_model_list(forward, r, &list, &error) >= 0)
        api_server_set_models(proxy->server, list);
    else
        log_warning("%s", error.message);
    end_query(proxy);
    return STEP_AGAIN;
}

/* Forwarding */

static struct api_pending *end_forward(struct proxy *proxy) {
    forward_done(&proxy->forward);
    upstream_end_request(proxy->upstream);
    return TAKE_PTR(proxy->pending);
}

/* A request that has had no part of its reply goes to the next worker, but only once. */
static void on_worker_lost(struct proxy *proxy, const struct error *error) {
    struct api_pending *pending = end_forward(proxy);

    log_warning("%s", error->message);
    upstream_give_up(proxy->upstream);
    if (!pending->request.streaming && pending->n_tries == 1)
        api_pending_put_back(pending);
    else
        api_pending_finish(pending, api_reply_error(&pending->request, HTTP_BAD_GATEWAY,
                                                    "worker_failed", NULL, "%s", error->message));
}

static void begin_forward(struct proxy *proxy) {
    struct error error;

    proxy->pending = api_server_take(proxy->server);
    upstream_begin_request(proxy->upstream);
    if (forward_start(&proxy->forward, proxy->client, proxy->upstream, &proxy->pending->request,
                      &error) < 0)
        on_worker_lost(proxy, &error);
}

static usec_t step_forward(struct proxy *proxy) {
    struct error error;

    int r = forward_result(&proxy->forward, &error);
    if (r == -EINPROGRESS && !api_request_is_abandoned(&proxy->pending->request))
        return STEP_WAIT;

    if (r < 0 && r != -EINPROGRESS) {
        on_worker_lost(proxy, &error);
    } else {
        r = r < 0 ? 0 : forward_reply(&proxy->forward, r);
        api_pending_finish(end_forward(proxy), r);
    }
    return STEP_AGAIN;
}

static usec_t step_held(struct proxy *proxy, const struct api_pending *first) {
    if (!proxy->upstream->ready)
        return step_query(proxy);
    if (!first || !upstream_takes_request(proxy->upstream))
        return upstream_rest(proxy->upstream);

    begin_forward(proxy);
    return STEP_AGAIN;
}

/* Waiting for the card */

/* When the request has waited too long. Time behind other requests, while the gateway had the card,
 * does not count. */
static usec_t wait_end_usec(const struct proxy *proxy, const struct api_pending *pending) {
    return saturating_add(MAX(pending->arrived_usec, proxy->upstream->last_used_usec),
                          proxy->wait_usec);
}

static void refuse_first(struct proxy *proxy) {
    const char *reason = proxy->upstream->lease.reason.message;
    struct api_pending *pending = api_server_take(proxy->server);

    api_pending_finish(pending, api_reply_error(&pending->request, HTTP_UNAVAILABLE, "no_lease",
                                                NULL, "no lease on the GPU: %s",
                                                *reason ? reason : "the broker cannot be reached"));
}

static usec_t step_waiting(struct proxy *proxy, const struct api_pending *first) {
    if (first || proxy->starting)
        return STEP_WAIT;
    return upstream_withdraw(proxy->upstream) ? STEP_AGAIN : STEP_WAIT;
}

/* No new lease can be asked for until the last one's memory is back, so the gateway keeps the time
 * here. While a lease is waiting, the broker keeps it. */
static usec_t step_ending(struct proxy *proxy, const struct api_pending *first) {
    usec_t end_usec = first ? wait_end_usec(proxy, first) : STEP_WAIT;

    if (now_usec(CLOCK_MONOTONIC) < end_usec)
        return end_usec;
    refuse_first(proxy);
    return STEP_AGAIN;
}

static usec_t stop(struct proxy *proxy, int exit_status) {
    proxy->stopped = true;
    proxy->exit_status = exit_status;
    return STEP_AGAIN;
}

static usec_t step_without_lease(struct proxy *proxy, const struct api_pending *first) {
    const struct client_lease *lease = &proxy->upstream->lease;
    usec_t now = now_usec(CLOCK_MONOTONIC);
    bool timed_out = lease->failure == CLIENT_LEASE_FAILURE_NO_LEASE &&
                     now >= saturating_add(lease->submitted_usec, proxy->wait_usec);

    /* A busy card is no reason to exit. Any other refusal of the first lease would only recur. */
    if (proxy->starting && !timed_out)
        return stop(proxy, client_lease_exit_status(lease));
    proxy->starting = false;
    if (!first)
        return STEP_WAIT;

    if (lease->failure != CLIENT_LEASE_FAILURE_NONE &&
        proxy->asked_for_usec == first->arrived_usec) {
        refuse_first(proxy);
    } else {
        usec_t end_usec = wait_end_usec(proxy, first);

        proxy->asked_for_usec = first->arrived_usec;
        upstream_ask(proxy->upstream,
                     end_usec == USEC_INFINITY ? end_usec : saturating_sub(end_usec, now));
    }
    return STEP_AGAIN;
}

/* Keeps a frozen worker from holding up a `stop` with a reply that will never end. */
static usec_t step_health_check(struct proxy *proxy) {
    struct forward *check = &proxy->health_check;
    usec_t now = now_usec(CLOCK_MONOTONIC);
    struct error error;

    if (check->transfer && forward_result(check, &error) != -EINPROGRESS)
        forward_done(check);
    if (now < proxy->health_usec)
        return proxy->health_usec;

    if (check->transfer ||
        forward_start_query(check, proxy->client, proxy->upstream, "/health", &error) < 0) {
        log_warning("the worker does not answer, so its reply is given up");
        return stop(proxy, EXIT_SUCCESS);
    }
    proxy->health_usec = now + HEALTH_CHECK_USEC;
    return proxy->health_usec;
}

/* A transfer that has begun is finished, whatever happens to the lease meanwhile. */
static usec_t step_transfer(struct proxy *proxy) {
    usec_t next_usec = proxy->pending ? step_forward(proxy) : step_query(proxy);

    if (next_usec == STEP_WAIT && proxy->upstream->lease.drain == DRAIN_STOP)
        return step_health_check(proxy);
    return next_usec;
}

usec_t proxy_step(struct proxy *proxy) {
    if (proxy->forward.transfer)
        return step_transfer(proxy);
    if (upstream_is_stopped(proxy->upstream))
        return stop(proxy, EXIT_SUCCESS);

    const struct api_pending *first = api_server_peek(proxy->server);
    switch (proxy->upstream->lease.state) {
    case CLIENT_LEASE_WAITING:
        return step_waiting(proxy, first);
    case CLIENT_LEASE_HELD:
        return step_held(proxy, first);
    case CLIENT_LEASE_ENDING:
        return step_ending(proxy, first);
    case CLIENT_LEASE_OVER:
        return step_without_lease(proxy, first);
    default:
        return STEP_WAIT;
    }
}

void proxy_start(struct proxy *proxy) {
    proxy->starting = true;
    upstream_ask(proxy->upstream, proxy->wait_usec);
}

void proxy_done(struct proxy *proxy) {
    forward_done(&proxy->health_check);
    forward_done(&proxy->forward);
    if (proxy->pending)
        api_pending_refuse_stopping(TAKE_PTR(proxy->pending));
}
