/* The wrapped command. It is forked before the request is queued and held at a gate, so the broker
 * knows its PID from the start and a handoff waits for no fork. Once through the gate it has the
 * caller's process group, descriptors, signal mask and dispositions, and berthctl stands in for it:
 * passing signals on, stopping when it stops, and reaping its orphans. */
#pragma once

#include <signal.h>

#include "cli/job/witness.h"
#include "common/json.h"

enum job_state {
    JOB_NONE,
    JOB_HELD,
    JOB_RUNNING,
    JOB_EXITED,
};

struct job {
    char *const *argv;
    char *program; /* argv[0], found in $PATH */

    sigset_t caller_mask;
    struct sigaction caller_sigchld;
    int signal_fd; /* when it is readable, call job_handle_signals() */
    struct witness witness;

    enum job_state state;
    pid_t pid;
    int gate_fd;
    char *cgroup;
    int wait_status; /* in JOB_EXITED */

    int end_signal;      /* the last of SIGHUP, SIGINT, SIGQUIT and SIGTERM to reach berthctl */
    bool interrupted;    /* by the terminal's Ctrl-C */
    bool stop_requested; /* by SIGTSTP or its kin, since the last SIGCONT */
};

#define JOB_INIT ((struct job){.signal_fd = -EBADF, .gate_fd = -EBADF, .witness = WITNESS_INIT})
/* A job that is still held never runs. */
void job_done(struct job *job);

/* These log their failures. */

/* Fails for a command that is not there, before anyone is drained or kept waiting for it. */
int job_init(struct job *job, char *const *argv);
/* Forks a process and holds it. It may be called again once that one has exited. */
int job_hold(struct job *job);
/* Lets it through, with the grant's environment and OOM score. */
int job_start(struct job *job, const cJSON *grant);
/* Instead of those two: becomes the command, with no wrapper left. Returns only on failure. */
int job_exec(const struct job *job, const cJSON *grant);

void job_handle_signals(struct job *job);
void job_signal(const struct job *job, int signal_number);

/* As a shell would give it. */
int job_exit_status(const struct job *job);

/* Ends or stops berthctl as that signal would have, had it not been blocked. */
void raise_unblocked(int signal_number);
