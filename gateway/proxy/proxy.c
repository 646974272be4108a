#include "gateway/proxy/proxy.h"

#include "common/http/peer.h"
#include "common/http/server.h"
#include "common/text.h"
#include "gateway/proxy/forward.h"

#define REQUESTS_MAX 2048
#define HELD_MAX_BYTES GIB
#define TRIES_MAX 3
/* A stream's status is held back at first, so that a quick failure keeps its own. */
#define FIRST_BEAT_USEC (5 * USEC_PER_SEC)
#define BEAT_USEC (10 * USEC_PER_SEC)
/* With a --wait up to this, the status is held back until the 503. nginx gives up after 60 s. */
#define SILENT_WAIT_MAX_USEC (50 * USEC_PER_SEC)
#define LEASE_ID_MAX 319

/* What a step returns once the request has been answered and freed. */
#define ENDED USEC_INFINITY

struct proxy_request {
    struct list link;
    struct api_request api;
    struct proxy_order order;
    struct upstream_waiter waiter;
    struct forward forward; /* its transfer is NULL while the request waits */
    bool traced;
    unsigned n_tries;
    unsigned n_asks;      /* the upstream's, when an unload was asked for */
    size_t written_bytes; /* of the reply, when `beat_usec` was set */
    usec_t beat_usec;
};

/* Each open request may need a second socket, and some must be left for /health and refusals. */
void proxy_init(struct proxy *proxy, struct upstreams *upstreams) {
    unsigned n_connections = http_server_connection_limit();

    *proxy = (struct proxy){.upstreams = upstreams,
                            .n_requests_max = MIN(REQUESTS_MAX, n_connections / 3)};
    list_init(&proxy->requests);
}

static void end_forward(struct proxy_request *request) {
    if (request->forward.transfer)
        upstream_end_request(request->order.upstream);
    forward_done(&request->forward);
}

static usec_t end_request(struct proxy *proxy, struct proxy_request *request, int result) {
    if (result < 0 && request->forward.is_raw) {
        http_exchange_cut_off(request->api.exchange);
        request->api.failed = true;
    }
    end_forward(request);
    list_remove(&request->waiter.link);
    list_remove(&request->link);
    request->order.upstream->n_references--;
    proxy->n_requests--;
    proxy->held_bytes -= request->api.exchange->body.size;

    api_request_end(&request->api, result);
    relay_free(request->order.relay);
    free(request);
    return ENDED;
}

static usec_t refuse(struct proxy *proxy, struct proxy_request *request, unsigned status,
                     const char *code, const char *message) {
    if (!request->forward.is_raw)
        (void)api_reply_error(&request->api, status, code, NULL, "%s", message);
    return end_request(proxy, request, -ECANCELED);
}

static usec_t refuse_stopping(struct proxy *proxy, struct proxy_request *request) {
    return refuse(proxy, request, HTTP_UNAVAILABLE, "stopping", "the server is stopping");
}

void proxy_done(struct proxy *proxy) {
    if (proxy->upstreams)
        LIST_FOREACH(struct proxy_request, request, &proxy->requests, link)
            (void)refuse_stopping(proxy, request);
}

/* Accepting */

bool proxy_has_room(const struct proxy *proxy, uint64_t body_bytes) {
    return proxy->n_requests < proxy->n_requests_max &&
           saturating_add(proxy->held_bytes, body_bytes) <= HELD_MAX_BYTES;
}

/* The connection is closed, so that a crowd does not use up those that the port can keep. */
int proxy_refuse_crowd(const struct proxy *proxy, struct api_request *request) {
    http_headers_add(&request->exchange->reply_headers, "Connection", "close");
    return api_reply_error(request, HTTP_UNAVAILABLE, "overloaded", NULL,
                           "%zu requests are open, with %s of bodies; the limits are %zu and %s",
                           proxy->n_requests, FORMAT_BYTES(proxy->held_bytes),
                           proxy->n_requests_max, FORMAT_BYTES(HELD_MAX_BYTES));
}

static usec_t first_beat_usec(const struct proxy *proxy, usec_t now) {
    usec_t wait_usec = proxy->upstreams->settings.lease.wait_usec;

    return now + FIRST_BEAT_USEC + (wait_usec <= SILENT_WAIT_MAX_USEC ? wait_usec : 0);
}

