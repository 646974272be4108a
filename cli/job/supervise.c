#include "cli/job/supervise.h"

#include <fcntl.h>

#include "client/broker/exit-status.h"
#include "client/drain/drain.h"
#include "client/lease/request.h"
#include "common/process.h"

#define IDLE_POLL_MAX_USEC (2 * USEC_PER_SEC)
#define IDLE_POLL_MIN_USEC (20 * USEC_PER_MSEC)
/* Helpers, such as Python's resource tracker, outlive a job by a moment. Daemons stay longer. */
#define STRAGGLER_USEC (500 * USEC_PER_MSEC)

struct idleness {
    usec_t due_usec;   /* of the next look */
    usec_t since_usec; /* USEC_INFINITY unless the engine was idle at the last one */
    uint64_t serial;
};

static struct idleness idleness_start(const struct supervised_job *supervised) {
    bool watched =
        supervised_job_can_see_activity(supervised) && !supervised->options->lease.pinned;
    return (struct idleness){.due_usec = watched ? 0 : USEC_INFINITY, .since_usec = USEC_INFINITY};
}

static void idleness_update(struct idleness *idleness, struct supervised_job *supervised) {
    usec_t idle_usec = supervised->options->idle_usec;
    struct activity activity = supervised_job_read_activity(supervised, NULL);
    usec_t now = now_usec(CLOCK_MONOTONIC);

    if (activity.state != ACTIVITY_IDLE)
        idleness->since_usec = USEC_INFINITY;
    else if (idleness->since_usec == USEC_INFINITY || activity.serial != idleness->serial)
        idleness->since_usec = now;
    idleness->serial = activity.serial;
    idleness->due_usec = now + MAX(MIN(idle_usec / 4, IDLE_POLL_MAX_USEC), IDLE_POLL_MIN_USEC);
    client_lease_set_idle(supervised->lease,
                          now >= saturating_add(idleness->since_usec, idle_usec));
}

/* Our copies would keep a pipe's other end from noticing that the job has closed its own. */
static void let_go_of_streams(void) {
    _cleanup_close_ int null = open("/dev/null", O_RDWR | O_CLOEXEC);

    if (null >= 0) {
        (void)dup2(null, STDIN_FILENO);
        (void)dup2(null, STDOUT_FILENO);
    }
}

static void name_job(struct supervised_job *supervised) {
    cJSON *request = supervised->lease->request;
    struct process_stat stat;

    int r = process_stat_read(supervised->job.pid, &stat);
    request_replace(request, "pid", cJSON_CreateNumber(supervised->job.pid));
    request_replace(request, "pid_start",
                    r >= 0 ? cJSON_CreateNumber((double)stat.id.start_ticks) : NULL);
    request_replace(request, "supervised", cJSON_CreateTrue());
}

/* Returns 0 once the job runs, or else an exit status. */
static int start(struct supervised_job *supervised) {
    struct client_lease *lease = supervised->lease;
    struct job *job = &supervised->job;

    containers_reset(&supervised->containers, lease);
    if (job_hold(job) < 0)
        return EXIT_CANNOT_START;
    if (!supervised->options->restart)
        let_go_of_streams();
    name_job(supervised);

    client_lease_submit(lease);
    while (lease->state == CLIENT_LEASE_WAITING && job->state == JOB_HELD &&
           !supervised->told_to_end)
        supervised_job_wait(supervised, USEC_INFINITY);

    if (supervised->told_to_end)
        return EXIT_NO_LEASE;
    if (job->state != JOB_HELD) {
        log_error("no lease: the job's process was killed while it waited");
        return EXIT_NO_LEASE;
    }
    if (lease->state != CLIENT_LEASE_HELD)
        return client_lease_exit_status(lease) ?: EXIT_NO_LEASE;
    return job_start(job, lease->grant) < 0 ? EXIT_CANNOT_START : 0;
}

/* With the job gone and other members not. Returns whether they soon were. */
static bool await_stragglers(struct supervised_job *supervised) {
    const struct client_lease *lease = supervised->lease;
    usec_t deadline_usec = now_usec(CLOCK_MONOTONIC) + STRAGGLER_USEC;

    while (lease->lingering && now_usec(CLOCK_MONOTONIC) < deadline_usec)
        supervised_job_wait(supervised, deadline_usec);
    if (lease->lingering)
        log_warning("the job has exited, but %s goes on for what it left running (PID %d); "
                    "\"berthctl release %s\" ends it",
                    lease->id, lease->lingering_pid, lease->id);
    return !lease->lingering;
}

/* Sees one turn through. Returns whether the job was ended to let another request have the card. */
static bool attend(struct supervised_job *supervised) {
    struct idleness idleness = idleness_start(supervised);
    const struct client_lease *lease = supervised->lease;
    bool follow = supervised->options->follow_members;

    for (;;) {
        bool serving = lease->state == CLIENT_LEASE_HELD && supervised_job_is_live(supervised);
        bool exited = supervised->job.state == JOB_EXITED;

        /* The broker's word that members live on may still be on its way. */
        if (exited && follow && supervised->told_to_end && lease->state != CLIENT_LEASE_OVER) {
            supervised->job.end_signal = 0;
            drain_terminate(supervised);
        }
        if (supervised_job_is_over(supervised))
            return false;

        if (serving && lease->drain != DRAIN_NONE) {
            enum drain_outcome outcome = drain_engine(supervised);
            if (outcome != DRAIN_NEEDLESS)
                return outcome == DRAIN_YIELDED;
            idleness = idleness_start(supervised);
        } else if (serving && exited && !follow) {
            if (!await_stragglers(supervised))
                return false;
        } else if (serving && now_usec(CLOCK_MONOTONIC) >= idleness.due_usec) {
            idleness_update(&idleness, supervised);
        } else {
            supervised_job_wait(supervised, serving ? idleness.due_usec : USEC_INFINITY);
        }
    }
}

/* `ret_signal` is the signal that berthctl should die of, or 0. */
static int run_turns(struct supervised_job *supervised, int *ret_signal) {
    const struct job *job = &supervised->job;

    int status = start(supervised);
    if (status != 0) {
        *ret_signal = job->end_signal;
        return status;
    }

    for (;;) {
        bool yielded = attend(supervised);
        status = job_exit_status(job);
        /* A shell leaves a loop or a script only if its child died of the Ctrl-C too. */
        if (job->interrupted && WIFSIGNALED(job->wait_status) &&
            WTERMSIG(job->wait_status) == SIGINT)
            *ret_signal = SIGINT;
        if (!yielded || !supervised->options->restart || supervised->told_to_end)
            return status;

        client_lease_requeue(supervised->lease);
        if (start(supervised) != 0) {
            *ret_signal = job->end_signal;
            return status;
        }
    }
}

int supervise(const struct job_options *options, struct client_lease *lease, char *const *argv) {
    struct supervised_job supervised = SUPERVISED_JOB_INIT;
    int signal_number = 0;

    int status = supervised_job_init(&supervised, options, lease, argv)
                     ?: run_turns(&supervised, &signal_number);
    supervised_job_done(&supervised);
    if (signal_number != 0) {
        client_lease_done(lease);
        raise_unblocked(signal_number);
    }
    return status;
}
