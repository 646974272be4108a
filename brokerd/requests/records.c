/* The requests for what has happened: events and history. */
#include <string.h>

#include "brokerd/requests/handlers.h"
#include "brokerd/store/history-file.h"

#define WATCHER_LAG_MAX 256

struct watcher {
    struct connection *connection;
    const struct events *events;
    uint64_t seq;     /* of the last event that it was sent */
    struct list link; /* requests.watchers */
};

static void send_events(void *subject) {
    struct watcher *watcher = subject;

    for (const char *line; (line = events_next(watcher->events, &watcher->seq));)
        connection_send_raw(watcher->connection, MESSAGE_EVENT, "event", line);
}

static void on_watcher_close(void *subject) {
    struct watcher *watcher = subject;

    list_remove(&watcher->link);
    free(watcher);
}

void handle_events(const struct call *call) {
    static const struct connection_role role = {.on_drained = send_events,
                                                .on_close = on_watcher_close};
    const struct events *events = call->requests->events;

    struct watcher *watcher = malloc(sizeof(*watcher));
    if (!watcher) {
        connection_refuse(call->connection, REFUSAL_LIMIT, "out of memory");
        return;
    }

    /* A number that is higher than the last is from before the saved state was lost. */
    uint64_t since = MIN(json_get_u64(call->message, "since", 0), events->last);
    *watcher = (struct watcher){call->connection, events, since};
    list_insert_before(&call->requests->watchers, &watcher->link);
    connection_set_role(call->connection, &role, watcher);

    send_events(watcher);
    if (!json_get_bool(call->message, "watch"))
        connection_finish(call->connection);
}

void watchers_catch_up(struct requests *requests) {
    uint64_t last = requests->events->last;

    if (requests->watched_seq == last)
        return;
    requests->watched_seq = last;

    LIST_FOREACH(struct watcher, watcher, &requests->watchers, link)
        if (watcher->connection->wire.output.size == 0)
            send_events(watcher);
        else if (last - watcher->seq > WATCHER_LAG_MAX) {
            requests->connections->n_dropped++;
            connection_refuse(watcher->connection, REFUSAL_LIMIT,
                              "this watcher fell more than %d events behind", WATCHER_LAG_MAX);
        }
}

struct history_job {
    struct background_job job;
    struct connection *connection;
    const char *state_dir;
    uid_t reader;
    int fds[HISTORY_FILES];
    int result; /* how many, or a negative errno */
};

static struct history_job *history_job_of(struct background_job *job) {
    return CONTAINER_OF(job, struct history_job, job);
}

static void open_history(struct background_job *base) {
    struct history_job *job = history_job_of(base);

    job->result = history_file_open(job->state_dir, job->reader, job->fds);
}

/* The first thing sent on a connection always fits, so this send does not block. */
static void send_history(struct background_job *base) {
    struct history_job *job = history_job_of(base);
    _cleanup_json_ cJSON *answer = message_new(MESSAGE_HISTORY);

    if (job->result < 0)
        connection_refuse(job->connection, REFUSAL_STATE, "cannot read the history in %s: %s",
                          job->state_dir, strerror(-job->result));
    else
        (void)wire_send_with_fds(&job->connection->wire, answer, job->fds, (size_t)job->result);
    connection_finish(job->connection);
    connection_resume(job->connection);
}

static void free_history_job(struct background_job *base) {
    struct history_job *job = history_job_of(base);

    for (int i = 0; i < job->result; i++)
        (void)safe_close(job->fds[i]);
    free(job);
}

void handle_history(const struct call *call) {
    static const struct background_job_type type = {open_history, send_history, free_history_job};

    struct history_job *job = calloc(1, sizeof(*job));
    if (!job) {
        connection_refuse(call->connection, REFUSAL_LIMIT, "out of memory");
        return;
    }

    job->connection = call->connection;
    job->reader = call->connection->peer.uid;
    job->state_dir = call->requests->config->state_dir;
    history_flush(call->requests->history, true);
    connection_pause(call->connection);
    background_submit(call->requests->history->thread, &job->job, &type);
}
