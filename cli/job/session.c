#include "cli/job/session.h"

#include "cli/blocking/wait.h"
#include "client/broker/exit-status.h"

#define ACTIVITY_TIMEOUT_USEC (5 * USEC_PER_SEC)
/* Parking or resuming moves a whole model across the bus. */
#define CALL_TIMEOUT_MIN_USEC (10 * USEC_PER_SEC)

void session_done(struct session *session) {
    job_done(&session->job);
    containers_done(&session->containers);
    http_client_free(TAKE_PTR(session->http));
}

int session_init(struct session *session, const struct job_options *options,
                 struct client_lease *lease, char *const *argv) {
    struct error error;

    session->options = options;
    session->lease = lease;
    if (job_init(&session->job, argv) < 0)
        return EXIT_CANNOT_START;
    if (containers_init(&session->containers, &options->containers) < 0)
        return EXIT_FAILURE;

    bool uses_http = session_can_see_activity(session) || options->unload.url || options->park.url;
    if (uses_http && http_client_new(&session->http, &error) < 0) {
        log_error("%s", error.message);
        return EXIT_FAILURE;
    }
    return 0;
}

static void handle_signals(struct session *session) {
    struct job *job = &session->job;
    bool was_running = job->state == JOB_RUNNING;

    job_handle_signals(job);
    session->told_to_end |= job->end_signal != 0;
    if (was_running && job->state == JOB_EXITED) {
        job->end_signal = 0; /* that one has been acted on; another cuts the ending short */
        client_lease_end(session->lease);
    }
}

void session_wait(struct session *session, usec_t deadline_usec) {
    bool attaching = session->job.state != JOB_HELD && session->lease->state == CLIENT_LEASE_HELD;

    if (attaching)
        deadline_usec = MIN(deadline_usec, session->containers.due_usec);
    bool signalled = WAIT_FOR(MIN(deadline_usec, client_lease_deadline(session->lease)),
                              session->job.signal_fd, client_lease_fd(session->lease));
    client_lease_process(session->lease);
    if (signalled)
        handle_signals(session);
    if (attaching && session->lease->state == CLIENT_LEASE_HELD)
        containers_attach(&session->containers, session->lease);
}

bool session_is_live(const struct session *session) {
    return session->job.state == JOB_RUNNING || session->lease->lingering;
}

bool session_is_over(const struct session *session) {
    return session->job.state == JOB_EXITED &&
           (session->lease->state == CLIENT_LEASE_OVER || session->job.end_signal != 0);
}

void session_signal_all(struct session *session, int signal_number) {
    /* Containers go first: the runtime's command is our child, so the broker would signal it. */
    containers_signal(&session->containers, signal_number);
    job_signal(&session->job, signal_number);
    client_lease_signal_members(session->lease, signal_number);
}

static int on_signal_during_request(void *userdata) {
    struct session *session = userdata;

    handle_signals(session);
    return session_is_live(session) ? 0 : -ESRCH;
}

static int ask_engine(struct session *session, struct http_request request, struct buffer *reply,
                      struct error *error) {
    request.key = getenv("BERTH_DRAIN_KEY");
    request.watched_fd = session->job.signal_fd;
    request.on_readable = on_signal_during_request;
    request.userdata = session;

    int status = http_perform(session->http, &request, reply, error);
    if (status >= 0 && !http_succeeded(status))
        return error_set(error, EIO, "%s: HTTP status %d%s", request.url, status,
                         status == 401 ? "; put the engine's key in $BERTH_DRAIN_KEY" : "");
    return MIN(status, 0);
}

bool session_can_see_activity(const struct session *session) {
    return session->options->slots_url || session->options->comfyui_url;
}

static struct activity read_activity(struct session *session, const char *base, const char *path,
                                     activity_parser *parse, struct error *error) {
    _cleanup_buffer_ struct buffer reply = {0};

    if (!base)
        return (struct activity){ACTIVITY_IDLE, 0};

    _cleanup_free_ char *url = activity_url(base, path);
    struct http_request request = {.url = url, .timeout_usec = ACTIVITY_TIMEOUT_USEC};
    if ((url ? ask_engine(session, request, &reply, error) : error_oom(error)) < 0)
        return (struct activity){ACTIVITY_UNKNOWN, 0};

    struct activity activity = parse(&reply);
    if (activity.state == ACTIVITY_UNKNOWN)
        (void)error_set(error, EBADMSG, "%s: that is not what %s answers", url, path);
    return activity;
}

struct activity session_read_activity(struct session *session, struct error *error) {
    const struct job_options *options = session->options;
    struct activity slots =
        read_activity(session, options->slots_url, "/slots", activity_from_slots, error);
    struct activity queue =
        read_activity(session, options->comfyui_url, "/queue", activity_from_queue, error);

    return (struct activity){MAX(slots.state, queue.state), slots.serial + queue.serial};
}

int session_call(struct session *session, const struct engine_call *call, struct error *error) {
    _cleanup_buffer_ struct buffer reply = {0};
    usec_t timeout_usec = MAX(session->options->grace_usec, CALL_TIMEOUT_MIN_USEC);
    struct http_request request = {
        .url = call->url,
        .body = call->body ?: "{}",
        .timeout_usec = timeout_usec == USEC_INFINITY ? 0 : timeout_usec,
    };

    return ask_engine(session, request, &reply, error);
}
