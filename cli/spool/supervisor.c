#include "cli/spool/supervisor.h"

#include "cli/job/supervise.h"
#include "cli/spool/spool.h"
#include "common/socket.h"
#include "common/text.h"

#define RETRY_USEC USEC_PER_SEC
/* Syncing an entry would compete with the job that is just starting, so it waits this long. */
#define JOB_START_USEC (2 * USEC_PER_MSEC)

void supervisor_report(struct supervisor *supervisor, int status, const char *reason) {
    sigset_t broken_pipe, old;

    if (supervisor->report_fd < 0)
        return;
    /* The job goes on even if `submit` has been killed. */
    (void)sigemptyset(&broken_pipe);
    (void)sigaddset(&broken_pipe, SIGPIPE);
    (void)sigprocmask(SIG_BLOCK, &broken_pipe, &old);
    if (dprintf(supervisor->report_fd, "%d %s\n", status, reason) < 0)
        (void)sigtimedwait(&broken_pipe, NULL, &(struct timespec){0});
    (void)sigprocmask(SIG_SETMASK, &old, NULL);
    supervisor->report_fd = safe_close(supervisor->report_fd);
}

/* Even a write in place needs room on a copy-on-write filesystem, and a result is worth waiting
 * for. */
static void finish(struct supervisor *supervisor, enum entry_state state, const char *reason) {
    for (int r; (r = entry_finish(supervisor->entry, state, reason, ENTRY_RUNNING)) == -ENOSPC ||
                r == -EDQUOT;)
        (void)usleep(RETRY_USEC);
}

/* Returns whether the job may run. If the dependency has lost its runner, both are left to
 * --resume. */
static bool await_dependency(struct supervisor *supervisor, const char *id) {
    _cleanup_entry_ struct entry dependency = ENTRY_INIT;
    struct error error;

    if (entry_open_named(&dependency, supervisor->spool_fd, id, &error) >= 0) {
        if (!entry_state_is_final(entry_state(&dependency))) {
            supervisor_report(supervisor, 0, "");
            (void)entry_await(&dependency, ENTRY_LOCK_RUNNER);
        }
        enum entry_state state = entry_state(&dependency);
        if (state == ENTRY_SUCCEEDED || !entry_state_is_final(state))
            return state == ENTRY_SUCCEEDED;
        error_format(&error, 0, "job %s did not succeed (%s)", id, entry_state_to_string(state));
    }
    finish(supervisor, ENTRY_DEPENDENCY_FAILED, error.message);
    supervisor_report(supervisor, 0, error.message);
    return false;
}

static bool is_about_to_queue(int spool_fd, const struct entry *entry) {
    if (entry_state(entry) != ENTRY_BLOCKED)
        return false;

    for (char **id = entry->submission.after; *id; id++) {
        _cleanup_entry_ struct entry dependency = ENTRY_INIT;

        if (entry_open_named(&dependency, spool_fd, *id, NULL) < 0 ||
            entry_state(&dependency) != ENTRY_SUCCEEDED)
            return false;
    }
    return true;
}

/* Jobs that wait for the same job wake together. Each lets the one before it queue first. */
static void await_earlier_jobs(const struct supervisor *supervisor) {
    _cleanup_free_ uint64_t *ids = NULL;
    size_t n_ids = 0;

    (void)spool_list_numbers(supervisor->spool_fd, "", &ids, &n_ids);
    while (n_ids-- > 0) {
        _cleanup_entry_ struct entry earlier = ENTRY_INIT;

        if (ids[n_ids] < supervisor->entry->id &&
            entry_open(&earlier, supervisor->spool_fd, ids[n_ids], NULL) >= 0 &&
            is_about_to_queue(supervisor->spool_fd, &earlier)) {
            (void)entry_await(&earlier, ENTRY_LOCK_UNQUEUED);
            return;
        }
    }
}

/* Once `submit` has returned, a broker that is restarting must not cost the job. */
static void await_broker(const struct supervisor *supervisor) {
    while (supervisor->report_fd < 0) {
        _cleanup_close_ int fd = socket_connect(supervisor->entry->submission.socket_path);
        if (fd >= 0)
            return;
        (void)usleep(RETRY_USEC);
    }
}

