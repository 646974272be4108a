/* The life of a server, of its exchanges, and of their queue. */

#include <string.h>
#include <sys/eventfd.h>

#include "common/api/internal.h"

#define FAREWELL_SECONDS 1

struct exchange *exchange_new(struct api_server *server, struct MHD_Connection *connection) {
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

void exchange_abandon(struct exchange *exchange) {
    struct api_server *server = exchange->request.server;

    LOCKED(server);
    if (list_is_empty(&exchange->link)) {
        exchange_free(exchange);
        return;
    }
    exchange->abandoned = true;
    (void)eventfd_write(server->queue_fd, 1);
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

int exchange_enqueue(struct exchange *exchange) {
    return queue_join(exchange->request.server, exchange) ? 1 : refuse_closing(&exchange->request);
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

/* The server */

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

    server->daemon = api_connections_start(server, listen_fd);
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
