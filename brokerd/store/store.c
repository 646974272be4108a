#include "brokerd/store/store.h"

#include <inttypes.h>

#include "brokerd/store/record.h"
#include "brokerd/store/restore.h"
#include "common/text.h"

#define RETRY_USEC USEC_PER_SEC
#define STALE_BYTES_MAX MIB

void state_init(struct state *state) {
    *state = (struct state){.journal = {.dir_fd = -EBADF, .fd = -EBADF}};
}

void state_done(struct state *state) {
    journal_done(&state->journal);
    buffer_done(&state->staged);
}

const char *state_error(const struct broker *broker) {
    return isempty(broker->state.error.message) ? NULL : broker->state.error.message;
}

static void append_line(struct buffer *lines, const char *key, const char *value) {
    buffer_printf(lines, "{\"%s\":%s}\n", key, value);
}

static void append_card(struct buffer *lines, const struct card_monitor *card_monitor) {
    _cleanup_json_ cJSON *record = record_from_card_monitor(card_monitor);
    _cleanup_free_ char *line = json_format(record);

    if (line)
        append_line(lines, "card", line);
    else
        lines->failed = true;
}

void state_stage_event(struct state *state, const char *event) {
    append_line(&state->staged, "event", event);
}

void state_stage_card(struct state *state, const struct card_monitor *card_monitor) {
    append_card(&state->staged, card_monitor);
}

void state_stage_lease(struct state *state, struct broker_lease *broker_lease) {
    if (broker_lease->lease.state == LEASE_CLOSED) {
        if (broker_lease->saved)
            buffer_printf(&state->staged, "{\"closed\":%" PRIu64 "}\n", broker_lease->lease.number);
        free(TAKE_PTR(broker_lease->saved));
        return;
    }

    _cleanup_json_ cJSON *record = record_from_broker_lease(broker_lease);
    _cleanup_free_ char *line = json_format(record);
    if (!line)
        state->staged.failed = true;
    else if (!broker_lease->saved || !streq(line, broker_lease->saved)) {
        append_line(&state->staged, "lease", line);
        free(broker_lease->saved);
        broker_lease->saved = TAKE_PTR(line);
    }
}

static void stage_cards(struct broker *broker) {
    LIST_FOREACH(struct core_card, card, &broker->core.cards, link)
        if (card->unsaved) {
            card->unsaved = false;
            state_stage_card(&broker->state, card_monitor_of(card));
        }
}

static int rewrite(struct broker *broker) {
    struct journal *journal = &broker->state.journal;
    _cleanup_buffer_ struct buffer lines = {0};
    uint64_t seq = 0;

    buffer_printf(&lines, "{\"last_lease\":%" PRIu64 "}\n", broker->core.last_number);
    LIST_FOREACH(struct core_card, card, &broker->core.cards, link)
        if (card_monitor_of(card)->avoid_managed || card_has_history(card))
            append_card(&lines, card_monitor_of(card));
    LIST_FOREACH(struct broker_lease, broker_lease, &broker->broker_leases, link)
        if (broker_lease->saved)
            append_line(&lines, "lease", broker_lease->saved);
    for (const char *event; (event = events_next(&broker->events, &seq));)
        append_line(&lines, "event", event);

    broker->state.rewritten_size = lines.size;
    int r = journal_rewrite(journal, &lines);
    if (r != -ENOENT && r != -EBADF)
        return r;

    /* Someone has deleted the directory. */
    journal_done(journal);
    return journal_open(journal, broker->config->state_dir) ?: journal_rewrite(journal, &lines);
}

static int note_result(struct broker *broker, int r) {
    struct state *state = &broker->state;
    bool was_failing = state_error(broker);

    buffer_done(&state->staged);
    state->error.message[0] = '\0';
    if (r < 0) {
        state->failed_usec = broker_now(broker);
        error_format(&state->error, r,
                     "cannot save the state in %s: %m; nothing is granted until it can be",
                     broker->config->state_dir);
    }

    if (was_failing != (r < 0))
        EVENT(broker, r < 0 ? "alert.raised" : "alert.cleared",
              .detail = state_error(broker) ?: "the state can be saved again");
    return r;
}

static int commit(struct broker *broker, bool check) {
    struct state *state = &broker->state;

    int r = state_error(broker) ? -EIO : journal_append(&state->journal, &state->staged);
    if (r >= 0 && check)
        r = journal_check(&state->journal);
    if (r < 0 && (r = rewrite(broker)) >= 0)
        r = journal_check(&state->journal);
    return note_result(broker, r);
}

void state_commit(struct broker *broker) {
    struct state *state = &broker->state;

    stage_cards(broker);
    if (state_error(broker) ? broker_now(broker) - state->failed_usec >= RETRY_USEC
                            : state->staged.size > 0 || state->staged.failed)
        (void)commit(broker, false);
}

int state_save_grant(struct broker *broker, struct broker_lease *broker_lease) {
    struct state *state = &broker->state;

    stage_cards(broker);

    /* The lease that made way goes first, so the file never has both on the card. */
    LIST_FOREACH(struct lease, lease, &broker->core.changed, changed_link)
        if (lease != &broker_lease->lease)
            state_stage_lease(state, broker_lease_of(lease));

    _cleanup_free_ char *before = TAKE_PTR(broker_lease->saved);
    state_stage_lease(state, broker_lease);
    int r = broker_lease->saved ? commit(broker, true) : -ENOMEM;
    if (r < 0) {
        free(broker_lease->saved);
        broker_lease->saved = TAKE_PTR(before);
    }
    return r;
}

void state_compact(struct broker *broker) {
    const struct state *state = &broker->state;

    if (!state_error(broker) && state->journal.size > 2 * state->rewritten_size + STALE_BYTES_MAX)
        (void)note_result(broker, rewrite(broker));
}

int state_open(struct broker *broker) {
    const char *directory = broker->config->state_dir;
    struct state *state = &broker->state;
    struct journal_contents contents;

    int r = journal_open(&state->journal, directory);
    if (r == -EBUSY)
        return log_error_errno(r, "another berthd is using the state directory %s", directory);
    if (r < 0)
        return log_error_errno(r, "cannot use the state directory %s: %m", directory);

    journal_read(&state->journal, &contents);
    r = restore_state(broker, &contents);
    buffer_done(&contents.lines);
    if (r < 0)
        return log_oom();

    LIST_FOREACH(struct broker_lease, broker_lease, &broker->broker_leases, link)
        state_stage_lease(state, broker_lease);
    (void)note_result(broker, rewrite(broker));
    state->open = true;
    return 0;
}
