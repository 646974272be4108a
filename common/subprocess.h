/* Runs a helper program, such as podman or berth-worker. An event loop calls subprocess_process()
 * when `pidfd` is readable or `deadline_usec` has passed. Other callers use subprocess_wait(). */
#pragma once

#include <sys/types.h>

#include "common/buffer.h"
#include "common/units.h"

/* A shell reports death by a signal as this plus the signal's number. */
#define EXIT_SIGNAL_BASE 128

enum subprocess_streams {
    SUBPROCESS_INHERIT,  /* it writes to the caller's standard output and error */
    SUBPROCESS_CAPTURE,  /* what it writes is kept in `output` and `errors` */
    SUBPROCESS_DIALOGUE, /* its input and output are `socket_fd`, and `errors` is kept */
};

struct subprocess {
    pid_t pid; /* 0 unless it is running */
    int pidfd, socket_fd;
    usec_t deadline_usec; /* CLOCK_MONOTONIC: it is killed then. The caller may move this. */

    /* Once it has ended. */
    int status; /* as a shell gives it, -ETIMEDOUT if it was killed, or another negative errno */
    struct buffer output, errors;

    int output_fd, errors_fd;
    bool timed_out, sigchld_was_ignored;
};

#define SUBPROCESS_INIT                                  \
    ((struct subprocess){.pidfd = -EBADF,                \
                         .socket_fd = -EBADF,            \
                         .deadline_usec = USEC_INFINITY, \
                         .output_fd = -EBADF,            \
                         .errors_fd = -EBADF})
/* Kills the program if it still runs. The struct can then be used again. */
void subprocess_done(struct subprocess *subprocess);
#define _cleanup_subprocess_ _cleanup_(subprocess_done)

/* argv[0] is looked up in $PATH, and the program starts with no signal blocked. The timeout may be
 * USEC_INFINITY. A failure is also left in `status`. */
int subprocess_start(struct subprocess *subprocess, const char *const *argv,
                     enum subprocess_streams streams, usec_t timeout_usec);

/* Returns whether the program has ended. Never blocks. */
bool subprocess_process(struct subprocess *subprocess);
/* For a caller that reaps all its children with waitpid(-1): passes on what that call gave. */
void subprocess_reaped(struct subprocess *subprocess, pid_t pid, int wait_status);

/* These block until the program has ended, and return `status`. */
int subprocess_wait(struct subprocess *subprocess);
int subprocess_run(struct subprocess *subprocess, const char *const *argv,
                   enum subprocess_streams streams, usec_t timeout_usec);

/* Turns a status from waitpid() into the one that a shell would give. */
int exit_status_from_wait(int wait_status);
