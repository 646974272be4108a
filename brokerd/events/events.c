#include "brokerd/events/events.h"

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

void events_add(struct events *events, const struct event *event) {
    const struct lease *lease = event->lease;
    const struct core_card *card = event->card ?: lease ? lease->card : NULL;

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
    if (line)
        keep(events, line);
    else
        log_oom();
}

void events_restore(struct events *events, const cJSON *event) {
    uint64_t seq = json_get_u64(event, "seq", 0);
    char *line = seq > events->last ? json_format(event) : NULL;
    if (!line)
        return;

    if (seq != events->last + 1)
        events->first = events->last = seq - 1;
    keep(events, line);
    events->last_restored = events->last;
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