int proxy_accept(struct proxy *proxy, struct api_request *api, struct proxy_order order) {
    struct http_exchange *exchange = api->exchange;
    const char *lender = http_exchange_header(exchange, "X-Berth-Lease");
    usec_t now = now_usec(CLOCK_MONOTONIC);

    /* A request waits as text, which is far smaller than the parsed form. */
    cJSON_Delete(TAKE_PTR(api->json));
    if (order.body) {
        buffer_done(&exchange->body);
        buffer_puts(&exchange->body, order.body);
        free(TAKE_PTR(order.body));
    }

    bool has_room = proxy_has_room(proxy, exchange->body.size);
    struct proxy_request *request =
        has_room && order.relay && !exchange->body.failed ? malloc(sizeof(*request)) : NULL;
    if (!request) {
        relay_free(order.relay);
        return has_room ? -ENOMEM : proxy_refuse_crowd(proxy, api);
    }

    *request = (struct proxy_request){
        .api = {.exchange = TAKE_PTR(api->exchange), .dialect = api->dialect},
        .order = order,
        .waiter = {.since_usec = now,
                   .lender = isempty(lender) || strlen(lender) > LEASE_ID_MAX ? NULL : lender},
        .n_asks = order.upstream->n_asks,
        .beat_usec = order.streams ? first_beat_usec(proxy, now) : USEC_INFINITY,
    };
    list_init(&request->waiter.link);
    list_insert_before(&proxy->requests, &request->link);
    proxy->n_requests++;
    proxy->held_bytes += exchange->body.size;
    order.upstream->n_references++;

    if (order.streams)
        http_headers_add(&exchange->reply_headers, "X-Accel-Buffering", "no");
    if (order.action == PROXY_UNLOAD)
        upstream_leave(order.upstream, LEAVE_ASKED);
    else
        upstream_add_waiter(order.upstream, &request->waiter);
    return 0;
}

/* Each step_ function returns when the request next needs a look. */

static usec_t step_heartbeat(struct proxy *proxy, struct proxy_request *request, usec_t now) {
    struct relay *relay = request->order.relay;

    if (!request->order.streams || request->forward.is_raw)
        return USEC_INFINITY;
    if (now >= request->beat_usec &&
        request->written_bytes == request->api.exchange->written_bytes) {
        int r = relay->kind->beat(relay, &request->api);
        if (r < 0)
            return end_request(proxy, request, r);
    }
    if (request->written_bytes != request->api.exchange->written_bytes) {
        request->written_bytes = request->api.exchange->written_bytes;
        request->beat_usec = now + BEAT_USEC;
    }
    return request->beat_usec;
}

static usec_t reply_without_engine(struct proxy *proxy, struct proxy_request *request) {
    struct relay *relay = request->order.relay;

    return end_request(proxy, request,
                       relay->kind->take_document
                           ? relay->kind->take_document(relay, &request->api, NULL)
                           : api_reply(&request->api, HTTP_OK, "{\"success\":true}"));
}

static void note_speed(const struct forward *forward, struct upstream *upstream, usec_t now) {
    double speed =
        forward->tokens_per_second
            ?: forward->n_tokens / usec_to_seconds(now + 1 - MIN(forward->started_usec, now));

    if (speed > 0) {
        upstream->tokens_per_second = speed;
        upstream->changed = true;
    }
}

static usec_t step_running(struct proxy *proxy, struct proxy_request *request, usec_t now) {
    struct upstream *upstream = request->order.upstream;
    struct error error;

    int r = forward_finish(&request->forward, &error);
    if (r == -EINPROGRESS) {
        usec_t cut_off_usec = upstream->turn.cut_off_usec;
        if (now >= cut_off_usec)
            return refuse_stopping(proxy, request);

        usec_t beat_usec = step_heartbeat(proxy, request, now);
        return MIN(beat_usec, cut_off_usec);
    }
    if (r != -EPIPE) {
        note_speed(&request->forward, upstream, now);
        return end_request(proxy, request, r);
    }

    upstream_doubt(upstream, error.message);
    if (request->forward.has_output || request->n_tries == TRIES_MAX)
        return refuse(proxy, request, HTTP_BAD_GATEWAY, "worker_failed", error.message);
    end_forward(request);
    upstream_add_waiter(upstream, &request->waiter);
    return 0;
}

