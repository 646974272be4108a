#include "common/http/client.h"

#define CURL_DISABLE_TYPECHECK /* its macros would rewrite calls through the table below */
#include <curl/curl.h>
#include <poll.h>
#include <sys/epoll.h>

#include "common/library.h"
#include "common/text.h"

#define BODY_MAX_BYTES (64 * MIB) /* ComfyUI's queue holds whole workflows */

#define REMOTE_SILENCE_SECONDS 60L

#define CURL_FUNCTIONS(X)       \
    X(curl_easy_init)           \
    X(curl_easy_cleanup)        \
    X(curl_easy_setopt)         \
    X(curl_easy_getinfo)        \
    X(curl_easy_strerror)       \
    X(curl_slist_append)        \
    X(curl_slist_free_all)      \
    X(curl_multi_init)          \
    X(curl_multi_cleanup)       \
    X(curl_multi_add_handle)    \
    X(curl_multi_remove_handle) \
    X(curl_multi_setopt)        \
    X(curl_multi_socket_action) \
    X(curl_multi_info_read)

struct http_client {
#define MEMBER(name) __typeof__(name) *(name);
    CURL_FUNCTIONS(MEMBER)
    CURLM *multi;
    int epoll_fd; /* the sockets that libcurl waits for */
    usec_t deadline_usec;
};

struct http_transfer {
    struct http_client *client;
    struct http_request request;
    char *url;
    struct buffer *body;
    CURL *easy;
    struct curl_slist *headers;
    struct buffer reply_headers;

    bool over;
    CURLcode code;
    int failure; /* the errno with which a callback ended it */
};

/* The client */

static int on_socket(_unused_ CURL *easy, curl_socket_t fd, int what, void *userdata,
                     _unused_ void *socket_data) {
    const struct http_client *client = userdata;
    struct epoll_event event = {
        .events = (what & CURL_POLL_IN ? EPOLLIN : 0U) | (what & CURL_POLL_OUT ? EPOLLOUT : 0U),
        .data.fd = fd,
    };

    (void)epoll_ctl(client->epoll_fd, EPOLL_CTL_DEL, fd, NULL);
    return what == CURL_POLL_REMOVE ? 0 : epoll_ctl(client->epoll_fd, EPOLL_CTL_ADD, fd, &event);
}

static int on_timer(_unused_ CURLM *multi, long timeout_msec, void *userdata) {
    struct http_client *client = userdata;

    client->deadline_usec = timeout_msec < 0
                                ? USEC_INFINITY
                                : now_usec(CLOCK_MONOTONIC) + (usec_t)timeout_msec * USEC_PER_MSEC;
    return 0;
}

int http_client_new(struct http_client **ret, struct error *error) {
    static const char *const names[] = {"libcurl.so.4", "libcurl-gnutls.so.4", NULL};
#define SYMBOL(name) {#name, offsetof(struct http_client, name), false},
    static const struct library_symbol symbols[] = {CURL_FUNCTIONS(SYMBOL){0}};
    void *library; /* never closed: its TLS libraries leave exit handlers behind */

    _cleanup_http_client_ struct http_client *client = malloc(sizeof(*client));
    if (!client)
        return error_oom(error);

    *client = (struct http_client){
        .epoll_fd = epoll_create1(EPOLL_CLOEXEC),
        .deadline_usec = USEC_INFINITY,
    };
    if (client->epoll_fd < 0)
        return error_set(error, errno, "cannot start the HTTP client: %m");

    int r = library_open(names, symbols, client, &library, error);
    if (r < 0)
        return r;
    client->multi = client->curl_multi_init();
    if (!client->multi)
        return error_oom(error);

    (void)client->curl_multi_setopt(client->multi, CURLMOPT_SOCKETFUNCTION, on_socket);
    (void)client->curl_multi_setopt(client->multi, CURLMOPT_SOCKETDATA, client);
    (void)client->curl_multi_setopt(client->multi, CURLMOPT_TIMERFUNCTION, on_timer);
    (void)client->curl_multi_setopt(client->multi, CURLMOPT_TIMERDATA, client);
    *ret = TAKE_PTR(client);
    return 0;
}

void http_client_free(struct http_client *client) {
    if (!client)
        return;
    if (client->multi)
        (void)client->curl_multi_cleanup(client->multi);
    safe_close(client->epoll_fd);
    free(client);
}

int http_client_fd(const struct http_client *client) {
    return client->epoll_fd;
}

