#include "client/lease/lease.h"

#include <sys/epoll.h>

#include "client/broker/exit-status.h"
#include "client/lease/replies.h"
#include "client/lease/request.h"

/* A restart of the broker that is over sooner than this is not reported. */
#define ABSENCE_NOTICE_USEC USEC_PER_SEC
/* How long the broker has to show that it still answers, once a wait or an ending is overdue. */
#define RESPONSE_USEC (3 * USEC_PER_SEC)
/* How long a lease that is ending waits for a broker that is away. */
#define ENDING_PATIENCE_USEC (3 * USEC_PER_SEC)
/* Waiters dial a restarted broker in the order of the queue, this far apart. */
#define REDIAL_SPACING_USEC 200
/* On the wire, a wait of 0 asks for the broker's default. */
#define WAIT_MIN_USEC USEC_PER_MSEC

int client_lease_open(struct client_lease *lease, lease_event_handler *on_event, void *userdata) {
    lease->on_event = on_event;
    lease->userdata = userdata;
    lease->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    return lease->epoll_fd < 0 ? negative_errno() : 0;
}

/* Ends the last submission, and forgets all that came of it. */
static void forget_attempt(struct client_lease *lease) {
    lease_state_set_over(lease, CLIENT_LEASE_FAILURE_NONE);
    cJSON_Delete(TAKE_PTR(lease->grant));
    lease->refusal = lease->exit_status = -1;
    lease->drain = DRAIN_NONE;
    lease->drain_enforced = lease->killed = false;
    lease->parking = CLIENT_LEASE_PARKING_NONE;
    lease->idle = lease->loading = lease->worker_failed = false;
    lease->id[0] = lease->reason.message[0] = '\0';
    lease->attempt = (struct lease_attempt){0};
}

static void forget_request(struct client_lease *lease) {
    forget_attempt(lease);
    model_files_done(&lease->model);
    cJSON_Delete(TAKE_PTR(lease->request));
    lease->prepared = lease->submit_when_prepared = false;
}

void client_lease_done(struct client_lease *lease) {
    forget_request(lease);
    free(TAKE_PTR(lease->socket_path));
    lease->epoll_fd = safe_close(lease->epoll_fd);
}

/* `reason` has been filled. */
static void fail(struct client_lease *lease, enum client_lease_failure failure) {
    lease_state_set_over(lease, failure);
    lease_state_emit(lease, LEASE_EVENT_FAILED, NULL);
}

static usec_t wait_deadline(const struct client_lease *lease) {
    if (json_get_bool(lease->request, "passive"))
        return USEC_INFINITY;
    return saturating_add(lease->submitted_usec, lease->options->wait_usec);
}

static int send_request(struct client_lease *lease, bool reattach, usec_t now,
                        struct error *error) {
    usec_t wait_usec = wait_deadline(lease);
    cJSON *request = lease->request;

    if (wait_usec != USEC_INFINITY)
        wait_usec = MAX(saturating_sub(wait_usec, now), WAIT_MIN_USEC);
    request_replace(request, "wait", NULL);
    json_set_seconds(request, "wait", wait_usec);
    request_replace(
        request, "op",
        cJSON_CreateString(message_op_to_string(reattach ? MESSAGE_REATTACH : MESSAGE_ACQUIRE)));
    request_replace(request, "lease",
                    reattach && *lease->id ? cJSON_CreateString(lease->id) : NULL);

    struct model_files files = lease->model;
    if (lease->options->cache_file_bytes > 0 && files.n_fds < WIRE_FDS_MAX)
        files.fds[files.n_fds++] = lease->options->cache_fd;

    int r = broker_connection_open(&lease->connection, lease->socket_path, lease->epoll_fd, request,
                                   files.fds, files.n_fds, error);
    if (r < 0)
        return r;
    lease->attempt.reattaching = reattach;
    lease->attempt.place_lost = false;
    return 0;
}

