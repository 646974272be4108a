#include "brokerd/store/store.h"

#include <inttypes.h>

#include "brokerd/leases/messages.h"
#include "brokerd/store/numbers.h"
#include "brokerd/store/record.h"
#include "brokerd/store/restore.h"
#include "common/array.h"
#include "common/text.h"

#define RETRY_USEC USEC_PER_SEC
#define STALE_BYTES_MAX MIB

void store_done(struct store *store) {
    journal_done(&store->journal);
    free(store->closed);
    buffer_done(&store->staged);
}

const char *store_error(const struct store *store) {
    return isempty(store->error.message) ? NULL : store->error.message;
}

static void append_line(struct buffer *lines, const char *key, const char *value) {
    buffer_printf(lines, "{\"%s\":%s}\n", key, value);
}

static void append_card(struct buffer *lines, const struct core_card *card) {
    _cleanup_json_ cJSON *record = record_from_card(card);
    _cleanup_free_ char *line = json_format(record);

    if (line)
        append_line(lines, "card", line);
    else
        lines->failed = true;
}

void store_stage_lease(struct store *store, struct broker_lease *broker_lease) {
    if (broker_lease->core.state == LEASE_CLOSED) {
        if (broker_lease->saved) {
            buffer_printf(&store->staged, "{\"closed\":%" PRIu64 "}\n", broker_lease->core.number);
            (void)ARRAY_APPEND(store->closed, store->n_closed, broker_lease->core.number);
        }
        free(TAKE_PTR(broker_lease->saved));
        return;
    }

    _cleanup_json_ cJSON *record = record_from_lease(broker_lease);
    _cleanup_free_ char *line = json_format(record);
    if (!line)
        store->staged.failed = true;
    else if (!broker_lease->saved || !streq(line, broker_lease->saved)) {
        append_line(&store->staged, "lease", line);
        free(broker_lease->saved);
        broker_lease->saved = TAKE_PTR(line);
    }
}

static void append_history(struct buffer *lines, const struct history *history, bool all) {
    LIST_FOREACH(struct history_entry, entry, &history->entries, link) {
        if (entry->saved && !all)
            continue;

        _cleanup_free_ char *line = json_format(entry->record);
        if (line)
            append_line(lines, "history", line);
    }
}

/* Stages what is not staged as it happens. */
static void stage_the_rest(struct store *store) {
    const struct leases *leases = store->leases;

    store->reserved_number =
        numbers_reserve(leases->socket_path, store->reserved_number, leases->core->last_number);
    if (store->history->emptied)
        append_line(&store->staged, "history_written", "true");
    store->history->emptied = false;
    if (!store_error(store) && store->history->has_unsaved)
        append_history(&store->staged, store->history, false);

    LIST_FOREACH(struct core_card, card, &store->leases->core->cards, link)
        if (card->unsaved) {
            card->unsaved = false;
            append_card(&store->staged, card);
        }
    for (const char *event; (event = events_next(store->events, &store->event_seq));)
        append_line(&store->staged, "event", event);
}

static int rewrite(struct store *store) {
    struct journal *journal = &store->journal;
    _cleanup_buffer_ struct buffer lines = {0};
    uint64_t seq = 0;

    buffer_printf(&lines, "{\"last_lease\":%" PRIu64 "}\n", store->leases->core->last_number);
    LIST_FOREACH(struct core_card, card, &store->leases->core->cards, link)
        if (card->avoid_managed || card_has_history(card))
            append_card(&lines, card);
    LIST_FOREACH(struct broker_lease, broker_lease, &store->leases->all, link)
        if (broker_lease->saved)
            append_line(&lines, "lease", broker_lease->saved);
    for (const char *event; (event = events_next(store->events, &seq));)
        append_line(&lines, "event", event);
    store->event_seq = store->events->last;
    append_history(&lines, store->history, true);

    store->rewritten_size = lines.size;
    int r = journal_rewrite(journal, &lines);
    if (r != -ENOENT && r != -EBADF)
        return r;

    /* Someone has deleted the directory. */
    journal_done(journal);
    return journal_open(journal, store->leases->config->state_dir)
               ?: journal_rewrite(journal, &lines);
}