usec_t http_client_deadline(const struct http_client *client) {
    return client->deadline_usec;
}

void http_client_process(struct http_client *client) {
    struct epoll_event events[64];
    int count;

    int n_events = epoll_wait(client->epoll_fd, events, ELEMENTSOF(events), 0);
    for (int i = 0; i < n_events; i++)
        /* With no flags, libcurl spends a system call to see what the socket is ready for. */
        (void)client->curl_multi_socket_action(client->multi, events[i].data.fd,
                                               events[i].events == EPOLLIN ? CURL_CSELECT_IN : 0,
                                               &count);

    if (now_usec(CLOCK_MONOTONIC) >= client->deadline_usec) {
        client->deadline_usec = USEC_INFINITY;
        (void)client->curl_multi_socket_action(client->multi, CURL_SOCKET_TIMEOUT, 0, &count);
    }

    for (const CURLMsg *done; (done = client->curl_multi_info_read(client->multi, &count));) {
        struct http_transfer *transfer;

        (void)client->curl_easy_getinfo(done->easy_handle, CURLINFO_PRIVATE, &transfer);
        transfer->over = true;
        transfer->code = done->data.result;
    }
}

/* Transfers */

void http_transfer_free(struct http_transfer *transfer) {
    if (!transfer)
        return;

    const struct http_client *client = transfer->client;
    if (transfer->easy) {
        (void)client->curl_multi_remove_handle(client->multi, transfer->easy);
        client->curl_easy_cleanup(transfer->easy);
    }
    client->curl_slist_free_all(transfer->headers);
    buffer_done(&transfer->reply_headers);
    free(transfer->url);
    free(transfer);
}

int http_transfer_status(const struct http_transfer *transfer) {
    long status = 0;

    (void)transfer->client->curl_easy_getinfo(transfer->easy, CURLINFO_RESPONSE_CODE, &status);
    return (int)status;
}

static size_t on_write(char *data, _unused_ size_t one, size_t size, void *userdata) {
    struct http_transfer *transfer = userdata;
    const struct http_request *request = &transfer->request;

    if (request->on_data && http_succeeded(http_transfer_status(transfer))) {
        transfer->failure = request->on_data(data, size, request->userdata);
    } else {
        buffer_append(transfer->body, data, size);
        transfer->failure =
            transfer->body->size > BODY_MAX_BYTES ? -EFBIG : buffer_status(transfer->body);
    }
    return transfer->failure < 0 ? 0 : size;
}

static size_t on_header(char *data, _unused_ size_t one, size_t size, void *userdata) {
    struct http_transfer *transfer = userdata;
    _cleanup_free_ char *line = strndup(data, size);
    char *colon = line ? strchr(line, ':') : NULL;

    if (line && startswith(line, "HTTP/")) {
        buffer_done(&transfer->reply_headers); /* those were an interim reply's, or a proxy's */
    } else if (colon) {
        *colon = '\0';
        http_headers_add(&transfer->reply_headers, line, text_strip(colon + 1));
    }
    return line && !transfer->reply_headers.failed ? size : 0;
}

/* An empty value removes a header that libcurl would add. */
static bool add_header(struct http_transfer *transfer, const char *name, const char *value) {
    _cleanup_free_ char *line = value ? text_format("%s: %s", name, value) : NULL;
    struct curl_slist *headers =
        line ? transfer->client->curl_slist_append(transfer->headers, line) : NULL;

    transfer->headers = headers ?: transfer->headers;
    return headers;
}

static bool add_headers(struct http_transfer *transfer) {
    const struct http_request *request = &transfer->request;
    _cleanup_free_ char *bearer = text_format("Bearer %s", request->key ?: "");

    if (!add_header(transfer, "Expect", "") ||
        (request->key && !add_header(transfer, "Authorization", bearer)))
        return false;
    if (!request->headers)
        return !request->body || add_header(transfer, "Content-Type", "application/json");

    for (struct http_header header = {0}; http_headers_next(request->headers, &header);)
        if (!add_header(transfer, header.name, header.value))
            return false;
    return !request->headers->failed;
}

#define SET(option, value) \
    (transfer->client->curl_easy_setopt(transfer->easy, option, value) == CURLE_OK)

static bool set_method(struct http_transfer *transfer) {
    const struct http_request *request = &transfer->request;

    if (request->body && !(SET(CURLOPT_POSTFIELDSIZE_LARGE,
                               (curl_off_t)(request->body_size ?: strlen(request->body))) &&
                           SET(CURLOPT_POSTFIELDS, request->body)))
        return false;
    if (request->method && streq(request->method, "HEAD"))
        return SET(CURLOPT_NOBODY, 1L);
    return SET(CURLOPT_CUSTOMREQUEST, request->method);
}

