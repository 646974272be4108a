#include "gateway/routes/port.h"

#include "common/http/multipart.h"
#include "common/text.h"
#include "gateway/routes/guard.h"
#include "gateway/routes/table.h"

#define JSON_MAX_BYTES (64 * MIB)
#define UPLOAD_MAX_BYTES (512 * MIB)

/* Allowing every origin is safe, because browsers never send the key automatically, and without a
 * key a foreign origin is refused. */
static const struct http_header reply_headers[] = {
    {"Cache-Control", "no-store"},
    {"X-Content-Type-Options", "nosniff"},
    {"Access-Control-Allow-Origin", "*"},
    {"Access-Control-Allow-Headers", "Authorization, *"},
    {0},
};

static const struct api_dialect *dialect_of(const struct route *route) {
    return route ? route->dialect : &api_dialect_openai;
}

/* Any route takes the key in either header, since Anthropic's clients list the models too. */
static bool is_allowed(const struct gateway_port *port, const struct http_exchange *exchange) {
    return port->key ? api_dialect_anthropic.authorize(exchange, port->key)
                     : !guard_find_foreign_header(exchange);
}

static bool has_json(const struct route *route, const struct http_exchange *exchange) {
    return route->body == ROUTE_BODY_JSON ||
           (route->body == ROUTE_BODY_UPLOAD &&
            !multipart_is_form(http_exchange_header(exchange, "Content-Type")));
}

static size_t on_headers(const struct http_exchange *exchange, void *userdata) {
    const struct gateway_port *port = userdata;
    const struct route *route = route_find(exchange->method, exchange->path);
    uint64_t announced_bytes = http_exchange_announced_bytes(exchange);

    if (!route || route->body == ROUTE_BODY_NONE || !is_allowed(port, exchange))
        return 0;

    size_t max_bytes = has_json(route, exchange) ? JSON_MAX_BYTES : UPLOAD_MAX_BYTES;

    /* In a crowd, a small request is still read because it may need no model, and one that is too
     * large still gets its 413. */
    if (announced_bytes < 64 * KIB || announced_bytes > max_bytes)
        return max_bytes;
    return proxy_has_room(port->proxy, announced_bytes + http_server_incoming_bytes(port->server))
               ? max_bytes
               : 0;
}

/* The parser changes the text that it reads, and an engine must get the body as it was sent. */
static int parse_copy_of_body(struct api_request *request) {
    struct buffer *body = &request->exchange->body, copy = {0};

    buffer_append(&copy, buffer_string(body), body->size);
    int r = buffer_status(&copy) ?: api_request_parse(request);
    buffer_done(body);
    *body = copy;
    return r;
}

static int read_body(const struct gateway_port *port, const struct route *route,
                     struct api_request *request) {
    const struct http_exchange *exchange = request->exchange;

    if (route->body == ROUTE_BODY_NONE)
        return 0;
    if (exchange->body_max_bytes == 0)
        return proxy_refuse_crowd(port->proxy, request);
    if (exchange->body_too_large)
        return api_request_parse(request); /* which gives the 413 */
    return buffer_status(&exchange->body)
               ?: has_json(route, exchange) ? parse_copy_of_body(request)
                                            : 0;
}

static int refuse_unknown_client(const struct gateway_port *port, struct api_request *request) {
    if (port->key)
        return api_reply_error(request, HTTP_UNAUTHORIZED, "invalid_api_key", NULL,
                               "the key is missing or wrong: %s", request->dialect->key_hint);
    return api_reply_error(request, HTTP_FORBIDDEN, "foreign_origin", NULL,
                           "with --no-key only programs on this machine are served, and the %s "
                           "header names another site",
                           guard_find_foreign_header(request->exchange));
}

static int dispatch(const struct gateway_port *port, const struct route *route,
                    struct api_request *request) {
    const char *method = request->exchange->method, *path = request->exchange->path;
    bool allowed = is_allowed(port, request->exchange);

    /* A browser asks this before it lets a page send the key. */
    if (streq(method, "OPTIONS") && (port->key || allowed))
        return api_reply(request, HTTP_NO_CONTENT, "");
    if (!allowed && !(port->key && route && route->is_public))
        return refuse_unknown_client(port, request);
    /* The target is appended to an engine's address, which a "%2F" at its start could change. */
    if (!route || request->exchange->target[0] != '/')
        return api_reply_error(request, HTTP_NOT_FOUND, "unknown_url", NULL,
                               "%s is not served here%s", path,
                               startswith(path, "/v1/") ? "" : "; the API is under /v1");
    if (!route_takes(route, method))
        return api_reply_error(request, HTTP_METHOD_NOT_ALLOWED, NULL, NULL, "%s takes %s", path,
                               route->method);
    return read_body(port, route, request) ?: route->answer(port->proxy, route, request);
}

static void on_request(struct http_exchange *exchange, void *userdata) {
    const struct route *route = route_find(exchange->method, exchange->path);
    struct api_request request = {http_exchange_ref(exchange), dialect_of(route)};

    int r = dispatch(userdata, route, &request);
    if (request.exchange)
        api_request_end(&request, r);
}

/* The proxy looks at each of its requests in every turn of the loop. */
static void on_abandoned(_unused_ void *userdata) {}

int gateway_port_open(struct gateway_port *port, const char *address, const char *key,
                      struct proxy *proxy, struct error *error) {
    struct http_listener listener;

    int r = http_listen(address, &listener, error);
    if (r == -EADDRINUSE)
        return error_set(error, r, "%s; choose another with --listen", error->message);
    if (r < 0)
        return r;
    if (!listener.loopback && !key) {
        safe_close(listener.fd);
        return error_set(error, EINVAL,
                         "--no-key is only for a loopback address, and %s is open to the network",
                         listener.authority);
    }
    if (!listener.loopback)
        log_warning("%s is open to the network, and HTTP carries the key and the text in the clear",
                    listener.authority);

    *port = (struct gateway_port){.proxy = proxy, .key = key};
    TEXT_COPY(port->authority, listener.authority);
    return http_server_new(&listener, reply_headers,
                           (struct http_server_hooks){on_headers, on_request, on_abandoned, port},
                           &port->server, error);
}

void gateway_port_done(struct gateway_port *port) {
    http_server_free(TAKE_PTR(port->server));
}
