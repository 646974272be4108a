/* libmicrohttpd parses and writes HTTP. A connection that has nothing to send yet is suspended, and
 * the library does not watch a suspended socket, so this file watches for hang-ups itself. */

#include "common/http/server.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "common/http/httpd.h"
#include "common/list.h"
#include "common/process.h"

#define CONNECTIONS_MAX 16384
#define DESCRIPTORS_KEPT 64 /* for the rest of the program */
/* For a client that neither sends nor reads. Time spent waiting for the reply does not count. */
#define SILENCE_MAX_SECONDS 600U
#define BLOCK_BYTES 16384
/* A body that will be refused is read to its end if it is no larger than this, which keeps the
 * connection usable. A larger one is refused as soon as it is announced. */
#define REFUSED_BODY_MAX_BYTES (64 * MIB)
#define DISCARDING_MAX_USEC (30 * USEC_PER_SEC)
#define CLOSING_MAX_USEC USEC_PER_SEC

struct http_server {
    struct http_server_hooks hooks;
    const struct http_header *headers;
    struct httpd httpd;
    struct MHD_Daemon *daemon;
    int epoll_fd; /* the library's own epoll, wake_fd, and each connection's hang-up */
    int wake_fd;
    struct list suspended;  /* struct http_connection */
    struct list discarding; /* struct http_connection, oldest first */
    size_t n_exchanges;
    uint64_t incoming_bytes; /* the sum of the connections' */
    bool closed;             /* no connection may be suspended any more */

    pthread_t thread;
    atomic_bool has_thread;
};

struct http_connection {
    struct list link; /* in one of the server's lists, or in none */
    struct http_server *server;
    struct MHD_Connection *handle;
    int fd;
    char *target;                   /* of a request whose headers have not all come */
    struct http_exchange *exchange; /* NULL between requests */
    uint64_t incoming_bytes;        /* the announced size of a body that is being read and kept */
    bool answering;                 /* the exchange has been handed over */
    bool hung_up;
    bool refused_early;      /* its client may still be sending the body */
    usec_t discard_end_usec; /* not 0 once the library has let go of it */
};

static int watch(const struct http_server *server, int fd, uint32_t events, void *pointer) {
    struct epoll_event event = {.events = events, .data.ptr = pointer};
    return epoll_ctl(server->epoll_fd, EPOLL_CTL_ADD, fd, &event) < 0 ? negative_errno() : 0;
}

/* Connections */

/* Returns false if there is no point in waiting for the reply. */
static bool connection_suspend(struct http_connection *connection) {
    struct http_server *server = connection->server;

    if (connection->hung_up || server->closed)
        return false;
    list_insert_before(&server->suspended, &connection->link);
    server->httpd.MHD_suspend_connection(connection->handle);
    return true;
}

static void connection_resume(struct http_connection *connection) {
    list_remove(&connection->link);
    connection->server->httpd.MHD_resume_connection(connection->handle);
}

/* The library's epoll is edge-triggered, and misses an end of input that arrives together with the
 * last data. shutdown() raises a new edge and discards nothing. */
static void connection_repeat_hang_up(const struct http_connection *connection) {
    (void)shutdown(connection->fd, SHUT_RD);
}

static void connection_hang_up(struct http_connection *connection) {
    if (!connection->answering) {
        connection_repeat_hang_up(connection);
        return;
    }
    connection->hung_up = true;
    (void)epoll_ctl(connection->server->epoll_fd, EPOLL_CTL_DEL, connection->fd, NULL);
}

static struct http_connection *connection_new(struct http_server *server,
                                              struct MHD_Connection *handle) {
    _cleanup_free_ struct http_connection *connection = malloc(sizeof(*connection));
    if (!connection)
        return NULL;

    *connection = (struct http_connection){
        .server = server,
        .handle = handle,
        .fd = server->httpd.MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_FD)
                  ->connect_fd,
    };
    list_init(&connection->link);
    return watch(server, connection->fd, EPOLLRDHUP, connection) < 0 ? NULL : TAKE_PTR(connection);
}

/* Closing a socket with unread input resets it, and a client that is still sending would never see
 * its refusal. So the socket is kept for a while after the library has closed its descriptor. */
