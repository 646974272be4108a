#include "cli/lease/lease.h"

#include <poll.h>
#include <sys/socket.h>

#include "cli/lease/estimate.h"
#include "cli/lease/report.h"
#include "cli/lease/request.h"
#include "cli/verb.h"
#include "common/socket.h"
#include "common/text.h"

/* A restart that is over sooner than this is not worth a line. */
#define ABSENCE_NOTICE_USEC USEC_PER_SEC
#define SLOW_RELEASE_USEC (2 * USEC_PER_SEC)
/* How long a finished job's caller is kept waiting for a broker that is away. */
#define ENDING_PATIENCE_USEC (3 * USEC_PER_SEC)
/* On the wire, a wait of 0 asks for the broker's default. */
#define WAIT_MIN_USEC USEC_PER_MSEC

void lease_done(struct lease *lease) {
    progress_clear(&lease->progress);
    wire_done(&lease->wire);
    model_files_done(&lease->model);
    cJSON_Delete(TAKE_PTR(lease->grant));
    cJSON_Delete(TAKE_PTR(lease->request));
    free(TAKE_PTR(lease->socket_path));
}

int lease_prepare(struct lease *lease, const struct lease_options *options, char *const *job) {
    uint64_t worker_host_bytes = 0;
    struct error error;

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
        int status = estimate_host_need(options, &worker_host_bytes);
        if (status != 0)
            return status;
    }
    lease->request = request_new(options, job, worker_host_bytes);
    return 0;
}

static usec_t wait_deadline(const struct lease *lease) {
    if (json_get_bool(lease->request, "passive"))
        return USEC_INFINITY;
    return saturating_add(lease->submitted_usec, lease->options->wait_usec);
}

void lease_requeue(struct lease *lease) {
    request_replace(lease->request, "passive", cJSON_CreateTrue());
}

/* A failed write shows as the end of the stream, after any refusal that the broker left there. */
static void send_request(struct lease *lease, bool reattach) {
    usec_t wait_usec = wait_deadline(lease);
    cJSON *request = lease->request;

    if (wait_usec != USEC_INFINITY)
        wait_usec = MAX(saturating_sub(wait_usec, now_usec(CLOCK_MONOTONIC)), WAIT_MIN_USEC);
    request_replace(request, "wait", NULL);
    json_set_seconds(request, "wait", wait_usec);
    request_replace(request, "op", cJSON_CreateString(reattach ? "reattach" : "acquire"));
    request_replace(request, "lease",
                    reattach && *lease->id ? cJSON_CreateString(lease->id) : NULL);

    lease->reattaching = reattach;
    if (wire_send_with_fds(&lease->wire, request, lease->model.fds, lease->model.n_fds) < 0)
        (void)shutdown(lease->wire.fd, SHUT_RDWR);
}

int lease_submit(struct lease *lease) {
    wire_done(&lease->wire);
    cJSON_Delete(lease->grant);
    *lease = (struct lease){
        .options = lease->options,
        .socket_path = lease->socket_path,
        .request = lease->request,
        .model = lease->model,
        .state = LEASE_WAITING,
        .submitted_usec = now_usec(CLOCK_MONOTONIC),
        .slow_release_usec = USEC_INFINITY,
        .wire = WIRE_INIT(-EBADF),
    };

    if (json_get_bool(lease->request, "passive")) {
        lease->lost_usec = lease->submitted_usec;
        lease->place_lost = true;
        return 0; /* lease_process() dials, as often as it takes */
    }

    lease->exit_status = broker_connect(lease->socket_path, &lease->wire);
    if (lease->exit_status != 0)
        lease->state = LEASE_OVER;
    else
        send_request(lease, false);
    return lease->exit_status;
}

bool lease_tell(struct lease *lease, const char *op, const char *key, cJSON *item) {
    _cleanup_json_ cJSON *message = json_message(op);

    if (key)
        json_set(message, key, item);
    return lease->wire.fd >= 0 && !lease->reattaching && wire_send(&lease->wire, message) >= 0;
}

void lease_set_idle(struct lease *lease, bool idle) {
    if (lease->idle != idle)
        (void)lease_tell(lease, idle ? "idle" : "busy", NULL, NULL);
    lease->idle = idle;
}