/* A release that has been reported must outlast a restart, even while nothing can be written. */
static void mark_closed_leases(struct store *store, bool unsaved) {
    for (size_t i = 0; i < store->n_closed && unsaved; i++)
        journal_mark_closed(&store->journal, store->closed[i]);
    store->n_closed = 0;
}

static int note_result(struct store *store, int r) {
    bool was_failing = store_error(store);

    buffer_done(&store->staged);
    if (r >= 0)
        history_mark_saved(store->history);
    mark_closed_leases(store, r < 0);
    store->error.message[0] = '\0';
    if (r < 0) {
        store->failed_usec = store->leases->core->now_usec;
        error_format(&store->error, r,
                     "cannot save the state in %s: %m; nothing is granted until it can be",
                     store->leases->config->state_dir);
    }

    if (was_failing != (r < 0))
        CORE_REPORT(store->leases->core, r < 0 ? "alert.raised" : "alert.cleared",
                    .detail = store_error(store) ?: "the state can be saved again");
    return r;
}

static int commit(struct store *store, bool check) {
    int r = store_error(store) ? -EIO : journal_append(&store->journal, &store->staged);
    if (r >= 0 && check)
        r = journal_check(&store->journal);
    else if (r >= 0 && journal_is_deleted(&store->journal))
        r = -ENOENT;
    if (r < 0 && (r = rewrite(store)) >= 0)
        r = journal_check(&store->journal);
    return note_result(store, r);
}

void store_commit(struct store *store) {
    usec_t now = store->leases->core->now_usec;

    stage_the_rest(store);
    if (store_error(store) && now - store->failed_usec < RETRY_USEC) {
        mark_closed_leases(store, true);
        return;
    }

    /* Even with nothing to save, a deleted file must be written again, and a full disk reported. */
    bool unfit = now - store->checked_usec >= RETRY_USEC && journal_check(&store->journal) < 0;
    if (store_error(store) || store->staged.size > 0 || store->staged.failed || unfit)
        (void)commit(store, unfit);
    if (now - store->checked_usec >= RETRY_USEC)
        store->checked_usec = now;
}

void store_close(struct store *store) {
    stage_the_rest(store);
    (void)commit(store, false);
}

int store_save_grant(struct store *store, struct broker_lease *broker_lease) {
    stage_the_rest(store);

    /* The lease that made way goes first, so the file never has both on the card. */
    LIST_FOREACH(struct lease, lease, &store->leases->core->changed, changed_link)
        if (lease != &broker_lease->core)
            store_stage_lease(store, broker_lease_of(lease));

    _cleanup_free_ char *before = TAKE_PTR(broker_lease->saved);
    bool was_sent = broker_lease->core.grant_sent, is_ready = messages_grant_is_ready(broker_lease);

    /* A grant that goes out in this turn is saved as sent, which spares the handoff a second
     * record. */
    broker_lease->core.grant_sent = is_ready;
    store_stage_lease(store, broker_lease);
    broker_lease->core.grant_sent = was_sent;

    int r = broker_lease->saved ? commit(store, true) : -ENOMEM;
    broker_lease->saved_as_sent = r >= 0 && is_ready;
    if (r < 0) {
        free(broker_lease->saved);
        broker_lease->saved = TAKE_PTR(before);
    }
    return r;
}

void store_compact(struct store *store) {
    if (!store_error(store) && store->journal.size > 2 * store->rewritten_size + STALE_BYTES_MAX)
        (void)note_result(store, rewrite(store));
}

int store_open(struct store *store) {
    const char *directory = store->leases->config->state_dir;
    struct journal_contents contents;

    int r = journal_open(&store->journal, directory);
    if (r == -EBUSY)
        return log_error_errno(r, "another berthd is using the state directory %s", directory);
    if (r < 0)
        return log_error_errno(r, "cannot use the state directory %s: %m", directory);

    journal_read(&store->journal, &contents);
    r = restore_state(store->leases, store->cards, store->events, store->history, &contents);
    buffer_done(&contents.lines);
    free(contents.closed);
    if (r < 0)
        return log_oom();

    LIST_FOREACH(struct broker_lease, broker_lease, &store->leases->all, link)
        store_stage_lease(store, broker_lease);
    (void)note_result(store, rewrite(store));
    store->open = true;
    return 0;
}