void client_lease_submit(struct client_lease *lease) {
    usec_t now = now_usec(CLOCK_MONOTONIC);

    lease->submit_when_prepared = !lease->prepared;
    if (!lease->prepared)
        return;

    forget_attempt(lease);
    lease->state = CLIENT_LEASE_WAITING;
    lease->submitted_usec = now;
    lease_state_expect_by(lease, wait_deadline(lease));

    if (json_get_bool(lease->request, "passive")) {
        /* client_lease_process() dials, as often as it takes. */
        lease->attempt.lost_usec = now;
        lease->attempt.place_lost = true;
    } else if (send_request(lease, false, now, &lease->reason) < 0) {
        fail(lease, CLIENT_LEASE_FAILURE_NO_BROKER);
    }
}

static void finish_preparing(struct client_lease *lease) {
    host_estimate_done(&lease->estimate);
    lease->state = CLIENT_LEASE_UNSUBMITTED;
    lease->prepared = true;
    lease_state_emit(lease, LEASE_EVENT_PREPARED, NULL);
    if (lease->submit_when_prepared)
        client_lease_submit(lease);
}

static void take_estimate(struct client_lease *lease, enum estimate_result result) {
    switch (result) {
    case ESTIMATE_PENDING:
        lease->state = CLIENT_LEASE_PREPARING;
        break;
    case ESTIMATE_DONE:
        request_set_estimate(lease->request, &lease->estimate);
        finish_preparing(lease);
        break;
    case ESTIMATE_NO_WORKER:
        lease_state_emit(lease, LEASE_EVENT_NOT_ESTIMATED, NULL);
        finish_preparing(lease);
        break;
    case ESTIMATE_NO_BROKER:
        /* A request that queues again waits for the broker, and keeps its last estimate. */
        if (json_get_bool(lease->request, "passive") && json_get(lease->request, "estimates"))
            finish_preparing(lease);
        else
            fail(lease, CLIENT_LEASE_FAILURE_NO_BROKER);
        break;
    case ESTIMATE_FAILED:
        fail(lease, CLIENT_LEASE_FAILURE_INPUT);
        break;
    }
}

static void open_model(struct client_lease *lease) {
    if (model_files_open(lease->options->model, &lease->model, &lease->reason) < 0)
        fail(lease, CLIENT_LEASE_FAILURE_INPUT);
    else
        take_estimate(lease,
                      host_estimate_start(&lease->estimate, lease->options, lease->socket_path,
                                          lease->epoll_fd, &lease->reason));
}

void client_lease_reopen_model(struct client_lease *lease) {
    if (!lease->options->model)
        return;

    forget_attempt(lease);
    model_files_done(&lease->model);
    lease->prepared = lease->submit_when_prepared = false;
    open_model(lease);
}

void client_lease_prepare(struct client_lease *lease, const struct lease_options *options,
                          char *const *job) {
    forget_request(lease);
    lease->options = options;
    lease->socket_path = lease->socket_path ?: broker_socket_path(options->client.socket);
    lease->request = request_new(options, job);

    if (!lease->socket_path || !lease->request) {
        (void)error_oom(&lease->reason);
        fail(lease, CLIENT_LEASE_FAILURE_INPUT);
    } else if (lease_options_check_device(options, &lease->reason) < 0) {
        fail(lease, CLIENT_LEASE_FAILURE_USAGE);
    } else if (!options->model) {
        finish_preparing(lease);
    } else {
        open_model(lease);
    }
}

void client_lease_requeue(struct client_lease *lease) {
    request_replace(lease->request, "passive", cJSON_CreateTrue());
    request_replace(lease->request, "has_work", cJSON_CreateBool(!lease->idle));
}

