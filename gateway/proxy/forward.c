#include "gateway/proxy/forward.h"

#include "common/text.h"

#define EVENT_END "\n\n"

/* Passes on only whole events, so that an error can still follow if the worker dies. */
static int pass_events(struct forward *forward) {
    struct buffer *reply = &forward->reply;
    size_t size = 0;

    for (const char *end = reply->data; (end = strstr(end, EVENT_END));) {
        end += strlen(EVENT_END);
        size = (size_t)(end - reply->data);
    }
    if (size == 0)
        return 0;

    int r = api_stream_bytes(forward->request, reply->data, size);
    buffer_consume(reply, size);
    return r;
}

static int on_data(const char *data, size_t size, void *userdata) {
    struct forward *forward = userdata;
    const char *type =
        http_headers_find(http_transfer_headers(forward->transfer), "Content-Type") ?: "";

    buffer_append(&forward->reply, data, size);
    if (forward->reply.failed)
        return -ENOMEM;
    if (!forward->request || !startswith(type, forward->request->dialect->stream_type))
        return 0;
    return pass_events(forward);
}

static int start(struct forward *forward, struct http_client *client,
                 const struct upstream *upstream, const char *path, const char *body,
                 struct error *error) {
    _cleanup_free_ char *url = NULL;

    int r = upstream_url(upstream, path, &url, error);
    if (r < 0)
        return r;

    const struct http_request request = {
        .url = url,
        .body = body,
        .key = client_lease_worker_key(&upstream->lease),
        .on_data = on_data,
        .userdata = forward,
    };
    return http_transfer_start(client, &request, &forward->reply, &forward->transfer, error);
}

int forward_start(struct forward *forward, struct http_client *client,
                  const struct upstream *upstream, struct api_request *request,
                  struct error *error) {
    const struct http_exchange *exchange = request->exchange;

    forward->request = request;
    return start(forward, client, upstream, exchange->path, exchange->body.data, error);
}

int forward_start_query(struct forward *forward, struct http_client *client,
                        const struct upstream *upstream, const char *path, struct error *error) {
    return start(forward, client, upstream, path, NULL, error);
}

void forward_done(struct forward *forward) {
    http_transfer_free(forward->transfer);
    buffer_done(&forward->reply);
    *forward = (struct forward){0};
}

static int check_fault(const struct buffer *reply, struct error *error) {
    _cleanup_json_ cJSON *json = NULL;

    (void)json_parse_object(buffer_string(reply), reply->size, &json);
    const cJSON *failure = json_get(json, "error");
    if (streq(json_get_string(failure, "code", ""), "gpu_fault"))
        return error_set(error, EIO, "%s", json_get_string(failure, "message", ""));
    return 0;
}

int forward_result(const struct forward *forward, struct error *error) {
    int r = http_transfer_result(forward->transfer, error);

    if (r == -EINPROGRESS)
        return r;
    if (r < 0)
        return error_set(error, r, "lost the worker: %s", error->message);
    return http_succeeded(r) ? r : check_fault(&forward->reply, error) ?: r;
}

int forward_reply(const struct forward *forward, int status) {
    if (forward->request->streaming)
        return 0;
    return api_reply(forward->request, (unsigned)status, buffer_string(&forward->reply));
}
