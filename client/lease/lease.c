#include "client/lease/lease.h"

#include <poll.h>
#include <sys/socket.h>

#include "cli/verbs/verbs.h"
#include "client/lease/estimate.h"
#include "client/lease/internal.h"
#include "client/lease/request.h"
#include "common/socket.h"
#include "common/text.h"

/* A restart that is over sooner than this is not worth a line. */
#define ABSENCE_NOTICE_USEC USEC_PER_SEC
/* The broker ends a wait and an ending. This long after either is due, we see whether it still can.
 */
#define OVERDUE_USEC USEC_PER_SEC
#define RESPONSE_USEC (3 * USEC_PER_SEC)
/* How long a finished job's caller is kept waiting for a broker that is away. */
#define ENDING_PATIENCE_USEC (3 * USEC_PER_SEC)
/* On the wire, a wait of 0 asks for the broker's default. */
#define WAIT_MIN_USEC USEC_PER_MSEC

void client_lease_done(struct client_lease *lease) {
    progress_clear(&lease->progress);
    wire_done(&lease->wire);
    model_files_done(&lease->model);
    cJSON_Delete(TAKE_PTR(lease->grant));
    cJSON_Delete(TAKE_PTR(lease->request));
    free(TAKE_PTR(lease->socket_path));
}

int lease_prepare(struct client_lease *lease, const struct lease_options *options,
                  char *const *job) {
    uint64_t worker_host_bytes = 0;
    struct error error;

    int status = lease_options_check_device(options);
    if (status != 0)
        return status;

    lease->options = options;
    lease->socket_path = broker_socket_path(options->client.socket);
    if (!lease->socket_path) {
        (void)log_oom();
        return EXIT_FAILURE;
    }

    if (options->model) {
        if (model_files_open(options->model, &lease->model, &error) < 0) {
            log_error("%s", error.message);
            return EXIT_FAILURE;
        }
        status = estimate_host_need(options, &worker_host_bytes);
        if (status != 0)
            return status;
    }
    lease->request = request_new(options, job, worker_host_bytes);
    return 0;
}

static usec_t wait_deadline(const struct client_lease *lease) {
    if (json_get_bool(lease->request, "passive"))
        return USEC_INFINITY;
    return saturating_add(lease->submitted_usec, lease->options->wait_usec);
}

void client_lease_requeue(struct client_lease *lease) {
    request_replace(lease->request, "passive", cJSON_CreateTrue());
}

/* A failed write shows as the end of the stream, after any refusal that the broker left there. */
static void send_request(struct client_lease *lease, bool reattach, usec_t now) {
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

    lease->reattaching = reattach;
    if (wire_send_with_fds(&lease->wire, request, lease->model.fds, lease->model.n_fds) < 0)
        (void)shutdown(lease->wire.fd, SHUT_RDWR);
}

int client_lease_submit(struct client_lease *lease) {
    wire_done(&lease->wire);
    cJSON_Delete(lease->grant);
    *lease = (struct client_lease){
        .options = lease->options,
        .socket_path = lease->socket_path,
        .request = lease->request,
        .model = lease->model,
        .state = CLIENT_LEASE_WAITING,
        .submitted_usec = now_usec(CLOCK_MONOTONIC),
        .wire = WIRE_INIT(-EBADF),
    };

    lease->overdue_usec = saturating_add(wait_deadline(lease), OVERDUE_USEC);
    if (json_get_bool(lease->request, "passive")) {
        lease->lost_usec = lease->submitted_usec;
        lease->place_lost = true;
        return 0; /* client_lease_process() dials, as often as it takes */
    }

    lease->exit_status = broker_connect(lease->socket_path, &lease->wire);
    if (lease->exit_status != 0)
        lease->state = CLIENT_LEASE_OVER;
    else
        send_request(lease, false, lease->submitted_usec);
    return lease->exit_status;
}

bool client_lease_tell(struct client_lease *lease, enum message_op op, const char *key,
                       cJSON *item) {
    _cleanup_json_ cJSON *message = message_new(op);

    if (key)
        json_set(message, key, item);
    return lease->wire.fd >= 0 && !lease->reattaching && wire_send(&lease->wire, message) >= 0;
}

void client_lease_set_idle(struct client_lease *lease, bool idle) {
    if (lease->idle != idle)
        (void)client_lease_tell(lease, idle ? MESSAGE_IDLE : MESSAGE_BUSY, NULL, NULL);
    lease->idle = idle;
}

void client_lease_signal_members(struct client_lease *lease, int signal_number) {
    bool sent =
        client_lease_tell(lease, MESSAGE_SIGNAL, "signal", cJSON_CreateNumber(signal_number));
    lease->unsent_signal = sent ? 0 : signal_number;
}

void client_lease_tell_ending(struct client_lease *lease) {
    /* The broker sees for itself when a supervised job and the last of its kin are gone. */
    if (json_get_bool(lease->request, "supervised"))
        return;
    (void)client_lease_tell(lease, MESSAGE_FINISHED, NULL, NULL);
    (void)client_lease_tell(lease, MESSAGE_RELEASE, NULL, NULL);
}

void client_lease_conclude(struct client_lease *lease, int exit_status) {
    lease->state = CLIENT_LEASE_OVER;
    lease->exit_status = exit_status;
    lease->lingering = false;
    wire_done(&lease->wire);
}

void client_lease_begin_ending(struct client_lease *lease) {
    lease->state = CLIENT_LEASE_ENDING;
    lease->lingering = false;
    lease->overdue_usec = now_usec(CLOCK_MONOTONIC) + OVERDUE_USEC;
}