static bool connection_begin_discarding(struct http_connection *connection) {
    _cleanup_close_ int fd = fcntl(connection->fd, F_DUPFD_CLOEXEC, 0);

    if (fd < 0 || watch(connection->server, fd, EPOLLIN, connection) < 0)
        return false;
    connection->fd = TAKE_FD(fd);
    connection->discard_end_usec = now_usec(CLOCK_MONOTONIC) + DISCARDING_MAX_USEC;
    list_insert_before(&connection->server->discarding, &connection->link);
    return true;
}

static void connection_end_discarding(struct http_connection *connection) {
    list_remove(&connection->link);
    (void)epoll_ctl(connection->server->epoll_fd, EPOLL_CTL_DEL, connection->fd, NULL);
    safe_close(connection->fd);
    free(connection);
}

static void connection_discard(struct http_connection *connection) {
    ssize_t n = recv(connection->fd, NULL, 4 * MIB, MSG_TRUNC | MSG_DONTWAIT);

    if (n == 0 || (n < 0 && errno != EAGAIN))
        connection_end_discarding(connection);
}

static void on_connection(void *userdata, struct MHD_Connection *handle, void **context,
                          enum MHD_ConnectionNotificationCode code) {
    struct http_server *server = userdata;
    struct http_connection *connection = *context;

    if (code == MHD_CONNECTION_NOTIFY_STARTED) {
        *context = connection_new(server, handle);
        return;
    }
    if (connection) {
        (void)epoll_ctl(server->epoll_fd, EPOLL_CTL_DEL, connection->fd, NULL);
        free(TAKE_PTR(connection->target));
        if (!connection->refused_early || !connection_begin_discarding(connection))
            free(connection);
    }
    /* At its limit the library stops listening, and starts again only in a later run. */
    (void)eventfd_write(server->wake_fd, 1);
}

/* Exchanges */

static struct http_connection *connection_of(const struct http_server *server,
                                             struct MHD_Connection *handle) {
    return server->httpd.MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)
        ->socket_context;
}

static void *on_target(void *server, const char *target, struct MHD_Connection *handle) {
    struct http_connection *connection = connection_of(server, handle);

    if (connection) {
        free(connection->target);
        connection->target = strdup(target ?: "");
    }
    return NULL;
}

static enum MHD_Result on_header(void *headers, _unused_ enum MHD_ValueKind kind, const char *name,
                                 const char *value) {
    http_headers_add(headers, name, value ?: "");
    return MHD_YES;
}

static void set_incoming(struct http_connection *connection, uint64_t bytes) {
    connection->server->incoming_bytes += bytes - connection->incoming_bytes;
    connection->incoming_bytes = bytes;
}

static struct http_connection *begin_exchange(struct http_server *server,
                                              struct MHD_Connection *handle, const char *method,
                                              const char *path) {
    struct http_connection *connection = connection_of(server, handle);
    struct http_exchange *exchange =
        connection && connection->target ? http_exchange_new(method, path, server->wake_fd) : NULL;
    if (!exchange)
        return NULL;

    exchange->target = TAKE_PTR(connection->target);
    exchange->socket_fd = connection->fd;
    (void)server->httpd.MHD_get_connection_values(handle, MHD_HEADER_KIND, on_header,
                                                  &exchange->headers);
    exchange->body_max_bytes = server->hooks.on_headers(exchange, server->hooks.userdata);
    if (http_exchange_announced_bytes(exchange) <= exchange->body_max_bytes)
        set_incoming(connection, http_exchange_announced_bytes(exchange));
    connection->exchange = exchange;
    server->n_exchanges++;
    return connection;
}

static ssize_t on_read_reply(void *userdata, _unused_ uint64_t position, char *out,
                             size_t capacity) {
    struct http_connection *connection = userdata;

    ssize_t n = http_exchange_read(connection->exchange, out, capacity);
    if (n == -EAGAIN && connection_suspend(connection))
        return 0;
    if (n < 0)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    return n > 0 ? n : MHD_CONTENT_READER_END_OF_STREAM;
}

static enum MHD_Result send_head(struct http_connection *connection) {
    const struct httpd *httpd = &connection->server->httpd;
    size_t size;

    struct http_reply_head head = http_exchange_head(connection->exchange, &size);
    struct MHD_Response *response = httpd->MHD_create_response_from_callback(
        head.streamed ? MHD_SIZE_UNKNOWN : size, BLOCK_BYTES, on_read_reply, connection, NULL);
    if (!response)
        return MHD_NO;

