#include "common/http/api-server.h"

#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "common/list.h"
#include "common/text.h"

#define CONNECTIONS_MAX 1024U
/* For a connection on which the client neither sends nor reads. Waiting for the model is free. */
#define SILENCE_MAX_SECONDS 600U
#define FAREWELL_SECONDS 1
#define STREAM_BLOCK_BYTES 16384

#define ESCAPE_SIZE 6 /* \u and four digits */
#define HIGH_DIGITS "89abAB"
#define LOW_DIGITS "cdefCDEF"

struct api_server {
    struct httpd httpd;
    struct MHD_Daemon *daemon;
    const char *key;
    const struct api_route *routes;
    void *userdata;
    int queue_fd; /* an eventfd */

    pthread_mutex_t lock; /* for what follows, and for the shared part of each exchange */
    pthread_cond_t exchange_freed;
    struct list queue;
    size_t queue_length, n_exchanges;
    bool closing;
};

/* A request and its reply. It lives until its connection and the queue have both let go. */
struct exchange {
    struct api_request request;
    struct MHD_Connection *connection;
    bool too_large, authorized;
    int output_fd; /* an eventfd: the reply has moved on */

    /* Shared between the connection's thread and whoever answers. */
    struct list link; /* in api_server.queue */
    unsigned status;  /* 0 until the reply begins */
    struct buffer output;
    bool streaming, failed, finished;
    atomic_bool abandoned;
};

static struct exchange *exchange_of(const struct api_request *request) {
    return CONTAINER_OF(request, struct exchange, request);
}

static struct api_server *lock(struct api_server *server) {
    pthread_mutex_lock(&server->lock);
    return server;
}

static void unlock(struct api_server **server) {
    pthread_mutex_unlock(&(*server)->lock);
}

/* Holds the lock until the end of the block. */
#define LOCKED(server)         \
    _unused_ _cleanup_(unlock) \
    struct api_server *locked_ = lock(server)

static struct exchange *exchange_new(struct api_server *server, struct MHD_Connection *connection) {
    _cleanup_close_ int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    struct exchange *exchange = fd < 0 ? NULL : calloc(1, sizeof(*exchange));
    if (!exchange)
        return NULL;

    exchange->request.server = server;
    exchange->connection = connection;
    exchange->output_fd = TAKE_FD(fd);
    exchange->authorized = httpd_has_bearer(&server->httpd, connection, server->key);
    list_init(&exchange->link);

    LOCKED(server);
    server->n_exchanges++;
    return exchange;
}

/* With the lock held. */
static void exchange_free(struct exchange *exchange) {
    exchange->request.server->n_exchanges--;
    pthread_cond_signal(&exchange->request.server->exchange_freed);

    free(exchange->request.path);
    buffer_done(&exchange->request.body);
    cJSON_Delete(exchange->request.json);
    buffer_done(&exchange->output);
    safe_close(exchange->output_fd);
    free(exchange);
}

/* Answering */

int api_reply(struct api_request *request, unsigned status, const char *json_text) {
    struct exchange *exchange = exchange_of(request);

    LOCKED(exchange->request.server);
    exchange->status = status;
    exchange->failed = status >= MHD_HTTP_BAD_REQUEST;
    buffer_done(&exchange->output);
    buffer_puts(&exchange->output, json_text);
    return buffer_status(&exchange->output);
}

int api_reply_json(struct api_request *request, const cJSON *json) {
    _cleanup_free_ char *text = json_format(json);
    return text ? api_reply(request, MHD_HTTP_OK, text) : -ENOMEM;
}

int api_stream(struct api_request *request, const char *data) {
    struct exchange *exchange = exchange_of(request);
    int r;

    {
        LOCKED(exchange->request.server);
        exchange->status = MHD_HTTP_OK;
        exchange->streaming = true;
        buffer_printf(&exchange->output, "data: %s\n\n", data);
        r = buffer_status(&exchange->output);
    }
    (void)eventfd_write(exchange->output_fd, 1);
    return r;
}

int api_stream_json(struct api_request *request, const cJSON *json) {
    _cleanup_free_ char *text = json_format(json);
    return text ? api_stream(request, text) : -ENOMEM;
}

static const char *error_type(unsigned status) {
    if (status == MHD_HTTP_UNAUTHORIZED)
        return "authentication_error";
    return status < MHD_HTTP_INTERNAL_SERVER_ERROR ? "invalid_request_error" : "server_error";
}

static void set_string_or_null(cJSON *object, const char *key, const char *value) {
    if (value)
        json_set_string(object, key, value);
    else
        json_set(object, key, cJSON_CreateNull());
}

int api_reply_error(struct api_request *request, unsigned status, const char *code,
                    const char *parameter, const char *format, ...) {
    struct exchange *exchange = exchange_of(request);
    char message[1024];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);

    _cleanup_json_ cJSON *json = cJSON_CreateObject();
    cJSON *error = json_set_object(json, "error");
    json_set_string(error, "message", message);
    json_set_string(error, "type", error_type(status));
    set_string_or_null(error, "param", parameter);
    set_string_or_null(error, "code", code);

    if (exchange->streaming) {
        (void)api_stream_json(request, json);
        exchange->failed = true;
    } else {
        _cleanup_free_ char *text = json_format(json);
        (void)api_reply(request, status, text ?: "");
    }
    return -ECANCELED;
}