void client_lease_end(struct client_lease *lease) {
    if (lease->state == CLIENT_LEASE_WAITING) {
        client_lease_conclude(lease, EXIT_NO_LEASE);
    } else if ((lease->state == CLIENT_LEASE_HELD || lease->state == CLIENT_LEASE_PARKED) &&
               !lease->lingering) {
        client_lease_begin_ending(lease);
        client_lease_tell_ending(lease);
    }
}

static void on_connection_lost(struct client_lease *lease) {
    usec_t now = now_usec(CLOCK_MONOTONIC);

    progress_clear(&lease->progress);
    wire_done(&lease->wire);
    if (!lease->reattaching)
        lease->lost_usec = now;
    lease->redial_usec = now + BROKER_REDIAL_USEC;
    lease->parking = CLIENT_LEASE_PARKING_NONE;
}

static void bear_absence(struct client_lease *lease, usec_t now) {
    if (lease->state == CLIENT_LEASE_WAITING && now >= wait_deadline(lease)) {
        log_error("no lease: the broker went away, and was not back within --wait");
        client_lease_conclude(lease, EXIT_NO_LEASE);
    } else if (lease->state == CLIENT_LEASE_ENDING &&
               now >= lease->lost_usec + ENDING_PATIENCE_USEC) {
        log_warning("the broker is away; it will check %s's memory when it is back", lease->id);
        client_lease_conclude(lease, 0);
    } else if (!lease->absence_reported && now >= lease->lost_usec + ABSENCE_NOTICE_USEC) {
        lease_say(lease, "the broker is away; %s",
                  lease->state == CLIENT_LEASE_WAITING ? "still waiting"
                                                       : "the lease holds meanwhile");
        lease->absence_reported = true;
    }
}

static void redial(struct client_lease *lease, usec_t now) {
    lease->redial_usec = now + BROKER_REDIAL_USEC;

    int fd = socket_connect(lease->socket_path);
    if (fd < 0) {
        bear_absence(lease, now);
        return;
    }

    /* Even before it answered, the old broker may have saved a lease that names our process. */
    bool known = *lease->id || json_get(lease->request, "pid");
    lease->wire = WIRE_INIT(fd);
    send_request(lease, known && !lease->place_lost, now);
    lease->place_lost = false;
}

/* A live broker has its reasons: a worker is loading, or memory is slow to return. */
static void check_overdue(struct client_lease *lease) {
    bool ending = lease->state == CLIENT_LEASE_ENDING;

    if (broker_is_responsive(lease->socket_path, RESPONSE_USEC)) {
        if (ending && !lease->slow_release_reported) {
            lease->slow_release_reported = true;
            lease_say(lease, "waiting for %s's memory to come back", lease->id);
        }
        lease->overdue_usec = now_usec(CLOCK_MONOTONIC) + OVERDUE_USEC;
        return;
    }

    progress_clear(&lease->progress);
    if (ending)
        log_warning("the broker does not answer; checking %s's memory is left to it", lease->id);
    else
        log_error("no lease: --wait is over, and the broker does not answer");
    client_lease_conclude(lease, ending ? 0 : EXIT_NO_LEASE);
}

static bool is_open(const struct client_lease *lease) {
    return lease->state != CLIENT_LEASE_UNSUBMITTED && lease->state != CLIENT_LEASE_OVER;
}

void client_lease_process(struct client_lease *lease) {
    while (lease->wire.fd >= 0) {
        _cleanup_json_ cJSON *message = NULL;

        int r = wire_read(&lease->wire, &message);
        if (r == 0)
            break;
        if (r < 0)
            on_connection_lost(lease);
        else
            client_lease_dispatch(lease, &message);
    }

    usec_t now = now_usec(CLOCK_MONOTONIC);
    if (is_open(lease) && lease->wire.fd < 0 && now >= lease->redial_usec)
        redial(lease, now);
    else if (lease->wire.fd >= 0 && now >= client_lease_deadline(lease))
        check_overdue(lease);
}

int client_lease_fd(const struct client_lease *lease) {
    return lease->wire.fd;
}

usec_t client_lease_deadline(const struct client_lease *lease) {
    if (is_open(lease) && lease->wire.fd < 0)
        return lease->redial_usec;
    bool expecting = lease->state == CLIENT_LEASE_WAITING || lease->state == CLIENT_LEASE_ENDING;
    return expecting ? lease->overdue_usec : USEC_INFINITY;
}

bool lease_wait(struct client_lease *lease, int other_fd, usec_t deadline_usec) {
    struct pollfd fds[] = {{other_fd, POLLIN, 0}, {client_lease_fd(lease), POLLIN, 0}};

    (void)poll(fds, ELEMENTSOF(fds),
               poll_timeout_msec(MIN(deadline_usec, client_lease_deadline(lease))));
    client_lease_process(lease);
    return fds[0].revents;
}

int lease_acquire(struct client_lease *lease) {
    (void)client_lease_submit(lease);
    while (lease->state == CLIENT_LEASE_WAITING)
        (void)lease_wait(lease, -EBADF, USEC_INFINITY);
    return lease->exit_status;
}

void lease_finish(struct client_lease *lease) {
    client_lease_end(lease);
    while (lease->state == CLIENT_LEASE_ENDING)
        (void)lease_wait(lease, -EBADF, USEC_INFINITY);
}

const char *client_lease_worker_url(const struct client_lease *lease) {
    return json_get_string(json_get(lease->grant, "worker"), "url", NULL);
}

const char *client_lease_worker_key(const struct client_lease *lease) {
    return json_get_string(json_get(lease->grant, "worker"), "key", NULL);
}
