#include "gateway/proxy/forward.h"

#include <fnmatch.h>

#include "common/text.h"

/* A reply of a known length up to this is passed on only once it is whole, so that the request can
 * be sent again if the engine dies meanwhile. */
#define WHOLE_REPLY_MAX_BYTES (16 * MIB)
/* The most that is kept for one client, which may have stopped reading. */
#define HELD_MAX_BYTES (256 * MIB)

/* These belong to one hop, or to the gateway's own port and key. */
static const char *const unforwarded_headers[] = {
    "Accept-Encoding",
    "Access-Control-*",
    "Authorization",
    "Cache-Control",
    "Connection",
    "Content-Length",
    "Date",
    "Expect",
    "Host",
    "Keep-Alive",
    "Origin",
    "Proxy-*",
    "TE",
    "Trailer",
    "Transfer-Encoding",
    "Upgrade",
    "X-Api-Key",
    "X-Berth-*",
    "X-Content-Type-Options",
};

static void copy_headers(struct buffer *to, const struct buffer *from, bool with_type) {
    for (struct http_header header = {0}; http_headers_next(from, &header);) {
        bool is_kept = with_type || strcasecmp(header.name, "Content-Type") != 0;

        for (size_t i = 0; i < ELEMENTSOF(unforwarded_headers) && is_kept; i++)
            is_kept = fnmatch(unforwarded_headers[i], header.name, FNM_CASEFOLD) != 0;
        if (is_kept && !strpbrk(header.value, "\r\n"))
            http_headers_add(to, header.name, header.value);
    }
}

static const char *reply_header(const struct forward *forward, const char *name) {
    return http_headers_find(http_transfer_headers(forward->transfer), name) ?: "";
}

/* Inside a JSON string the key's quotes are escaped, so only a real key matches. */
static void read_figure(const char *text, size_t size, const char *key, double *ret) {
    const char *found = memmem(text, size, key, strlen(key));
    double figure = found ? strtod(found + strlen(key), NULL) : 0;

    if (figure > 0 && figure < 1e9)
        *ret = figure;
}

static void read_figures(struct forward *forward, const char *text, size_t size) {
    read_figure(text, size, "\"predicted_per_second\":", &forward->tokens_per_second);
    read_figure(text, size, "\"completion_tokens\":", &forward->n_tokens);
    read_figure(text, size, "\"output_tokens\":", &forward->n_tokens);
}

static bool has_events(const struct forward *forward) {
    return !forward->order.is_opaque &&
           startswith(reply_header(forward, "Content-Type"), "text/event-stream");
}

/* Passes on only whole events, so that a heartbeat or an error can follow any of them. */
static int pass_events(struct forward *forward) {
    const struct forward_order *order = &forward->order;
    struct buffer *reply = &forward->reply;
    size_t at = 0;
    int r = 0;

    for (size_t size; r >= 0 && (size = event_size(reply->data + at, reply->size - at)); at += size)
        r = order->relay->kind->take_event
                ? order->relay->kind->take_event(order->relay, order->request, reply->data + at,
                                                 size)
                : api_stream_bytes(order->request, reply->data + at, size);
    if (at == 0)
        return 0;

    read_figures(forward, reply->data, at);
    buffer_consume(reply, at);
    forward->has_output = true;
    return r;
}

static int pass_bytes(struct forward *forward, bool streamed) {
    struct http_exchange *exchange = forward->order.request->exchange;
    unsigned status = (unsigned)http_transfer_status(forward->transfer);

    if (!forward->has_output) {
        buffer_done(&exchange->reply_headers);
        copy_headers(&exchange->reply_headers, http_transfer_headers(forward->transfer), true);
        if (status == HTTP_UNAVAILABLE && !*reply_header(forward, "Retry-After"))
            http_headers_add(&exchange->reply_headers, "Retry-After", API_RETRY_AFTER_SECONDS);
        http_exchange_begin(exchange, (struct http_reply_head){status, NULL, streamed});
    }
    forward->has_output = forward->is_raw = true;

    int r = http_exchange_write(exchange, buffer_string(&forward->reply), forward->reply.size);
    buffer_truncate(&forward->reply, 0);
    return r;
}

static bool is_needed_whole(const struct forward *forward) {
    uint64_t size;

    return forward->order.relay->kind->take_document || forward->order.request->streaming ||
           (parse_u64(reply_header(forward, "Content-Length"), &size) >= 0 &&
            size <= WHOLE_REPLY_MAX_BYTES);
}

