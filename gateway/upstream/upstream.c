#include "gateway/upstream/upstream.h"

#include "common/api/models.h"
#include "common/text.h"
#include "gateway/upstream/report.h"

int upstream_open(struct upstream *upstream, const struct lease_options *options,
                  usec_t idle_usec) {
    upstream->options = *options;
    upstream->options.name = options->name ?: "serve";
    upstream->options.pinned = false;
    upstream->idle_usec = idle_usec;
    upstream->model_id = api_model_id(options->model);
    if (!upstream->model_id)
        return -ENOMEM;

    int r = client_lease_open(&upstream->lease, report_lease_event, NULL);
    if (r < 0)
        return r;
    client_lease_prepare(&upstream->lease, &upstream->options, NULL);
    return 0;
}

void upstream_done(struct upstream *upstream) {
    client_lease_done(&upstream->lease);
    free(upstream->model_id);
}

void upstream_ask(struct upstream *upstream, usec_t wait_usec) {
    upstream->ready = upstream->served = false;
    upstream->options.wait_usec = wait_usec;
    client_lease_submit(&upstream->lease);
}

/* A load that has begun goes on. Otherwise a client that times out during the load and tries again
 * would restart it each time, and never be served. */
bool upstream_withdraw(struct upstream *upstream) {
    if (upstream->lease.loading)
        return false;

    report_info(&upstream->lease, "no request is waiting any more: leaving the queue");
    client_lease_end(&upstream->lease);
    return true;
}

void upstream_give_up(struct upstream *upstream) {
    client_lease_end(&upstream->lease);
    upstream->last_used_usec = now_usec(CLOCK_MONOTONIC);
}

int upstream_url(const struct upstream *upstream, const char *path, char **ret,
                 struct error *error) {
    const char *base = client_lease_worker_url(&upstream->lease);
    const char *version = base ? strstr(base, "/v1") : NULL;

    if (!version)
        return error_set(error, EPROTO, "the broker started no worker for %s", upstream->lease.id);
    *ret = text_format("%.*s%s", (int)(version - base), base, path);
    return *ret ? 0 : error_oom(error);
}

void upstream_set_ready(struct upstream *upstream) {
    report_info(&upstream->lease, "serving %s under %s", upstream->model_id, upstream->lease.id);
    upstream->ready = true;
    upstream->last_used_usec = now_usec(CLOCK_MONOTONIC);
}

/* Each lease answers at least one request, even if it is drained at once. Otherwise a stream of
 * jobs could keep every request waiting. */
bool upstream_takes_request(const struct upstream *upstream) {
    return !upstream->lease.worker_failed &&
           (upstream->lease.drain == DRAIN_NONE || !upstream->served);
}

void upstream_begin_request(struct upstream *upstream) {
    client_lease_set_idle(&upstream->lease, false);
    upstream->served = true;
}

void upstream_end_request(struct upstream *upstream) {
    upstream->last_used_usec = now_usec(CLOCK_MONOTONIC);
}

/* Returns whether the lease should end, and if so says why. */
static bool should_give_up(const struct upstream *upstream, usec_t idle_end_usec) {
    const struct client_lease *lease = &upstream->lease;

    if (lease->worker_failed)
        return true;
    if (lease->drain != DRAIN_NONE) {
        report_info(lease, "yielding: %s", lease->reason.message);
        return true;
    }
    if (now_usec(CLOCK_MONOTONIC) < idle_end_usec)
        return false;
    report_info(lease, "idle for %s: giving the card back", FORMAT_DURATION(upstream->idle_usec));
    return true;
}

usec_t upstream_rest(struct upstream *upstream) {
    usec_t idle_end_usec = saturating_add(upstream->last_used_usec, upstream->idle_usec);

    if (should_give_up(upstream, idle_end_usec)) {
        upstream_give_up(upstream);
        return 0;
    }
    client_lease_set_idle(&upstream->lease, true);
    return idle_end_usec;
}

bool upstream_is_stopped(const struct upstream *upstream) {
    const struct client_lease *lease = &upstream->lease;

    if (lease->drain != DRAIN_STOP)
        return false;
    report_info(lease, "stopping: %s", lease->reason.message);
    return true;
}