void lease_signal_members(struct lease *lease, int signal_number) {
    bool sent = lease_tell(lease, "signal", "signal", cJSON_CreateNumber(signal_number));
    lease->unsent_signal = sent ? 0 : signal_number;
}

static void tell_ending(struct lease *lease) {
    /* The broker sees for itself when a supervised job and the last of its kin are gone. */
    if (json_get_bool(lease->request, "supervised"))
        return;
    (void)lease_tell(lease, "finished", NULL, NULL);
    (void)lease_tell(lease, "release", NULL, NULL);
}

static void conclude(struct lease *lease, int exit_status) {
    lease->state = LEASE_OVER;
    lease->exit_status = exit_status;
    lease->lingering = false;
    wire_done(&lease->wire);
}

static void begin_ending(struct lease *lease) {
    lease->state = LEASE_ENDING;
    lease->lingering = false;
    lease->slow_release_usec = now_usec(CLOCK_MONOTONIC) + SLOW_RELEASE_USEC;
}

void lease_end(struct lease *lease) {
    if (lease->state == LEASE_WAITING) {
        conclude(lease, EXIT_NO_LEASE);
    } else if ((lease->state == LEASE_HELD || lease->state == LEASE_PARKED) && !lease->lingering) {
        begin_ending(lease);
        tell_ending(lease);
    }
}

static void take_reason(struct lease *lease, const cJSON *message) {
    TEXT_COPY(lease->reason.message, json_get_string(message, "reason", "no reason given"));
}

/* The reason holds figures that move, so only a new obstacle gets a new line. */
static void on_waiting(struct lease *lease, cJSON **message) {
    char obstacle[sizeof(lease->obstacle)];

    if (lease->state != LEASE_WAITING && lease->state != LEASE_PARKED)
        return;
    take_reason(lease, *message);
    (void)snprintf(obstacle, sizeof(obstacle), "%s %s", json_get_string(*message, "code", ""),
                   json_get_string(*message, "behind", ""));
    if (!streq(obstacle, lease->obstacle))
        lease_say(lease, "waiting: %s", lease->reason.message);
    TEXT_COPY(lease->obstacle, obstacle);
}

static void on_granted_again(struct lease *lease) {
    if (lease->state == LEASE_ENDING)
        tell_ending(lease);
    (void)lease_tell(lease, lease->idle ? "idle" : "busy", NULL, NULL);
}

static void on_granted(struct lease *lease, cJSON **message) {
    if (lease->state != LEASE_WAITING && lease->state != LEASE_PARKED) {
        on_granted_again(lease);
        return;
    }

    cJSON_Delete(lease->grant);
    lease->grant = TAKE_PTR(*message);
    grant_complete_environment(lease->grant, lease->socket_path);
    lease->state = LEASE_HELD;
    lease->idle = false;

    if (*lease->obstacle)
        lease_say(lease, "%s has %s", lease->id, json_get_string(lease->grant, "card", "a card"));
    lease->obstacle[0] = '\0';
    if (json_get(lease->grant, "reason"))
        log_warning("%s", json_get_string(lease->grant, "reason", ""));
}

static void on_reattach_refused(struct lease *lease, const char *code) {
    if (streq(code, "limit")) {
        lease->reattaching = true; /* the broker hangs up, and we dial again */
    } else if (lease->state == LEASE_WAITING) {
        wire_done(&lease->wire);
        lease->id[0] = '\0';
        lease->redial_usec = 0;
        lease->place_lost = true;
    } else {
        if (lease->state == LEASE_ENDING || lease->lingering)
            lease_say(lease, "%s ended while the broker was away", lease->id);
        else
            log_warning("the restarted broker does not know %s (%s); the job goes on unprotected",
                        lease->id, lease->reason.message);
        conclude(lease, 0);
    }
}

static void on_refused(struct lease *lease, cJSON **message) {
    const char *code = json_get_string(*message, "code", "");

    take_reason(lease, *message);
    if (lease->parking == LEASE_PARKING_ASKED) {
        lease_say(lease, "not parking: %s", lease->reason.message);
        lease->parking = LEASE_PARKING_NONE;
    } else if (lease->state == LEASE_WAITING) {
        bool bad_model = streq(code, "model");
        log_error("%s%s", bad_model ? "" : "no lease: ", lease->reason.message);
        conclude(lease, bad_model ? EXIT_FAILURE : EXIT_NO_LEASE);
    } else {
        log_warning("%s", lease->reason.message);
    }
}

