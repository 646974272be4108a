#include "gateway/upstream/check.h"

#include "common/http/exchange.h"
#include "common/text.h"

#define CHECK_TIMEOUT_USEC (30 * USEC_PER_SEC)
/* The pause between two checks is this part of the time that the engine has taken so far. So a
 * quick engine is noticed at once, and a slow one is not kept busy. */
#define PAUSE_DIVISOR 32
#define PAUSE_MAX_USEC (250 * USEC_PER_MSEC)

char *upstream_url(const struct upstream *upstream, const char *target) {
    if (upstream_has_command(upstream))
        return text_format("http://127.0.0.1:%u%s", upstream->process.port, target);

    const char *base = client_lease_worker_url(&upstream->lease);
    const char *version = base ? strstr(base, "/v1") : NULL;
    return version ? text_format("%.*s%s", (int)(version - base), base, target) : NULL;
}

const char *upstream_key(const struct upstream *upstream) {
    if (upstream->turn.fallback_command.count > 0)
        return upstream->turn.fallback_key;
    return client_lease_worker_key(&upstream->lease);
}

void upstream_cancel_check(struct upstream *upstream) {
    http_transfer_free(TAKE_PTR(upstream->turn.check));
    buffer_done(&upstream->turn.check_reply);
    upstream->turn.check_usec = USEC_INFINITY;
}

static const char *checked_path(const struct upstream *upstream) {
    if (!upstream_has_command(upstream))
        return "/v1/models";
    return upstream->turn.entry->ready_path ?: "/health";
}

static int start_check(struct upstream *upstream, struct error *error) {
    struct upstream_turn *turn = &upstream->turn;
    _cleanup_free_ char *url = upstream_url(upstream, checked_path(upstream));

    if (!url)
        return error_set(error, EPROTO, "the broker started no worker for %s", upstream->lease.id);
    turn->check_usec = USEC_INFINITY;
    return http_transfer_start(upstream->settings->http,
                               &(struct http_request){.url = url,
                                                      .key = upstream_key(upstream),
                                                      .timeout_usec = CHECK_TIMEOUT_USEC},
                               &turn->check_reply, &turn->check, error);
}

/* A worker is ready when it is granted. Its list has facts about the model and the device, which
 * the gateway's lists then give too. */
static int take_description(struct upstream *upstream, int status, const struct error *error) {
    const struct buffer *reply = &upstream->turn.check_reply;
    cJSON *list = NULL;

    if (http_succeeded(status) &&
        json_parse_object(buffer_string(reply), reply->size, &list) >= 0) {
        cJSON_Delete(upstream->description);
        upstream->description = list;
    } else {
        upstream_log(upstream, LOG_WARNING, "the worker did not list its model: %s",
                     status < 0 ? error->message : "bad reply");
    }
    return 1;
}

/* Any answer but a server's error shows that an engine with no /health is up. A connection that is
 * merely accepted does not, because a container's port is accepted before anything listens in it.
 */
static bool says_ready(const struct upstream *upstream, int status) {
    return status == HTTP_OK || (!upstream->turn.entry->ready_path && status > 0 &&
                                 (status < HTTP_INTERNAL_ERROR || status == HTTP_NOT_IMPLEMENTED));
}

static int check_again_later(struct upstream *upstream, struct error *error) {
    struct upstream_turn *turn = &upstream->turn;
    usec_t now = now_usec(CLOCK_MONOTONIC), timeout_usec = turn->entry->start_timeout_usec;
    usec_t since_usec = turn->ready_usec ? upstream->last_used_usec : turn->granted_usec;

    /* An engine that writes something is taken to be making progress. */
    if (now >= saturating_add(MAX(since_usec, upstream->process.last_output_usec), timeout_usec))
        return error_set(error, ETIMEDOUT, "was silent for %s, and %s on ${PORT} is not ready",
                         FORMAT_DURATION(timeout_usec), checked_path(upstream));
    turn->check_usec = now + MIN((now - since_usec) / PAUSE_DIVISOR + 1, PAUSE_MAX_USEC);
    return 0;
}

int upstream_check(struct upstream *upstream, struct error *error) {
    struct upstream_turn *turn = &upstream->turn;

    if (!turn->check)
        return now_usec(CLOCK_MONOTONIC) < turn->check_usec ? 0 : start_check(upstream, error);

    int status = http_transfer_result(turn->check, error);
    if (status == -EINPROGRESS)
        return 0;

    int r = upstream_has_command(upstream) ? says_ready(upstream, status)
                                           : take_description(upstream, status, error);
    upstream_cancel_check(upstream);
    return r ?: check_again_later(upstream, error);
}
