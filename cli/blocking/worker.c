#include "cli/blocking/worker.h"

#include <sys/timerfd.h>

#include "common/text.h"

#define TICK_NSEC 50000000
#define EVENT_START "data: "
#define EVENT_END "\n\n"

struct exchange {
    struct client_lease *lease;
    const struct worker_call *call;
    struct buffer *body;
    int timer_fd;
};

static int on_data(const char *data, size_t size, void *userdata) {
    const struct exchange *exchange = userdata;
    const struct worker_call *call = exchange->call;
    struct buffer *body = exchange->body;

    buffer_append(body, data, size);
    int r = buffer_status(body);
    for (char *end; r >= 0 && call->on_event && startswith(body->data, EVENT_START) &&
                    (end = strstr(body->data, EVENT_END));) {
        *end = '\0';
        r = call->on_event(body->data + strlen(EVENT_START), call->userdata);
        buffer_consume(body, (size_t)(end - body->data) + strlen(EVENT_END));
    }
    return r;
}

/* Keeps processing the lease during a long reply. A broker that has restarted ends a lease whose
 * client does not come back in time. */
static int on_tick(void *userdata) {
    const struct exchange *exchange = userdata;
    const struct worker_call *call = exchange->call;
    uint64_t n_ticks;

    if (read(exchange->timer_fd, &n_ticks, sizeof(n_ticks)) < 0)
        return 0;
    client_lease_process(exchange->lease);
    return call->is_unwanted && call->is_unwanted(call->userdata) ? -ECANCELED : 0;
}

static int check_fault(const struct buffer *body, struct error *error) {
    _cleanup_json_ cJSON *reply = NULL;

    (void)json_parse_object(buffer_string(body), body->size, &reply);
    const cJSON *failure = json_get(reply, "error");
    if (streq(json_get_string(failure, "code", ""), "gpu_fault"))
        return error_set(error, EIO, "%s", json_get_string(failure, "message", ""));
    return 0;
}

int worker_call(struct client_lease *lease, struct http_client *client,
                const struct worker_call *call, struct buffer *body, struct error *error) {
    const struct itimerspec ticks = {{0, TICK_NSEC}, {0, TICK_NSEC}};
    const char *base = client_lease_worker_url(lease), *version = base ? strstr(base, "/v1") : NULL;

    if (!version)
        return error_set(error, EPROTO, "the broker started no worker for %s", lease->id);

    _cleanup_free_ char *url = text_format("%.*s%s", (int)(version - base), base, call->path);
    if (!url)
        return error_oom(error);
    _cleanup_close_ int timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (timer_fd < 0 || timerfd_settime(timer_fd, 0, &ticks, NULL) < 0)
        return error_set(error, errno, "cannot make a timer: %m");

    const struct http_request request = {
        .url = url,
        .body = call->body,
        .key = client_lease_worker_key(lease),
        .on_data = on_data,
        .on_readable = on_tick,
        .watched_fd = timer_fd,
        .userdata = &(struct exchange){lease, call, body, timer_fd},
    };
    int r = http_perform(client, &request, body, error);
    if (r < 0)
        return error_set(error, r, "lost the worker: %s", error->message);
    return http_succeeded(r) ? r : check_fault(body, error) ?: r;
}

int worker_list_models(struct client_lease *lease, struct http_client *client, cJSON **ret,
                       struct error *error) {
    _cleanup_buffer_ struct buffer body = {0};

    int r = worker_call(lease, client, &(struct worker_call){.path = "/v1/models"}, &body, error);
    if (r < 0)
        return r;
    if (!http_succeeded(r) || json_parse_object(buffer_string(&body), body.size, ret) < 0)
        return error_set(error, EPROTO, "the worker did not list its model (HTTP status %d)", r);
    return 0;
}
