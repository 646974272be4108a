#include "cli/spool/withdraw.h"

#include <inttypes.h>
#include <signal.h>

#include "cli/spool/entry.h"
#include "cli/spool/spool.h"
#include "common/text.h"

/* -ESTALE if the broker has the job by now, or it has ended. */
static int cancel_unqueued(struct entry *entry, cJSON *cancelled) {
    char id[FORMAT_MAX];

    int r = entry_finish(entry, ENTRY_CANCELLED, NULL,
                         entry->has_runner ? ENTRY_BLOCKED : ENTRY_QUEUED);
    if (r == -ESTALE)
        return r;
    if (r < 0)
        return log_error_errno(r, "cannot cancel job %" PRIu64 ": %m", entry->id);

    if (entry->has_runner)
        (void)process_signal(entry->progress.supervisor, SIGTERM);
    (void)snprintf(id, sizeof(id), "%" PRIu64, entry->id);
    json_set_string(cancelled, NULL, id);
    return 0;
}

/* The newest goes first, so that it is cancelled before the end of its dependency can fail it. */
static int cancel_by_name(int spool_fd, const char *name, const char *socket_path,
                          cJSON *cancelled) {
    _cleanup_free_ uint64_t *ids = NULL;
    size_t n_ids = 0;

    (void)spool_list_numbers(spool_fd, "", &ids, &n_ids);
    while (n_ids-- > 0) {
        _cleanup_entry_ struct entry entry = ENTRY_INIT;

        if (entry_open(&entry, spool_fd, ids[n_ids], NULL) < 0 ||
            !streq(entry.submission.name, name) ||
            !streq(entry.submission.socket_path, socket_path))
            continue;
        int r = cancel_unqueued(&entry, cancelled);
        if (r < 0 && r != -ESTALE)
            return r;
    }
    return 0;
}

int spool_withdraw(const char *word, const char *socket_path, cJSON *cancelled, char **ret_lease,
                   char **ret_socket_path) {
    _cleanup_close_ int spool_fd = spool_open(false, NULL);
    _cleanup_entry_ struct entry entry = ENTRY_INIT;

    if (spool_fd < 0)
        return 0;
    if (entry_open_named(&entry, spool_fd, word, NULL) < 0 ||
        entry_state_is_final(entry_state(&entry)))
        return cancel_by_name(spool_fd, word, socket_path, cancelled);

    int r = cancel_unqueued(&entry, cancelled);
    if (r != -ESTALE)
        return r;
    (void)entry_refresh(&entry);
    *ret_lease = strdup(entry.progress.lease);
    *ret_socket_path = strdup(entry.submission.socket_path);
    return *ret_lease && *ret_socket_path ? 0 : log_oom();
}