static int on_data(const char *data, size_t size, void *userdata) {
    struct forward *forward = userdata;
    struct api_request *request = forward->order.request;

    buffer_append(&forward->reply, data, size);
    if (forward->reply.failed ||
        forward->reply.size + http_exchange_unsent_bytes(request->exchange) > HELD_MAX_BYTES)
        return -ENOBUFS;
    if (has_events(forward))
        return memchr(data, '\n', size) ? pass_events(forward) : 0;
    return is_needed_whole(forward) ? 0 : pass_bytes(forward, true);
}

int forward_start(struct forward *forward, const struct upstream *upstream,
                  struct forward_order order, struct error *error) {
    const struct http_exchange *exchange = order.request->exchange;
    _cleanup_free_ char *url = upstream_url(upstream, order.target);
    bool has_body = order.body->size > 0 || streq(exchange->method, "POST");

    if (!url)
        return error_oom(error);
    *forward = (struct forward){.order = order, .started_usec = now_usec(CLOCK_MONOTONIC)};
    copy_headers(&forward->headers, &exchange->headers, !order.body_is_json);
    if (order.body_is_json)
        http_headers_add(&forward->headers, "Content-Type", "application/json");

    const struct http_request request = {
        .url = url,
        .method = exchange->method,
        .body = has_body ? buffer_string(order.body) : NULL,
        .body_size = order.body->size,
        .headers = &forward->headers,
        .key = upstream_key(upstream),
        .on_data = on_data,
        .userdata = forward,
    };
    return http_transfer_start(upstream->settings->http, &request, &forward->reply,
                               &forward->transfer, error);
}

void forward_done(struct forward *forward) {
    http_transfer_free(forward->transfer);
    buffer_done(&forward->headers);
    buffer_done(&forward->reply);
    *forward = (struct forward){0};
}

/* With these codes a worker says that it is of no more use, and not that the request is wrong. */
static bool is_engine_failure(const cJSON *document) {
    const char *code = json_get_string(json_get(document, "error"), "code", "");

    return streq(code, "gpu_fault") || streq(code, "model_changed") || streq(code, "stopping");
}

static int finish_events(struct forward *forward, struct error *error) {
    const struct forward_order *order = &forward->order;
    int r = 0;

    /* An engine may leave out the blank line after its last event. */
    if (forward->reply.size > 0 && forward->reply.data[forward->reply.size - 1] == '\n') {
        buffer_putc(&forward->reply, '\n');
        r = pass_events(forward);
    }
    if (r >= 0 && (forward->reply.size > 1 || !forward->has_output))
        r = -EPIPE;
    if (r >= 0 && order->relay->kind->end_events)
        r = order->relay->kind->end_events(order->relay, order->request);
    return r == -EPIPE ? error_set(error, r, "lost the engine: its stream ended too soon") : r;
}

static int finish_document(struct forward *forward, unsigned status, struct error *error) {
    const struct forward_order *order = &forward->order;
    const struct relay_kind *kind = order->relay->kind;
    const char *text = buffer_string(&forward->reply);
    bool is_rewritten = kind->take_document || order->request->streaming;
    _cleanup_json_ cJSON *document = NULL;

    read_figures(forward, text, forward->reply.size);
    if (is_rewritten || status >= HTTP_INTERNAL_ERROR)
        (void)json_parse_object(text, forward->reply.size, &document);

    if (status >= HTTP_INTERNAL_ERROR && is_engine_failure(document))
        return error_set(error, EPIPE, "%s",
                         json_get_string(json_get(document, "error"), "message", ""));
    if (!is_rewritten)
        return pass_bytes(forward, false);
    if (!http_succeeded((int)status) || !document)
        return relay_error(order->request, status >= HTTP_BAD_REQUEST ? status : HTTP_BAD_GATEWAY,
                           document, text);
    return kind->take_document ? kind->take_document(order->relay, order->request, document)
                               : api_stream_json(order->request, NULL, document);
}

int forward_finish(struct forward *forward, struct error *error) {
    int r = http_transfer_result(forward->transfer, error);

    if (r == -EIO || r == -ETIMEDOUT)
        return error_set(error, EPIPE, "lost the engine: %s", error->message);
    if (r < 0)
        return r;
    return http_succeeded(r) && has_events(forward) ? finish_events(forward, error)
                                                    : finish_document(forward, (unsigned)r, error);
}