void client_lease_end(struct client_lease *lease) {
    if (lease->state == CLIENT_LEASE_PREPARING || lease->state == CLIENT_LEASE_WAITING) {
        lease_state_set_over(lease, CLIENT_LEASE_FAILURE_NO_LEASE);
    } else if ((lease->state == CLIENT_LEASE_HELD || lease->state == CLIENT_LEASE_PARKED) &&
               !lease->lingering) {
        lease_state_set_ending(lease);
        lease_state_send_ending(lease);
    } else if (lease->exit_status >= 0 && json_get_bool(lease->request, "supervised")) {
        lease_state_send_ending(lease);
    }
}

bool client_lease_tell(struct client_lease *lease, enum message_op op, const char *key,
                       cJSON *item) {
    return lease_state_send(lease, op, key, item);
}

void client_lease_set_idle(struct client_lease *lease, bool idle) {
    if (lease->idle != idle)
        (void)lease_state_send(lease, idle ? MESSAGE_IDLE : MESSAGE_BUSY, NULL, NULL);
    lease->idle = idle;
}

void client_lease_signal_members(struct client_lease *lease, int signal_number) {
    lease_state_send_signal(lease, signal_number);
}

void client_lease_ask_to_park(struct client_lease *lease) {
    bool sent = lease_state_send(lease, MESSAGE_PARK, NULL, NULL);
    lease->parking = sent ? CLIENT_LEASE_PARKING_ASKED : CLIENT_LEASE_PARKING_NONE;
}

/* Holders come back first, since a lease is at stake, and then the head of the queue. */
static usec_t redial_interval_usec(const struct client_lease *lease) {
    uint64_t position = lease->state == CLIENT_LEASE_WAITING ? lease->attempt.position : 0;

    return MIN(BROKER_REDIAL_USEC + position * REDIAL_SPACING_USEC, BROKER_REDIAL_MAX_USEC);
}

static void on_connection_lost(struct client_lease *lease) {
    usec_t now = now_usec(CLOCK_MONOTONIC);

    lease_state_end_progress(lease);
    broker_connection_close(&lease->connection);
    if (!lease->attempt.reattaching)
        lease->attempt.lost_usec = now;
    lease->attempt.redial_usec = now + redial_interval_usec(lease);
    lease->attempt.offered = false; /* the next broker repeats the grant if it is still good */
    lease->parking = CLIENT_LEASE_PARKING_NONE;
}

/* A request that is given up has failed. An ending has not: the broker completes it later. */
static void give_up(struct client_lease *lease, enum lease_event_type why) {
    bool waiting = lease->state == CLIENT_LEASE_WAITING;

    lease_state_set_over(lease,
                         waiting ? CLIENT_LEASE_FAILURE_NO_LEASE : CLIENT_LEASE_FAILURE_NONE);
    lease_state_emit(lease, why, NULL);
}

static void redial(struct client_lease *lease, usec_t now) {
    struct lease_attempt *attempt = &lease->attempt;

    /* Even before it answered, the old broker may have saved a lease that names the process. */
    bool known = *lease->id || json_get(lease->request, "pid");
    attempt->redial_usec = now + redial_interval_usec(lease);
    if (send_request(lease, known && !attempt->place_lost, now, NULL) >= 0)
        return;

    if ((lease->state == CLIENT_LEASE_WAITING && now >= wait_deadline(lease)) ||
        (lease->state == CLIENT_LEASE_ENDING && now >= attempt->lost_usec + ENDING_PATIENCE_USEC)) {
        give_up(lease, LEASE_EVENT_GAVE_UP_ABSENT);
    } else if (!attempt->absence_reported && now >= attempt->lost_usec + ABSENCE_NOTICE_USEC) {
        attempt->absence_reported = true;
        lease_state_emit(lease, LEASE_EVENT_BROKER_AWAY, NULL);
    }
}

/* Asks the cheapest question there is: for events that do not exist yet. The answer is a hang-up.
 */
static int start_liveness_check(struct client_lease *lease) {
    _cleanup_json_ cJSON *request = message_new(MESSAGE_EVENTS);

    json_set_u64(request, "since", UINT64_C(1) << 52);
    return broker_query_start(&lease->liveness, lease->socket_path, request, RESPONSE_USEC,
                              lease->epoll_fd, NULL);
}

