/* A job together with everything that berthctl runs for it: its lease, its signals, its containers
 * and its drain. */
#pragma once

#include "cli/job/options.h"
#include "cli/job/signals.h"
#include "client/drain/drain.h"
#include "client/drain/idle-watch.h"

struct supervised_job {
    const struct job_options *options;
    struct drain_options drain_options; /* the options' own, with the engine's key */
    struct client_lease *lease;
    struct command command;
    struct job_signals signals;
    struct containers containers;
    struct http_client *http; /* NULL unless an option names a URL */
    struct idle_watch idle_watch;
    struct drain drain;
    bool told_to_end; /* by SIGHUP, SIGINT, SIGQUIT or SIGTERM, unless the job survived that */
    /* The last of those four that reached the running job, which may have its own use for it. */
    int passed_signal;
    usec_t passed_usec;
};

#define SUPERVISED_JOB_INIT   \
    ((struct supervised_job){ \
        .command = COMMAND_INIT, .signals = JOB_SIGNALS_INIT, .containers = CONTAINERS_INIT})
void supervised_job_done(struct supervised_job *job);

/* These three return 0, or the exit status that goes with a failure, which they log. */
int supervised_job_init(struct supervised_job *job, const struct job_options *options,
                        struct client_lease *lease, char *const *argv);
/* Finds the containers, and forks the process that will run the command. */
int supervised_job_hold(struct supervised_job *job);
/* Runs the command, once the lease is held. Returns a negative errno, and not an exit status:
 * -EPIPE if the command's process has died. */
int supervised_job_start(struct supervised_job *job);

/* Sleeps until something happens or the CLOCK_MONOTONIC deadline passes, and processes each part.
 */
void supervised_job_wait(struct supervised_job *job, usec_t deadline_usec);

/* Whether the job has exited, and the lease has ended or a signal says not to wait for that. */
bool supervised_job_is_over(const struct supervised_job *job);
