/* A connection's thread: it reads a request, routes it, and writes the reply as that comes. */

#include <poll.h>
#include <sys/eventfd.h>

#include "common/api/internal.h"
#include "common/process.h"
#include "common/text.h"

#define CONNECTIONS_MAX 1024U
/* For a connection on which the client neither sends nor reads. Waiting for the model is free. */
#define SILENCE_MAX_SECONDS 600U
#define STREAM_BLOCK_BYTES 16384

#define ESCAPE_SIZE 6 /* \u and four digits */
#define HIGH_DIGITS "89abAB"
#define LOW_DIGITS "cdefCDEF"

static bool route_covers(const struct api_route *route, const char *path) {
    if (route->path[strlen(route->path) - 1] == '/')
        return startswith(path, route->path);
    return streq(path, route->path);
}

/* Whether `p` starts with the escape of a surrogate whose second digit is one of `digits`. */
static bool is_surrogate(const char *p, const char *digits) {
    return (startswith(p, "\\ud") || startswith(p, "\\uD")) &&
           strnlen(p, ESCAPE_SIZE) == ESCAPE_SIZE && strchr(digits, p[3]);
}

/* cJSON silently ends a string at an escaped NUL, and refuses half a surrogate pair. Agents send
 * both, in the output of their tools, and would then be stuck with it in their history. */
static void replace_bad_escapes(struct buffer *body) {
    for (char *p = body->data; p && (p = strchr(p, '\\')) && p[1]; p += 2)
        if (is_surrogate(p, HIGH_DIGITS) && is_surrogate(p + ESCAPE_SIZE, LOW_DIGITS))
            p += ESCAPE_SIZE;
        else if (startswith(p, "\\u0000") || is_surrogate(p, HIGH_DIGITS LOW_DIGITS))
            memcpy(p + 2, (char[]){'f', 'f', 'f', 'd'}, 4);
}

static int parse_body(struct exchange *exchange) {
    struct api_request *request = &exchange->request;

    if (exchange->too_large)
        return api_reply_error(request, MHD_HTTP_CONTENT_TOO_LARGE, NULL, NULL,
                               "the request is larger than %s", FORMAT_BYTES(API_BODY_MAX_BYTES));
    if (request->body.failed)
        return -ENOMEM;

    replace_bad_escapes(&request->body);
    int r = json_parse_object(buffer_string(&request->body), request->body.size, &request->json);
    if (r == -ELOOP)
        return api_reject(request, NULL, "the request nests more than %d deep", JSON_DEPTH_MAX);
    return r < 0 ? api_reject(request, NULL, "the request is not a valid JSON object") : 0;
}

/* Returns 1 if the request was queued, else the result to finish it with. */
static int dispatch(struct exchange *exchange, const char *method, const char *path) {
    struct api_server *server = exchange->request.server;
    struct api_request *request = &exchange->request;
    const struct api_route *route = server->routes;

    /* A browser asks first whether a page may send the key. */
    if (streq(method, MHD_HTTP_METHOD_OPTIONS))
        return api_reply(request, MHD_HTTP_NO_CONTENT, "");

    while (route->method && !route_covers(route, path))
        route++;
    if (!exchange->authorized && !(route->method && route->kind == API_PUBLIC))
        return api_reply_error(request, MHD_HTTP_UNAUTHORIZED, "invalid_api_key", NULL,
                               "the key is missing or wrong: send \"Authorization: Bearer KEY\"");
    if (!route->method)
        return api_reply_error(request, MHD_HTTP_NOT_FOUND, "unknown_url", NULL,
                               "%s is not served here%s", path,
                               startswith(path, "/v1/") ? "" : "; the API is under /v1");
    if (!streq(route->method, streq(method, MHD_HTTP_METHOD_HEAD) ? MHD_HTTP_METHOD_GET : method))
        return api_reply_error(request, MHD_HTTP_METHOD_NOT_ALLOWED, NULL, NULL, "%s takes %s",
                               path, route->method);

    request->route = route;
    request->arrived_usec = now_usec(CLOCK_MONOTONIC);
    request->path = strdup(path);
    if (!request->path)
        return -ENOMEM;
    int r = streq(method, MHD_HTTP_METHOD_POST) ? parse_body(exchange) : 0;
    if (r < 0)
        return r;

    if (route->kind != API_QUEUED)
        return route->handle(request, server->userdata);
    return exchange_enqueue(exchange);
}

static bool has_output(struct exchange *exchange) {
    LOCKED(exchange->request.server);
    return exchange->finished || (exchange->streaming && exchange->output.size > 0);
}