static void on_progress(struct lease *lease, cJSON **message) {
    if (!lease->options->quiet)
        progress_show(&lease->progress, basename(lease->options->model ?: "model"),
                      json_get_u64(*message, "done", 0), json_get_u64(*message, "total", 0));
}

static void on_notice(_unused_ struct lease *lease, cJSON **message) {
    log_warning("%s", json_get_string(*message, "text", ""));
}

static void on_worker_failed(struct lease *lease, cJSON **message) {
    take_reason(lease, *message);
    lease->worker_failed = true;
    log_error("the worker failed: %s", lease->reason.message);
}

static void on_drain(struct lease *lease, cJSON **message) {
    const char *code = json_get_string(*message, "code", "yield");
    enum lease_drain drain = LEASE_DRAIN_STOP;

    if (streq(code, "yield"))
        drain = LEASE_DRAIN_YIELD;
    else if (streq(code, "evict"))
        drain = LEASE_DRAIN_EVICT;
    if (drain <= lease->drain)
        return;

    lease->drain = drain;
    take_reason(lease, *message);
    if (drain == LEASE_DRAIN_STOP)
        log_warning("stopping %s: %s", lease->id, lease->reason.message);
    else
        lease_say(lease, "draining %s: %s", lease->id, lease->reason.message);
}

static void on_park_ok(struct lease *lease, _unused_ cJSON **message) {
    lease->parking = LEASE_PARKING_ALLOWED;
}

static void on_parked(struct lease *lease, _unused_ cJSON **message) {
    if (lease->state == LEASE_ENDING)
        return;
    if (lease->state != LEASE_PARKED)
        lease_say(lease, "%s is parked", lease->id);
    lease->state = LEASE_PARKED;
    lease->parking = LEASE_PARKING_NONE;
    if (lease->drain == LEASE_DRAIN_YIELD)
        lease->drain = LEASE_DRAIN_NONE;
    (void)lease_tell(lease, "resume", "passive", cJSON_CreateTrue());
}

static void on_lingering(struct lease *lease, _unused_ cJSON **message) {
    if (lease->state == LEASE_ENDING)
        lease->state = LEASE_HELD;
    lease->lingering = true;
}

static void on_releasing(struct lease *lease, _unused_ cJSON **message) {
    begin_ending(lease);
}

static void on_ended(struct lease *lease, cJSON **message) {
    _cleanup_buffer_ struct buffer report = {0};

    report_ending(&report, *message);
    if (lease->options->client.json)
        (void)json_print(stderr, *message);
    else if (message_is(*message, "stuck"))
        log_warning("%s", buffer_string(&report));
    else
        lease_say(lease, "%s", buffer_string(&report));
    conclude(lease, lease->grant ? 0 : EXIT_NO_LEASE);
}

/* A handler may take the message. */
static const struct {
    const char *op;
    void (*handle)(struct lease *lease, cJSON **message);
} handlers[] = {
    {"waiting", on_waiting},     {"granted", on_granted},     {"refused", on_refused},
    {"progress", on_progress},   {"notice", on_notice},       {"worker_failed", on_worker_failed},
    {"drain", on_drain},         {"park_ok", on_park_ok},     {"parked", on_parked},
    {"lingering", on_lingering}, {"releasing", on_releasing}, {"freed", on_ended},
    {"stuck", on_ended},
};

static void dispatch(struct lease *lease, cJSON **message) {
    if (!message_is(*message, "progress"))
        progress_clear(&lease->progress);
    if (json_get(*message, "lease"))
        TEXT_COPY(lease->id, json_get_string(*message, "lease", ""));

    if (TAKE_VALUE(lease->reattaching, false)) {
        if (message_is(*message, "refused")) {
            take_reason(lease, *message);
            on_reattach_refused(lease, json_get_string(*message, "code", ""));
            return;
        }
        if (TAKE_VALUE(lease->absence_reported, false))
            lease_say(lease, "the broker is back");
        if (lease->unsent_signal)
            lease_signal_members(lease, lease->unsent_signal);
    }

    for (size_t i = 0; i < ELEMENTSOF(handlers); i++)
        if (message_is(*message, handlers[i].op)) {
            handlers[i].handle(lease, message);
            return;
        }
}

