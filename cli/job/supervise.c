#include "cli/job/supervise.h"

#include <fcntl.h>
#include <sys/wait.h>

#include "cli/job/supervised-job.h"
#include "client/lease/request.h"
#include "common/process.h"

/* Helpers, such as Python's resource tracker, outlive a job by a moment. Daemons stay longer. */
#define LEFTOVER_WAIT_USEC (500 * USEC_PER_MSEC)

/* While berthctl holds these open, the other end of a pipe cannot tell that the job closed them. */
static void close_own_streams(void) {
    _cleanup_close_ int null = open("/dev/null", O_RDWR | O_CLOEXEC);

    if (null >= 0) {
        (void)dup2(null, STDIN_FILENO);
        (void)dup2(null, STDOUT_FILENO);
    }
}

static void name_process(cJSON *request, pid_t pid) {
    struct process_stat stat;

    int r = process_stat_read(pid, &stat);
    request_replace(request, "pid", cJSON_CreateNumber(pid));
    request_replace(request, "pid_start",
                    r >= 0 ? cJSON_CreateNumber((double)stat.id.start_ticks) : NULL);
    request_replace(request, "supervised", cJSON_CreateTrue());
}

static void emit(const struct supervised_job *job, enum job_event event) {
    if (job->options->on_event)
        job->options->on_event(event, job->options->userdata);
}

/* Returns 0 once the wait is over, whatever came of it, or else an exit status. */
static int await_grant(struct supervised_job *job) {
    struct client_lease *lease = job->lease;

    int status = supervised_job_hold(job);
    if (status != 0)
        return status;
    if (!job->options->restart)
        close_own_streams();
    name_process(lease->request, job->command.pid);

    client_lease_submit(lease);
    while ((lease->state == CLIENT_LEASE_PREPARING || lease->state == CLIENT_LEASE_WAITING) &&
           job->command.state == COMMAND_HELD && !job->told_to_end)
        supervised_job_wait(job, USEC_INFINITY);
    return job->told_to_end ? EXIT_NO_LEASE : 0;
}

/* berthctl was suspended through a whole turn, so the broker drained the job before its start. */
static bool has_missed_its_turn(const struct supervised_job *job) {
    return job->lease->drain == DRAIN_YIELD && job->command.state != COMMAND_HELD;
}

/* Returns 0 once the job runs, or else an exit status. */
static int start(struct supervised_job *job) {
    struct client_lease *lease = job->lease;
    int status;

    while ((status = await_grant(job)) == 0 && job->options->restart && has_missed_its_turn(job))
        client_lease_requeue(lease);
    if (status != 0)
        return status;

    if (job->command.state == COMMAND_HELD && lease->state != CLIENT_LEASE_HELD)
        return client_lease_exit_status(lease) ?: EXIT_NO_LEASE;

    int r = supervised_job_start(job);
    if (r == -EPIPE) {
        log_error("no lease: the job's process was killed while it waited");
        emit(job, JOB_EVENT_KILLED_WAITING);
        return EXIT_NO_LEASE;
    }
    if (r < 0) {
        (void)log_error_errno(r, "cannot start %s: %m", job->command.argv[0]);
        return EXIT_CANNOT_START;
    }
    return 0;
}

/* The job has exited, and other members have not. Returns whether they soon did. */
static bool await_leftovers(struct supervised_job *job) {
    const struct client_lease *lease = job->lease;

    /* A podman or docker that berthctl is asking counts as a member too. */
    while (lease->lingering && containers_are_busy(&job->containers))
        supervised_job_wait(job, USEC_INFINITY);

    usec_t deadline_usec = now_usec(CLOCK_MONOTONIC) + LEFTOVER_WAIT_USEC;
    while (lease->lingering && now_usec(CLOCK_MONOTONIC) < deadline_usec)
        supervised_job_wait(job, deadline_usec);
    if (lease->lingering)
        log_warning("the job has exited, but %s goes on for what it left running: %s; "
                    "\"berthctl release %s\" ends it",
                    lease->id, lease->leftovers, lease->id);
    return !lease->lingering;
}

/* Waits for a drain that has begun. Returns false if it needed no signal, and the turn goes on. */
static bool await_drain(struct supervised_job *job) {
    const struct drain *drain = &job->drain;

    idle_watch_stop(&job->idle_watch);
    while (drain->step != DRAIN_STEP_NONE &&
           !(drain->step == DRAIN_STEP_SIGNALLED && supervised_job_is_over(job)))
        supervised_job_wait(job, USEC_INFINITY);
    return drain->step != DRAIN_STEP_NONE;
}

/* Returns at the end of the job's turn: true if it was ended to let another request have the card.
 */
static bool await_end_of_turn(struct supervised_job *job) {
    struct client_lease *lease = job->lease;
    bool follow = job->options->follow_members;

    for (;;) {
        bool serving = lease->state == CLIENT_LEASE_HELD && drain_has_processes(&job->drain);
        bool exited = job->command.state == COMMAND_EXITED;

        if (serving && (follow || !exited))
            idle_watch_start(&job->idle_watch, lease, &job->drain_options, job->http);
        else
            idle_watch_stop(&job->idle_watch);

        /* This does not wait for `lingering`, because that message may still be on its way. */
        if (exited && follow && job->told_to_end && lease->state != CLIENT_LEASE_OVER) {
            job->signals.end_signal = 0;
            drain_terminate(&job->drain);
            (void)await_drain(job);
        }
        if (supervised_job_is_over(job))
            return lease->drain_enforced && lease->drain != DRAIN_STOP;

        if (serving && lease->drain != DRAIN_NONE) {
            drain_start(&job->drain);
            if (await_drain(job))
                return lease->drain != DRAIN_STOP;
        } else if (serving && exited && !follow) {
            if (!await_leftovers(job))
                return false;
        } else {
            supervised_job_wait(job, USEC_INFINITY);
        }
    }
}

/* `ret_signal` is the signal that berthctl should die of, or 0. */
static int run_turns(struct supervised_job *job, int *ret_signal) {
    int status = start(job);
    if (status != 0) {
        *ret_signal = job->signals.end_signal;
        return status;
    }

    for (;;) {
        emit(job, JOB_EVENT_STARTED);
        bool yielded = await_end_of_turn(job);
        if (job->told_to_end)
            emit(job, JOB_EVENT_TOLD_TO_END);

        int wait_status = job->command.wait_status;

        status = exit_status_from_wait(wait_status);
        /* After Ctrl-C, a shell leaves a loop or a script only if its child died of SIGINT too. */
        if (job->signals.interrupted && WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGINT)
            *ret_signal = SIGINT;
        if (!yielded || !job->options->restart || job->told_to_end)
            return status;

        client_lease_requeue(job->lease);
        client_lease_reopen_model(job->lease);
        if (start(job) != 0) {
            *ret_signal = job->signals.end_signal;
            return status;
        }
    }
}

int supervise(const struct job_options *options, struct client_lease *lease, char *const *argv) {
    struct supervised_job job = SUPERVISED_JOB_INIT;
    int signal_number = 0;

    int status = supervised_job_init(&job, options, lease, argv) ?: run_turns(&job, &signal_number);
    supervised_job_done(&job);
    if (signal_number != 0) {
        client_lease_done(lease);
        raise_unblocked(signal_number);
    }
    return status;
}
