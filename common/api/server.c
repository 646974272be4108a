#include "common/api/server.h"

#include <malloc.h>

#include "common/api/body.h"
#include "common/lock.h"
#include "common/text.h"

/* Longer than the gateway's interval, so that its heartbeats are not replaced by a worker's. */
#define SILENCE_MAX_USEC (15 * USEC_PER_SEC)

struct api_server {
    struct http_server *http;
    const char *key;
    const struct api_route *routes;
    cJSON *model_list;

    pthread_mutex_t lock; /* guards the members below */
    pthread_cond_t request_queued;
    struct list queue; /* struct api_pending, oldest first */
    size_t n_pending;  /* queued or taken */
    bool stopping;
};

/* Allowing every origin is safe, because browsers never send the API key automatically. */
static const struct http_header reply_headers[] = {
    {"Cache-Control", "no-store"},
    {"X-Content-Type-Options", "nosniff"},
    {"Access-Control-Allow-Origin", "*"},
    {"Access-Control-Allow-Headers", "Authorization, *"},
    {0},
};

/* The queue */

/* malloc would keep the many small blocks of a large request, and only for the thread that freed
 * them. */
static void return_memory(size_t body_bytes) {
    if (body_bytes > MIB)
        (void)malloc_trim(0);
}

static int reply_stopping(struct api_request *request) {
    return api_reply_error(request, HTTP_UNAVAILABLE, "stopping", NULL, "the server is stopping");
}

/* With the lock held. */
static void pending_free(struct api_pending *pending, int result) {
    pending->server->n_pending--;
    list_remove(&pending->link);
    api_request_end(&pending->request, result);
    return_memory(pending->body_bytes);
    free(pending);
}

void api_pending_finish(struct api_pending *pending, int result) {
    LOCKED(&pending->server->lock);
    pending_free(pending, result);
}

void api_pending_refuse_stopping(struct api_pending *pending) {
    api_pending_finish(pending, reply_stopping(&pending->request));
}

/* With the lock held. */
static struct api_pending *first_pending(const struct api_server *server) {
    return list_is_empty(&server->queue)
               ? NULL
               : CONTAINER_OF(server->queue.next, struct api_pending, link);
}

struct api_pending *api_server_take(struct api_server *server) {
    LOCKED(&server->lock);
    struct api_pending *pending = first_pending(server);
    if (pending)
        list_remove(&pending->link);
    return pending;
}

void api_server_wait(struct api_server *server) {
    LOCKED(&server->lock);
    while (!first_pending(server))
        pthread_cond_wait(&server->request_queued, &server->lock);
}

bool api_pending_needs_beat(const struct api_pending *pending, usec_t now) {
    return pending->wants_stream &&
           now >= MAX(pending->arrived_usec, pending->request.streamed_usec) + SILENCE_MAX_USEC;
}

void api_server_beat(struct api_server *server, usec_t now) {
    LOCKED(&server->lock);
    LIST_FOREACH(struct api_pending, pending, &server->queue, link)
        if (api_pending_needs_beat(pending, now))
            (void)api_stream_heartbeat(&pending->request);
}

/* Takes the request's exchange if it succeeds. */
static int enqueue(struct api_server *server, const struct api_route *route,
                   struct api_request *request) {
    bool wants_stream = route->can_stream && json_get_bool(request->json, "stream");
    size_t body_bytes = request->exchange->body.size;

    cJSON_Delete(TAKE_PTR(request->json));
    return_memory(body_bytes);

    LOCKED(&server->lock);
    if (server->stopping)
        return reply_stopping(request);

    struct api_pending *pending = malloc(sizeof(*pending));
    if (!pending)
        return -ENOMEM;
    *pending = (struct api_pending){
        .request = {.exchange = TAKE_PTR(request->exchange), .dialect = request->dialect},
        .route = route,
        .arrived_usec = now_usec(CLOCK_MONOTONIC),
        .server = server,
        .wants_stream = wants_stream,
        .body_bytes = body_bytes,
    };
    list_insert_before(&server->queue, &pending->link);
    server->n_pending++;
    pthread_cond_signal(&server->request_queued);
    return 0;
}