static void on_connection_lost(struct lease *lease) {
    usec_t now = now_usec(CLOCK_MONOTONIC);

    progress_clear(&lease->progress);
    wire_done(&lease->wire);
    if (!lease->reattaching)
        lease->lost_usec = now;
    lease->redial_usec = now + BROKER_REDIAL_USEC;
    lease->parking = LEASE_PARKING_NONE;
}

static void bear_absence(struct lease *lease, usec_t now) {
    if (lease->state == LEASE_WAITING && now >= wait_deadline(lease)) {
        log_error("no lease: the broker went away, and was not back within --wait");
        conclude(lease, EXIT_NO_LEASE);
    } else if (lease->state == LEASE_ENDING && now >= lease->lost_usec + ENDING_PATIENCE_USEC) {
        log_warning("the broker is away; it will check %s's memory when it is back", lease->id);
        conclude(lease, 0);
    } else if (!lease->absence_reported && now >= lease->lost_usec + ABSENCE_NOTICE_USEC) {
        lease_say(lease, "the broker is away; %s",
                  lease->state == LEASE_WAITING ? "still waiting" : "the lease holds meanwhile");
        lease->absence_reported = true;
    }
}

static void redial(struct lease *lease, usec_t now) {
    lease->redial_usec = now + BROKER_REDIAL_USEC;

    int fd = socket_connect(lease->socket_path);
    if (fd < 0) {
        bear_absence(lease, now);
        return;
    }

    /* Even before it answered, the old broker may have saved a lease that names our process. */
    bool known = *lease->id || json_get(lease->request, "pid");
    lease->wire = WIRE_INIT(fd);
    send_request(lease, known && !lease->place_lost);
    lease->place_lost = false;
}

static bool is_open(const struct lease *lease) {
    return lease->state != LEASE_UNSUBMITTED && lease->state != LEASE_OVER;
}

void lease_process(struct lease *lease) {
    while (lease->wire.fd >= 0) {
        _cleanup_json_ cJSON *message = NULL;

        int r = wire_read(&lease->wire, &message);
        if (r == 0)
            break;
        if (r < 0)
            on_connection_lost(lease);
        else
            dispatch(lease, &message);
    }

    usec_t now = now_usec(CLOCK_MONOTONIC);
    if (is_open(lease) && lease->wire.fd < 0 && now >= lease->redial_usec)
        redial(lease, now);
    if (lease->state == LEASE_ENDING && now >= lease->slow_release_usec) {
        if (lease->wire.fd >= 0)
            lease_say(lease, "waiting for %s's memory to come back", lease->id);
        lease->slow_release_usec = USEC_INFINITY;
    }
}

int lease_fd(const struct lease *lease) {
    return lease->wire.fd;
}

usec_t lease_deadline(const struct lease *lease) {
    if (is_open(lease) && lease->wire.fd < 0)
        return lease->redial_usec;
    return lease->state == LEASE_ENDING ? lease->slow_release_usec : USEC_INFINITY;
}

bool lease_wait(struct lease *lease, int other_fd, usec_t deadline_usec) {
    struct pollfd fds[] = {{other_fd, POLLIN, 0}, {lease_fd(lease), POLLIN, 0}};

    (void)poll(fds, ELEMENTSOF(fds), poll_timeout_msec(MIN(deadline_usec, lease_deadline(lease))));
    lease_process(lease);
    return fds[0].revents;
}

int lease_acquire(struct lease *lease) {
    (void)lease_submit(lease);
    while (lease->state == LEASE_WAITING)
        (void)lease_wait(lease, -EBADF, USEC_INFINITY);
    return lease->exit_status;
}

void lease_finish(struct lease *lease) {
    lease_end(lease);
    while (lease->state == LEASE_ENDING)
        (void)lease_wait(lease, -EBADF, USEC_INFINITY);
}

const char *lease_worker_url(const struct lease *lease) {
    return json_get_string(json_get(lease->grant, "worker"), "url", NULL);
}

const char *lease_worker_key(const struct lease *lease) {
    return json_get_string(json_get(lease->grant, "worker"), "key", NULL);
}
