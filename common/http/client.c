#include "common/http/client.h"

#define CURL_DISABLE_TYPECHECK /* its macros would rewrite calls through the table below */
#include <curl/curl.h>

#include "common/library.h"
#include "common/text.h"

#define BODY_MAX_BYTES (64 * MIB) /* ComfyUI's queue holds whole workflows */
#define POLL_MAX_MSEC 60000       /* libcurl shortens it to its own next deadline */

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
    X(curl_multi_perform)       \
    X(curl_multi_poll)          \
    X(curl_multi_info_read)

struct http_client {
#define MEMBER(name) __typeof__(name) *(name);
    CURL_FUNCTIONS(MEMBER)
    CURLM *multi;
};

struct transfer {
    const struct http_client *client;
    const struct http_request *request;
    struct buffer *body;
    CURL *easy;
    struct curl_slist *headers;
    int failure; /* our own reason for ending it */
};

int http_client_new(struct http_client **ret, struct error *error) {
    static const char *const names[] = {"libcurl.so.4", "libcurl-gnutls.so.4", NULL};
#define SYMBOL(name) {#name, offsetof(struct http_client, name), false},
    static const struct library_symbol symbols[] = {CURL_FUNCTIONS(SYMBOL){0}};
    void *library; /* never closed: its TLS libraries leave exit handlers behind */

    _cleanup_free_ struct http_client *client = calloc(1, sizeof(*client));
    if (!client)
        return error_oom(error);

    int r = library_open(names, symbols, client, &library, error);
    if (r < 0)
        return r;
    client->multi = client->curl_multi_init();
    if (!client->multi)
        return error_oom(error);

    *ret = TAKE_PTR(client);
    return 0;
}

void http_client_free(struct http_client *client) {
    if (!client)
        return;
    (void)client->curl_multi_cleanup(client->multi);
    free(client);
}

static void transfer_done(struct transfer *transfer) {
    const struct http_client *client = transfer->client;

    if (transfer->easy) {
        (void)client->curl_multi_remove_handle(client->multi, transfer->easy);
        client->curl_easy_cleanup(transfer->easy);
    }
    client->curl_slist_free_all(transfer->headers);
}

static int transfer_status(const struct transfer *transfer) {
    long status = 0;

    (void)transfer->client->curl_easy_getinfo(transfer->easy, CURLINFO_RESPONSE_CODE, &status);
    return (int)status;
}

static size_t on_write(char *data, _unused_ size_t one, size_t size, void *userdata) {
    struct transfer *transfer = userdata;
    const struct http_request *request = transfer->request;

    if (request->on_data && http_succeeded(transfer_status(transfer))) {
        transfer->failure = request->on_data(data, size, request->userdata);
    } else {
        buffer_append(transfer->body, data, size);
        transfer->failure =
            transfer->body->size > BODY_MAX_BYTES ? -EFBIG : buffer_status(transfer->body);
    }
    return transfer->failure < 0 ? 0 : size;
}

static bool add_header(struct transfer *transfer, const char *header) {
    struct curl_slist *headers =
        header ? transfer->client->curl_slist_append(transfer->headers, header) : NULL;

    transfer->headers = headers ?: transfer->headers;
    return headers;
}

static bool transfer_start(struct transfer *transfer) {
    const struct http_client *client = transfer->client;
    const struct http_request *request = transfer->request;
    _cleanup_free_ char *bearer = text_format("Authorization: Bearer %s", request->key ?: "");
    long timeout_msec = (long)DIV_ROUND_UP(request->timeout_usec, USEC_PER_MSEC);

    transfer->easy = client->curl_easy_init();
#define SET(option, value) (client->curl_easy_setopt(transfer->easy, option, value) == CURLE_OK)
    if (!transfer->easy || (request->key && !add_header(transfer, bearer)))
        return false;
    if (request->body &&
        !(add_header(transfer, "Content-Type: application/json") &&
          add_header(transfer, "Expect:") && SET(CURLOPT_POSTFIELDS, request->body)))
        return false;

    /* An idle connection would keep one of the engine's few threads. */
    return SET(CURLOPT_FORBID_REUSE, 1L) && SET(CURLOPT_URL, request->url) &&
           SET(CURLOPT_PROXY, "") && SET(CURLOPT_NOSIGNAL, 1L) &&
           SET(CURLOPT_TIMEOUT_MS, timeout_msec) && SET(CURLOPT_HTTPHEADER, transfer->headers) &&
           SET(CURLOPT_WRITEFUNCTION, on_write) && SET(CURLOPT_WRITEDATA, transfer) &&
           client->curl_multi_add_handle(client->multi, transfer->easy) == CURLM_OK;
}

static CURLcode transfer_run(struct transfer *transfer) {
    const struct http_client *client = transfer->client;
    const struct http_request *request = transfer->request;

    while (transfer->failure >= 0) {
        struct curl_waitfd watched = {.fd = request->watched_fd, .events = CURL_WAIT_POLLIN};
        int count;

        if (client->curl_multi_perform(client->multi, &count) != CURLM_OK)
            return CURLE_OUT_OF_MEMORY;
        const CURLMsg *done = client->curl_multi_info_read(client->multi, &count);
        if (done)
            return done->data.result;

        if (client->curl_multi_poll(client->multi, &watched, request->on_readable ? 1 : 0,
                                    POLL_MAX_MSEC, NULL) != CURLM_OK)
            return CURLE_OUT_OF_MEMORY;
        if (request->on_readable && watched.revents)
            transfer->failure = request->on_readable(request->userdata);
    }
    return CURLE_ABORTED_BY_CALLBACK;
}

int http_perform(struct http_client *client, const struct http_request *request,
                 struct buffer *body, struct error *error) {
    _cleanup_(transfer_done) struct transfer transfer = {
        .client = client,
        .request = request,
        .body = body,
    };

    if (request->key && strpbrk(request->key, "\r\n"))
        return error_set(error, EINVAL, "the key for %s holds a line break", request->url);
    if (!transfer_start(&transfer))
        return error_oom(error);

    CURLcode result = transfer_run(&transfer);
    if (transfer.failure < 0)
        return error_set(error, transfer.failure, "%s: %m", request->url);
    if (result != CURLE_OK)
        return error_set(error, result == CURLE_OPERATION_TIMEDOUT ? ETIMEDOUT : EIO, "%s: %s",
                         request->url, client->curl_easy_strerror(result));
    return transfer_status(&transfer);
}
