/* Makes a wrapped job behave as if berthctl were not there. The shell knows only berthctl's PID, so
 * berthctl passes signals on to the job, stops when the job stops, and reaps its orphans. */
#pragma once

#include "cli/job/witness.h"
#include "client/launch/command.h"
#include "common/subprocess.h"

struct job_signals {
    /* What berthctl was started with, and the job gets. */
    sigset_t caller_mask;
    struct sigaction caller_sigchld;

    int fd; /* when it is readable, call job_signals_process() */
    struct witness witness;

    int end_signal;      /* the last of SIGHUP, SIGINT, SIGQUIT and SIGTERM to reach berthctl */
    bool interrupted;    /* by the terminal's Ctrl-C */
    bool stop_requested; /* by SIGTSTP, SIGTTIN or SIGTTOU, since the last SIGCONT */
};

#define JOB_SIGNALS_INIT ((struct job_signals){.fd = -EBADF, .witness = WITNESS_INIT})
void job_signals_done(struct job_signals *signals);

/* Call before each fork. Until the job runs, berthctl takes only the signals that would end it. */
int job_signals_take_ending(struct job_signals *signals);
/* Call just before the job runs. */
int job_signals_take_all(struct job_signals *signals);
/* Call in the forked process. */
void job_signals_restore(const struct job_signals *signals);

/* Passes on the signals that have come, and reaps every child. `helpers`, which NULL ends, must
 * list all of berthctl's subprocesses, or their exit statuses would be lost. */
void job_signals_process(struct job_signals *signals, struct command *command,
                         struct subprocess *const *helpers);

/* Ends or stops berthctl as that signal would have, had it not been blocked. */
void raise_unblocked(int signal_number);
