#include "brokerd/events/event-log.h"

#include <inttypes.h>
#include <poll.h>
#include <systemd/sd-journal.h>

#include "common/text.h"

struct log_job {
    struct background_job job;
    struct event_log *log;
    struct buffer lines;
};

static int event_priority(const char *kind) {
    static const char *const routine[] = {"lease.requested", "lease.waiting", "lease.released"};
    static const char *const troubling[] = {
        "lease.stuck",  "lease.written_off", "lease.overdue", "probe.failed",     "worker.failed",
        "alert.raised", "guard.killed",      "guard.warned",  "lease.over_budget"};

    if (TEXT_LOOKUP(routine, kind) >= 0)
        return LOG_DEBUG;
    return TEXT_LOOKUP(troubling, kind) >= 0 ? LOG_WARNING : LOG_INFO;
}

static int send_to_journal(const cJSON *event, int priority, const char *message) {
    return sd_journal_send(
        "MESSAGE=%s", message, "PRIORITY=%d", priority, "SYSLOG_IDENTIFIER=%s",
        program_invocation_short_name, "BERTH_EVENT=%s", json_get_string(event, "kind", ""),
        "BERTH_SEQ=%" PRIu64, json_get_u64(event, "seq", 0), "BERTH_CARD=%s",
        json_get_string(event, "card", ""), "BERTH_LEASE=%s", json_get_string(event, "lease", ""),
        "BERTH_ENGINE=%s", PRINTABLE(json_get_string(event, "engine", "")), "BERTH_BYTES=%" PRIu64,
        json_get_u64(event, "bytes", 0), NULL);
}

static void log_event(const cJSON *event, bool to_journal) {
    const char *kind = json_get_string(event, "kind", ""),
               *detail = json_get_string(event, "detail", NULL);
    _cleanup_buffer_ struct buffer message = {0};
    int priority = event_priority(kind);

    buffer_puts(&message, kind);
    if (json_get(event, "lease"))
        buffer_printf(&message, " %s", json_get_string(event, "lease", ""));
    if (json_get(event, "card"))
        buffer_printf(&message, " on %s", json_get_string(event, "card", ""));
    if (json_get(event, "pid"))
        buffer_printf(&message, ", pid %" PRIu64, json_get_u64(event, "pid", 0));
    if (detail) {
        buffer_puts(&message, ": ");
        text_append_printable(&message, detail);
    }

    if (!to_journal || priority == LOG_DEBUG ||
        send_to_journal(event, priority, buffer_string(&message)) < 0)
        log_message(priority, 0, "%s", buffer_string(&message));
}

static struct log_job *log_job_of(struct background_job *job) {
    return CONTAINER_OF(job, struct log_job, job);
}

static void run_job(struct background_job *job) {
    bool to_journal = log_goes_to_journal();
    char *cursor = log_job_of(job)->lines.data;

    for (const char *line; (line = strsep(&cursor, "\n")) && *line;) {
        _cleanup_json_ cJSON *event = cJSON_Parse(line);

        /* This thread can afford to wait for room, so that no event is dropped. */
        (void)poll(&(struct pollfd){STDERR_FILENO, POLLOUT}, 1, -1);
        log_event(event, to_journal);
    }
}

static void finish_job(struct background_job *job) {
    log_job_of(job)->log->writing = false;
}

static void free_job(struct background_job *job) {
    buffer_done(&log_job_of(job)->lines);
    free(log_job_of(job));
}

void event_log_catch_up(struct event_log *log, const struct events *events, bool last_call) {
    static const struct background_job_type type = {run_job, finish_job, free_job};

    if (log->seq == events->last || (log->writing && !last_call))
        return;

    struct log_job *job = calloc(1, sizeof(*job));
    if (!job)
        return;

    for (const char *line; (line = events_next(events, &log->seq));)
        buffer_printf(&job->lines, "%s\n", line);
    job->log = log;
    log->writing = true;
    background_submit(log->thread, &job->job, &type);
}
