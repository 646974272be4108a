#include "cli/job/supervised-job.h"

#include "cli/blocking/wait.h"
#include "cli/view/job.h"
#include "client/broker/exit-status.h"

/* However short the grace, an engine may take this long to act on a signal. */
#define SHUTDOWN_MIN_USEC (250 * USEC_PER_MSEC)

void supervised_job_done(struct supervised_job *job) {
    drain_reset(&job->drain);
    idle_watch_stop(&job->idle_watch);
    http_client_free(TAKE_PTR(job->http));
    containers_done(&job->containers);
    command_done(&job->command);
    job_signals_done(&job->signals);
}

int supervised_job_init(struct supervised_job *job, const struct job_options *options,
                        struct client_lease *lease, char *const *argv) {
    struct error error;

    job->options = options;
    job->lease = lease;
    job->drain_options = options->drain;
    job->drain_options.key = getenv("BERTH_DRAIN_KEY");
    drain_options_announce(&options->drain, lease->request);

    if (command_init(&job->command, argv, &error) < 0) {
        log_error("%s", error.message);
        return EXIT_CANNOT_START;
    }
    if (containers_init(&job->containers, lease, &options->containers, view_container_event, NULL) <
        0) {
        (void)log_oom();
        return EXIT_FAILURE;
    }
    if (drain_options_need_http(&options->drain) && http_client_new(&job->http, &error) < 0) {
        log_error("%s", error.message);
        return EXIT_FAILURE;
    }

    job->drain = (struct drain){
        .lease = lease,
        .command = &job->command,
        .containers = &job->containers,
        .api = {.options = &job->drain_options, .http = job->http},
        .on_event = view_drain_event,
    };
    return 0;
}

static void after_fork(void *signals) {
    job_signals_restore(signals);
}

static void exec_failed(const struct error *error, _unused_ void *userdata) {
    log_error("%s", error->message);
}

int supervised_job_hold(struct supervised_job *job) {
    const struct command_hooks hooks = {after_fork, exec_failed, &job->signals};
    struct containers *containers = &job->containers;

    drain_reset(&job->drain);
    for (containers_find(containers); containers_are_busy(containers);
         containers_process(containers))
        (void)WAIT_FOR(containers_deadline(containers), containers_fd(containers));

    int r = job_signals_take_ending(&job->signals) ?: command_hold(&job->command, &hooks);
    if (r >= 0)
        return 0;
    (void)log_error_errno(r, "cannot start a process for %s: %m", job->command.argv[0]);
    return EXIT_CANNOT_START;
}

int supervised_job_start(struct supervised_job *job) {
    if (job->command.state != COMMAND_HELD)
        return -EPIPE;
    return job_signals_take_all(&job->signals) ?: command_start(&job->command, job->lease->grant);
}

/* Engines reload on SIGHUP, and some cancel a request on SIGINT. So a signal counts as survived
 * once the job has outlived it by the grace, or has lived on until a drain signalled it. The
 * exception is SIGTERM, after which the job is presumably still shutting down. */
static bool may_be_ending_of_signal(const struct supervised_job *job) {
    return job->passed_signal != 0 &&
           now_usec(CLOCK_MONOTONIC) - job->passed_usec <
               MAX(job->drain_options.grace_usec, SHUTDOWN_MIN_USEC) &&
           (job->passed_signal == SIGTERM || job->passed_usec >= job->drain.signalled_usec);
}

static void process_signals(struct supervised_job *job) {
    struct subprocess *const helpers[] = {&job->containers.runtime, &job->lease->estimate.worker,
                                          NULL};
    bool was_running = job->command.state == COMMAND_RUNNING;

    job_signals_process(&job->signals, &job->command, helpers);
    if (job->signals.end_signal != 0 && was_running) {
        job->passed_signal = TAKE_VALUE(job->signals.end_signal, 0);
        job->passed_usec = now_usec(CLOCK_MONOTONIC);
        job->told_to_end |= job->passed_signal == SIGTERM && job->drain.step != DRAIN_STEP_NONE;
    } else if (job->signals.end_signal != 0) {
        job->told_to_end = true;
    }

    if (was_running && job->command.state == COMMAND_EXITED) {
        job->told_to_end |= may_be_ending_of_signal(job);
        job->passed_signal = 0;
        job->lease->exit_status = exit_status_from_wait(job->command.wait_status);
        client_lease_end(job->lease);
    }
    job->drain.hurry = job->told_to_end;
}

void supervised_job_wait(struct supervised_job *job, usec_t deadline_usec) {
    const usec_t deadlines_usec[] = {
        client_lease_deadline(job->lease),
        containers_deadline(&job->containers),
        job->http ? http_client_deadline(job->http) : USEC_INFINITY,
        idle_watch_deadline(&job->idle_watch),
        drain_deadline(&job->drain),
    };

    for (size_t i = 0; i < ELEMENTSOF(deadlines_usec); i++)
        deadline_usec = MIN(deadline_usec, deadlines_usec[i]);
    (void)WAIT_FOR(deadline_usec, job->signals.fd, client_lease_fd(job->lease),
                   containers_fd(&job->containers), job->http ? http_client_fd(job->http) : -EBADF);

    /* Signals are read even if none ended the wait. berthctl may have been suspended since, and the
     * broker's messages may tell of an exit whose SIGCHLD came meanwhile. */
    client_lease_process(job->lease);
    process_signals(job);
    if (job->command.state != COMMAND_HELD)
        containers_process(&job->containers);
    if (job->http)
        http_client_process(job->http);
    idle_watch_process(&job->idle_watch);
    drain_process(&job->drain);
}

bool supervised_job_is_over(const struct supervised_job *job) {
    return job->command.state == COMMAND_EXITED &&
           (job->lease->state == CLIENT_LEASE_OVER || job->signals.end_signal != 0);
}