static usec_t begin_running(struct proxy *proxy, struct proxy_request *request, usec_t now) {
    const struct proxy_order *order = &request->order;
    struct upstream *upstream = order->upstream;
    struct error error;

    order->relay->waited_usec = saturating_sub(now, request->waiter.since_usec);
    if (order->sets_idle && !upstream->entry->keep)
        upstream->turn.idle_usec = order->idle_usec;
    upstream_begin_request(upstream, &request->waiter);
    if (order->action == PROXY_LOAD) {
        upstream_end_request(upstream);
        return reply_without_engine(proxy, request);
    }

    request->n_tries++;
    const struct forward_order forward = {
        &request->api,       order->relay,     order->target, &request->api.exchange->body,
        order->body_is_json, order->is_opaque,
    };
    if (forward_start(&request->forward, upstream, forward, &error) >= 0)
        return step_heartbeat(proxy, request, now);
    upstream_end_request(upstream);
    return refuse(proxy, request, HTTP_INTERNAL_ERROR, NULL, error.message);
}

static usec_t refuse_for_failure(struct proxy *proxy, struct proxy_request *request, usec_t now) {
    const struct upstream *upstream = request->order.upstream;
    char seconds[24];

    if (now < upstream->retry_usec) {
        (void)snprintf(seconds, sizeof(seconds), "%u",
                       (unsigned)DIV_ROUND_UP(upstream->retry_usec - now, USEC_PER_SEC));
        http_headers_add(&request->api.exchange->reply_headers, "Retry-After", seconds);
    }
    return refuse(proxy, request, HTTP_UNAVAILABLE, upstream->failure_code ?: "no_lease",
                  upstream->failure);
}

static usec_t step_waiting(struct proxy *proxy, struct proxy_request *request, usec_t now) {
    struct upstream *upstream = request->order.upstream;

    if (proxy->upstreams->stopping)
        return refuse_stopping(proxy, request);
    if (request->waiter.refused)
        return refuse_for_failure(proxy, request, now);
    if (upstream_takes_request(upstream))
        return begin_running(proxy, request, now);

    if (!request->traced && upstream->state != UPSTREAM_READY) {
        request->waiter.socket_inode = tcp_peer_inode(request->api.exchange->socket_fd);
        request->traced = true;
    }

    usec_t wait_end_usec = upstream_wait_deadline(upstream, request->waiter.since_usec);
    if (now >= wait_end_usec) {
        struct error error;

        error_format(&error, 0, "no lease on the GPU: %s", upstream_wait_reason(upstream));
        return refuse(proxy, request, HTTP_UNAVAILABLE, "no_lease", error.message);
    }

    usec_t beat_usec = step_heartbeat(proxy, request, now);
    return MIN(beat_usec, wait_end_usec);
}

static usec_t step_request(struct proxy *proxy, struct proxy_request *request, usec_t now) {
    const struct upstream *upstream = request->order.upstream;

    if (api_request_is_abandoned(&request->api))
        return end_request(proxy, request, 0);
    if (request->order.action == PROXY_UNLOAD)
        return upstream->turn.leaving == LEAVE_NONE || upstream->n_asks != request->n_asks
                   ? reply_without_engine(proxy, request)
                   : USEC_INFINITY;
    return request->forward.transfer ? step_running(proxy, request, now)
                                     : step_waiting(proxy, request, now);
}

/* Running requests go first, so that those which wait can have their places in the same turn. */
usec_t proxy_step(struct proxy *proxy) {
    usec_t now = now_usec(CLOCK_MONOTONIC), deadline_usec = USEC_INFINITY;

    for (int pass = 0; pass < 2; pass++)
        LIST_FOREACH(struct proxy_request, request, &proxy->requests, link)
            if ((request->forward.transfer != NULL) == (pass == 0)) {
                usec_t next_usec = step_request(proxy, request, now);
                deadline_usec = MIN(deadline_usec, next_usec);
            }
    return deadline_usec;
}