/* Returns false if the client hangs up first. */
static bool await_output(struct exchange *exchange) {
    const struct httpd *httpd = &exchange->request.server->httpd;
    struct MHD_Connection *connection = exchange->connection;
    struct pollfd fds[] = {
        {httpd->MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
         POLLRDHUP, 0},
        {exchange->output_fd, POLLIN, 0},
    };

    while (!has_output(exchange)) {
        if ((poll(fds, ELEMENTSOF(fds), -1) < 0 && errno != EINTR) || fds[0].revents)
            return false;
        (void)eventfd_read(exchange->output_fd, &(eventfd_t){0});
    }

    /* The wait was not the client's silence. Switching the timeout off and on restarts it. */
    httpd->MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
    httpd->MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT,
                                     SILENCE_MAX_SECONDS);
    return true;
}

static ssize_t read_stream(void *userdata, _unused_ uint64_t position, char *out, size_t capacity) {
    struct exchange *exchange = userdata;

    if (!await_output(exchange))
        return MHD_CONTENT_READER_END_WITH_ERROR;

    LOCKED(exchange->request.server);
    size_t size = MIN(exchange->output.size, capacity);
    if (size == 0)
        return exchange->output.failed ? MHD_CONTENT_READER_END_WITH_ERROR
                                       : MHD_CONTENT_READER_END_OF_STREAM;
    memcpy(out, exchange->output.data, size);
    buffer_consume(&exchange->output, size);
    return (ssize_t)size;
}

static enum MHD_Result respond(struct exchange *exchange) {
    const struct httpd *httpd = &exchange->request.server->httpd;

    LOCKED(exchange->request.server);
    struct MHD_Response *response =
        exchange->streaming
            ? httpd->MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK_BYTES,
                                                       read_stream, exchange, NULL)
            : httpd->MHD_create_response_from_buffer(exchange->output.size, exchange->output.data,
                                                     MHD_RESPMEM_PERSISTENT);
    if (!response)
        return MHD_NO;

    /* Any page may ask, since a browser adds no key by itself. */
    const char *const headers[][2] = {
        {"Content-Type", exchange->streaming ? "text/event-stream" : "application/json"},
        {"Cache-Control", "no-store"},
        {"X-Content-Type-Options", "nosniff"},
        {"Access-Control-Allow-Origin", "*"},
        {"Access-Control-Allow-Headers", "Authorization, *"},
    };
    for (size_t i = 0; i < ELEMENTSOF(headers); i++)
        (void)httpd->MHD_add_response_header(response, headers[i][0], headers[i][1]);

    enum MHD_Result result =
        httpd->MHD_queue_response(exchange->connection, exchange->status, response);
    httpd->MHD_destroy_response(response);
    return result;
}

/* A body that will be refused is still read, or the client might never see the refusal. */
static void take_body(struct exchange *exchange, const char *data, size_t size) {
    exchange->too_large |= size > API_BODY_MAX_BYTES - exchange->request.body.size;
    if (exchange->authorized && !exchange->too_large)
        buffer_append(&exchange->request.body, data, size);
}

/* Called after the headers, for each part of the body, and after the body. */
static enum MHD_Result on_request(void *userdata, struct MHD_Connection *connection,
                                  const char *path, const char *method,
                                  _unused_ const char *version, const char *data, size_t *size,
                                  void **state) {
    struct exchange *exchange = *state;

    if (!exchange) {
        *state = exchange_new(userdata, connection);
        return *state ? MHD_YES : MHD_NO;
    }
    if (*size > 0) {
        take_body(exchange, data, *size);
        *size = 0;
        return MHD_YES;
    }

    int r = dispatch(exchange, method, path);
    if (r <= 0)
        api_request_finish(&exchange->request, r);
    return await_output(exchange) ? respond(exchange) : MHD_NO;
}

static void on_completed(_unused_ void *userdata, _unused_ struct MHD_Connection *connection,
                         void **state, _unused_ enum MHD_RequestTerminationCode why) {
    if (*state)
        exchange_abandon(TAKE_PTR(*state));
}

struct MHD_Daemon *api_connections_start(struct api_server *server, int listen_fd) {
    process_raise_descriptor_limit(); /* a connection takes two */
    return server->httpd.MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL,
        on_request, server, MHD_OPTION_LISTEN_SOCKET, listen_fd, MHD_OPTION_NOTIFY_COMPLETED,
        on_completed, server, MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS_MAX,
        MHD_OPTION_CONNECTION_TIMEOUT, SILENCE_MAX_SECONDS, MHD_OPTION_END);
}