static bool set_reach(struct http_transfer *transfer) {
    if (transfer->request.remote)
        return SET(CURLOPT_CONNECTTIMEOUT, REMOTE_SILENCE_SECONDS) &&
               SET(CURLOPT_LOW_SPEED_LIMIT, 1L) &&
               SET(CURLOPT_LOW_SPEED_TIME, REMOTE_SILENCE_SECONDS) &&
               SET(CURLOPT_BUFFERSIZE, (long)(512 * KIB));

    /* Connections are not reused, because an idle one would occupy one of an engine's threads. */
    return SET(CURLOPT_FORBID_REUSE, 1L) && SET(CURLOPT_PROXY, "");
}

static bool transfer_set_up(struct http_transfer *transfer) {
    const struct http_client *client = transfer->client;
    long timeout_msec = (long)DIV_ROUND_UP(transfer->request.timeout_usec, USEC_PER_MSEC);

    transfer->easy = client->curl_easy_init();
    return transfer->easy && add_headers(transfer) && set_method(transfer) && set_reach(transfer) &&
           SET(CURLOPT_URL, transfer->url) && SET(CURLOPT_NOSIGNAL, 1L) &&
           SET(CURLOPT_TIMEOUT_MS, timeout_msec) && SET(CURLOPT_HTTPHEADER, transfer->headers) &&
           SET(CURLOPT_HEADERFUNCTION, on_header) && SET(CURLOPT_HEADERDATA, transfer) &&
           SET(CURLOPT_WRITEFUNCTION, on_write) && SET(CURLOPT_WRITEDATA, transfer) &&
           SET(CURLOPT_PRIVATE, transfer) &&
           client->curl_multi_add_handle(client->multi, transfer->easy) == CURLM_OK;
}

int http_transfer_start(struct http_client *client, const struct http_request *request,
                        struct buffer *body, struct http_transfer **ret, struct error *error) {
    if (request->key && strpbrk(request->key, "\r\n"))
        return error_set(error, EINVAL, "the key for %s holds a line break", request->url);

    _cleanup_(http_transfer_freep) struct http_transfer *transfer = malloc(sizeof(*transfer));
    if (!transfer)
        return error_oom(error);
    *transfer = (struct http_transfer){
        .client = client,
        .request = *request,
        .url = strdup(request->url),
        .body = body,
    };
    if (!transfer->url || !transfer_set_up(transfer))
        return error_oom(error);

    *ret = TAKE_PTR(transfer);
    return 0;
}

int http_transfer_result(const struct http_transfer *transfer, struct error *error) {
    if (transfer->failure < 0)
        return error_set(error, transfer->failure, "%s: %m", transfer->url);
    if (!transfer->over)
        return -EINPROGRESS;
    if (transfer->code != CURLE_OK)
        return error_set(error, transfer->code == CURLE_OPERATION_TIMEDOUT ? ETIMEDOUT : EIO,
                         "%s: %s", transfer->url,
                         transfer->client->curl_easy_strerror(transfer->code));
    return http_transfer_status(transfer);
}

const struct buffer *http_transfer_headers(const struct http_transfer *transfer) {
    return &transfer->reply_headers;
}

int http_transfer_wait(struct http_transfer *transfer, struct error *error) {
    const struct http_request *request = &transfer->request;
    struct http_client *client = transfer->client;
    int r;

    while ((r = http_transfer_result(transfer, error)) == -EINPROGRESS) {
        struct pollfd fds[] = {
            {client->epoll_fd, POLLIN, 0},
            {request->on_readable ? request->watched_fd : -1, POLLIN, 0},
        };

        (void)poll(fds, ELEMENTSOF(fds), poll_timeout_msec(client->deadline_usec));
        if (request->on_readable && fds[1].revents)
            transfer->failure = request->on_readable(request->userdata);
        if (transfer->failure >= 0)
            http_client_process(client);
    }
    return r;
}

int http_perform(struct http_client *client, const struct http_request *request,
                 struct buffer *body, struct error *error) {
    _cleanup_(http_transfer_freep) struct http_transfer *transfer = NULL;

    int r = http_transfer_start(client, request, body, &transfer, error);
    return r < 0 ? r : http_transfer_wait(transfer, error);
}