bool api_request_abandoned(const struct api_request *request) {
    return exchange_of(request)->abandoned;
}

void api_request_finish(struct api_request *request, int result) {
    struct exchange *exchange = exchange_of(request);

    if (result < 0 && !exchange->failed)
        (void)api_reply_error(request, MHD_HTTP_INTERNAL_SERVER_ERROR, NULL, NULL, "%s",
                              strerror(-result));

    LOCKED(exchange->request.server);
    exchange->finished = true;
    exchange->request.server->queue_length -= !list_is_empty(&exchange->link);
    list_remove(&exchange->link);
    if (exchange->abandoned)
        exchange_free(exchange);
    else
        (void)eventfd_write(exchange->output_fd, 1);
}

static int refuse_closing(struct api_request *request) {
    return api_reply_error(request, MHD_HTTP_SERVICE_UNAVAILABLE, "stopping", NULL,
                           "the server is stopping");
}

/* The queue */

int api_server_fd(const struct api_server *server) {
    return server->queue_fd;
}

void api_server_acknowledge(struct api_server *server) {
    (void)eventfd_read(server->queue_fd, &(eventfd_t){0});
}

static bool queue_join(struct api_server *server, struct exchange *exchange) {
    LOCKED(server);
    if (server->closing)
        return false;

    list_insert_before(&server->queue, &exchange->link);
    server->queue_length++;
    (void)eventfd_write(server->queue_fd, 1);
    return true;
}

static struct exchange *queue_first(struct api_server *server) {
    LOCKED(server);
    return server->queue_length > 0 ? CONTAINER_OF(server->queue.next, struct exchange, link)
                                    : NULL;
}

struct api_request *api_server_next(struct api_server *server) {
    struct exchange *first;

    while ((first = queue_first(server)) && first->abandoned)
        api_request_finish(&first->request, 0);
    return first ? &first->request : NULL;
}

size_t api_server_queue_length(struct api_server *server) {
    LOCKED(server);
    return server->queue_length;
}

/* On the connection's thread */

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
    return queue_join(server, exchange) ? 1 : refuse_closing(request);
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
        take_body(exchange, data, TAKE_VALUE(*size, 0));
        return MHD_YES;
    }

    int r = dispatch(exchange, method, path);
    if (r <= 0)
        api_request_finish(&exchange->request, r);
    return await_output(exchange) ? respond(exchange) : MHD_NO;
}

static void on_completed(void *userdata, _unused_ struct MHD_Connection *connection, void **state,
                         _unused_ enum MHD_RequestTerminationCode why) {
    struct api_server *server = userdata;
    struct exchange *exchange = TAKE_PTR(*state);
    if (!exchange)
        return;

    LOCKED(server);
    if (list_is_empty(&exchange->link)) {
        exchange_free(exchange);
        return;
    }
    exchange->abandoned = true;
    (void)eventfd_write(server->queue_fd, 1);
}

/* The server */

/* A connection takes two descriptors, and the usual soft limit is only there for select(). */
static void raise_descriptor_limit(void) {
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        (void)setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

int api_server_new(struct http_listener *listener, const char *key, const struct api_route *routes,
                   void *userdata, struct api_server **ret, struct error *error) {
    _cleanup_close_ int listen_fd = TAKE_FD(listener->fd);
    _cleanup_(api_server_freep) struct api_server *server = malloc(sizeof(*server));
    if (!server)
        return error_oom(error);

    *server = (struct api_server){
        .key = key,
        .routes = routes,
        .userdata = userdata,
        .queue_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .exchange_freed = PTHREAD_COND_INITIALIZER,
    };
    list_init(&server->queue);
    if (server->queue_fd < 0)
        return error_set(error, errno, "cannot start the HTTP server: %m");

    int r = httpd_load(&server->httpd, error);
    if (r < 0)
        return r;

    raise_descriptor_limit();
    server->daemon = server->httpd.MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL,
        on_request, server, MHD_OPTION_LISTEN_SOCKET, listen_fd, MHD_OPTION_NOTIFY_COMPLETED,
        on_completed, server, MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS_MAX,
        MHD_OPTION_CONNECTION_TIMEOUT, SILENCE_MAX_SECONDS, MHD_OPTION_END);
    if (!server->daemon)
        return error_set(error, EIO, "cannot start the HTTP server on %s", listener->authority);

    TAKE_FD(listen_fd);
    *ret = TAKE_PTR(server);
    return 0;
}

static void close_queue(struct api_server *server) {
    LOCKED(server);
    server->closing = true;
}

static void await_last_replies(struct api_server *server) {
    struct timespec deadline;

    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += FAREWELL_SECONDS;

    LOCKED(server);
    while (server->n_exchanges > 0)
        if (pthread_cond_clockwait(&server->exchange_freed, &server->lock, CLOCK_MONOTONIC,
                                   &deadline) != 0)
            break;
}

void api_server_free(struct api_server *server) {
    if (!server)
        return;

    close_queue(server);
    for (struct api_request *request; (request = api_server_next(server));)
        api_request_finish(request, refuse_closing(request));
    await_last_replies(server);

    if (server->daemon)
        server->httpd.MHD_stop_daemon(server->daemon);
    safe_close(server->queue_fd);
    free(server);
}
