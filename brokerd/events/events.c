#include "brokerd/events/events.h"

#include <inttypes.h>
#include <poll.h>
#include <systemd/sd-journal.h>

#include "brokerd/broker.h"
#include "common/text.h"

void events_done(struct events *events) {
    for (size_t i = 0; i < EVENTS_KEPT; i++)
        free(TAKE_PTR(events->lines[i]));
}

/* Takes over `line`. */
static void keep(struct events *events, char *line) {
    char **slot = &events->lines[++events->last % EVENTS_KEPT];

    free(*slot);
    *slot = line;
    events->first = MAX(events->first, saturating_sub(events->last, EVENTS_KEPT));
}

void events_add(struct broker *broker, const struct event *event) {
    const struct lease *lease = event->lease;
    const struct core_card *card = event->card ?: lease ? lease->card : NULL;
    struct events *events = &broker->events;

    _cleanup_json_ cJSON *json = cJSON_CreateObject();
    json_set_u64(json, "seq", events->last + 1);
    json_set_string(json, "at", FORMAT_TIMESTAMP(now_usec(CLOCK_REALTIME)));
    json_set_string(json, "kind", event->kind);
    json_set_string(json, "card", card ? card->info.id : NULL);
    json_set_string(json, "lease", lease ? lease->id : NULL);
    json_set_string(json, "engine", lease ? lease->request.name : NULL);
    if (event->pid > 0)
        json_set_int(json, "pid", event->pid);
    if (event->bytes > 0)
        json_set_u64(json, "bytes", event->bytes);
    if (event->doubt_bytes > 0)
        json_set_u64(json, "doubt", event->doubt_bytes);
    json_set_string(json, "detail", event->detail);

    char *line = json_format(json);
    if (!line) {
        log_oom();
        return;
    }

    /* Housekeeping waits for a quiet moment, which a flood of requests may never leave it. */
    if (events->last - events->logged >= EVENTS_KEPT / 2)
        events_log(events);
    keep(events, line);
    state_stage_event(&broker->state, line);
    broker_want_housekeeping(broker);
}

void events_restore(struct events *events, const cJSON *event) {
    uint64_t seq = json_get_u64(event, "seq", 0);
    char *line = seq > events->last ? json_format(event) : NULL;
    if (!line)
        return;

    if (seq != events->last + 1)
        events->first = events->last = seq - 1;
    keep(events, line);
    events->logged = events->last;
}

const char *events_next(const struct events *events, uint64_t *seq) {
    if (MAX(*seq, events->first) >= events->last)
        return NULL;

    *seq = MAX(*seq, events->first) + 1;
    return events->lines[*seq % EVENTS_KEPT];
}

cJSON *events_parse_after(const struct events *events, uint64_t seq) {
    const char *line = events_next(events, &seq);
    return line ? cJSON_Parse(line) : NULL;
}

static int event_priority(const char *kind) {
    static const char *const routine[] = {"lease.requested", "lease.waiting", "lease.released"};
    static const char *const troubling[] = {"lease.stuck",  "lease.written_off", "lease.overdue",
                                            "probe.failed", "worker.failed",     "alert.raised"};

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

/* A paused terminal or a full pipe must not stop the broker. The events can still be asked for. */
static bool log_has_room(void) {
    return poll(&(struct pollfd){STDERR_FILENO, POLLOUT}, 1, 0) != 0;
}

void events_log(struct events *events) {
    bool to_journal = log_goes_to_journal();

    for (const char *line; log_has_room() && (line = events_next(events, &events->logged));) {
        _cleanup_json_ cJSON *event = cJSON_Parse(line);
        log_event(event, to_journal);
    }
}