static void on_abandoned(void *userdata) {
    struct api_server *server = userdata;

    LOCKED(&server->lock);
    LIST_FOREACH(struct api_pending, pending, &server->queue, link)
        if (api_request_is_abandoned(&pending->request))
            pending_free(pending, 0);
}

/* Routing */

/* A path that has no route is answered in OpenAI's dialect. */
static const struct api_dialect *dialect_of(const struct api_route *route) {
    return route ? route->dialect : &api_dialect_openai;
}

static bool is_allowed(const struct api_server *server, const struct api_route *route,
                       const struct http_exchange *exchange) {
    return (route && route->is_public) || dialect_of(route)->authorize(exchange, server->key);
}

static size_t on_headers(const struct http_exchange *exchange, void *userdata) {
    const struct api_server *server = userdata;
    const struct api_route *route =
        api_route_find(server->routes, exchange->method, exchange->path);

    return route && dialect_of(route)->authorize(exchange, server->key) ? API_BODY_MAX_BYTES : 0;
}

static int dispatch(struct api_server *server, const struct api_route *route,
                    struct api_request *request) {
    const char *method = request->exchange->method, *path = request->exchange->path;

    /* A browser asks this before it lets a page send the key. */
    if (streq(method, "OPTIONS"))
        return api_reply(request, HTTP_NO_CONTENT, "");

    if (!is_allowed(server, route, request->exchange))
        return api_reply_error(request, HTTP_UNAUTHORIZED, "invalid_api_key", NULL,
                               "the key is missing or wrong: %s", request->dialect->key_hint);
    if (!route)
        return api_reply_error(request, HTTP_NOT_FOUND, "unknown_url", NULL,
                               "%s is not served here%s", path,
                               startswith(path, "/v1/") ? "" : "; the API is under /v1");
    if (!api_route_takes(route, method))
        return api_reply_error(request, HTTP_METHOD_NOT_ALLOWED, NULL, NULL, "%s takes %s", path,
                               route->method);

    int r = streq(method, "POST") ? api_request_parse(request) : 0;
    if (r < 0)
        return r;
    if (!route->answer)
        return enqueue(server, route, request);

    LOCKED(&server->lock);
    return route->answer(request, &(struct api_status){server->model_list, server->n_pending});
}

static void on_request(struct http_exchange *exchange, void *userdata) {
    struct api_server *server = userdata;
    const struct api_route *route =
        api_route_find(server->routes, exchange->method, exchange->path);
    struct api_request request = {http_exchange_ref(exchange), dialect_of(route)};

    int r = dispatch(server, route, &request);
    if (request.exchange)
        api_request_end(&request, r);
}

/* The server */

int api_server_new(struct http_listener *listener, struct api_server_options options,
                   struct api_server **ret, struct error *error) {
    _cleanup_(api_server_freep) struct api_server *server = malloc(sizeof(*server));
    if (!server) {
        listener->fd = safe_close(listener->fd);
        cJSON_Delete(options.model_list);
        return error_oom(error);
    }

    *server = (struct api_server){
        .key = options.key,
        .routes = options.routes,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .request_queued = PTHREAD_COND_INITIALIZER,
        .model_list = options.model_list,
    };
    list_init(&server->queue);

    const struct http_server_hooks hooks = {on_headers, on_request, on_abandoned, server};
    int r = http_server_new(listener, reply_headers, hooks, &server->http, error);
    if (r < 0)
        return r;

    *ret = TAKE_PTR(server);
    return 0;
}

static void close_queue(struct api_server *server) {
    LOCKED(&server->lock);
    server->stopping = true;
    LIST_FOREACH(struct api_pending, pending, &server->queue, link)
        pending_free(pending, reply_stopping(&pending->request));
}

void api_server_free(struct api_server *server) {
    if (!server)
        return;

    close_queue(server);
    http_server_free(server->http);
    cJSON_Delete(server->model_list);
    free(server);
}

struct http_server *api_server_http(const struct api_server *server) {
    return server->http;
}
