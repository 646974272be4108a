#include "cli/job/supervised-job.h"

#include "cli/blocking/wait.h"
#include "client/broker/exit-status.h"

#define ACTIVITY_TIMEOUT_USEC (5 * USEC_PER_SEC)
/* Parking or resuming moves a whole model across the bus. */
#define CALL_TIMEOUT_MIN_USEC (10 * USEC_PER_SEC)

void supervised_job_done(struct supervised_job *supervised) {
    job_done(&supervised->job);
    containers_done(&supervised->containers);
    http_client_free(TAKE_PTR(supervised->http));
}

int supervised_job_init(struct supervised_job *supervised, const struct job_options *options,
                        struct client_lease *lease, char *const *argv) {
    struct error error;

    supervised->options = options;
    supervised->lease = lease;
    if (job_init(&supervised->job, argv) < 0)
        return EXIT_CANNOT_START;
    if (containers_init(&supervised->containers, &options->containers) < 0)
        return EXIT_FAILURE;

    bool uses_http =
        supervised_job_can_see_activity(supervised) || options->unload.url || options->park.url;
    if (uses_http && http_client_new(&supervised->http, &error) < 0) {
        log_error("%s", error.message);
        return EXIT_FAILURE;
    }
    return 0;
}

static void handle_signals(struct supervised_job *supervised) {
    struct job *job = &supervised->job;
    bool was_running = job->state == JOB_RUNNING;

    job_handle_signals(job);
    supervised->told_to_end |= job->end_signal != 0;
    if (was_running && job->state == JOB_EXITED) {
        job->end_signal = 0; /* that one has been acted on; another cuts the ending short */
        client_lease_end(supervised->lease);
    }
}

void supervised_job_wait(struct supervised_job *supervised, usec_t deadline_usec) {
    bool attaching =
        supervised->job.state != JOB_HELD && supervised->lease->state == CLIENT_LEASE_HELD;

    if (attaching)
        deadline_usec = MIN(deadline_usec, supervised->containers.due_usec);
    bool signalled = WAIT_FOR(MIN(deadline_usec, client_lease_deadline(supervised->lease)),
                              supervised->job.signal_fd, client_lease_fd(supervised->lease));
    client_lease_process(supervised->lease);
    if (signalled)
        handle_signals(supervised);
    if (attaching && supervised->lease->state == CLIENT_LEASE_HELD)
        containers_attach(&supervised->containers, supervised->lease);
}

bool supervised_job_is_live(const struct supervised_job *supervised) {
    return supervised->job.state == JOB_RUNNING || supervised->lease->lingering;
}

bool supervised_job_is_over(const struct supervised_job *supervised) {
    return supervised->job.state == JOB_EXITED &&
           (supervised->lease->state == CLIENT_LEASE_OVER || supervised->job.end_signal != 0);
}

void supervised_job_signal_all(struct supervised_job *supervised, int signal_number) {
    /* Containers go first: the runtime's command is our child, so the broker would signal it. */
    containers_signal(&supervised->containers, signal_number);
    job_signal(&supervised->job, signal_number);
    client_lease_signal_members(supervised->lease, signal_number);
}

static int on_signal_during_request(void *userdata) {
    struct supervised_job *supervised = userdata;

    handle_signals(supervised);
    return supervised_job_is_live(supervised) ? 0 : -ESRCH;
}

static int ask_engine(struct supervised_job *supervised, struct http_request request,
                      struct buffer *reply, struct error *error) {
    request.key = getenv("BERTH_DRAIN_KEY");
    request.watched_fd = supervised->job.signal_fd;
    request.on_readable = on_signal_during_request;
    request.userdata = supervised;

    int status = http_perform(supervised->http, &request, reply, error);
    if (status >= 0 && !http_succeeded(status))
        return error_set(error, EIO, "%s: HTTP status %d%s", request.url, status,
                         status == 401 ? "; put the engine's key in $BERTH_DRAIN_KEY" : "");
    return MIN(status, 0);
}

bool supervised_job_can_see_activity(const struct supervised_job *supervised) {
    return supervised->options->slots_url || supervised->options->comfyui_url;
}

static struct activity read_activity(struct supervised_job *supervised, const char *base,
                                     const char *path, activity_parser *parse,
                                     struct error *error) {
    _cleanup_buffer_ struct buffer reply = {0};

    if (!base)
        return (struct activity){ACTIVITY_IDLE, 0};

    _cleanup_free_ char *url = activity_url(base, path);
    struct http_request request = {.url = url, .timeout_usec = ACTIVITY_TIMEOUT_USEC};
    if ((url ? ask_engine(supervised, request, &reply, error) : error_oom(error)) < 0)
        return (struct activity){ACTIVITY_UNKNOWN, 0};

    struct activity activity = parse(&reply);
    if (activity.state == ACTIVITY_UNKNOWN)
        (void)error_set(error, EBADMSG, "%s: that is not what %s answers", url, path);
    return activity;
}

struct activity supervised_job_read_activity(struct supervised_job *supervised,
                                             struct error *error) {
    const struct job_options *options = supervised->options;
    struct activity slots =
        read_activity(supervised, options->slots_url, "/slots", activity_from_slots, error);
    struct activity queue =
        read_activity(supervised, options->comfyui_url, "/queue", activity_from_queue, error);

    return (struct activity){MAX(slots.state, queue.state), slots.serial + queue.serial};
}

int supervised_job_call(struct supervised_job *supervised, const struct engine_call *call,
                        struct error *error) {
    _cleanup_buffer_ struct buffer reply = {0};
    usec_t timeout_usec = MAX(supervised->options->grace_usec, CALL_TIMEOUT_MIN_USEC);
    struct http_request request = {
        .url = call->url,
        .body = call->body ?: "{}",
        .timeout_usec = timeout_usec == USEC_INFINITY ? 0 : timeout_usec,
    };

    return ask_engine(supervised, request, &reply, error);
}