    if (head.content_type)
        (void)httpd->MHD_add_response_header(response, "Content-Type", head.content_type);
    for (struct http_header header = {0};
         http_headers_next(&connection->exchange->reply_headers, &header);)
        (void)httpd->MHD_add_response_header(response, header.name, header.value);
    for (const struct http_header *header = connection->server->headers; header->name; header++)
        (void)httpd->MHD_add_response_header(response, header->name, header->value);

    enum MHD_Result result = httpd->MHD_queue_response(connection->handle, head.status, response);
    httpd->MHD_destroy_response(response);
    return result;
}

static bool should_refuse_early(const struct http_exchange *exchange) {
    uint64_t size = http_exchange_announced_bytes(exchange);

    return size > exchange->body_max_bytes &&
           (size > REFUSED_BODY_MAX_BYTES || http_exchange_header(exchange, "Expect"));
}

/* Called after the headers, for each part of the body, after the body, and after each resume. */
static enum MHD_Result on_access(void *userdata, struct MHD_Connection *handle, const char *path,
                                 const char *method, _unused_ const char *version, const char *data,
                                 size_t *size, void **state) {
    struct http_server *server = userdata;
    struct http_connection *connection = *state;

    if (!connection) {
        *state = connection = begin_exchange(server, handle, method, path);
        if (!connection || !should_refuse_early(connection->exchange))
            return connection ? MHD_YES : MHD_NO;
        connection->refused_early = connection->exchange->body_too_large = true;
    }
    if (*size > 0) {
        http_exchange_add_body(connection->exchange, data, *size);
        *size = 0;
        return MHD_YES;
    }

    if (!connection->answering) {
        connection->answering = true;
        set_incoming(connection, 0);
        server->hooks.on_request(connection->exchange, server->hooks.userdata);
    }
    if (http_exchange_has_output(connection->exchange))
        return send_head(connection);
    return connection_suspend(connection) ? MHD_YES : MHD_NO;
}

static void on_completed(void *userdata, _unused_ struct MHD_Connection *handle, void **state,
                         enum MHD_RequestTerminationCode why) {
    struct http_server *server = userdata;
    struct http_connection *connection = TAKE_PTR(*state);

    if (!connection)
        return;
    http_exchange_abandon(connection->exchange);
    http_exchange_unref(TAKE_PTR(connection->exchange));
    server->n_exchanges--;
    set_incoming(connection, 0);

    if (connection->answering && why != MHD_REQUEST_TERMINATED_COMPLETED_OK)
        server->hooks.on_abandoned(server->hooks.userdata);
    connection->answering = false;
    if (connection->hung_up)
        connection_repeat_hang_up(connection);
}

/* The loop */

int http_server_fd(const struct http_server *server) {
    return server->epoll_fd;
}

usec_t http_server_deadline(const struct http_server *server) {
    MHD_UNSIGNED_LONG_LONG timeout_msec;
    usec_t deadline_usec = USEC_INFINITY;

    if (server->httpd.MHD_get_timeout(server->daemon, &timeout_msec) == MHD_YES)
        deadline_usec = now_usec(CLOCK_MONOTONIC) + timeout_msec * USEC_PER_MSEC;
    LIST_FOREACH(struct http_connection, connection, &server->discarding, link)
        deadline_usec = MIN(deadline_usec, connection->discard_end_usec);
    return deadline_usec;
}

void http_server_process(struct http_server *server) {
    struct epoll_event events[64];

    (void)eventfd_read(server->wake_fd, &(eventfd_t){0});
    int n_events = epoll_wait(server->epoll_fd, events, ELEMENTSOF(events), 0);
    for (int i = 0; i < n_events; i++) {
        struct http_connection *connection = events[i].data.ptr;

        if (connection && connection->discard_end_usec)
            connection_discard(connection);
        else if (connection)
            connection_hang_up(connection);
    }
    LIST_FOREACH(struct http_connection, connection, &server->discarding, link)
        if (now_usec(CLOCK_MONOTONIC) >= connection->discard_end_usec)
            connection_end_discarding(connection);

    LIST_FOREACH(struct http_connection, connection, &server->suspended, link)
        if (connection->hung_up || server->closed || http_exchange_has_output(connection->exchange))
            connection_resume(connection);
    (void)server->httpd.MHD_run(server->daemon);
}