/* The broker should have ended the wait or the ending by now. If it still answers, it has a reason:
 * a worker is loading, or memory is slow to come back. If not, it is stopped or hung. */
static void check_overdue(struct client_lease *lease, usec_t now) {
    _cleanup_json_ cJSON *reply = NULL;

    int r = broker_query_is_running(&lease->liveness)
                ? broker_query_process(&lease->liveness, &reply, NULL)
                : start_liveness_check(lease);
    if (r == 0)
        return;
    if (r == -ETIMEDOUT) {
        give_up(lease, LEASE_EVENT_GAVE_UP_SILENT);
        return;
    }

    lease_state_expect_by(lease, now);
    if (lease->state == CLIENT_LEASE_ENDING && !lease->attempt.slow_release_reported) {
        lease->attempt.slow_release_reported = true;
        lease_state_emit(lease, LEASE_EVENT_RELEASE_SLOW, NULL);
    }
}

static bool needs_redial(const struct client_lease *lease) {
    return lease->state != CLIENT_LEASE_UNSUBMITTED && lease->state != CLIENT_LEASE_OVER &&
           !broker_connection_is_open(&lease->connection);
}

static usec_t overdue_deadline(const struct client_lease *lease) {
    bool expecting = lease->state == CLIENT_LEASE_WAITING || lease->state == CLIENT_LEASE_ENDING;
    return expecting && !needs_redial(lease) ? lease->attempt.overdue_usec : USEC_INFINITY;
}

void client_lease_process(struct client_lease *lease) {
    if (lease->state == CLIENT_LEASE_PREPARING) {
        take_estimate(lease, host_estimate_process(&lease->estimate, &lease->reason));
        return;
    }

    while (broker_connection_is_open(&lease->connection)) {
        _cleanup_json_ cJSON *message = NULL;

        int r = broker_connection_read(&lease->connection, &message);
        if (r == 0)
            break;
        if (r < 0)
            on_connection_lost(lease);
        else
            replies_dispatch(lease, &message);
    }
    replies_settle(lease);

    usec_t now = now_usec(CLOCK_MONOTONIC);
    if (now >= overdue_deadline(lease))
        check_overdue(lease, now);
    else
        broker_query_done(&lease->liveness);
    if (needs_redial(lease) && now >= lease->attempt.redial_usec)
        redial(lease, now);
}

int client_lease_fd(const struct client_lease *lease) {
    return lease->epoll_fd;
}

usec_t client_lease_deadline(const struct client_lease *lease) {
    if (lease->state == CLIENT_LEASE_PREPARING)
        return host_estimate_deadline(&lease->estimate);
    if (needs_redial(lease))
        return lease->attempt.redial_usec;

    usec_t check_usec = broker_query_is_running(&lease->liveness)
                            ? broker_query_deadline(&lease->liveness)
                            : overdue_deadline(lease);
    return MIN(check_usec, lease->connection.retry_usec);
}

const char *client_lease_worker_url(const struct client_lease *lease) {
    return json_get_string(json_get(lease->grant, "worker"), "url", NULL);
}

const char *client_lease_worker_key(const struct client_lease *lease) {
    return json_get_string(json_get(lease->grant, "worker"), "key", NULL);
}

int client_lease_exit_status(const struct client_lease *lease) {
    static const int statuses[] = {
        [CLIENT_LEASE_FAILURE_NONE] = EXIT_SUCCESS,
        [CLIENT_LEASE_FAILURE_USAGE] = EXIT_USAGE,
        [CLIENT_LEASE_FAILURE_INPUT] = EXIT_FAILURE,
        [CLIENT_LEASE_FAILURE_NO_BROKER] = EXIT_NO_BROKER,
        [CLIENT_LEASE_FAILURE_NO_LEASE] = EXIT_NO_LEASE,
    };

    return statuses[lease->failure];
}