/* The lease's id changes only if a restarted broker has lost the job's place. */
static void on_lease_event(const struct client_lease *lease, const struct lease_event *event,
                           void *userdata) {
    struct supervisor *supervisor = userdata;
    struct entry_progress progress = supervisor->entry->progress;

    view_lease_event(lease, event, NULL);
    bool queued = event->type == LEASE_EVENT_WAITING || event->type == LEASE_EVENT_PROGRESS ||
                  event->type == LEASE_EVENT_GRANTED;
    if (!queued || (progress.state != ENTRY_BLOCKED && streq(progress.lease, lease->id)))
        return;

    progress.state = ENTRY_QUEUED;
    TEXT_COPY(progress.lease, lease->id);
    if (entry_update(supervisor->entry, &progress, ENTRY_QUEUED) == -ESTALE) {
        /* It was cancelled just now, and the signal that follows that could be too late. */
        (void)raise(SIGKILL);
    }
    entry_unlock(supervisor->entry, ENTRY_LOCK_UNQUEUED);
    supervisor_report(supervisor, 0, "");
}

static void on_job_event(enum job_event event, void *userdata) {
    struct supervisor *supervisor = userdata;
    struct entry_progress *progress = &supervisor->entry->progress;

    supervisor->killed_waiting |= event == JOB_EVENT_KILLED_WAITING;
    supervisor->told_to_end |= event == JOB_EVENT_TOLD_TO_END;
    if (event != JOB_EVENT_STARTED)
        return;

    supervisor->started = true;
    progress->state = ENTRY_RUNNING;
    progress->started_usec = now_usec(CLOCK_REALTIME);
    (void)usleep(JOB_START_USEC);
    (void)entry_update(supervisor->entry, progress, ENTRY_QUEUED);
}

static void record_result(struct supervisor *supervisor, const struct client_lease *lease,
                          int status) {
    if (supervisor->started)
        supervisor->entry->progress.exit_status = status;

    if (lease->drain == DRAIN_STOP)
        finish(supervisor, ENTRY_STOPPED, lease->reason.message);
    else if (supervisor->told_to_end)
        finish(supervisor, ENTRY_INTERRUPTED, "its berthctl was told to end");
    else if (supervisor->started)
        finish(supervisor, status == 0 ? ENTRY_SUCCEEDED : ENTRY_FAILED, NULL);
    else if (supervisor->killed_waiting)
        return; /* A shutdown may reach that process first. The job is left to --resume. */
    else if (lease->refusal == REFUSAL_CANCELLED)
        finish(supervisor, ENTRY_CANCELLED, NULL);
    else if (lease->refusal == REFUSAL_TIMEOUT)
        finish(supervisor, ENTRY_FAILED, "it got no lease within --wait");
    else if (lease->failure == CLIENT_LEASE_FAILURE_NONE)
        finish(supervisor, ENTRY_FAILED, "it could not be started; see its log");
    else if (lease->failure != CLIENT_LEASE_FAILURE_NO_BROKER)
        finish(supervisor, ENTRY_FAILED, lease->reason.message);
}

static void run_job(struct supervisor *supervisor) {
    _cleanup_client_lease_ struct client_lease lease = CLIENT_LEASE_INIT;
    const struct submission *submission = &supervisor->entry->submission;
    struct job_options *options = &supervisor->options->job;
    struct error error;

    if (chdir(submission->folder) < 0) {
        error_format(&error, errno, "cannot enter %s: %m", submission->folder);
        finish(supervisor, ENTRY_FAILED, error.message);
        supervisor_report(supervisor, EXIT_CANNOT_START, error.message);
        return;
    }
    options->lease.client = (struct client_options){.socket = submission->socket_path};
    options->lease.quiet = true;
    options->on_event = on_job_event;
    options->userdata = supervisor;

    int status =
        lease_prepare_with(&lease, &options->lease, submission->job, on_lease_event, supervisor)
            ?: supervise(options, &lease, submission->job);
    (void)usleep(JOB_START_USEC);
    record_result(supervisor, &lease, status);
    supervisor_report(supervisor, status,
                      *lease.reason.message ? lease.reason.message
                                            : "the job could not be started");
}

void supervisor_run(struct supervisor *supervisor) {
    struct entry *entry = supervisor->entry;
    struct process_stat self = {0};

    (void)process_stat_read(getpid(), &self);
    entry->progress.supervisor = self.id;
    entry->progress.state = ENTRY_BLOCKED;
    entry->progress.lease[0] = '\0';
    if (entry_update(entry, &entry->progress, ENTRY_QUEUED) == -ESTALE)
        return;

    for (char **id = entry->submission.after; *id; id++)
        if (!await_dependency(supervisor, *id))
            return;
    await_broker(supervisor);
    if (*entry->submission.after)
        await_earlier_jobs(supervisor);
    run_job(supervisor);
}
