#include "brokerd/store/history.h"

#include "brokerd/store/history-file.h"
#include "common/version.h"

#define RETRY_USEC USEC_PER_SEC

struct append_job {
    struct background_job job;
    struct history *history;
    struct history_entry *entry; /* for the loop alone */
    const char *state_dir;
    uint64_t max_bytes;
    char *line;
    bool unless_present;
    int result;
};

static void stop_waiting(struct history_entry *entry) {
    if (entry->holder)
        *TAKE_PTR(entry->holder) = NULL;
}

static void entry_free(struct history_entry *entry) {
    stop_waiting(entry);
    list_remove(&entry->link);
    cJSON_Delete(entry->record);
    free(entry);
}

void history_clear(struct history *history) {
    LIST_FOREACH(struct history_entry, entry, &history->entries, link)
        entry_free(entry);
}

void history_done(struct history *history) {
    history->thread = background_free(history->thread);
    history_clear(history);
}

static struct history_entry *add_entry(struct history *history, cJSON *record) {
    struct history_entry *entry =
        history->config->history_bytes > 0 ? calloc(1, sizeof(*entry)) : NULL;
    if (!entry) {
        cJSON_Delete(record);
        return NULL;
    }

    entry->record = record;
    history->has_unsaved = history->has_unsubmitted = true;
    list_insert_before(&history->entries, &entry->link);
    return entry;
}

struct history_entry *history_add(struct history *history, cJSON *record) {
    json_set_int(record, "format", BERTH_HISTORY_FORMAT);
    json_set_string(record, "ended_at", FORMAT_TIMESTAMP(now_usec(CLOCK_REALTIME)));
    return add_entry(history, record);
}

void history_recover(struct history *history, cJSON *record) {
    struct history_entry *entry = add_entry(history, record);

    if (entry)
        entry->recovered = true;
}

static struct append_job *append_job_of(struct background_job *job) {
    return CONTAINER_OF(job, struct append_job, job);
}

static void run_job(struct background_job *base) {
    struct append_job *job = append_job_of(base);

    job->result =
        history_file_append(job->state_dir, job->max_bytes, job->line, job->unless_present);
}

static void finish_job(struct background_job *base) {
    const struct append_job *job = append_job_of(base);
    struct history *history = job->history;

    if (job->result >= 0) {
        entry_free(job->entry);
        history->failed_usec = 0;
        history->emptied = list_is_empty(&history->entries);
        return;
    }

    if (!history->failed_usec)
        log_warning_errno(job->result, "cannot add to the history in %s, and will try again: %m",
                          job->state_dir);
    history->failed_usec = now_usec(CLOCK_MONOTONIC);
    job->entry->submitted = false;
    history->has_unsubmitted = true;
}

static void free_job(struct background_job *job) {
    free(append_job_of(job)->line);
    free(append_job_of(job));
}

static void submit(struct history *history, struct history_entry *entry) {
    static const struct background_job_type type = {run_job, finish_job, free_job};

    _cleanup_free_ char *line = json_format(entry->record);
    struct append_job *job = line ? malloc(sizeof(*job)) : NULL;
    if (!job)
        return;

    *job = (struct append_job){
        .history = history,
        .entry = entry,
        .state_dir = history->config->state_dir,
        .max_bytes = history->config->history_bytes,
        .line = TAKE_PTR(line),
        .unless_present = entry->recovered,
    };
    stop_waiting(entry);
    entry->submitted = true;
    background_submit(history->thread, &job->job, &type);
}

void history_mark_saved(struct history *history) {
    if (history->has_unsaved)
        LIST_FOREACH(struct history_entry, entry, &history->entries, link)
            entry->saved = true;
    history->has_unsaved = false;
}

void history_flush(struct history *history, bool urgent) {
    if (!history->has_unsubmitted)
        return;
    if (!urgent && history->failed_usec &&
        now_usec(CLOCK_MONOTONIC) < history->failed_usec + RETRY_USEC)
        return;

    /* An entry that is not saved belongs to a lease that a restart would close a second time. */
    history->has_unsubmitted = false;
    LIST_FOREACH(struct history_entry, entry, &history->entries, link) {
        if (entry->saved && !entry->submitted && (urgent || !entry->holder))
            submit(history, entry);
        history->has_unsubmitted |= !entry->submitted;
    }
}