static void wait_and_process(struct http_server *server, usec_t deadline_usec) {
    usec_t own_deadline_usec = http_server_deadline(server);

    (void)poll(&(struct pollfd){server->epoll_fd, POLLIN, 0}, 1,
               poll_timeout_msec(MIN(deadline_usec, own_deadline_usec)));
    http_server_process(server);
}

static void *run_thread(void *userdata) {
    struct http_server *server = userdata;

    while (server->has_thread)
        wait_and_process(server, USEC_INFINITY);
    return NULL;
}

int http_server_start_thread(struct http_server *server) {
    server->has_thread = true;
    int r = pthread_create(&server->thread, NULL, run_thread, server);
    if (r != 0)
        server->has_thread = false;
    return -r;
}

/* The server */

uint64_t http_server_incoming_bytes(const struct http_server *server) {
    return server->incoming_bytes;
}

unsigned http_server_connection_limit(void) {
    struct rlimit limit = {0};

    process_raise_descriptor_limit();
    (void)getrlimit(RLIMIT_NOFILE, &limit);
    return (unsigned)MIN(MAX(saturating_sub(limit.rlim_cur, DESCRIPTORS_KEPT), DESCRIPTORS_KEPT),
                         CONNECTIONS_MAX);
}

int http_server_new(struct http_listener *listener, const struct http_header *headers,
                    struct http_server_hooks hooks, struct http_server **ret, struct error *error) {
    _cleanup_close_ int listen_fd = TAKE_FD(listener->fd);
    _cleanup_(http_server_freep) struct http_server *server = malloc(sizeof(*server));
    if (!server)
        return error_oom(error);

    *server = (struct http_server){
        .hooks = hooks,
        .headers = headers,
        .epoll_fd = epoll_create1(EPOLL_CLOEXEC),
        .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
    };
    list_init(&server->suspended);
    list_init(&server->discarding);
    if (server->epoll_fd < 0 || server->wake_fd < 0)
        return error_set(error, errno, "cannot start the HTTP server: %m");

    int r = httpd_load(&server->httpd, error);
    if (r < 0)
        return r;

    server->daemon = server->httpd.MHD_start_daemon(
        MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL, on_access, server,
        MHD_OPTION_LISTEN_SOCKET, listen_fd, MHD_OPTION_NOTIFY_CONNECTION, on_connection, server,
        MHD_OPTION_NOTIFY_COMPLETED, on_completed, server, MHD_OPTION_CONNECTION_LIMIT,
        http_server_connection_limit(), MHD_OPTION_URI_LOG_CALLBACK, on_target, server,
        MHD_OPTION_CONNECTION_TIMEOUT, SILENCE_MAX_SECONDS, MHD_OPTION_END);
    if (!server->daemon)
        return error_set(error, EIO, "cannot start the HTTP server on %s", listener->authority);
    TAKE_FD(listen_fd);

    int library_fd =
        server->httpd.MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    r = watch(server, library_fd, EPOLLIN, NULL) ?: watch(server, server->wake_fd, EPOLLIN, NULL);
    if (r < 0)
        return error_set(error, r, "cannot start the HTTP server: %m");

    *ret = TAKE_PTR(server);
    return 0;
}

static void stop_daemon(struct http_server *server) {
    usec_t end_usec = now_usec(CLOCK_MONOTONIC) + CLOSING_MAX_USEC;

    while (server->n_exchanges > 0 && now_usec(CLOCK_MONOTONIC) < end_usec)
        wait_and_process(server, end_usec);

    /* libmicrohttpd aborts if it is stopped with a connection suspended. */
    server->closed = true;
    http_server_process(server);
    server->httpd.MHD_stop_daemon(server->daemon);
}

void http_server_free(struct http_server *server) {
    if (!server)
        return;

    if (atomic_exchange(&server->has_thread, false)) {
        (void)eventfd_write(server->wake_fd, 1);
        pthread_join(server->thread, NULL);
    }
    if (server->daemon)
        stop_daemon(server);
    LIST_FOREACH(struct http_connection, connection, &server->discarding, link)
        connection_end_discarding(connection);
    safe_close(server->epoll_fd);
    safe_close(server->wake_fd);
    free(server);
}
